//! What we know of a table beyond Hudi's schema, kept in `.hoodie/.lakewire/definitions/<instant>`.
//!
//! Other engines may have written since, so Hudi's schema says which columns there are. The definition adds a name
//! that Avro forbids, a type that Hudi lacks, defaults and indexes, each only while it still fits the stored column.

mod change;
mod index;

use std::collections::{BTreeMap, BTreeSet, HashSet};

pub use index::{Index, IndexKind};
use lakewire_table::{HudiColumn, HudiType, InstantTime, Snapshot, Storage, avro, private_folder, sealed};
use serde::{Deserialize, Serialize};

use crate::{Column, Error, Result, SqlType};

/// PostgreSQL's limit.
const MAX_COLUMNS: usize = 1600;

/// The default is that of a table which another engine made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    columns: Vec<DefinedColumn>,
    indexes: Vec<Index>,
    /// Those that are not in `hoodie.properties`.
    properties: BTreeMap<String, String>,
    /// Stored names, in lower case, that live files may still have values for.
    dropped_names: BTreeSet<String>,
    /// Declared without `USING hudi`.
    is_postgres: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DefinedColumn {
    #[serde(flatten)]
    column: Column,
    stored_name: String,
    /// Hudi cannot make an optional column required, so a later NOT NULL is ours alone.
    is_stored_nullable: bool,
    /// SQL text.
    default: Option<String>,
    /// From Hudi's schema. Another engine may have chosen one that we would not, such as milliseconds.
    #[serde(skip)]
    found_type: Option<HudiType>,
}

impl DefinedColumn {
    fn new(column: Column, stored_name: String) -> Self {
        Self { is_stored_nullable: column.nullable, column, stored_name, default: None, found_type: None }
    }

    fn stored_type(&self) -> HudiType {
        self.found_type.clone().unwrap_or_else(|| self.column.data_type.hudi())
    }
}

fn definitions_folder(table_folder: &str) -> String {
    format!("{}/definitions", private_folder(table_folder))
}

fn check_count(columns: usize) -> Result<()> {
    match columns {
        1..=MAX_COLUMNS => Ok(()),
        _ => Err(Error::InvalidDefinition(format!("a table must have from 1 to {MAX_COLUMNS} columns"))),
    }
}

/// The first name that Avro allows and that is free, given in lower case: Spark ignores case.
fn stored_name_for(name: &str, mut is_free: impl FnMut(String) -> bool) -> Result<String> {
    let base = avro::valid_name(name);
    if base.to_lowercase().starts_with("_hoodie_") {
        let fault = format!("column name \"{name}\" is reserved: Hudi's own begin with _hoodie_");
        return Err(Error::InvalidDefinition(fault));
    }
    let mut aliases = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
    Ok(aliases.find(|alias| is_free(alias.to_lowercase())).expect("endless"))
}

impl Definition {
    pub fn new(columns: &[Column], is_spark: bool) -> Result<Self> {
        check_count(columns.len())?;
        let mut taken = HashSet::new();
        let keeps_name: Vec<bool> = columns
            .iter()
            .map(|column| avro::is_valid_name(&column.name) && taken.insert(column.name.to_lowercase()))
            .collect();
        let define = |(column, keeps_name): (&Column, bool)| {
            let stored_name = stored_name_for(&column.name, |alias| keeps_name || taken.insert(alias))?;
            Ok(DefinedColumn::new(column.clone(), stored_name))
        };
        let columns = columns.iter().zip(keeps_name).map(define).collect::<Result<_>>()?;
        Ok(Self { columns, is_postgres: !is_spark, ..Self::default() })
    }

    /// Whether a spelling that both dialects have takes Spark's meaning: the table was declared `USING hudi`, or
    /// another engine made it.
    pub fn is_spark(&self) -> bool {
        !self.is_postgres
    }

    pub fn columns(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.columns.iter().map(|defined| &defined.column)
    }

    pub fn column(&self, place: usize) -> &Column {
        &self.columns[place].column
    }

    pub fn place_of(&self, name: &str) -> Option<usize> {
        self.columns().position(|column| column.name == name)
    }

    pub fn stored_name(&self, place: usize) -> &str {
        &self.columns[place].stored_name
    }

    pub fn stored_type(&self, place: usize) -> HudiType {
        self.columns[place].stored_type()
    }

    /// `None` unless each is the stored name of a column.
    pub fn places_of_stored(&self, names: &[impl AsRef<str>]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.columns.iter().position(|column| column.stored_name == name.as_ref())).collect()
    }

    /// SQL text.
    pub fn default_of(&self, place: usize) -> Option<&str> {
        self.columns.get(place)?.default.as_deref()
    }

    /// Takes the key in any case.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(&key.to_lowercase()).map(String::as_str)
    }

    pub fn stored_columns(&self) -> Vec<HudiColumn> {
        let stored = |defined: &DefinedColumn| HudiColumn {
            name: defined.stored_name.clone(),
            data_type: defined.stored_type(),
            nullable: defined.is_stored_nullable,
        };
        self.columns.iter().map(stored).collect()
    }

    pub(crate) fn path(table_folder: &str, instant: InstantTime) -> String {
        format!("{}/{instant}", definitions_folder(table_folder))
    }

    /// The definition that a table is made with has the time zero, which counts from the start.
    pub(crate) fn write(&self, storage: &Storage, table_folder: &str, instant: InstantTime) -> Result<()> {
        storage.store.put_new(&Self::path(table_folder, instant), &sealed::encode(self))?;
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
        let read = |time| sealed::read(&*storage.store, &Self::path(table_folder, time));
        Ok(time.map(read).transpose()?.unwrap_or_default())
    }

    /// With exactly the columns that Hudi's schema has.
    pub(crate) fn fitted_to(mut self, stored: &[HudiColumn]) -> Self {
        let mut known = std::mem::take(&mut self.columns);
        for stored in stored {
            let plain = plain_column(stored);
            let mut defined = match known.iter().position(|defined| defined.stored_name == stored.name) {
                Some(place) => known.remove(place),
                None => DefinedColumn::new(plain.clone(), stored.name.clone()),
            };
            if defined.column.data_type.hudi() != stored.data_type && defined.column.data_type != plain.data_type {
                (defined.column.data_type, defined.default) = (plain.data_type, None);
                // Its segments hold values of the old type.
                self.indexes.retain(|index| !index.columns.contains(&stored.name));
            }
            if defined.is_stored_nullable != stored.nullable {
                (defined.column.nullable, defined.is_stored_nullable) = (stored.nullable, stored.nullable);
            }
            self.columns.push(DefinedColumn { found_type: Some(stored.data_type.clone()), ..defined });
        }
        known.iter().for_each(|gone| self.forget(&gone.stored_name));
        self
    }

    fn forget(&mut self, stored_name: &String) {
        self.indexes.retain(|index| !index.columns.contains(stored_name));
        self.dropped_names.insert(stored_name.to_lowercase());
    }
}

/// A column for which there is only Hudi's schema.
pub(crate) fn plain_column(stored: &HudiColumn) -> Column {
    Column { name: stored.name.clone(), data_type: SqlType::from_hudi(&stored.data_type), nullable: stored.nullable }
}
