//! A view is kept as it was typed, so it also keeps what its names meant then. Planning shows it each relation with
//! just those columns under just those names, whatever has been added or renamed since.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Column, RelationName};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// The query as it was typed.
    pub sql: String,
    pub columns: Vec<Column>,
    /// By the name as the query has it.
    pub bindings: BTreeMap<String, Binding>,
    /// For the names in a filter whose text the query computes.
    pub search_path: Vec<String>,
}

impl View {
    pub fn dependencies(&self) -> impl Iterator<Item = &RelationName> {
        self.bindings.values().map(|binding| &binding.relation)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub relation: RelationName,
    pub columns: Vec<SeenColumn>,
    pub reading: Reading,
}

impl Binding {
    /// Whether the view knows of the column that has this name today.
    pub fn sees(&self, name: &str) -> bool {
        self.columns.iter().any(|seen| seen.name_now.as_deref() == Some(name))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenColumn {
    pub column: Column,
    /// `None` once it has been dropped or retyped, which the view's rows did not depend on.
    pub name_now: Option<String>,
}

/// How a view reads a relation, from the most open way to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    #[default]
    Plain,
    /// Through a search, which may use any column that it is shown.
    Search,
    /// Through time travel or a function on the timeline, which need the table itself.
    History,
}
