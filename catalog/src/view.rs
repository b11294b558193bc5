//! What one statement sees: the names and each table at one moment, with its transaction's own changes on top.

use std::collections::HashMap;
use std::sync::Arc;

use lakewire_table::{Snapshot, TableView};
use parking_lot::Mutex;

use crate::commit::conflict;
use crate::transaction::Changes;
use crate::{Catalog, CatalogTable, Names, Result, TableEntry, TableState};

/// The snapshots of a REPEATABLE READ transaction, by table id.
pub(crate) type Pinned = HashMap<String, Arc<Snapshot>>;

pub struct CatalogView {
    pub names: Arc<Names>,
    pub(crate) catalog: Arc<Catalog>,
    /// The entry of the catalog's log that the view was made on. `None` if its snapshots are pinned.
    pub(crate) head: Option<u64>,
    pub(crate) changes: Arc<Changes>,
    pub(crate) pinned: Option<Arc<Pinned>>,
    /// Where a SERIALIZABLE transaction notes what it reads.
    pub(crate) reads: Option<Arc<Mutex<Vec<Arc<CatalogTable>>>>>,
    /// One state of each table, however often the statement asks.
    pub(crate) states: Mutex<Vec<(Arc<CatalogTable>, TableState)>>,
}

impl CatalogView {
    pub fn table(&self, entry: &TableEntry) -> Arc<CatalogTable> {
        let own = self.changes.new_tables.iter().find(|new| new.table.entry.as_ref() == Some(entry));
        own.map_or_else(|| self.catalog.table(entry), |new| new.table.clone())
    }

    /// The table in a folder, which need have no name here.
    pub fn table_at(&self, path: &str) -> Result<Arc<CatalogTable>> {
        let folder = self.catalog.existing_table_folder(path)?;
        let named = self.names.tables().find(|entry| self.catalog.path_of(&entry.folder) == folder);
        Ok(named.map_or_else(|| CatalogTable::open(&self.catalog.storage, &folder, None), |entry| self.table(entry)))
    }

    /// For planning, and for a write that reads no row.
    pub fn state_of(&self, table: &Arc<CatalogTable>) -> Result<TableState> {
        let mut states = self.states.lock();
        if let Some((_, state)) = states.iter().find(|(known, _)| known.is(table)) {
            return Ok(state.clone());
        }
        let pinned = self.pinned.as_ref().zip(table.entry.as_ref()).and_then(|(pinned, entry)| pinned.get(&entry.id));
        let snapshot = match pinned {
            // Its files went with it.
            Some(_) if !table.is_in(&*self.catalog.names()?) => {
                return Err(conflict("the table has been dropped since the transaction began"));
            }
            Some(snapshot) => snapshot.clone(),
            None if self.pinned.is_some() && table.entry.is_none() => {
                let feature = "above READ COMMITTED, reading by its path a table that has no name here";
                return Err(lakewire_table::Error::Unsupported(feature.into()).into());
            }
            None => table.hudi.snapshot()?,
        };
        let state = match self.changes.of(table) {
            Some(work) => {
                // What others have committed since may not go with our own changes.
                work.recheck(&snapshot, &work.staged)?;
                TableState { view: TableView::new(snapshot, work.staged.clone())?, columns: work.columns.clone() }
            }
            None => table.state_at(snapshot)?,
        };
        states.push((table.clone(), state.clone()));
        Ok(state)
    }

    /// The same, for reading rows.
    pub fn read(&self, table: &Arc<CatalogTable>) -> Result<TableState> {
        if let Some(reads) = &self.reads {
            let mut reads = reads.lock();
            if !reads.iter().any(|known| known.is(table)) {
                reads.push(table.clone());
            }
        }
        self.state_of(table)
    }

    /// Whether the snapshots taken so far show their tables as they all were at one moment.
    pub fn is_consistent(&self) -> Result<bool> {
        let states = self.states.lock();
        let Some(head) = self.head.filter(|_| states.len() > 1) else { return Ok(true) };
        for (table, state) in states.iter() {
            if !table.hudi.snapshot()?.has_same_commits(&state.view.snapshot) {
                return Ok(false);
            }
        }
        self.catalog.is_head(head)
    }
}
