//! Turns a slice's logs into data files and masks.
//!
//! Each block of rows becomes a data file. Each record then meets the version of its key that has won so far, and the
//! loser's position is masked. Files are only ever added and positions only ever masked, so the merge of a longer list
//! of logs continues that of a shorter one, and the shorter one can be read back out of it.

mod cells;
mod fold;
mod keys;
mod ordering;
mod partial;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringBitmap;

use self::cells::Row;
use self::fold::Fold;
use crate::log::read_blocks;
use crate::mask::Mask;
use crate::slice::{FileSlice, LiveFile, LogFile};
use crate::{HudiColumn, Result, Snapshot};

/// The furthest merge on one base file, shared by the slices that have that base.
#[derive(Default)]
pub(crate) struct SharedMerge(Mutex<Option<Merge>>);

impl SharedMerge {
    pub fn files(&self, slice: &FileSlice, snapshot: &Snapshot) -> Result<Arc<[LiveFile]>> {
        let mut shared = self.0.lock();
        let ordering = ordering::columns(snapshot)?;
        if let Some(merge) = shared.as_ref().filter(|merge| merge.ordering == ordering) {
            let common = merge.logs.iter().zip(&slice.logs).take_while(|(done, log)| done.log.path == log.path).count();
            if common == slice.logs.len() {
                return Ok(merge.as_after(common));
            }
            if common < merge.logs.len() {
                *shared = None;
            }
        }
        // Taken out, so that a merge that fails half way is not continued.
        let earlier = shared.take().filter(|merge| merge.ordering == ordering);
        let (merge, is_settled) = Merge::reach(earlier, slice, snapshot, ordering)?;
        let files = merge.as_after(slice.logs.len());
        *shared = is_settled.then_some(merge);
        Ok(files)
    }
}

struct Merge {
    ordering: Vec<HudiColumn>,
    logs: Vec<MergedLog>,
    fold: Fold,
    /// After all the logs.
    live: Vec<LiveFile>,
}

/// How long the fold's lists were after a log.
struct MergedLog {
    log: Arc<LogFile>,
    files: usize,
    deaths: usize,
}

impl Merge {
    /// Merges the slice's logs that come after those of `earlier`. Also says if other snapshots would get the same.
    fn reach(
        earlier: Option<Self>,
        slice: &FileSlice,
        snapshot: &Snapshot,
        ordering: Vec<HudiColumn>,
    ) -> Result<(Self, bool)> {
        let new_logs = &slice.logs[earlier.as_ref().map_or(0, |earlier| earlier.logs.len())..];
        let (paths, shared) = (new_logs.iter().map(|log| &log.path), snapshot.config.table_version() < 8);
        let found = read_blocks(&*snapshot.storage.store, paths, shared, |instant| snapshot.is_committed(instant))?;
        let mut merge = match earlier {
            // A rollback may cancel blocks that are merged already.
            Some(_) if !found.is_settled => return Self::reach(None, slice, snapshot, ordering),
            Some(earlier) => earlier,
            None => Self { ordering, logs: Vec::new(), fold: Fold::new(slice.base.clone()), live: Vec::new() },
        };
        let (masked, mut blocks) = (merge.fold.deaths.len(), found.blocks.into_iter().peekable());
        for (place, log) in new_logs.iter().enumerate() {
            while let Some((_, block)) = blocks.next_if(|(of_log, _)| *of_log == place) {
                merge.fold.apply(&block, snapshot, &merge.ordering)?;
            }
            let (files, deaths) = (merge.fold.files.len(), merge.fold.deaths.len());
            merge.logs.push(MergedLog { log: log.clone(), files, deaths });
        }
        let added = merge.fold.files[merge.live.len()..].iter();
        merge.live.extend(added.map(|source| LiveFile { file: source.file.clone(), mask: None }));
        toggle(&mut merge.live, &merge.fold.deaths[masked..]);
        Ok((merge, found.is_settled))
    }

    /// The files as they were after so many logs, at least one.
    fn as_after(&self, logs: usize) -> Arc<[LiveFile]> {
        let MergedLog { files, deaths, .. } = self.logs[logs - 1];
        let mut live: Arc<[LiveFile]> = self.live[..files].into();
        toggle(Arc::get_mut(&mut live).expect("just made"), &self.fold.deaths[deaths..]);
        live
    }
}

/// Masks these rows if they are live, and brings them back if not. Other files keep their masks.
fn toggle(files: &mut [LiveFile], rows: &[Row]) {
    let mut by_file = BTreeMap::<u32, RoaringBitmap>::new();
    for row in rows.iter().filter(|row| (row.file as usize) < files.len()) {
        by_file.entry(row.file).or_default().insert(row.position);
    }
    for (file, mut dead) in by_file {
        let mask = &mut files[file as usize].mask;
        if let Some(mask) = mask {
            dead ^= &mask.dead;
        }
        *mask = (!dead.is_empty()).then(|| Arc::new(Mask::new(dead)));
    }
}
