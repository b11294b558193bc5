//! A table as SQL sees it: Hudi's snapshot, and the columns that its schema and our definition give together.

use std::sync::Arc;

use arrow::array::ArrayRef;
use lakewire_table::index::{IndexSpec, can_index};
use lakewire_table::{HudiColumn, InstantTime, META_COLUMNS, Prepared, Snapshot, Storage, Table, TableView};
use parking_lot::Mutex;

use crate::commit::CommitQueue;
use crate::definition::plain_column;
use crate::{Column, Definition, Error, Index, Names, Result, TableEntry};

/// A table's own columns, then Hudi's five meta columns, then the row id. `all` and `stored` run side by side.
#[derive(Debug, PartialEq)]
pub struct TableColumns {
    pub all: Vec<Column>,
    pub stored: Arc<[HudiColumn]>,
    /// The declared ones, and then one on the record key if none of those is.
    pub indexes: Arc<[IndexSpec]>,
    /// The places of the columns that `hoodie.properties` names. With no record key, keys are generated.
    pub record_key: Vec<usize>,
    pub ordering: Vec<usize>,
    pub partitioned_by: Vec<usize>,
    /// Whether the ordering columns, rather than the order of commits, decide between versions of a row.
    pub event_time_ordering: bool,
    /// Has exactly the table's own columns.
    pub definition: Definition,
}

impl TableColumns {
    pub(crate) fn new(snapshot: &Snapshot, own: &[HudiColumn], definition: Definition) -> Self {
        let definition = definition.fitted_to(own);
        let hidden = META_COLUMNS.map(HudiColumn::meta).into_iter().chain([HudiColumn::row_id()]);
        let stored: Arc<[_]> = own.iter().cloned().chain(hidden).collect();
        // Another engine's table may name a field inside a struct, which has no place.
        let places = |fields: Vec<&str>| definition.places_of_stored(&fields).unwrap_or_default();
        let (record_key, ordering) = (places(snapshot.record_key_fields()), places(snapshot.ordering_fields()));
        let on_record_key = IndexSpec::of_record_key(snapshot).filter(|undeclared| {
            !record_key.is_empty()
                && record_key.iter().all(|place| can_index(&own[*place].data_type))
                && definition.indexes().iter().all(|index| index.columns != undeclared.columns)
        });
        Self {
            all: definition.columns().cloned().chain(stored[own.len()..].iter().map(plain_column)).collect(),
            stored,
            indexes: definition.indexes().iter().map(Index::spec).chain(on_record_key).collect(),
            partitioned_by: places(snapshot.partition_fields()),
            event_time_ordering: snapshot.event_time_ordering() && !ordering.is_empty(),
            record_key,
            ordering,
            definition,
        }
    }

    pub fn own(&self) -> &[Column] {
        &self.all[..self.row_id() - META_COLUMNS.len()]
    }

    /// The place of the row id.
    pub fn row_id(&self) -> usize {
        self.all.len() - 1
    }

    /// The error for a key, given as one stored row of an index's columns.
    pub fn duplicate_key(&self, index: &IndexSpec, values: Vec<ArrayRef>, is_concurrent: bool) -> Error {
        let column = |name: &String| {
            self.stored.iter().position(|stored| stored.name == *name).map(|place| self.all[place].clone())
        };
        let key = index.columns.iter().filter_map(column).zip(values).collect();
        Error::DuplicateKey { constraint: self.definition.index_name(&index.id).into(), key, is_concurrent }
    }
}

/// A table at one moment.
#[derive(Clone)]
pub struct TableState {
    pub view: Arc<TableView>,
    /// The same `Arc` for as long as they do not change.
    pub columns: Arc<TableColumns>,
}

pub struct CatalogTable {
    pub hudi: Arc<Table>,
    /// `None` for a table that was opened by its path.
    pub(crate) entry: Option<TableEntry>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) commits: CommitQueue,
    known: Mutex<Option<Known>>,
}

/// The columns last worked out, and what from.
struct Known {
    snapshot: Arc<Snapshot>,
    defined_at: Option<InstantTime>,
    columns: Arc<TableColumns>,
}

impl CatalogTable {
    pub(crate) fn open(storage: &Arc<Storage>, folder: &str, entry: Option<TableEntry>) -> Arc<Self> {
        let hudi = Arc::new(Table::open(storage, folder));
        Arc::new(Self {
            hudi,
            entry,
            storage: storage.clone(),
            commits: CommitQueue::default(),
            known: Mutex::default(),
        })
    }

    /// Whether the two are one table, and not merely in one folder, as a table and its dropped namesake may be.
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.entry == other.entry && self.hudi.folder() == other.hudi.folder()
    }

    pub(crate) fn is_in(&self, names: &Names) -> bool {
        names.tables().any(|entry| self.entry.as_ref() == Some(entry))
    }

    /// The latest committed state.
    pub fn current(&self) -> Result<TableState> {
        self.state_at(self.hudi.snapshot()?)
    }

    /// The table as of one of its snapshots, with the definition that counted then.
    pub fn state_at(&self, snapshot: Arc<Snapshot>) -> Result<TableState> {
        let mut known = self.known.lock();
        if let Some(known) = known.as_ref().filter(|known| Arc::ptr_eq(&known.snapshot, &snapshot)) {
            return Ok(TableState { columns: known.columns.clone(), view: TableView::of(snapshot) });
        }
        let defined_at = Definition::newest(&self.storage, self.hudi.folder(), &snapshot)?;
        let columns = match known.take() {
            Some(Known { snapshot: old, defined_at: old_time, columns })
                if old_time == defined_at && old.columns() == snapshot.columns() =>
            {
                columns
            }
            _ => Arc::new(TableColumns::new(
                &snapshot,
                snapshot.columns(),
                Definition::load(&self.storage, self.hudi.folder(), defined_at)?,
            )),
        };
        *known = Some(Known { snapshot: snapshot.clone(), defined_at, columns: columns.clone() });
        Ok(TableState { columns, view: TableView::of(snapshot) })
    }

    /// The same for an earlier snapshot, whose columns are not remembered.
    pub fn past(&self, snapshot: Arc<Snapshot>) -> Result<TableState> {
        let defined_at = Definition::newest(&self.storage, self.hudi.folder(), &snapshot)?;
        let mut definition = Definition::load(&self.storage, self.hudi.folder(), defined_at)?;
        // Reading through an index that has been dropped would bring its segments back.
        let current = self.current()?.columns;
        definition.indexes_mut().retain(|index| current.indexes.iter().any(|kept| kept.id == index.id));
        Ok(TableState {
            columns: Arc::new(TableColumns::new(&snapshot, snapshot.columns(), definition)),
            view: TableView::of(snapshot),
        })
    }

    /// It counts once the instant has completed.
    pub(crate) fn write_definition(&self, definition: &Definition, commit: &Prepared) -> Result<()> {
        commit.own(Definition::path(self.hudi.folder(), commit.requested()));
        definition.write(&self.storage, self.hudi.folder(), commit.requested())
    }
}
