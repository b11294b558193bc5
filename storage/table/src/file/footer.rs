//! A data file's row groups, columns and statistics, and the way to each column's values.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};

use super::data_file::Decoder;
use super::parquet::ParquetFile;
use super::statistics::Statistics;
use super::vectors::from_bytes;
use crate::avro::reshape;
use crate::cache::{Cached, Chunk, Item};
use crate::{Error, HudiColumn, HudiType, Result, Storage};

pub(crate) struct Footer {
    pub path: Arc<str>,
    schema: SchemaRef,
    /// Columns are matched by name.
    places: HashMap<String, usize>,
    statistics: Vec<Option<Statistics>>,
    /// The position of each row group's first row, and then the number of rows.
    starts: Vec<u32>,
    body: Body,
}

enum Body {
    Parquet(Box<ParquetFile>),
    Encoded(Arc<Decoder>),
    Memory(RecordBatch),
}

impl Cached for Footer {
    fn size(&self) -> usize {
        self.parquet().map_or(self.places.len() * 256, ParquetFile::size)
    }
}

impl Cached for ArrayRef {
    fn size(&self) -> usize {
        self.get_array_memory_size()
    }
}

impl Cached for RecordBatch {
    fn size(&self) -> usize {
        self.get_array_memory_size()
    }
}

impl Footer {
    fn new(
        path: &Arc<str>,
        schema: SchemaRef,
        statistics: Vec<Option<Statistics>>,
        starts: Vec<u32>,
        body: Body,
    ) -> Self {
        let places = schema.fields().iter().map(|field| field.name().clone()).zip(0..).collect();
        Self { path: path.clone(), schema, places, statistics, starts, body }
    }

    pub(super) fn of_parquet(storage: &Storage, path: &Arc<str>, committed_rows: Option<u64>) -> Result<Self> {
        let (file, statistics, starts) = ParquetFile::open(storage, path)?;
        match (starts[starts.len() - 1], committed_rows) {
            (rows, Some(committed)) if u64::from(rows) != committed => {
                Err(Error::damaged(path, format!("it has {rows} rows, but its commit wrote {committed}")))
            }
            _ => Ok(Self::new(path, file.schema().clone(), statistics, starts, Body::Parquet(file.into()))),
        }
    }

    pub(super) fn of_encoded(storage: &Storage, path: &Arc<str>, decoder: &Arc<Decoder>) -> Result<Self> {
        let rows = storage.cache.get_or_make(path, Item::Decoded, || decoder(storage))?;
        Ok(Self { body: Body::Encoded(decoder.clone()), ..Self::of_memory(path, &rows) })
    }

    pub(super) fn of_memory(path: &Arc<str>, rows: &RecordBatch) -> Self {
        let statistics = rows.columns().iter().map(|values| Some(Statistics::of(values))).collect();
        Self::new(path, rows.schema(), statistics, vec![0, rows.num_rows() as u32], Body::Memory(rows.clone()))
    }

    pub(super) fn parquet(&self) -> Option<&ParquetFile> {
        if let Body::Parquet(file) = &self.body { Some(file) } else { None }
    }

    pub fn row_groups(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn rows(&self, row_group: usize) -> usize {
        (self.starts[row_group + 1] - self.starts[row_group]) as usize
    }

    /// The position in the file of a row group's first row. Of the one past the last, the number of rows.
    pub fn start(&self, row_group: usize) -> u32 {
        self.starts[row_group]
    }

    /// The row group of a position in the file, and the row in that group.
    pub fn locate(&self, position: u32) -> (usize, u32) {
        let row_group = self.starts.partition_point(|start| *start <= position) - 1;
        (row_group, position - self.starts[row_group])
    }

    /// `None` if the file is older than the column.
    pub fn chunk(&self, row_group: usize, column: &HudiColumn) -> Option<Chunk> {
        Some(Chunk { row_group, column: *self.places.get(&column.name)? })
    }

    /// `None` also if the column has changed type since, as its values may now sort differently.
    pub fn statistics(&self, column: &HudiColumn) -> Option<&Statistics> {
        let place = *self.places.get(&column.name)?;
        let same_type = match (self.schema.field(place).data_type(), &column.data_type) {
            (DataType::Timestamp(TimeUnit::Microsecond, _), HudiType::Timestamp | HudiType::LocalTimestamp) => true,
            (stored, wanted) => *stored == wanted.arrow(),
        };
        self.statistics[place].as_ref().filter(|_| same_type)
    }

    /// A row group's values of one column. With `keep` they stay in the cache.
    pub fn column(&self, storage: &Storage, row_group: usize, column: &HudiColumn, keep: bool) -> Result<ArrayRef> {
        let Some(chunk) = self.chunk(row_group, column) else {
            return Ok(new_null_array(&column.data_type.arrow(), self.rows(row_group)));
        };
        let stored = match &self.body {
            Body::Memory(rows) => rows.column(chunk.column).clone(),
            Body::Encoded(decoder) => {
                storage.cache.get_or_make(&self.path, Item::Decoded, || decoder(storage))?.column(chunk.column).clone()
            }
            Body::Parquet(file) => {
                let (item, read) = (Item::Column(chunk), || file.read(storage, &self.path, chunk));
                ArrayRef::clone(&*match keep {
                    true => storage.cache.get_or_make(&self.path, item, read)?,
                    false => storage.cache.get(&self.path, item).map_or_else(|| read().map(Arc::new), Ok)?,
                })
            }
        };
        self.conform(stored, column)
    }

    /// Brings values from the type that the file has to the table's.
    fn conform(&self, stored: ArrayRef, column: &HudiColumn) -> Result<ArrayRef> {
        let wanted = column.data_type.arrow();
        let conformed = match &column.data_type {
            _ if *stored.data_type() == wanted => return Ok(stored),
            HudiType::Vector(vector) => from_bytes(&stored, *vector),
            _ => reshape(&stored, &wanted),
        };
        conformed.map_err(|cause| Error::damaged(&self.path, format!("column \"{}\": {cause}", column.name)))
    }
}
