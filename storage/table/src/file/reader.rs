//! Reads a base file: its footer once, then one column of one row group at a time.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::checksums::Checksums;
use super::statistics::{NAN_COLUMNS_KEY, Statistics, footer_value};
use super::vectors::from_bytes;
use crate::cache::{Cached, Chunk, Item};
use crate::store::Object;
use crate::{Error, HudiColumn, HudiType, Result, Storage};

pub(crate) struct Footer {
    pub path: Arc<str>,
    pub(super) checksums: Checksums,
    metadata: ArrowReaderMetadata,
    /// Columns are matched by name.
    places: HashMap<String, usize>,
    statistics: Vec<Option<Statistics>>,
}

impl Cached for Footer {
    fn size(&self) -> usize {
        // The statistics are held twice.
        self.checksums.size() + self.parquet().memory_size() * 2
    }
}

impl Cached for ArrayRef {
    fn size(&self) -> usize {
        self.get_array_memory_size()
    }
}

/// Runs Parquet's decoder, which may panic on bytes that it does not expect.
fn decode<T>(path: &str, decoder: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decoder)) {
        Ok(Ok(decoded)) => Ok(decoded),
        Ok(Err(ParquetError::External(cause))) => {
            Err(cause.downcast::<Error>().map_or_else(|cause| Error::damaged(path, cause), |ours| *ours))
        }
        Ok(Err(cause)) => Err(Error::damaged(path, cause)),
        Err(_) => Err(Error::damaged(path, "it is not valid Parquet")),
    }
}

impl Footer {
    pub fn of(storage: &Storage, path: &Arc<str>) -> Result<Arc<Self>> {
        storage.cache.get_or_make(path, Item::Footer, || {
            let object = storage.store.open(path)?;
            let checksums = Checksums::load(&*object, path)?;
            let (metadata, statistics) = decode(path, || {
                let reader = ParquetMetaDataReader::new().with_offset_index_policy(PageIndexPolicy::Optional);
                let parquet = reader.parse_and_finish(&WholeFile { object: &*object, checksums: &checksums, path })?;
                let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
                let metadata = ArrowReaderMetadata::try_new(Arc::new(parquet), options)?;
                let read = |column| Statistics::read(metadata.metadata(), metadata.schema(), column);
                let statistics = (0..metadata.schema().fields().len()).map(read).collect();
                Ok((metadata, statistics))
            })?;
            let parquet = metadata.metadata();
            if checksums.is_empty() && footer_value(parquet, NAN_COLUMNS_KEY).is_some() {
                return Err(Error::damaged(path, "its checksums are missing"));
            }
            let rows = parquet.row_groups().iter().map(|group| u32::try_from(group.num_rows()).ok().map(i64::from));
            if rows.sum::<Option<i64>>() != Some(parquet.file_metadata().num_rows()) {
                return Err(Error::damaged(path, "its row counts disagree"));
            }
            let places = metadata.schema().fields().iter().map(|field| field.name().clone()).zip(0..).collect();
            Ok(Self { path: path.clone(), checksums, metadata, places, statistics })
        })
    }

    pub(super) fn parquet(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    pub fn row_groups(&self) -> usize {
        self.parquet().num_row_groups()
    }

    pub fn rows(&self, row_group: usize) -> usize {
        self.parquet().row_group(row_group).num_rows() as usize
    }

    /// `None` if the file is older than the column.
    pub fn chunk(&self, row_group: usize, column: &HudiColumn) -> Option<Chunk> {
        Some(Chunk { row_group, column: *self.places.get(&column.name)? })
    }

    /// The Parquet leaf under a top-level column. Our types have one each.
    pub(super) fn leaf(&self, column: usize) -> usize {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == column).unwrap_or_default()
    }

    /// `None` also if the column has changed type since, as its values may now sort differently.
    pub fn statistics(&self, column: &HudiColumn) -> Option<&Statistics> {
        let place = *self.places.get(&column.name)?;
        let same_type = match (self.metadata.schema().field(place).data_type(), &column.data_type) {
            (DataType::Timestamp(TimeUnit::Microsecond, _), HudiType::Timestamp | HudiType::LocalTimestamp) => true,
            (stored, wanted) => *stored == wanted.arrow(),
        };
        self.statistics[place].as_ref().filter(|_| same_type)
    }

    /// A row group's values of one column, kept in the cache.
    pub fn column(&self, storage: &Storage, row_group: usize, column: &HudiColumn) -> Result<ArrayRef> {
        let Some(chunk) = self.chunk(row_group, column) else {
            return Ok(new_null_array(&column.data_type.arrow(), self.rows(row_group)));
        };
        let stored = storage.cache.get_or_make(&self.path, Item::Column(chunk), || self.read(storage, chunk))?;
        self.conform(ArrayRef::clone(&stored), column)
    }

    /// Brings values from the type that the file has to the table's.
    pub(super) fn conform(&self, stored: ArrayRef, column: &HudiColumn) -> Result<ArrayRef> {
        let wanted = column.data_type.arrow();
        let conformed = match &column.data_type {
            _ if *stored.data_type() == wanted => return Ok(stored),
            HudiType::Vector(vector) => from_bytes(&stored, *vector),
            _ => cast_with_options(&stored, &wanted, &CastOptions { safe: false, ..Default::default() }),
        };
        conformed.map_err(|cause| Error::damaged(&self.path, format!("column \"{}\": {cause}", column.name)))
    }

    /// Decodes a chunk, past the cache.
    pub(super) fn read(&self, storage: &Storage, chunk: Chunk) -> Result<ArrayRef> {
        let (object, rows) = (storage.store.open(&self.path)?, self.rows(chunk.row_group));
        let file = WholeFile { object: &*object, checksums: &self.checksums, path: &self.path };
        let mut values = decode(&self.path, || {
            let (start, length) =
                self.parquet().row_group(chunk.row_group).column(self.leaf(chunk.column)).byte_range();
            let bytes = ChunkBytes { start, bytes: file.get_bytes(start, length as usize)? };
            let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone())
                .with_row_groups(vec![chunk.row_group])
                .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), [chunk.column]))
                .with_batch_size(rows.max(1))
                .build()?;
            Ok(match batches.next().transpose()? {
                Some(batch) => batch.column(0).clone(),
                None => new_empty_array(self.metadata.schema().field(chunk.column).data_type()),
            })
        })?;
        if values.len() != rows {
            return Err(Error::damaged(&self.path, format!("a column has {} rows, not {rows}", values.len())));
        }
        values.shrink_to_fit();
        Ok(values)
    }
}

/// A file as Parquet's footer reader wants it.
struct WholeFile<'a> {
    object: &'a dyn Object,
    checksums: &'a Checksums,
    path: &'a str,
}

impl Length for WholeFile<'_> {
    fn len(&self) -> u64 {
        self.checksums.file_size
    }
}

impl ChunkReader for WholeFile<'_> {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut buffer = Vec::new();
        let place =
            self.checksums.read(self.object, self.path, start..start.saturating_add(length as u64), &mut buffer);
        Ok(Bytes::from(buffer).slice(place.map_err(|error| ParquetError::External(error.into()))?))
    }
}

/// One column chunk's bytes, at their offset in the file.
struct ChunkBytes {
    start: u64,
    bytes: Bytes,
}

impl ChunkBytes {
    fn slice(&self, range: Range<u64>) -> Result<Bytes, ParquetError> {
        if range.start < self.start || range.start > range.end || range.end > self.len() {
            return Err(ParquetError::General("a page lies outside its column chunk".into()));
        }
        Ok(self.bytes.slice((range.start - self.start) as usize..(range.end - self.start) as usize))
    }
}

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for ChunkBytes {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.slice(start..self.len()).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.slice(start..start.saturating_add(length as u64))
    }
}
