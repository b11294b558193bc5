//! Turns staged changes into files: a new row with the key of a deleted one is its update, and stays in its file group.
//!
//! Copy-on-write rewrites each base file that lost a row. Merge-on-read adds a log file instead, but other engines
//! merge logs by key and ordering value, and must get our answer:
//!
//! | Case                                             | What we write                          |
//! |--------------------------------------------------|----------------------------------------|
//! | A changed row's key is twice in its slice        | A new base file                        |
//! | An update lowers the ordering value              | A delete, and the row goes elsewhere   |
//! | A new row's key has ever been in a slice         | The row goes to another file group     |

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, UInt32Array};
use arrow::compute::{concat, take};
use lakewire_search::RowId;
use roaring::RoaringBitmap;

use super::buffers::{Buffers, ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use super::files::{BaseFile, NewFiles};
use super::keyed_scan::KeyedScan;
use super::rows::{KeyedRows, RECORD_KEY};
use crate::file::DataFile;
use crate::index::{self, IndexSpec};
use crate::read::{Positions, Value};
use crate::slice::FileSlice;
use crate::{HudiColumn, Result, Storage, TableType, TableView};

/// New rows up to this many go to the log of an open file group, rather than start a tiny one.
const MAX_LOGGED_INSERTS: usize = 1000;
/// A file group is open while its base file has fewer rows, and it has fewer log files, than these.
const OPEN_BASE_ROWS: u64 = 10_000;
const OPEN_LOGS: usize = 256;

/// What happens to one slice.
struct SliceChange {
    slice: Arc<FileSlice>,
    /// Those of the base file first, and in order.
    dead: Vec<DeadRow>,
    /// The record key of each.
    keys: StringArray,
    inserts: Vec<RowId>,
    rewrites: bool,
}

struct DeadRow {
    base_position: Option<u32>,
    /// The new row with its key.
    successor: Option<RowId>,
}

pub(super) struct NetWriter<'a> {
    /// The staged changes on the latest snapshot.
    pub view: &'a Arc<TableView>,
    pub indexes: &'a [IndexSpec],
    pub files: &'a mut NewFiles,
}

impl NetWriter<'_> {
    pub fn write(&mut self) -> Result<()> {
        let view = self.view;
        let mut touched = BTreeMap::<&str, BTreeMap<&str, &Arc<FileSlice>>>::new();
        for then in view.staged.deleted.values().filter_map(|deleted| deleted.home.slice.as_ref()) {
            let now = view.snapshot.slice(&then.partition, &then.file_id).expect("checked by the view");
            touched.entry(&now.partition).or_default().insert(&now.file_id, now);
        }
        for partition in view.staged.files.keys() {
            touched.entry(partition).or_default();
        }
        touched.into_iter().try_for_each(|(partition, slices)| self.write_partition(partition, slices.into_values()))
    }

    fn storage(&self) -> &Storage {
        &self.view.snapshot.storage
    }

    /// A replacecommit holds only base files.
    fn writes_logs(&self) -> bool {
        self.view.snapshot.config.table_type() == TableType::MergeOnRead && self.view.staged.replaced.is_none()
    }

    fn write_partition<'s>(&mut self, partition: &str, slices: impl Iterator<Item = &'s Arc<FileSlice>>) -> Result<()> {
        let new = KeyedScan::of_staged(self.view, self.view.staged.files.get(partition).map_or(&[], Vec::as_slice))?;
        let mut changes = slices.map(|slice| self.dead_rows(slice)).collect::<Result<Vec<_>>>()?;
        let mut inserts = (0..new.all.block_count()).map(|block| new.all.select(block)).collect::<Result<Vec<_>>>()?;
        if !changes.is_empty() {
            find_successors(&mut changes, &new, &inserts)?;
            changes.iter_mut().try_for_each(|change| self.move_lowered(change, &new))?;
            let updates: HashSet<RowId> =
                changes.iter().flat_map(|change| &change.dead).filter_map(|dead| dead.successor).collect();
            for (block, rows) in inserts.iter_mut().enumerate() {
                *rows =
                    Positions::Only(row_ids(block, rows).filter(|id| !updates.contains(id)).map(|id| id.row).collect());
            }
        }
        if let Some(slice) = self.open_slice(partition, &new, &inserts)? {
            let known = changes.iter().position(|change| Arc::ptr_eq(&change.slice, &slice));
            let place = known.unwrap_or_else(|| {
                let keys = StringArray::new_null(0);
                changes.push(SliceChange { slice, dead: Vec::new(), keys, inserts: Vec::new(), rewrites: false });
                changes.len() - 1
            });
            changes[place].inserts =
                inserts.drain(..).enumerate().flat_map(|(block, rows)| Vec::from_iter(row_ids(block, &rows))).collect();
        }
        for change in &changes {
            if change.rewrites { self.rewrite(change, &new) } else { self.write_log(change, &new) }?;
        }

        let mut buffers = Buffers::new(self.view.snapshot.storage.clone());
        let mut write = |partition, rows| self.files.write_row_group(partition, rows);
        for (block, rows) in inserts.iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            buffers.add(partition, new.read(block, rows)?, &mut write)?;
        }
        buffers.drain().try_for_each(|(partition, rows)| write(partition, rows))
    }

    /// Each of the slice's files that loses rows, with their positions.
    fn deleted_in(&self, slice: &FileSlice) -> Result<Vec<(Arc<DataFile>, &RoaringBitmap)>> {
        let (files, deleted) = (slice.files(&self.view.snapshot)?, &self.view.staged.deleted);
        Ok(files
            .iter()
            .filter_map(|live| Some((live.file.clone(), &deleted.get(&live.file.path)?.positions)))
            .collect())
    }

    /// One column of the rows that a slice loses.
    fn dead_values(&self, slice: &FileSlice, column: &HudiColumn) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        for (file, positions) in self.deleted_in(slice)? {
            let footer = file.footer(self.storage())?;
            for row_group in 0..footer.row_groups() {
                let start = footer.start(row_group);
                let rows = UInt32Array::from_iter_values(
                    positions.range(start..footer.start(row_group + 1)).map(|position| position - start),
                );
                if !rows.is_empty() {
                    parts.push(take(&footer.column(self.storage(), row_group, column, true)?, &rows, None)?);
                }
            }
        }
        Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
    }

    fn dead_rows(&self, slice: &Arc<FileSlice>) -> Result<SliceChange> {
        let mut dead = Vec::new();
        for (file, positions) in self.deleted_in(slice)? {
            let is_base = slice.base.as_ref().is_some_and(|base| base.path == file.path);
            dead.extend(
                positions
                    .iter()
                    .map(|position| DeadRow { base_position: is_base.then_some(position), successor: None }),
            );
        }
        let keys = self.dead_values(slice, &HudiColumn::meta(RECORD_KEY))?;
        let rewrites = !self.writes_logs() || self.count_holding(slice, &keys, false)? > dead.len();
        Ok(SliceChange { slice: slice.clone(), dead, keys: keys.as_string().clone(), inserts: Vec::new(), rewrites })
    }

    /// The pairs of one of the keys and a row of the slice that has it.
    fn count_holding(&self, slice: &FileSlice, keys: &ArrayRef, counts_dead: bool) -> Result<usize> {
        let column = HudiColumn::meta(RECORD_KEY);
        index::count_matches(self.storage(), &slice.files(&self.view.snapshot)?, &column, keys, counts_dead)
    }

    /// Parts each dead row from a successor that could lose to it when the log is merged.
    fn move_lowered(&self, change: &mut SliceChange, new: &KeyedScan) -> Result<()> {
        let (fields, columns) = (self.view.snapshot.config.ordering_fields(), self.view.columns());
        let successors: Vec<RowId> = change.dead.iter().filter_map(|dead| dead.successor).collect();
        if change.rewrites || fields.is_empty() || successors.is_empty() {
            return Ok(());
        }
        let places: Vec<usize> =
            fields.iter().filter_map(|field| columns.iter().position(|column| column.name == *field)).collect();
        let before =
            places.iter().map(|place| self.dead_values(&change.slice, &columns[*place])).collect::<Result<Vec<_>>>()?;
        let after = new.fetch_columns(&successors, &places)?;
        // Engines disagree on where NULL, NaN and the two zeros sort, so only a plain case stays.
        let ordering = |values: &[ArrayRef], row| -> Option<Vec<Value>> {
            let is_plain = |value: &Value| !matches!(value, Value::Float(number) if number.is_nan() || *number == 0.0);
            values.iter().map(|column| Value::of(column, row).filter(is_plain)).collect()
        };
        let updated = change.dead.iter_mut().enumerate().filter(|(_, dead)| dead.successor.is_some());
        for (new_row, (old_row, dead)) in updated.enumerate() {
            if !ordering(&before, old_row).zip(ordering(&after, new_row)).is_some_and(|(before, after)| before <= after)
            {
                dead.successor = None;
            }
        }
        Ok(())
    }

    /// The slice whose log can take the new rows, if they are few.
    fn open_slice(&self, partition: &str, new: &KeyedScan, inserts: &[Positions]) -> Result<Option<Arc<FileSlice>>> {
        let is_open = |slice: &&Arc<FileSlice>| {
            slice.logs.len() < OPEN_LOGS
                && slice.base.as_ref().and_then(|base| base.rows).is_some_and(|rows| rows < OPEN_BASE_ROWS)
        };
        let count: usize = inserts.iter().map(Positions::len).sum();
        let slice =
            self.view.snapshot.partition(partition).and_then(|partition| partition.slices.iter().rfind(is_open));
        let Some(slice) = slice.filter(|_| self.writes_logs() && (1..=MAX_LOGGED_INSERTS).contains(&count)) else {
            return Ok(None);
        };
        let mut seen = HashSet::new();
        for (block, rows) in inserts.iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let keys = new.keys(block, rows)?;
            let repeats = keys.as_string::<i32>().iter().flatten().any(|key| !seen.insert(key.to_owned()));
            if repeats || self.count_holding(slice, &keys, true)? > 0 {
                return Ok(None);
            }
        }
        Ok(Some(slice.clone()))
    }

    fn write_log(&mut self, change: &SliceChange, new: &KeyedScan) -> Result<()> {
        let mut log = self.files.create_log(&change.slice)?;
        // A block has positions for all its records or for none.
        let in_base = change.dead.iter().take_while(|dead| dead.base_position.is_some()).count();
        for (part, inserts) in [(0..in_base, &[][..]), (in_base..change.dead.len(), &change.inserts)] {
            let (updated, deleted): (Vec<usize>, Vec<usize>) =
                part.partition(|row| change.dead[*row].successor.is_some());
            let positions = |rows: &[usize]| -> Option<Vec<u32>> {
                rows.iter()
                    .map(|row| change.dead[*row].base_position)
                    .collect::<Option<_>>()
                    .filter(|_| !rows.is_empty())
            };
            if !deleted.is_empty() {
                let keys = StringArray::from_iter_values(deleted.iter().map(|row| change.keys.value(*row)));
                log.writer.write_deletes(&change.slice.partition, &keys, positions(&deleted).as_deref())?;
            }
            let rows: Vec<RowId> =
                updated.iter().filter_map(|row| change.dead[*row].successor).chain(inserts.iter().copied()).collect();
            let positions = positions(&updated);
            new.fetch_pieces(&rows, |piece, start| {
                let positions = positions.as_ref().map(|all| &all[start..start + piece.len()]);
                log.writer.write_rows(&log.stamper.new_rows(piece)?, positions)
            })?;
        }
        (log.stats.inserts, log.stats.updates, log.stats.deletes) = change.counts();
        self.files.close_log(log)
    }

    fn rewrite(&mut self, change: &SliceChange, new: &KeyedScan) -> Result<()> {
        let (view, slice) = (self.view, &change.slice);
        let old_files = slice.files(&view.snapshot)?;
        let old = KeyedScan::new(view, old_files.iter().cloned())?;
        let mut file = Rewrite { file: self.files.create_base(&slice.partition, Some(slice))?, rows: 0, bytes: 0 };
        for block in 0..old.all.block_count() {
            let kept = old.all.select(block)?;
            if !kept.is_empty() {
                let ((times, numbers), rows) = (old.origins(block, &kept)?, old.read(block, &kept)?);
                file.make_room(&rows)?.write_copied(times, numbers, rows)?;
            }
        }
        let rows: Vec<RowId> =
            change.dead.iter().filter_map(|dead| dead.successor).chain(change.inserts.iter().copied()).collect();
        new.fetch_pieces(&rows, |piece, _| file.make_room(&piece)?.write_new(piece))?;

        let mut file = file.file;
        (file.stats.inserts, file.stats.updates, file.stats.deletes) = change.counts();
        let written = self.files.close_base(file)?;
        let base = slice.base.as_ref().map(|_| view.less_deleted(old_files[0].clone()));
        let none_dead = RoaringBitmap::new();
        let carried = base.as_ref().map(|base| (&base.file, base.mask.as_ref().map_or(&none_dead, |mask| &mask.dead)));
        index::write_segments(&view.snapshot, view.columns(), self.indexes, &written, carried)
    }
}

impl SliceChange {
    /// Inserts, updates and deletes.
    fn counts(&self) -> (u64, u64, u64) {
        let updates = self.dead.iter().filter(|dead| dead.successor.is_some()).count();
        (self.inserts.len() as u64, updates as u64, (self.dead.len() - updates) as u64)
    }
}

/// A base file, and what its open row group holds.
struct Rewrite {
    file: BaseFile,
    rows: usize,
    bytes: usize,
}

impl Rewrite {
    fn make_room(&mut self, rows: &KeyedRows) -> Result<&mut BaseFile> {
        if self.rows + rows.len() > ROW_GROUP_ROWS || self.bytes + rows.size() > ROW_GROUP_BYTES {
            self.file.end_row_group()?;
            (self.rows, self.bytes) = (0, 0);
        }
        (self.rows, self.bytes) = (self.rows + rows.len(), self.bytes + rows.size());
        Ok(&mut self.file)
    }
}

fn row_ids(block: usize, rows: &Positions) -> impl Iterator<Item = RowId> {
    (0..rows.len()).map(move |place| {
        let row = if let Positions::Only(rows) = rows { rows[place] } else { place as u32 };
        RowId { block: block as u32, row }
    })
}

/// Gives each new row to a dead row with its key, if there is one.
fn find_successors(changes: &mut [SliceChange], new: &KeyedScan, new_rows: &[Positions]) -> Result<()> {
    let mut waiting = HashMap::<&str, Vec<&mut DeadRow>>::new();
    for SliceChange { dead, keys, .. } in changes {
        for (row, dead) in dead.iter_mut().enumerate() {
            waiting.entry(keys.value(row)).or_default().push(dead);
        }
    }
    for (block, rows) in new_rows.iter().enumerate() {
        let keys = new.keys(block, rows)?;
        for (id, key) in row_ids(block, rows).zip(keys.as_string::<i32>()) {
            if let Some(dead) = key.and_then(|key| waiting.get_mut(key)?.pop()) {
                dead.successor = Some(id);
            }
        }
    }
    Ok(())
}
