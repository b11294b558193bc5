//! Gathers one statement's changes to one table.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, StringBuilder, new_null_array};
use arrow::compute::concat;

use super::buffers::Buffers;
use super::rows::{KeyedRows, RECORD_KEY};
use super::spill::Spill;
use crate::file::DataFile;
use crate::timeline::InstantTime;
use crate::view::{Deleted, Replaced};
use crate::{Error, HudiColumn, Result, Staged, Table, TableView, keys};

/// The statement does not see its own changes. After an error it must be dropped, which stages nothing.
pub struct Stager {
    table: Arc<Table>,
    view: Arc<TableView>,
    staged: Staged,
    buffers: Buffers,
    spill: Option<Spill>,
    may_stream: bool,
    /// With dynamic overwrite, the partitions replaced so far.
    overwritten: Option<HashSet<String>>,
}

impl Stager {
    /// `is_lone_load` promises that the transaction will do nothing else, and that no row will be deleted singly.
    pub fn new(table: Arc<Table>, view: Arc<TableView>, is_lone_load: bool) -> Result<Self> {
        view.snapshot.config.check_writable()?;
        let (staged, buffers) = (Staged::clone(&view.staged), Buffers::new(view.snapshot.storage.clone()));
        let may_stream = is_lone_load && staged.is_empty();
        Ok(Self { table, view, staged, buffers, spill: None, may_stream, overwritten: None })
    }

    /// Deletes every row. Must come before any insert.
    pub fn replace_all(&mut self) {
        self.replace(None);
    }

    /// Deletes the partitions that have these one-row values in these columns. Must come before any insert.
    pub fn replace_partitions(&mut self, values: &[(usize, ArrayRef)]) -> Result<()> {
        let (config, columns) = (&self.view.snapshot.config, self.view.columns());
        let mut row: Vec<ArrayRef> =
            columns.iter().map(|column| new_null_array(&column.data_type.arrow(), 1)).collect();
        let mut depths = Vec::new();
        for (column, value) in values {
            let name = &columns[*column].name;
            let depth = config.partition_fields().iter().position(|field| field == name);
            depths.push(depth.ok_or_else(|| Error::Invalid(format!("\"{name}\" is not a partition column")))?);
            row[*column] = value.clone();
        }
        let paths = keys::partition_paths(config, columns, &row)?;
        let wanted = paths.as_ref().map_or("", |paths| paths.value(0));
        let known =
            self.view.snapshot.partitions.iter().map(|partition| &partition.path).chain(self.staged.files.keys());
        // A time's pattern may have slashes of its own.
        let levels = config.partition_fields().len();
        let matching = known.filter(|path| {
            depths.iter().all(|depth| path.splitn(levels, '/').nth(*depth) == wanted.splitn(levels, '/').nth(*depth))
        });
        self.replace(Some(matching.cloned().collect()));
        Ok(())
    }

    /// From here on, each partition that gets a row first loses all that it had.
    pub fn replace_written_partitions(&mut self) {
        self.replace(Some(HashSet::new()));
        self.overwritten = Some(HashSet::new());
    }

    fn replace(&mut self, mut partitions: Option<HashSet<Arc<str>>>) {
        let is_replaced = |partition: &Arc<str>| partitions.as_ref().is_none_or(|some| some.contains(partition));
        let Staged { files, deleted, replaced, .. } = &mut self.staged;
        for file in files.extract_if(.., |partition, _| is_replaced(partition)).flat_map(|(_, files)| files) {
            deleted.remove(&file.path);
        }
        deleted.retain(|_, rows| !rows.home.slice.as_ref().is_some_and(|slice| is_replaced(&slice.partition)));
        let seen = replaced.as_ref().map_or(&self.view.snapshot, |earlier| &earlier.seen).clone();
        if let Some(earlier) = replaced {
            partitions = partitions.zip(earlier.partitions.as_ref()).map(|(new, old)| &new | old);
        }
        *replaced = Some(Arc::new(Replaced { partitions, seen }));
    }

    /// Takes row ids of the stager's view. Says of each whether this statement had not yet deleted it.
    pub fn delete(&mut self, row_ids: &[i64]) -> Result<BooleanArray> {
        let mut is_first = Vec::with_capacity(row_ids.len());
        for run in row_ids.chunk_by(|a, b| a >> 32 == b >> 32) {
            let (home, _) = self.view.locate(run[0]).ok_or_else(unknown_row)?;
            let new = || Arc::new(Deleted { home: home.clone(), positions: Default::default() });
            let deleted = Arc::make_mut(self.staged.deleted.entry(home.file.path.clone()).or_insert_with(new));
            is_first.extend(run.iter().map(|row_id| deleted.positions.insert(*row_id as u32)));
        }
        Ok(is_first.into())
    }

    /// Takes an array for each of the view's columns. Rows that update others give those rows' ids, so that a
    /// generated key stays with its row; the caller deletes them.
    pub fn insert(&mut self, columns: Vec<ArrayRef>, updated: Option<&[i64]>) -> Result<()> {
        let count = columns[0].len();
        if count == 0 {
            return Ok(());
        }
        let view = self.view.clone();
        let fitted = view.columns().iter().zip(&columns).map(|(column, values)| column.fit(values));
        let columns = fitted.collect::<Result<Vec<_>>>()?;
        let keys = match (keys::record_keys(&view.snapshot.config, view.columns(), &columns)?, updated) {
            (Some(keys), _) => keys,
            (None, Some(row_ids)) => self.keys_of(row_ids)?,
            (None, None) => Arc::new(StringArray::new_null(count)),
        };
        let paths = keys::partition_paths(&view.snapshot.config, view.columns(), &columns)?;
        let rows = KeyedRows { keys, columns };
        let Some(paths) = paths else { return self.add("", rows) };
        let mut by_partition = BTreeMap::<&str, Vec<u32>>::new();
        for (path, row) in paths.iter().flatten().zip(0..) {
            by_partition.entry(path).or_default().push(row);
        }
        by_partition.into_iter().try_for_each(|(path, chosen)| self.add(path, rows.take(chosen)?))
    }

    /// The folder that each of these rows would go to, which is empty text if the table has no partitions.
    pub fn partition_paths(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let paths = keys::partition_paths(&self.view.snapshot.config, self.view.columns(), columns)?;
        Ok(Arc::new(paths.unwrap_or_else(|| StringArray::new_repeated("", columns[0].len()))))
    }

    fn keys_of(&self, row_ids: &[i64]) -> Result<ArrayRef> {
        let (storage, column) = (&self.view.snapshot.storage, HudiColumn::meta(RECORD_KEY));
        let mut keys = StringBuilder::new();
        for row_id in row_ids {
            let (home, position) = self.view.locate(*row_id).ok_or_else(unknown_row)?;
            let footer = home.file.footer(storage)?;
            let (row_group, row) = footer.locate(position);
            let all = footer.column(storage, row_group, &column, true)?;
            keys.append_option(all.is_valid(row as usize).then(|| all.as_string::<i32>().value(row as usize)));
        }
        Ok(Arc::new(keys.finish()))
    }

    fn add(&mut self, partition: &str, rows: KeyedRows) -> Result<()> {
        if self.overwritten.as_mut().is_some_and(|done| done.insert(partition.into())) {
            self.replace(Some(HashSet::from([partition.into()])));
        }
        let Self { table, view, staged, buffers, spill, may_stream, .. } = self;
        buffers.add(partition, rows, &mut |partition, buffer| match spill {
            Some(spill) => spill.write_behind(partition, buffer),
            None if *may_stream => {
                let so_far = TableView::new(view.snapshot.clone(), Arc::new(staged.clone()))?;
                spill.insert(Spill::streamed(table, &so_far)?).write_behind(partition, buffer)
            }
            None => spill.insert(Spill::private(view)).write_behind(partition, buffer),
        })
    }

    /// The transaction's changes with this statement's, and the files of the rows that it added.
    pub fn finish(mut self) -> Result<(Staged, Vec<Arc<DataFile>>)> {
        let mut added = Vec::new();
        for (partition, buffer) in self.buffers.drain() {
            match &mut self.spill {
                Some(spill) => spill.write_behind(partition, buffer)?,
                None => added.push((partition.as_str().into(), memory_file(&self.view, &partition, &buffer.pieces)?)),
            }
        }
        if let Some(spill) = self.spill.take() {
            let streamed;
            (added, streamed) = spill.finish()?;
            self.staged.streamed = streamed.map(Arc::new);
        }
        for (partition, file) in &added {
            self.staged.files.entry(partition.clone()).or_default().push(file.clone());
        }
        Ok((self.staged, added.into_iter().map(|(_, file)| file).collect()))
    }
}

fn unknown_row() -> Error {
    Error::Other("a row id is not of this statement".into())
}

pub(super) fn memory_file(view: &TableView, partition: &str, pieces: &[KeyedRows]) -> Result<Arc<DataFile>> {
    let join = |part: &dyn Fn(&KeyedRows) -> &ArrayRef| {
        concat(&Vec::from_iter(pieces.iter().map(|piece| part(piece).as_ref())))
    };
    let columns =
        (0..view.columns().len()).map(|column| join(&|piece| &piece.columns[column])).collect::<Result<_, _>>()?;
    let batch = KeyedRows { keys: join(&|piece| &piece.keys)?, columns }.into_batch(view.columns(), partition)?;
    Ok(Arc::new(DataFile::memory(&view.snapshot.folder, InstantTime::default(), batch)))
}
