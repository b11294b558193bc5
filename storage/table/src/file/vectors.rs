//! A VECTOR column of one row group: all its vectors, their 8-bit codes, or single vectors read by offset.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, FixedSizeBinaryArray, FixedSizeListArray, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use lakewire_search::{Codes, Element, Metric, Vectors};
use parquet::basic::{Compression, Encoding};

use super::Footer;
use crate::cache::{Cached, Chunk, Item};
use crate::read::Positions;
use crate::store::Object;
use crate::{Error, HudiColumn, Result, Storage, VectorElement, VectorType};

const _: () = assert!(cfg!(target_endian = "little"), "vectors are used as stored, and Hudi stores little-endian");

pub fn search_element(element: VectorElement) -> Element {
    match element {
        VectorElement::Float => Element::Float,
        VectorElement::Double => Element::Double,
        VectorElement::Int8 => Element::Int8,
    }
}

/// The same memory as Parquet's fixed-length byte arrays.
pub(crate) fn to_bytes(vectors: &FixedSizeListArray) -> ArrayRef {
    let elements = vectors.values().to_data();
    let width = elements.data_type().primitive_width().expect("vectors hold numbers");
    let bytes = elements.buffers()[0].slice_with_length(elements.offset() * width, elements.len() * width);
    Arc::new(FixedSizeBinaryArray::new(vectors.value_length() * width as i32, bytes, vectors.nulls().cloned()))
}

pub(super) fn from_bytes(stored: &ArrayRef, vector: VectorType) -> Result<ArrayRef, ArrowError> {
    let stored = stored.as_fixed_size_binary_opt().filter(|stored| stored.value_length() as usize == vector.size());
    let stored = stored.ok_or_else(|| ArrowError::SchemaError(format!("it does not hold a {vector}")))?;
    let elements = ArrayData::builder(vector.element.arrow())
        .len(stored.len() * vector.dimension as usize)
        .add_buffer(stored.values().clone())
        .align_buffers(true)
        .build()?;
    let item = Arc::new(Field::new_list_field(vector.element.arrow(), true));
    Ok(Arc::new(FixedSizeListArray::try_new(
        item,
        vector.dimension as i32,
        make_array(elements),
        stored.nulls().cloned(),
    )?))
}

/// Lends an array of a VECTOR type to the search kernels.
pub fn as_vectors<T>(array: &FixedSizeListArray, user: impl FnOnce(Vectors) -> T) -> T {
    let element = VectorElement::from_arrow(&array.value_type()).expect("a vector's element type");
    let bytes = to_bytes(array);
    user(Vectors::new(
        search_element(element),
        array.value_length() as usize,
        bytes.as_fixed_size_binary().value_data(),
    ))
}

impl Cached for Codes {
    fn size(&self) -> usize {
        Codes::size(self)
    }
}

/// Which rows have a vector, and where in the file each is.
pub(crate) struct VectorLayout {
    pub present: Positions,
    /// For each page, how many vectors come before its end, and that end's offset. `None` if the vectors are encoded.
    page_ends: Option<Vec<(usize, u64)>>,
}

impl Cached for VectorLayout {
    fn size(&self) -> usize {
        self.present.size() + self.page_ends.as_deref().map_or(0, size_of_val)
    }
}

pub(crate) struct VectorChunk<'a> {
    storage: &'a Storage,
    footer: &'a Footer,
    column: &'a HudiColumn,
    vector: VectorType,
    chunk: Chunk,
    /// Once decoded, for the further steps on this chunk.
    decoded: Option<ArrayRef>,
}

impl<'a> VectorChunk<'a> {
    /// `None` if the file is older than the column.
    pub fn new(
        storage: &'a Storage,
        footer: &'a Footer,
        row_group: usize,
        column: &'a HudiColumn,
        vector: VectorType,
    ) -> Option<Self> {
        Some(Self { storage, footer, column, vector, chunk: footer.chunk(row_group, column)?, decoded: None })
    }

    /// Raw vectors are four times the size of their codes, so they enter the cache only if asked to.
    pub fn all(&mut self, keep: bool) -> Result<ArrayRef> {
        if let Some(decoded) = self.decoded.as_ref().filter(|_| !keep) {
            return Ok(decoded.clone());
        }
        Ok(self.decoded.insert(self.footer.column(self.storage, self.chunk.row_group, self.column, keep)?).clone())
    }

    pub fn layout(&mut self) -> Result<Arc<VectorLayout>> {
        let (storage, footer) = (self.storage, self.footer);
        storage.cache.get_or_make(&footer.path, Item::VectorLayout(self.chunk), || {
            let present = Positions::non_null(&self.all(false)?);
            Ok(VectorLayout { page_ends: self.page_ends(&present), present })
        })
    }

    /// A plain, uncompressed page ends with its values, NULLs left out.
    fn page_ends(&self, present: &Positions) -> Option<Vec<(usize, u64)>> {
        let file = self.footer.parquet()?;
        let (parquet, leaf) = (file.metadata(), file.leaves(self.chunk.column).next()?);
        let chunk = parquet.row_group(self.chunk.row_group).column(leaf);
        let is_plain = chunk.encodings().all(|encoding| matches!(encoding, Encoding::PLAIN | Encoding::RLE));
        if !is_plain || chunk.compression() != Compression::UNCOMPRESSED || chunk.dictionary_page_offset().is_some() {
            return None;
        }
        let pages = parquet.offset_index()?.get(self.chunk.row_group)?.get(leaf)?.page_locations();
        let row_ends = pages.iter().skip(1).map(|next| next.first_row_index as usize);
        let row_ends = row_ends.chain([self.footer.rows(self.chunk.row_group)]);
        let ends = pages.iter().map(|page| (page.offset as u64).wrapping_add(page.compressed_page_size as u64));
        Some(row_ends.map(|end| present.count_before(end)).zip(ends).collect())
    }

    pub fn cached_codes(&self, metric: Metric) -> Option<Arc<Codes>> {
        self.storage.cache.get(&self.footer.path, Item::Codes(self.chunk, metric))
    }

    pub fn codes(&mut self, metric: Metric) -> Result<Arc<Codes>> {
        let (storage, footer, item) = (self.storage, self.footer, Item::Codes(self.chunk, metric));
        storage.cache.get_or_make(&footer.path, item, || {
            let all = self.all(false)?;
            let present = Positions::non_null(&all);
            Ok(as_vectors(all.as_fixed_size_list(), |vectors| Codes::build(metric, vectors, present.rows())))
        })
    }

    /// Replaces the buffer with one row's vector. Returns false if it is NULL.
    pub fn read_row(&mut self, reader: &mut VectorReader, row: u32, buffer: &mut Vec<u8>) -> Result<bool> {
        let (layout, path, size) = (self.layout()?, &self.footer.path, self.vector.size());
        if !layout.present.contains(row) {
            return Ok(false);
        }
        buffer.clear();
        let (Some(page_ends), Some(file)) = (&layout.page_ends, self.footer.parquet()) else {
            buffer.extend(to_bytes(self.all(true)?.as_fixed_size_list()).as_fixed_size_binary().value(row as usize));
            return Ok(true);
        };
        let before = layout.present.count_before(row as usize);
        let start = page_ends
            .get(page_ends.partition_point(|(count, _)| *count <= before))
            .and_then(|(count, end)| end.checked_sub((count.checked_sub(before)? * size) as u64))
            .ok_or_else(|| Error::damaged(path, "its page index does not fit its pages"))?;
        let object = reader.open(self.storage, path)?;
        let place = file.checksums.read(&*object, path, start..start + size as u64, &mut reader.blocks)?;
        buffer.extend_from_slice(&reader.blocks[place]);
        Ok(true)
    }

    /// The vectors of a few rows.
    pub fn read_rows(&mut self, reader: &mut VectorReader, rows: &[u32]) -> Result<ArrayRef> {
        let size = self.vector.size();
        let (mut bytes, mut vector) = (Vec::with_capacity(rows.len() * size), Vec::new());
        let mut is_present = Vec::with_capacity(rows.len());
        for &row in rows {
            is_present.push(self.read_row(reader, row, &mut vector)?);
            vector.resize(size, 0);
            bytes.extend_from_slice(&vector);
        }
        let data = ArrayData::builder(DataType::FixedSizeBinary(size as i32))
            .len(rows.len())
            .add_buffer(Buffer::from_vec(bytes))
            .nulls(Some(NullBuffer::from(is_present)));
        Ok(from_bytes(&make_array(data.build()?), self.vector)?)
    }
}

/// The files that one thread has open for reading single vectors.
#[derive(Default)]
pub(crate) struct VectorReader {
    open: HashMap<Arc<str>, Arc<dyn Object>>,
    blocks: Vec<u8>,
}

impl VectorReader {
    const MAX_OPEN: usize = 16;

    fn open(&mut self, storage: &Storage, path: &Arc<str>) -> Result<Arc<dyn Object>> {
        if let Some(object) = self.open.get(path) {
            return Ok(object.clone());
        }
        if self.open.len() == Self::MAX_OPEN {
            self.open.clear();
        }
        Ok(self.open.entry(path.clone()).or_insert(storage.store.open(path)?.into()).clone())
    }
}
