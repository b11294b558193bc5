//! The warehouse's log of names: `.lakewire/catalog/<n>`, each entry the whole state after a change. An entry is
//! also the commit point of a transaction on several tables.
//!
//! A change takes the warehouse's lock, reads the last entry and puts the next. Only the last two are kept. A reader
//! is up to date while the lock's counter, which is raised before an entry is put, has its entry's number.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lakewire_table::{Storage, Table, finish_stashed, sealed};
use parking_lot::Mutex;

use crate::locks::Locks;
use crate::names::Folder;
use crate::{CatalogTable, Names, Result, TableEntry};

pub struct Catalog {
    pub(crate) storage: Arc<Storage>,
    /// Canonical.
    pub(crate) warehouse: String,
    /// Its counter is the number of the log's newest entry.
    lock_file: String,
    pub(crate) locks: Locks,
    names: Mutex<Arc<Names>>,
    open_tables: Mutex<HashMap<TableEntry, Arc<CatalogTable>>>,
}

impl Catalog {
    /// Makes the warehouse if there is none.
    pub fn open(storage: Arc<Storage>, warehouse: &str) -> Result<Self> {
        let warehouse = storage.store.canonical(warehouse)?;
        let catalog = Self {
            storage,
            lock_file: format!("{warehouse}/.lakewire/lock"),
            warehouse,
            locks: Locks::default(),
            names: Mutex::new(Names::initial().into()),
            open_tables: Mutex::default(),
        };
        let _lock = catalog.lock()?;
        if catalog.last_version()?.is_none() {
            // The entries hold what checks a password.
            catalog.storage.store.restrict(&catalog.private_folder())?;
            catalog.storage.store.put_new(&catalog.entry_path(0), &sealed::encode(&Names::initial()))?;
        }
        catalog.reload()?;
        Ok(catalog)
    }

    pub(crate) fn private_folder(&self) -> String {
        format!("{}/.lakewire", self.warehouse)
    }

    fn log_folder(&self) -> String {
        format!("{}/catalog", self.private_folder())
    }

    fn entry_path(&self, version: u64) -> String {
        format!("{}/.lakewire/catalog/{version:020}", self.warehouse)
    }

    pub(crate) fn lock(&self) -> Result<Box<dyn Send>> {
        Ok(self.storage.store.lock(&self.lock_file)?)
    }

    /// Ascending.
    fn versions(&self) -> Result<Vec<u64>> {
        let entries = self.storage.store.list(&self.log_folder())?;
        let mut versions: Vec<u64> = entries.iter().filter_map(|entry| entry.name.parse().ok()).collect();
        versions.sort_unstable();
        Ok(versions)
    }

    fn last_version(&self) -> Result<Option<u64>> {
        Ok(self.versions()?.pop())
    }

    /// The names as of now, with every decided commit published.
    pub fn names(&self) -> Result<Arc<Names>> {
        let known = self.names.lock().clone();
        if self.is_head(known.version)? {
            return Ok(known);
        }
        let _lock = self.lock()?;
        self.reload()
    }

    pub(crate) fn is_head(&self, version: u64) -> Result<bool> {
        Ok(self.storage.store.counter(&self.lock_file)? == version)
    }

    /// Needs the lock, which keeps the entry from being deleted under us.
    pub(crate) fn reload(&self) -> Result<Arc<Names>> {
        let last =
            self.last_version()?.ok_or_else(|| lakewire_table::Error::damaged(&self.log_folder(), "it is empty"))?;
        // A crash may have left the counter ahead of the log, or behind it.
        self.storage.store.set_counter(&self.lock_file, last)?;
        let known = self.names.lock().clone();
        if known.version == last && last > 0 {
            return Ok(known);
        }
        let mut names: Names = sealed::read(&*self.storage.store, &self.entry_path(last))?;
        for decision in std::mem::take(&mut names.decisions) {
            finish_stashed(&Arc::new(Table::open(&self.storage, &self.path_of(&decision.folder))), &decision.commit)?;
        }
        Ok(self.remember(names, [].into_iter()))
    }

    /// For names whose decisions have all been published.
    pub(crate) fn remember<'a>(
        &self,
        mut names: Names,
        new_tables: impl Iterator<Item = &'a Arc<CatalogTable>>,
    ) -> Arc<Names> {
        names.decisions.clear();
        let (live, mut open): (HashSet<&TableEntry>, _) = (names.tables().collect(), self.open_tables.lock());
        open.extend(new_tables.filter_map(|table| Some((table.entry.clone()?, table.clone()))));
        open.retain(|entry, _| live.contains(entry));
        let names = Arc::new(names);
        *self.names.lock() = names.clone();
        names
    }

    /// Puts the log's next entry. Needs the lock, and names that were loaded under it.
    pub(crate) fn append(&self, names: &mut Names) -> Result<()> {
        for old in self.versions()?.into_iter().filter(|version| *version < names.version) {
            self.storage.store.delete(&self.entry_path(old))?;
        }
        names.version += 1;
        self.storage.store.set_counter(&self.lock_file, names.version)?;
        match self.storage.store.put_new(&self.entry_path(names.version), &sealed::encode(names)) {
            Ok(true) => Ok(()),
            Ok(false) => Err(lakewire_table::Error::Conflict("another server changed the catalog".into()).into()),
            Err(error) => Err(lakewire_table::Error::CommitUnknown(error.into()).into()),
        }
    }

    /// Deletes the folders of the managed tables that a change dropped.
    pub(crate) fn delete_dropped(&self, before: &Names, after: &Names) -> Result<()> {
        let kept: HashSet<&TableEntry> = after.tables().collect();
        let mut dropped =
            before.tables().filter(|entry| !kept.contains(entry) && matches!(entry.folder, Folder::Managed(_)));
        Ok(dropped.try_for_each(|entry| Table::open(&self.storage, &self.path_of(&entry.folder)).delete())?)
    }

    pub(crate) fn path_of(&self, folder: &Folder) -> String {
        match folder {
            Folder::Managed(relative) => format!("{}/{relative}", self.warehouse),
            Folder::External(absolute) => absolute.clone(),
        }
    }

    pub(crate) fn table(&self, entry: &TableEntry) -> Arc<CatalogTable> {
        let open = || CatalogTable::open(&self.storage, &self.path_of(&entry.folder), Some(entry.clone()));
        self.open_tables.lock().entry(entry.clone()).or_insert_with(open).clone()
    }
}
