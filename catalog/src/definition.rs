//! What we know of a table beyond Hudi's schema, kept in `.hoodie/.lakewire/definitions/<instant>`.
//!
//! Other engines may have written since, so Hudi's schema says which columns there are. The definition only adds a
//! name that Avro forbids or a type that Hudi lacks, and only while it still fits the stored column.

use std::collections::HashSet;
use std::sync::Arc;

use lakewire_table::index::IndexSpec;
use lakewire_table::{HudiColumn, InstantTime, Snapshot, Storage, avro, private_folder, sealed};
use serde::{Deserialize, Serialize};

use crate::{Column, Error, Result, SqlType};

/// PostgreSQL's limit.
const MAX_COLUMNS: usize = 1600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    columns: Vec<DefinedColumn>,
    indexes: Vec<DefinedIndex>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DefinedIndex {
    id: String,
    name: String,
    /// Stored names.
    columns: Vec<String>,
    is_unique: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
        Ok(Self { columns: defined, indexes: Vec::new() })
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
    pub(crate) fn write(&self, storage: &Storage, table_folder: &str, instant: InstantTime) -> Result<()> {
        let path = format!("{}/{instant}", definitions_folder(table_folder));
        // One of the same time can only be left from a commit that failed.
        storage.store.delete(&path)?;
        storage.store.put_new(&path, &sealed::encode(self))?;
        Ok(())
    }

    /// The time of the definition that counts in a snapshot.
    pub(crate) fn newest(storage: &Storage, table_folder: &str, snapshot: &Snapshot) -> Result<Option<InstantTime>> {
        let entries = storage.store.list(&definitions_folder(table_folder))?;
        Ok(entries
            .iter()
            .filter_map(|entry| InstantTime::parse(&entry.name))
            .filter(|time| snapshot.is_committed(*time))
            .max())
    }

    pub(crate) fn load(storage: &Storage, table_folder: &str, time: Option<InstantTime>) -> Result<Self> {
        let read = |time| sealed::read(&*storage.store, &format!("{}/{time}", definitions_folder(table_folder)));
        Ok(time.map(read).transpose()?.unwrap_or_default())
    }

    /// With exactly the columns that Hudi's schema has.
    pub(crate) fn fitted_to(mut self, stored: &[HudiColumn]) -> Self {
        self.indexes.retain(|index| index.columns.iter().all(|name| stored.iter().any(|column| column.name == *name)));
        let columns =
            stored.iter().map(|stored| DefinedColumn { column: self.column(stored), stored_name: stored.name.clone() });
        Self { columns: columns.collect(), ..self }
    }

    pub(crate) fn index_specs(&self) -> Arc<[IndexSpec]> {
        let spec = |index: &DefinedIndex| IndexSpec {
            id: index.id.clone(),
            columns: index.columns.clone(),
            is_unique: index.is_unique,
        };
        self.indexes.iter().map(spec).collect()
    }

    pub(crate) fn index_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.indexes.iter().find(|index| index.id == id).map_or(id, |index| &index.name)
    }

    pub(crate) fn column(&self, stored: &HudiColumn) -> Column {
        let defined = self.columns.iter().find(|defined| defined.stored_name == stored.name).map(|found| &found.column);
        let data_type = defined.map(|column| &column.data_type).filter(|declared| declared.hudi() == stored.data_type);
        Column {
            name: defined.map_or(&stored.name, |column| &column.name).clone(),
            data_type: data_type.cloned().unwrap_or_else(|| SqlType::from_hudi(&stored.data_type)),
            nullable: stored.nullable,
        }
    }
}
