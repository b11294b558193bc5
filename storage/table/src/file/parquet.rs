//! Reads a base file: its footer once, then one column of one row group at a time.

use std::io::Cursor;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::checksums::Checksums;
use super::statistics::{NAN_COLUMNS_KEY, Statistics, footer_value};
use crate::cache::Chunk;
use crate::store::Object;
use crate::{Error, Result, Storage};

pub(super) struct ParquetFile {
    pub checksums: Checksums,
    metadata: ArrowReaderMetadata,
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

/// All the rows of a Parquet file that lies inside the file at `path`.
pub(crate) fn decode_parquet(path: &str, bytes: Bytes) -> Result<RecordBatch> {
    decode(path, || {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?;
        let (schema, rows) = (builder.schema().clone(), builder.metadata().file_metadata().num_rows());
        let batches = builder.with_batch_size(8192).build()?.collect::<Result<Vec<_>, _>>()?;
        let all = concat_batches(&schema, &batches)?;
        if all.num_rows() as i64 == rows { Ok(all) } else { Err(ParquetError::General("row counts disagree".into())) }
    })
}

impl ParquetFile {
    /// Also gives each column's statistics, and the position at which each row group starts and the last ends.
    pub fn open(storage: &Storage, path: &str) -> Result<(Self, Vec<Option<Statistics>>, Vec<u32>)> {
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
        let starts = parquet.row_groups().iter().try_fold(vec![0u32], |mut starts, group| {
            starts.push(starts.last()?.checked_add(group.num_rows().try_into().ok()?)?);
            Some(starts)
        });
        let starts = starts.filter(|starts| i64::from(starts[starts.len() - 1]) == parquet.file_metadata().num_rows());
        let starts = starts.ok_or_else(|| Error::damaged(path, "its row counts disagree"))?;
        Ok((Self { checksums, metadata }, statistics, starts))
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// Bytes of memory. The statistics are held twice.
    pub fn size(&self) -> usize {
        self.checksums.size() + self.metadata().memory_size() * 2
    }

    /// The Parquet leaves under a top-level column.
    pub fn leaves(&self, column: usize) -> impl Iterator<Item = usize> {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).filter(move |leaf| schema.get_column_root_idx(*leaf) == column)
    }

    pub fn read(&self, storage: &Storage, path: &str, chunk: Chunk) -> Result<ArrayRef> {
        let (object, group) = (storage.store.open(path)?, self.metadata().row_group(chunk.row_group));
        let (file, rows) =
            (WholeFile { object: &*object, checksums: &self.checksums, path }, group.num_rows() as usize);
        let mut values = decode(path, || {
            let ranges = self.leaves(chunk.column).map(|leaf| group.column(leaf).byte_range());
            let ranges = ranges.map(|(start, length)| (start, start.saturating_add(length)));
            let (start, end) = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
            let bytes = ChunkBytes { start, bytes: file.get_bytes(start, (end - start) as usize)? };
            let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone())
                .with_row_groups(vec![chunk.row_group])
                .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), [chunk.column]))
                .with_batch_size(rows.max(1))
                .build()?;
            Ok(match batches.next().transpose()? {
                Some(batch) => batch.column(0).clone(),
                None => new_empty_array(self.schema().field(chunk.column).data_type()),
            })
        })?;
        if values.len() != rows {
            return Err(Error::damaged(path, format!("a column has {} rows, not {rows}", values.len())));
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
