//! The statements that we run. Names are already folded to lower case unless they were quoted.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::Query;
use lakewire_catalog::{Column, RelationKind};

pub(crate) type Name = TableReference;

#[derive(Clone, Debug)]
pub(crate) enum Command {
    Query(Box<Query>),
    Explain {
        query: Box<Query>,
        analyze: bool,
        summary: bool,
    },
    /// With no source, one row of defaults.
    Insert {
        table: Name,
        columns: Vec<String>,
        source: Option<Box<Query>>,
    },
    CopyFromClient {
        table: Name,
        columns: Vec<String>,
        format: CopyFormat,
    },
    CreateTable(CreateTable),
    CreateView(CreateView),
    CreateSchema {
        name: String,
        if_not_exists: bool,
    },
    Drop {
        kind: DropKind,
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },
    Set {
        name: String,
        value: SetValue,
        is_local: bool,
    },
    /// `None` is ALL.
    Reset(Option<String>),
    Show(String),
    Deallocate(Option<String>),
    Transaction(TransactionCommand),
}

#[derive(Clone, Debug)]
pub(crate) struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    pub using_hudi: bool,
    pub columns: Option<Vec<Column>>,
    pub partitioned_by: Vec<String>,
    pub location: Option<String>,
    pub properties: Vec<(String, String)>,
    pub query: Option<Box<Query>>,
    /// For the query's first columns.
    pub column_names: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub column_names: Vec<String>,
    /// The query as it was typed.
    pub sql: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum DropKind {
    Schema,
    Relation(RelationKind),
}

#[derive(Clone, Debug)]
pub(crate) enum SetValue {
    Default,
    List(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransactionCommand {
    Begin,
    Start,
    Commit,
    Rollback,
}

#[derive(Clone, Debug)]
pub enum CopyFormat {
    Text { delimiter: u8, null: String, header: bool },
    Csv { delimiter: u8, null: String, header: bool, quote: u8, escape: u8 },
    Binary,
}
