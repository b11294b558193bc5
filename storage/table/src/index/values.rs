//! A value index's segment for one data file: from the cache, from the store, or made from the file's rows.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::IndexSpec;
use super::key::{can_index, push_rows};
use super::life_cycle::{self, is_large};
use super::segment::{Entries, Segment};
use crate::cache::Item;
use crate::file::{DataFile, Footer};
use crate::{Error, HudiColumn, Result, Snapshot, Storage};

/// So few rows in memory are not worth a place in the cache, which they would keep long after their transaction.
const UNCACHED_ROWS: u32 = 8;

#[derive(Clone)]
pub(super) struct ValueIndex {
    /// Indexes on the same columns share their segments in the cache.
    pub columns: Arc<[HudiColumn]>,
}

impl ValueIndex {
    pub fn on<'a>(columns: impl IntoIterator<Item = &'a HudiColumn>) -> Self {
        Self { columns: columns.into_iter().map(|column| HudiColumn { nullable: true, ..column.clone() }).collect() }
    }

    pub fn of(spec: &IndexSpec, table_columns: &[HudiColumn]) -> Result<Self> {
        let find = |name: &String| match table_columns.iter().find(|column| column.name == *name) {
            Some(column) if can_index(&column.data_type) => Ok(column),
            Some(_) => {
                Err(Error::Unsupported(format!("an index on column \"{name}\", which is not of a scalar type,")))
            }
            None => Err(Error::Invalid(format!("the indexed column \"{name}\" does not exist"))),
        };
        match spec.columns.iter().map(find).collect::<Result<Vec<_>>>()? {
            none if none.is_empty() => Err(Error::Invalid("an index must have a column".into())),
            columns => Ok(Self::on(columns)),
        }
    }

    /// Adds the keys of the file's rows from `first` on, with what `position` makes of their positions.
    pub fn push_keys(
        &self,
        entries: &mut Entries,
        storage: &Storage,
        footer: &Footer,
        first: u32,
        position: impl Fn(u32) -> u32,
    ) -> Result<()> {
        for row_group in (0..footer.row_groups()).filter(|row_group| footer.start(row_group + 1) > first) {
            let skipped = first.saturating_sub(footer.start(row_group));
            let read = |column| {
                let values = footer.column(storage, row_group, column, false)?;
                Ok(if skipped == 0 { values } else { values.slice(skipped as usize, values.len() - skipped as usize) })
            };
            let columns = self.columns.iter().map(read).collect::<Result<Vec<_>>>()?;
            push_rows(entries, &columns, |row| position(footer.start(row_group) + skipped + row))?;
        }
        Ok(())
    }

    fn build(&self, storage: &Storage, footer: &Footer, first: u32) -> Result<Segment> {
        let mut entries = Entries::default();
        self.push_keys(&mut entries, storage, footer, first, |position| position)?;
        Ok(entries.sort())
    }

    fn cached_or(
        &self,
        storage: &Storage,
        file: &DataFile,
        make: impl FnOnce() -> Result<Segment>,
    ) -> Result<Arc<Segment>> {
        storage.cache.get_or_make(&file.path, Item::Segment(self.columns.clone()), || make().map(Segment::shrunk))
    }

    /// The segment, without regard to the store.
    pub fn built(&self, storage: &Storage, file: &DataFile, footer: &Footer) -> Result<Arc<Segment>> {
        match file.in_memory() {
            Some(_) if row_count(footer) <= UNCACHED_ROWS => self.build(storage, footer, 0).map(Arc::new),
            _ => self.cached_or(storage, file, || self.build(storage, footer, 0)),
        }
    }

    /// The segment if it is cached or stored.
    fn existing(&self, snapshot: &Snapshot, id: &str, file: &DataFile, footer: &Footer) -> Option<Arc<Segment>> {
        snapshot.storage.cache.get(&file.path, Item::Segment(self.columns.clone())).or_else(|| {
            let load = || {
                let bytes = life_cycle::read(snapshot, id, file)?;
                Segment::decode(&bytes, &self.label(snapshot, file, footer), row_count(footer))
            };
            // Loaded inside the cache, so that many readers at once hold one copy. The error only means "none".
            self.cached_or(&snapshot.storage, file, || load().ok_or(Error::Cancelled)).ok()
        })
    }

    /// The segment, or `None` for a large file that has none yet and so had better be scanned.
    pub fn ready(
        &self,
        snapshot: &Arc<Snapshot>,
        id: &str,
        file: &Arc<DataFile>,
        footer: &Footer,
    ) -> Result<Option<Arc<Segment>>> {
        if !is_large(file, footer) || !life_cycle::is_committed(snapshot, file) {
            return self.built(&snapshot.storage, file, footer).map(Some);
        }
        let existing = self.existing(snapshot, id, file, footer);
        if existing.is_none() {
            let (index, own_snapshot, own_id, own_file) = (self.clone(), snapshot.clone(), id.to_owned(), file.clone());
            life_cycle::catch_up(snapshot, id, file, move || index.store(&own_snapshot, &own_id, &own_file, None));
        }
        Ok(existing)
    }

    /// The segment, whatever it takes.
    pub fn segment(
        &self,
        snapshot: &Arc<Snapshot>,
        id: &str,
        file: &Arc<DataFile>,
        footer: &Footer,
    ) -> Result<Arc<Segment>> {
        self.ready(snapshot, id, file, footer)?.map_or_else(|| self.built(&snapshot.storage, file, footer), Ok)
    }

    /// Makes a large base file's segment durable.
    pub fn store(
        &self,
        snapshot: &Snapshot,
        id: &str,
        file: &DataFile,
        rewritten_from: Option<(&Arc<DataFile>, &RoaringBitmap)>,
    ) -> Result<()> {
        let storage = &*snapshot.storage;
        let footer = file.footer(storage)?;
        if !is_large(file, &footer) {
            return Ok(());
        }
        let mut carried = None;
        if let Some((old, left_out)) = rewritten_from {
            let old_footer = old.footer(storage)?;
            carried = self
                .existing(snapshot, id, old, &old_footer)
                .map(|segment| (segment, row_count(&old_footer), left_out));
        }
        let segment = self.cached_or(storage, file, || {
            let Some((old, old_rows, left_out)) = carried else { return self.build(storage, &footer, 0) };
            let (mut left_out, mut kept) = (left_out.iter().peekable(), 0..);
            let moved = |position| left_out.next_if_eq(&position).map_or_else(|| kept.next(), |_| None);
            let moved_to: Vec<Option<u32>> = (0..old_rows).map(moved).collect();
            Ok(old.carried_over(&moved_to, &self.build(storage, &footer, kept.start)?))
        })?;
        life_cycle::write(snapshot, id, file, || segment.encode(&self.label(snapshot, file, &footer)))
    }

    /// All that a stored segment depends on. It leaves out the table's folder, which may be moved.
    fn label(&self, snapshot: &Snapshot, file: &DataFile, footer: &Footer) -> String {
        let start = format!("{} {}", life_cycle::relative_path(snapshot, file), row_count(footer));
        self.columns.iter().fold(start, |label, column| format!("{label} {}:{}", column.name, column.data_type.arrow()))
    }
}

pub(super) fn row_count(footer: &Footer) -> u32 {
    footer.start(footer.row_groups())
}
