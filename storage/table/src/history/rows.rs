//! The rows that one commit inserted, updated and deleted, found by comparing the slices before and after it.
//!
//! Some rows leave the table's live positions, and others enter them. Those that a rewrite merely carried over cancel
//! out. Of the rest, a leaving and an entering row with one record key are an update. So no change data files are
//! needed, whoever wrote the table.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, Rows, SortField};
use lakewire_search::RowId;
use roaring::RoaringBitmap;

use crate::mask::Mask;
use crate::read::{Positions, Scan};
use crate::slice::LiveFile;
use crate::timeline::{Instant, InstantTime};
use crate::{HudiColumn, META_COLUMNS, Result, Snapshot, TableView};

/// Rows fetched at once for comparing, which keeps each array small.
const COMPARED_ROWS: usize = 8192;

pub struct CommitChanges {
    /// The commit's requested time.
    pub time: InstantTime,
    pub before: ChangedRows,
    pub after: ChangedRows,
    /// Each changed row before and after: deletes and updates in the table's order, and then inserts.
    pub changes: Vec<(Option<RowId>, Option<RowId>)>,
}

/// The rows that one snapshot has and another has not.
pub struct ChangedRows {
    pub snapshot: Arc<Snapshot>,
    files: Vec<LiveFile>,
    /// Of the snapshot's own columns.
    scan: Scan,
}

impl CommitChanges {
    pub(super) fn new(commit: Instant, before: &Arc<Snapshot>, after: &Arc<Snapshot>) -> Result<Self> {
        let (old, new) = match after.commit(&commit)?.is_table_service() {
            true => Default::default(),
            false => (files_of_other_slices(before, after)?, files_of_other_slices(after, before)?),
        };
        let (before, after) = (ChangedRows::new(before, &old, &new)?, ChangedRows::new(after, &new, &old)?);
        let (mut leaving, mut entering) = (before.ids()?, after.ids()?);
        let mut changes = Vec::new();
        let (identity, keys) = compared_columns(&after.snapshot);
        for (round, columns) in [identity].into_iter().chain(keys).enumerate() {
            if leaving.is_empty() || entering.is_empty() {
                break;
            }
            let fields = columns.iter().map(|column| SortField::new(column.data_type.arrow())).collect();
            let converter = RowConverter::new(fields)?;
            let old = before.comparable(&leaving, &columns, &converter)?;
            let new = after.comparable(&entering, &columns, &converter)?;
            let pairs = take_pairs(&mut leaving, &old, &mut entering, &new);
            if round > 0 {
                changes.extend(pairs.into_iter().map(|(old, new)| (Some(old), Some(new))));
            }
        }
        changes.extend(leaving.into_iter().map(|old| (Some(old), None)));
        changes.sort_unstable();
        changes.extend(entering.into_iter().map(|new| (None, Some(new))));
        Ok(Self { time: commit.requested, before, after, changes })
    }
}

/// The columns that are equal in a row carried over, and those that make an update, the closest match first.
fn compared_columns(snapshot: &Snapshot) -> (Vec<HudiColumn>, Vec<Vec<HudiColumn>>) {
    let config = &snapshot.config;
    if config.has_meta_fields() {
        let [time, sequence, key, partition, _] = META_COLUMNS.map(HudiColumn::meta);
        return (vec![key.clone(), time, sequence], vec![vec![key.clone(), partition], vec![key]]);
    }
    let named = |names: Vec<&str>| -> Vec<HudiColumn> {
        snapshot.columns().iter().filter(|column| names.contains(&column.name.as_str())).cloned().collect()
    };
    let (key, partition) = (named(config.record_key_fields()), named(config.partition_fields()));
    let keys = if key.is_empty() { Vec::new() } else { vec![[key.clone(), partition].concat(), key] };
    (snapshot.columns().to_vec(), keys)
}

/// Takes out of both lists the rows whose values are equal, pairing repeated values in order.
fn take_pairs(leaving: &mut Vec<RowId>, old: &Rows, entering: &mut Vec<RowId>, new: &Rows) -> Vec<(RowId, RowId)> {
    let mut waiting = HashMap::<_, VecDeque<RowId>>::new();
    old.iter().zip(leaving.drain(..)).for_each(|(value, id)| waiting.entry(value).or_default().push_back(id));
    let mut pairs = Vec::new();
    for (value, id) in new.iter().zip(std::mem::take(entering)) {
        match waiting.get_mut(&value).and_then(VecDeque::pop_front) {
            Some(old) => pairs.push((old, id)),
            None => entering.push(id),
        }
    }
    leaving.extend(waiting.into_values().flatten());
    leaving.sort_unstable();
    pairs
}

/// The files of the slices that `snapshot` does not share with `other`.
fn files_of_other_slices(snapshot: &Snapshot, other: &Snapshot) -> Result<Vec<LiveFile>> {
    let mut files = Vec::new();
    for partition in &snapshot.partitions {
        let counterpart = other.partition(&partition.path);
        if counterpart.is_none_or(|same| !std::ptr::eq(same, &**partition)) {
            let shared: HashSet<_> = counterpart.iter().flat_map(|other| &other.slices).map(Arc::as_ptr).collect();
            for slice in partition.slices.iter().filter(|slice| !shared.contains(&Arc::as_ptr(slice))) {
                files.extend(slice.files(snapshot)?.iter().cloned());
            }
        }
    }
    Ok(files)
}

impl ChangedRows {
    /// The rows that are live in `files` but not in `others`.
    fn new(snapshot: &Arc<Snapshot>, files: &[LiveFile], others: &[LiveFile]) -> Result<Self> {
        let dead = |live: &LiveFile| live.mask.as_ref().map(|mask| mask.dead.clone()).unwrap_or_default();
        let others: HashMap<&str, &LiveFile> = others.iter().map(|live| (&*live.file.path, live)).collect();
        let mut differing = Vec::new();
        for live in files {
            let Some(other) = others.get(&*live.file.path) else {
                differing.push(live.clone());
                continue;
            };
            let only_here = dead(other) - dead(live);
            if !only_here.is_empty() {
                let footer = live.file.footer(&snapshot.storage)?;
                let mut all = RoaringBitmap::new();
                all.insert_range(0..footer.start(footer.row_groups()));
                differing.push(LiveFile { file: live.file.clone(), mask: Some(Arc::new(Mask::new(all - only_here))) });
            }
        }
        let scan = Scan::of_files(&TableView::of(snapshot.clone()), snapshot.columns().clone(), differing.clone())?;
        Ok(Self { snapshot: snapshot.clone(), files: differing, scan })
    }

    fn ids(&self) -> Result<Vec<RowId>> {
        let mut ids = Vec::new();
        for block in 0..self.scan.block_count() {
            let id = |row: u32| RowId { block: block as u32, row };
            match self.scan.select(block)? {
                Positions::All(count) => ids.extend((0..count as u32).map(id)),
                Positions::Only(rows) => ids.extend(rows.iter().copied().map(id)),
            }
        }
        Ok(ids)
    }

    fn comparable(&self, ids: &[RowId], columns: &[HudiColumn], converter: &RowConverter) -> Result<Rows> {
        let scan = Scan::of_files(&TableView::of(self.snapshot.clone()), columns.into(), self.files.clone())?;
        let (places, mut rows): (Vec<usize>, _) = ((0..columns.len()).collect(), converter.empty_rows(ids.len(), 0));
        for ids in ids.chunks(COMPARED_ROWS) {
            converter.append(&mut rows, &scan.fetch(ids, &places)?)?;
        }
        Ok(rows)
    }

    /// The snapshot's own columns of some rows.
    pub fn fetch(&self, ids: &[RowId]) -> Result<Vec<ArrayRef>> {
        self.scan.fetch(ids, &Vec::from_iter(0..self.snapshot.columns().len()))
    }
}
