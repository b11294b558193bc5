//! Keeps a transaction's staged rows in few files and in bounded memory: one of many small statements would
//! otherwise slow down with each.

use std::collections::HashMap;
use std::sync::Arc;

use super::buffers::ROW_GROUP_BYTES;
use super::keyed_scan::KeyedScan;
use super::spill::Spill;
use super::stager::memory_file;
use crate::file::DataFile;
use crate::{Result, Staged, TableView};

/// Rows in memory are not worth a file of their own below this.
const MIN_SPILL_BYTES: usize = 64 << 10;

impl TableView {
    /// The staged changes, with the same rows.
    pub fn tidied(self: &Arc<Self>) -> Result<Arc<Staged>> {
        let size = |file: &Arc<DataFile>| file.in_memory().map(|rows| rows.get_array_memory_size());
        let held: usize = self.staged.files.values().flatten().filter_map(size).sum();
        let is_over_budget = held > self.snapshot.storage.write_budget / 2;
        let mut tidied = HashMap::new();
        for (partition, files) in &self.staged.files {
            // As in a binary counter: the newest files are joined while they match the one before in size.
            let (mut start, mut bytes) = (files.len(), 0);
            while let Some(older) = start.checked_sub(1).and_then(|older| size(&files[older]))
                && (bytes == 0 || older <= bytes * 2 || is_over_budget)
            {
                (start, bytes) = (start - 1, bytes + older);
            }
            let spills = bytes > ROW_GROUP_BYTES || is_over_budget && bytes > MIN_SPILL_BYTES;
            if spills || files.len() - start > 1 {
                tidied.insert(partition, (start, self.join_files(partition, &files[start..], spills)?));
            }
        }
        if tidied.is_empty() {
            return Ok(self.staged.clone());
        }
        let mut staged = Staged::clone(&self.staged);
        for (partition, (start, joined)) in tidied {
            let files = staged.files.get_mut(partition).expect("taken from there");
            for old in files.splice(start.., joined) {
                staged.deleted.remove(&old.path);
            }
        }
        staged.files.retain(|_, files| !files.is_empty());
        Ok(Arc::new(staged))
    }

    fn join_files(
        self: &Arc<Self>,
        partition: &str,
        files: &[Arc<DataFile>],
        spills: bool,
    ) -> Result<Vec<Arc<DataFile>>> {
        let scan = KeyedScan::of_staged(self, files)?;
        let read = |block| scan.read(block, &scan.all.select(block)?);
        let mut pieces = (0..scan.all.block_count()).map(read).collect::<Result<Vec<_>>>()?;
        pieces.retain(|piece| piece.len() > 0);
        if pieces.is_empty() {
            return Ok(Vec::new());
        } else if !spills {
            return Ok(vec![memory_file(self, partition, &pieces)?]);
        }
        let mut spill = Spill::private(self);
        spill.write_behind(partition.into(), pieces.into())?;
        Ok(spill.finish()?.0.into_iter().map(|(_, file)| file).collect())
    }
}
