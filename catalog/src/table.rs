//! A table's SQL columns: Hudi's schema, refined by our definition in `.hoodie/.lakewire/definitions/<instant>`.
//!
//! Other engines may have written since, so Hudi's schema says which columns there are. The definition only adds a
//! name that Avro forbids or a type that Hudi lacks, and only while it still fits the stored column.

use std::collections::HashSet;
use std::sync::Arc;

use lakewire_table::{HudiColumn, InstantTime, META_COLUMNS, Snapshot, Storage, Table, avro, private_folder, sealed};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Column, Error, Result, SqlType};

/// PostgreSQL's limit.
const MAX_COLUMNS: usize = 1600;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    columns: Vec<DefinedColumn>,
}

#[derive(Serialize, Deserialize)]
struct DefinedColumn {
    #[serde(flatten)]
    column: Column,
    stored_name: String,
}

fn definitions_folder(table_folder: &str) -> String {
    format!("{}/definitions", private_folder(table_folder))
}

impl Definition {
    pub fn new(columns: &[Column]) -> Result<Self> {
        if !(1..=MAX_COLUMNS).contains(&columns.len()) {
            return Err(Error::InvalidDefinition(format!("a table must have from 1 to {MAX_COLUMNS} columns")));
        }
        // Spark ignores case, so stored names must differ in more than that.
        let mut taken = HashSet::new();
        let keeps_name: Vec<bool> = columns
            .iter()
            .map(|column| avro::is_valid_name(&column.name) && taken.insert(column.name.to_lowercase()))
            .collect();
        let mut defined = Vec::new();
        for (column, keeps_name) in columns.iter().zip(keeps_name) {
            let base = avro::valid_name(&column.name);
            if base.to_lowercase().starts_with("_hoodie_") {
                let fault = format!("column name \"{}\" is reserved: Hudi's own begin with _hoodie_", column.name);
                return Err(Error::InvalidDefinition(fault));
            }
            let mut aliases = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
            let stored_name = aliases.find(|alias| keeps_name || taken.insert(alias.to_lowercase())).expect("endless");
            defined.push(DefinedColumn { column: column.clone(), stored_name });
        }
        Ok(Self { columns: defined })
    }

    pub fn stored_name(&self, name: &str) -> Option<String> {
        self.columns.iter().find(|defined| defined.column.name == name).map(|defined| defined.stored_name.clone())
    }

    pub fn stored_columns(&self) -> Vec<HudiColumn> {
        let stored = |DefinedColumn { column, stored_name }: &DefinedColumn| HudiColumn {
            name: stored_name.clone(),
            data_type: column.data_type.hudi(),
            nullable: column.nullable,
        };
        self.columns.iter().map(stored).collect()
    }

    /// The definition that a table is made with has the time zero, which counts from the start.
    pub fn write_first(&self, storage: &Storage, table_folder: &str) -> Result<()> {
        let path = format!("{}/{}", definitions_folder(table_folder), InstantTime::default());
        storage.store.put_new(&path, &sealed::encode(self))?;
        Ok(())
    }

    fn load(storage: &Storage, table_folder: &str, snapshot: &Snapshot) -> Result<Self> {
        let folder = definitions_folder(table_folder);
        let times = storage.store.list(&folder)?.into_iter().filter_map(|entry| InstantTime::parse(&entry.name));
        match times.filter(|time| snapshot.is_committed(*time)).max() {
            Some(newest) => Ok(sealed::read(&*storage.store, &format!("{folder}/{newest}"))?),
            None => Ok(Self::default()),
        }
    }

    fn column(&self, stored: &HudiColumn) -> Column {
        let defined = self.columns.iter().find(|defined| defined.stored_name == stored.name).map(|found| &found.column);
        let data_type = defined.map(|column| &column.data_type).filter(|declared| declared.hudi() == stored.data_type);
        Column {
            name: defined.map_or(&stored.name, |column| &column.name).clone(),
            data_type: data_type.cloned().unwrap_or_else(|| SqlType::from_hudi(&stored.data_type)),
            nullable: stored.nullable,
        }
    }
}

/// A table's own columns, and then Hudi's five meta columns. The two lists run side by side.
#[derive(Debug, PartialEq)]
pub struct TableColumns {
    pub all: Vec<Column>,
    pub stored: Arc<[HudiColumn]>,
}

impl TableColumns {
    pub fn own(&self) -> &[Column] {
        &self.all[..self.all.len() - META_COLUMNS.len()]
    }
}

/// A table at one moment.
#[derive(Clone)]
pub struct TableState {
    pub snapshot: Arc<Snapshot>,
    /// The same `Arc` for as long as they do not change.
    pub columns: Arc<TableColumns>,
}

pub struct CatalogTable {
    storage: Arc<Storage>,
    pub hudi: Arc<Table>,

    columns: Mutex<Option<Arc<TableColumns>>>,
}

impl CatalogTable {
    pub(crate) fn open(storage: &Arc<Storage>, folder: &str) -> Self {
        Self { storage: storage.clone(), hudi: Arc::new(Table::open(storage, folder)), columns: Mutex::default() }
    }

    pub fn current(&self) -> Result<TableState> {
        let snapshot = self.hudi.snapshot()?;
        let mut known = self.columns.lock();
        if let Some(columns) = known.as_ref().filter(|known| known.stored[..known.own().len()] == **snapshot.columns())
        {
            return Ok(TableState { columns: columns.clone(), snapshot });
        }
        let definition = Definition::load(&self.storage, self.hudi.folder(), &snapshot)?;
        let stored: Arc<[_]> = snapshot.columns().iter().cloned().chain(META_COLUMNS.map(HudiColumn::meta)).collect();
        let columns =
            Arc::new(TableColumns { all: stored.iter().map(|column| definition.column(column)).collect(), stored });
        *known = Some(columns.clone());
        Ok(TableState { snapshot, columns })
    }
}
