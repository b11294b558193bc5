//! The warehouse's log of names: `.lakewire/catalog/<n>`, each entry the whole state after a change.
//!
//! A change takes the warehouse's lock, reads the last entry and puts the next. Only the last two are kept. A reader
//! is up to date while its entry exists and the next does not, whichever process wrote it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lakewire_table::{Storage, sealed};
use parking_lot::Mutex;

use crate::names::Folder;
use crate::{CatalogTable, Names, Result, TableEntry};

pub struct Catalog {
    pub(crate) storage: Arc<Storage>,
    /// Canonical.
    pub(crate) warehouse: String,
    names: Mutex<Arc<Names>>,
    open_tables: Mutex<HashMap<TableEntry, Arc<CatalogTable>>>,
}

impl Catalog {
    /// Makes the warehouse if there is none.
    pub fn open(storage: Arc<Storage>, warehouse: &str) -> Result<Self> {
        let warehouse = storage.store.canonical(warehouse)?;
        let catalog =
            Self { storage, warehouse, names: Mutex::new(Names::initial().into()), open_tables: Mutex::default() };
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

    fn lock(&self) -> Result<Box<dyn Send>> {
        Ok(self.storage.store.lock(&format!("{}/lock", self.private_folder()))?)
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

    /// The names as of now.
    pub fn names(&self) -> Result<Arc<Names>> {
        let known = self.names.lock().clone();
        let exists = |version| self.storage.store.modified(&self.entry_path(version)).map(|time| time.is_some());
        // In this order, as entries are deleted oldest first.
        if !exists(known.version + 1)? && exists(known.version)? {
            return Ok(known);
        }
        let _lock = self.lock()?;
        self.reload()
    }

    /// Needs the lock, which keeps the entry from being deleted under us.
    fn reload(&self) -> Result<Arc<Names>> {
        let last =
            self.last_version()?.ok_or_else(|| lakewire_table::Error::damaged(&self.log_folder(), "it is empty"))?;
        Ok(self.remember(sealed::read(&*self.storage.store, &self.entry_path(last))?))
    }

    fn remember(&self, names: Names) -> Arc<Names> {
        let live: HashSet<&TableEntry> = names.tables().collect();
        self.open_tables.lock().retain(|entry, _| live.contains(entry));
        let names = Arc::new(names);
        *self.names.lock() = names.clone();
        names
    }

    /// Applies a change whole or not at all, then deletes the folders of the managed tables that it dropped.
    pub fn change<T>(&self, change: impl FnOnce(&mut Names) -> Result<T>) -> Result<T> {
        let lock = self.lock()?;
        let before = self.reload()?;
        let mut after = Names::clone(&before);
        let outcome = change(&mut after)?;
        after.version += 1;
        for old in self.versions()?.into_iter().filter(|version| *version < before.version) {
            self.storage.store.delete(&self.entry_path(old))?;
        }
        let written = self.storage.store.put_new(&self.entry_path(after.version), &sealed::encode(&after));
        if !written.map_err(|error| lakewire_table::Error::CommitUnknown(error.into()))? {
            return Err(lakewire_table::Error::Conflict("another server changed the catalog".into()).into());
        }
        let after = self.remember(after);
        drop(lock);

        let kept: HashSet<&TableEntry> = after.tables().collect();
        for dropped in before.tables().filter(|entry| !kept.contains(entry)) {
            if matches!(dropped.folder, Folder::Managed(_)) {
                lakewire_table::Table::open(&self.storage, &self.path_of(&dropped.folder)).delete()?;
            }
        }
        Ok(outcome)
    }

    pub(crate) fn path_of(&self, folder: &Folder) -> String {
        match folder {
            Folder::Managed(relative) => format!("{}/{relative}", self.warehouse),
            Folder::External(absolute) => absolute.clone(),
        }
    }

    pub fn table(&self, entry: &TableEntry) -> Arc<CatalogTable> {
        let open = || Arc::new(CatalogTable::open(&self.storage, &self.path_of(&entry.folder)));
        self.open_tables.lock().entry(entry.clone()).or_insert_with(open).clone()
    }

    /// A table that need have no name here, as when a search is given its path.
    pub fn table_at(&self, path: &str) -> Result<Arc<CatalogTable>> {
        let folder = self.existing_table_folder(path)?;
        Ok(Arc::new(CatalogTable::open(&self.storage, &folder)))
    }
}
