//! Makes a table's folder first and names it last, so that a table is never seen half made.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lakewire_table::{InstantTime, Table, TableSpec, TableType};

use crate::names::Folder;

use crate::{Catalog, CatalogTable, Definition, Error, Names, Relation, RelationName, Result, TableEntry, Transaction};

/// What `CREATE TABLE` asks for. Columns go by their SQL names.
#[derive(Clone, Debug)]
pub struct TableRequest {
    pub definition: Definition,
    pub table_type: TableType,
    pub record_key: Vec<String>,
    pub partitioned_by: Vec<String>,
    pub ordering: Vec<String>,
    pub event_time_ordering: bool,
    /// As in [`TableSpec::timestamp_keys`].
    pub timestamp_keys: BTreeMap<String, String>,
    pub location: Option<String>,
}

/// A table that only its transaction knows. Dropping it removes what it made.
pub(crate) struct NewTable {
    pub table: Arc<CatalogTable>,
    /// False for an empty folder that the user had made.
    owns_folder: bool,
    may_be_named: AtomicBool,
}

impl Transaction {
    pub fn create_table(&mut self, name: &RelationName, request: &TableRequest) -> Result<Arc<CatalogTable>> {
        let (catalog, names) = (self.catalog.clone(), self.view()?.names.clone());
        names.check_free(name)?;
        let definition = &request.definition;
        let stored = |role: &str, columns: &[String]| -> Result<Vec<String>> {
            let missing = |column| Error::InvalidDefinition(format!("{role} column \"{column}\" does not exist"));
            let place = |column| definition.place_of(column).ok_or_else(|| missing(column.to_owned()));
            columns.iter().map(|column| Ok(definition.stored_name(place(column)?).into())).collect()
        };
        let spec = TableSpec {
            name: name.name.clone(),
            table_type: request.table_type,
            columns: definition.stored_columns(),
            record_key_fields: stored("record key", &request.record_key)?,
            partition_fields: stored("partition", &request.partitioned_by)?,
            ordering_fields: stored("ordering", &request.ordering)?,
            event_time_ordering: request.event_time_ordering,
            timestamp_keys: request.timestamp_keys.clone(),
        };
        let (folder, owns_folder) = match &request.location {
            Some(location) => catalog.claim_location(&names, location)?,
            None => (catalog.claim_managed_folder(name)?, true),
        };
        let (table, entry) = catalog.new_entry(folder);
        let new = NewTable { table: table.clone(), owns_folder, may_be_named: AtomicBool::new(false) };
        definition.write(&catalog.storage, table.hudi.folder(), InstantTime::default())?;
        Table::create(&catalog.storage, table.hudi.folder(), &spec)?;
        self.name_table(name, entry)?;
        self.rename_indexes(&table, &Definition::default(), definition)?;
        Arc::make_mut(&mut self.changes).new_tables.push(Arc::new(new));
        Ok(table)
    }

    /// Gives a name to a Hudi table that exists.
    pub fn attach_table(&mut self, name: &RelationName, location: &str) -> Result<()> {
        let names = self.view()?.names.clone();
        names.check_free(name)?;
        let folder = self.catalog.existing_table_folder(location)?;
        self.catalog.check_outside_tables(&names, &folder)?;
        let (table, entry) = self.catalog.new_entry(Folder::External(folder));
        let columns = table.current()?.columns;
        self.name_table(name, entry)?;
        // An index whose name is taken here can still be named together with its table.
        let (names, mut definition) = (self.view()?.names.clone(), columns.definition.clone());
        definition.indexes_mut().retain(|index| names.check_free(&name.sibling(&index.name)).is_ok());
        self.rename_indexes(&table, &Definition::default(), &definition)
    }

    fn name_table(&mut self, name: &RelationName, entry: TableEntry) -> Result<()> {
        let name = name.clone();
        self.change_names(move |names| names.add(&name, Relation::Table(entry.clone())))
    }
}

impl Catalog {
    fn new_entry(&self, folder: Folder) -> (Arc<CatalogTable>, TableEntry) {
        let entry = TableEntry { id: (self.storage.new_id)().to_string(), folder };
        (CatalogTable::open(&self.storage, &self.path_of(&entry.folder), Some(entry.clone())), entry)
    }

    pub(crate) fn existing_table_folder(&self, location: &str) -> Result<String> {
        let folder = self.resolve_location(location)?;
        match Table::exists(&self.storage, &folder)? {
            true => Ok(folder),
            false => Err(Error::InvalidDefinition(format!("there is no Hudi table at \"{folder}\""))),
        }
    }

    fn resolve_location(&self, location: &str) -> Result<String> {
        let path = location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
        match path.split_once("://") {
            Some((scheme, _)) => Err(lakewire_table::Error::Unsupported(format!("a location on {scheme}://")).into()),
            None if path.starts_with('/') => Ok(self.storage.store.canonical(path)?),
            None => Err(Error::InvalidDefinition(format!("location \"{location}\" is not an absolute path"))),
        }
    }

    /// Dropping a table deletes all below its folder, and Hudi's readers take all below it for its partitions.
    fn check_outside_tables(&self, own_names: &Names, folder: &str) -> Result<()> {
        // A table that this transaction dropped has its folder until the commit.
        let names = self.names()?;
        let managed = names.tables().filter(|entry| matches!(entry.folder, Folder::Managed(_)));
        let mut taken =
            own_names.tables().chain(managed).map(|entry| self.path_of(&entry.folder)).chain([self.private_folder()]);
        match taken.find(|other| Path::new(folder).starts_with(other) || Path::new(other).starts_with(folder)) {
            Some(other) => {
                Err(Error::InvalidDefinition(format!("location \"{folder}\" overlaps \"{other}\", which is in use")))
            }
            None => Ok(()),
        }
    }

    fn claim_location(&self, names: &Names, location: &str) -> Result<(Folder, bool)> {
        let (folder, store) = (self.resolve_location(location)?, &self.storage.store);
        self.check_outside_tables(names, &folder)?;
        let fault = match Table::exists(&self.storage, &folder)? {
            true => "already holds a Hudi table; to attach it, give no columns or properties",
            false if !store.list(&folder)?.is_empty() => "is not empty",
            false => {
                let owns_folder = store.create_folder(&folder)?;
                // Of two who find the folder empty, only one makes this.
                if store.create_folder(&format!("{folder}/.hoodie"))? {
                    return Ok((Folder::External(folder), owns_folder));
                }
                "is not empty"
            }
        };
        Err(Error::InvalidDefinition(format!("location \"{folder}\" {fault}")))
    }

    fn claim_managed_folder(&self, name: &RelationName) -> Result<Folder> {
        let schema = (1..).map(|attempt| numbered(&folder_name(&name.schema), attempt));
        for schema in schema {
            // A LOCATION may have put a table where the schema's folder would be.
            if Table::exists(&self.storage, &format!("{}/{schema}", self.warehouse))? {
                continue;
            }
            for attempt in 1.. {
                let folder = Folder::Managed(format!("{schema}/{}", numbered(&folder_name(&name.name), attempt)));
                if self.storage.store.create_folder(&self.path_of(&folder))? {
                    return Ok(folder);
                }
            }
        }
        unreachable!("the numbers do not run out")
    }
}

fn numbered(name: &str, attempt: u64) -> String {
    if attempt == 1 { name.into() } else { format!("{name}-{attempt}") }
}

/// Any SQL name as one harmless part of a path, which needs no escaping in a URL either.
fn folder_name(name: &str) -> String {
    name.bytes().fold(String::new(), |mut folder, byte| {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' => folder.push(byte.into()),
            other => write!(folder, "~{other:02X}").expect("a string takes any text"),
        }
        folder
    })
}

impl NewTable {
    pub fn keep(&self) {
        self.may_be_named.store(true, Ordering::Relaxed);
    }
}

impl Drop for NewTable {
    fn drop(&mut self) {
        if self.may_be_named.load(Ordering::Relaxed) {
            return;
        }
        let (folder, store) = (self.table.hudi.folder(), &self.table.storage.store);
        // A failure cannot be reported from here, and leaves only a folder that no name leads to.
        if self.owns_folder {
            let _ = self.table.hudi.delete();
        } else {
            for entry in store.list(folder).unwrap_or_default() {
                let _ = store.delete(&format!("{folder}/{}", entry.name));
            }
        }
    }
}
