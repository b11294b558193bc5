//! Finds two live rows with the same key.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::key::is_complete;
use super::segment::Entries;
use super::values::{ValueIndex, row_count};
use super::wanted::{Wanted, may_hold};
use crate::file::DataFile;
use crate::slice::LiveFile;
use crate::{Error, Result, TableView};

/// New files are checked together until they have this many rows, which bounds the memory.
const GROUP_ROWS: u64 = if cfg!(test) { 100 } else { 4 << 20 };

pub(super) struct Check<'a> {
    pub view: &'a TableView,
    pub id: &'a str,
    pub index: ValueIndex,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

/// A row, by its file and position.
type Row = (Arc<DataFile>, u32);

impl Check<'_> {
    /// The values of a live row of `new_files` that another live row has too.
    pub fn find_duplicate(&self, new_files: &[LiveFile]) -> Result<Option<Vec<ArrayRef>>> {
        let storage = &*self.view.snapshot.storage;
        // Each group is compared with the old files and the groups before it.
        let mut unchecked: HashSet<&str> = new_files.iter().map(|live| &*live.file.path).collect();
        let mut rest = new_files;
        while !rest.is_empty() {
            let (mut starts, mut rows) = (Vec::new(), 0);
            for live in rest {
                let end = rows + u64::from(row_count(&*live.file.footer(storage)?));
                if end > GROUP_ROWS && !starts.is_empty() {
                    break;
                }
                starts.push(std::mem::replace(&mut rows, end) as u32);
            }
            let group = rest.split_off(..starts.len()).expect("a start for each");
            if let Some((file, position)) = self.check_group(group, &starts, &unchecked)? {
                let footer = file.footer(storage)?;
                let (row_group, row) = footer.locate(position);
                let read = |column| Ok(footer.column(storage, row_group, column, false)?.slice(row as usize, 1));
                return self.index.columns.iter().map(read).collect::<Result<_>>().map(Some);
            }
            group.iter().for_each(|live| _ = unchecked.remove(&*live.file.path));
        }
        Ok(None)
    }

    /// The group's rows are numbered through, and each file's begin at its place in `starts`.
    fn check_group(&self, group: &[LiveFile], starts: &[u32], unchecked: &HashSet<&str>) -> Result<Option<Row>> {
        let Self { view, id, index, .. } = self;
        let storage = &*view.snapshot.storage;
        let mut entries = Entries::default();
        for (live, start) in group.iter().zip(starts) {
            self.check_cancelled()?;
            let segment = index.segment(&view.snapshot, id, &live.file, &*live.file.footer(storage)?)?;
            for (key, position) in segment.iter().filter(|(key, position)| is_complete(key) && is_live(live, *position))
            {
                entries.push(key, start + position);
            }
        }
        let keys = entries.sort();
        if let Some(entry) = (1..keys.len()).find(|entry| keys.key(entry - 1) == keys.key(*entry)) {
            let number = keys.positions()[entry];
            let place = starts.partition_point(|start| *start <= number) - 1;
            return Ok(Some((group[place].file.clone(), number - starts[place])));
        }

        let (wanted, mut found) = (Wanted::Keys(&keys), None);
        let mut check = |live: &LiveFile| {
            if found.is_some() || unchecked.contains(&*live.file.path) {
                return Ok(());
            }
            self.check_cancelled()?;
            let footer = live.file.footer(storage)?;
            if may_hold(&footer, index, &keys) {
                let (segment, mut positions) = (index.segment(&view.snapshot, id, &live.file, &footer)?, Vec::new());
                segment.matches(&keys, |entries, _| positions.extend_from_slice(&segment.positions()[entries]));
                if !positions.is_empty() {
                    let live = view.less_deleted(live.clone());
                    found = positions.into_iter().find(|row| is_live(&live, *row)).map(|row| (live.file, row));
                }
            }
            Ok(())
        };
        view.visit_lists(
            |_| true,
            |files, _| wanted.visit_holders(storage, index, files, false, |place| check(&files[place])),
        )?;
        Ok(found)
    }

    fn check_cancelled(&self) -> Result<()> {
        if (self.is_cancelled)() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

pub(super) fn is_live(live: &LiveFile, position: u32) -> bool {
    live.mask.as_ref().is_none_or(|mask| !mask.dead.contains(position))
}

/// Those of the files that the view has, with their masks.
pub(super) fn with_masks(view: &TableView, files: &[Arc<DataFile>]) -> Result<Vec<LiveFile>> {
    let mut missing: HashMap<&str, &Arc<DataFile>> = files.iter().map(|file| (&*file.path, file)).collect();
    let mut found = Vec::new();
    // New files are usually the last staged, which saves a walk over the whole table.
    for staged in view.staged.files.values().flat_map(|staged| staged.iter().rev().take(files.len())) {
        let file = missing.remove(&*staged.path);
        found.extend(file.map(|file| view.less_deleted(LiveFile { file: file.clone(), mask: None })));
    }
    if !missing.is_empty() {
        let keep = |live: LiveFile, _: Option<&_>| {
            found.extend(missing.remove(&*live.file.path).map(|_| live));
            Ok(())
        };
        view.visit_files(|_| true, keep)?;
    }
    Ok(found)
}
