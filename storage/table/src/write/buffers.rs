//! Gathers rows by partition until there are enough for a row group, or until writers hold too much memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;

use crate::{Result, Storage};

/// A row group is the unit of pruning, caching and parallel work, so ours are smaller than Parquet's usual.
const ROW_GROUP_BYTES: usize = 16 << 20;
const ROW_GROUP_ROWS: usize = 128 << 10;
/// What an array costs beside its values.
const ARRAY_OVERHEAD: usize = 256;

/// Rows of the table's own columns, with their record keys unless those are generated.
pub(super) struct KeyedRows {
    pub keys: Option<ArrayRef>,
    pub columns: Vec<ArrayRef>,
}

impl KeyedRows {
    fn len(&self) -> usize {
        self.columns[0].len()
    }

    fn size(&self) -> usize {
        let size = |array: &ArrayRef| value_bytes(array) + ARRAY_OVERHEAD;
        self.columns.iter().chain(&self.keys).map(size).sum()
    }

    fn map(&self, change: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<Self> {
        Ok(Self {
            keys: self.keys.as_ref().map(&change).transpose()?,
            columns: self.columns.iter().map(&change).collect::<Result<_>>()?,
        })
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        let rows = UInt32Array::from(rows);
        self.map(|array| Ok(take(array, &rows, None)?))
    }
}

/// The bytes of an array's own values, which may be a slice of a larger buffer.
fn value_bytes(array: &ArrayRef) -> usize {
    match arrow::array::AsArray::as_list_opt::<i32>(array) {
        Some(list) => {
            let (start, end) = (list.value_offsets()[0] as usize, list.value_offsets()[list.len()] as usize);
            list.len() * 4 + value_bytes(&list.values().slice(start, end - start))
        }
        None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
    }
}

/// The rows of one row group to be.
#[derive(Default)]
pub(super) struct Buffer {
    pub pieces: Vec<KeyedRows>,
    rows: usize,
    bytes: usize,
}

pub(super) struct Buffers {
    storage: Arc<Storage>,
    partitions: HashMap<String, Buffer>,
    bytes: usize,
}

impl Buffers {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, partitions: HashMap::new(), bytes: 0 }
    }

    /// Calls `write` with each row group that the rows fill.
    pub fn add(
        &mut self,
        partition: &str,
        rows: KeyedRows,
        write: &mut impl FnMut(String, Buffer) -> Result<()>,
    ) -> Result<()> {
        let (row_bytes, mut start) = (rows.size().div_ceil(rows.len()), 0);
        while start < rows.len() {
            let buffer = self.partitions.entry(partition.into()).or_default();
            let room = (ROW_GROUP_ROWS - buffer.rows).min((ROW_GROUP_BYTES - buffer.bytes).div_ceil(row_bytes));
            let count = room.min(rows.len() - start);
            buffer.pieces.push(rows.map(|array| Ok(array.slice(start, count)))?);
            buffer.rows += count;
            buffer.bytes += count * row_bytes;
            self.bytes += count * row_bytes;
            self.storage.write_buffered.fetch_add(count * row_bytes, Ordering::Relaxed);
            start += count;
            if count == room {
                write(partition.into(), self.remove(partition))?;
            }
        }
        // However many writers there are, each may hold a little: else they would all write tiny row groups.
        let (budget, storage) = (self.storage.write_budget, self.storage.clone());
        while storage.write_buffered.load(Ordering::Relaxed) > budget && self.bytes > budget / 16 {
            let largest = self.partitions.iter().max_by_key(|(_, buffer)| buffer.bytes).expect("some bytes are held");
            let partition = largest.0.clone();
            let buffer = self.remove(&partition);
            write(partition, buffer)?;
        }
        Ok(())
    }

    fn remove(&mut self, partition: &str) -> Buffer {
        let buffer = self.partitions.remove(partition).unwrap_or_default();
        self.bytes -= buffer.bytes;
        self.storage.write_buffered.fetch_sub(buffer.bytes, Ordering::Relaxed);
        buffer
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (String, Buffer)> {
        self.partitions.drain()
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        self.storage.write_buffered.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
