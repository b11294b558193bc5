//! What a read did, for `EXPLAIN ANALYZE`.

use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    Files,
    FilesPrunedByPartition,
    FilesPrunedByStatistics,
    FilesPrunedByIndex,
    /// In the files that were left.
    RowGroups,
    RowGroupsPruned,
    RowGroupsPrunedByIndex,
    /// Scans that used an index.
    Lookups,
    /// Rows that passed the filter.
    RowsSelected,
    /// Rows compared with the query, by code or raw vector. A batch counts a row once for each query.
    RowsScored,
    /// Of the rows scored by code, those whose raw vector was then read.
    RowsReranked,
}

#[derive(Debug, Default)]
pub struct Counters([AtomicUsize; Counter::RowsReranked as usize + 1]);

impl Counters {
    pub fn add(&self, counter: Counter, count: usize) {
        self.0[counter as usize].fetch_add(count, Ordering::Relaxed);
    }

    pub fn get(&self, counter: Counter) -> usize {
        self.0[counter as usize].load(Ordering::Relaxed)
    }
}
