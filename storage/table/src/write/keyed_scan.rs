//! Reads whole rows out of some of a view's files, to write them again.

use std::sync::Arc;

use arrow::array::ArrayRef;
use lakewire_search::RowId;

use super::rows::{COMMIT_TIME, KeyedRows, RECORD_KEY, SEQUENCE_NUMBER};
use crate::file::DataFile;
use crate::read::{Positions, Scan};
use crate::slice::LiveFile;
use crate::{HudiColumn, Result, TableView};

pub(super) struct KeyedScan {
    /// Its columns are the record key, the table's own, the commit time and the sequence number.
    pub all: Scan,
    /// The key and the table's own.
    keyed: Vec<usize>,
}

impl KeyedScan {
    /// Leaves out the rows that the view's transaction has deleted.
    pub fn new(view: &Arc<TableView>, files: impl Iterator<Item = LiveFile>) -> Result<Self> {
        let [key, time, number] = [RECORD_KEY, COMMIT_TIME, SEQUENCE_NUMBER].map(HudiColumn::meta);
        let columns = [key].into_iter().chain(view.columns().iter().cloned()).chain([time, number]).collect();
        let all = Scan::of_files(view, columns, files.map(|live| view.less_deleted(live)))?;
        Ok(Self { all, keyed: (0..=view.columns().len()).collect() })
    }

    pub fn of_staged(view: &Arc<TableView>, files: &[Arc<DataFile>]) -> Result<Self> {
        Self::new(view, files.iter().map(|file| LiveFile { file: file.clone(), mask: None }))
    }

    pub fn keys(&self, block: usize, rows: &Positions) -> Result<ArrayRef> {
        self.all.read(block, rows, 0)
    }

    pub fn read(&self, block: usize, rows: &Positions) -> Result<KeyedRows> {
        self.keyed
            .iter()
            .map(|column| self.all.read(block, rows, *column))
            .collect::<Result<_>>()
            .map(KeyedRows::from_arrays)
    }

    /// The commit times and the sequence numbers.
    pub fn origins(&self, block: usize, rows: &Positions) -> Result<(ArrayRef, ArrayRef)> {
        Ok((self.all.read(block, rows, self.keyed.len())?, self.all.read(block, rows, self.keyed.len() + 1)?))
    }

    pub fn fetch(&self, rows: &[RowId]) -> Result<KeyedRows> {
        self.all.fetch(rows, &self.keyed).map(KeyedRows::from_arrays)
    }

    /// Some of the table's own columns.
    pub fn fetch_columns(&self, rows: &[RowId], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        self.all.fetch(rows, &Vec::from_iter(columns.iter().map(|column| column + 1)))
    }

    /// Calls `visit` with the rows, in their order, a bounded number of bytes at a time, and with each piece's start.
    pub fn fetch_pieces(&self, rows: &[RowId], mut visit: impl FnMut(KeyedRows, usize) -> Result<()>) -> Result<()> {
        const PIECE_BYTES: usize = 4 << 20;
        let (mut start, mut count) = (0, 64);
        while start < rows.len() {
            let piece = self.fetch(&rows[start..rows.len().min(start + count)])?;
            let fetched = piece.len();
            count = (PIECE_BYTES * fetched / piece.size()).max(1);
            visit(piece, start)?;
            start += fetched;
        }
        Ok(())
    }
}
