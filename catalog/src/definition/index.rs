//! Value indexes, and the keys that they enforce.

use lakewire_table::index::IndexSpec;
use serde::{Deserialize, Serialize};

use super::Definition;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexKind {
    Plain,
    /// From `CREATE UNIQUE INDEX`.
    Unique,
    UniqueConstraint,
    PrimaryKey,
}

impl IndexKind {
    pub fn is_constraint(self) -> bool {
        self >= Self::UniqueConstraint
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// Names the folder of its segments.
    pub id: String,
    pub name: String,
    pub kind: IndexKind,
    /// Stored names.
    pub columns: Vec<String>,
}

impl Index {
    /// Hudi's name for the index on the record key. Any number of a schema's tables may have one.
    pub const RECORD_INDEX: &str = "record_index";

    pub(crate) fn spec(&self) -> IndexSpec {
        IndexSpec { id: self.id.clone(), columns: self.columns.clone(), is_unique: self.kind != IndexKind::Plain }
    }
}

impl Definition {
    pub fn indexes(&self) -> &[Index] {
        &self.indexes
    }

    pub fn indexes_mut(&mut self) -> &mut Vec<Index> {
        &mut self.indexes
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| index.name == name)
    }

    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.kind == IndexKind::PrimaryKey)
    }

    /// That of the index or constraint with this id.
    pub fn index_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.indexes.iter().find(|index| index.id == id).map_or(id, |index| &index.name)
    }

    pub fn places_in(&self, index: &Index) -> Vec<usize> {
        self.places_of_stored(&index.columns).expect("an index goes with any of its columns")
    }
}
