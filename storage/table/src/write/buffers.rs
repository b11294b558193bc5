//! Gathers rows by partition until there are enough for a row group, or until writers hold too much memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::rows::KeyedRows;
use crate::{Result, Storage};

/// A row group is the unit of pruning, caching and parallel work, so ours are smaller than Parquet's usual.
pub(super) const ROW_GROUP_BYTES: usize = 16 << 20;
pub(super) const ROW_GROUP_ROWS: usize = 128 << 10;

/// The rows of one row group to be.
#[derive(Default)]
pub(super) struct Buffer {
    pub pieces: Vec<KeyedRows>,
    rows: usize,
    bytes: usize,
}

impl From<Vec<KeyedRows>> for Buffer {
    fn from(pieces: Vec<KeyedRows>) -> Self {
        Self { rows: pieces.iter().map(KeyedRows::len).sum(), bytes: pieces.iter().map(KeyedRows::size).sum(), pieces }
    }
}

pub(super) struct Buffers {
    storage: Arc<Storage>,
    partitions: BTreeMap<String, Buffer>,
    bytes: usize,
}

impl Buffers {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, partitions: BTreeMap::new(), bytes: 0 }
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

    /// In the order of their partitions.
    pub fn drain(&mut self) -> impl Iterator<Item = (String, Buffer)> + use<> {
        std::mem::take(&mut self.partitions).into_iter()
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        self.storage.write_buffered.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
