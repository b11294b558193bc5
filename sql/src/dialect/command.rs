//! The statements that we run. Names are already folded to lower case unless they were quoted.

use super::{Change, Ddl, TransactionCommand, TransactionModes};
use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::Query;

pub(crate) type Name = TableReference;

#[derive(Clone, Debug)]
pub(crate) enum Command {
    Query(Box<Query>),
    Explain {
        query: Box<Query>,
        analyze: bool,
        summary: bool,
    },
    Change(Change),
    CopyFromClient {
        table: Name,
        columns: Vec<String>,
        format: CopyFormat,
    },
    Ddl(Ddl),
    Set {
        name: String,
        value: SetValue,
        is_local: bool,
    },
    /// `None` is ALL.
    Reset(Option<String>),
    Show(String),
    ShowIndexes(Name),
    Deallocate(Option<String>),
    Transaction(TransactionCommand),
    /// `SET SESSION CHARACTERISTICS`.
    SetDefaultModes(TransactionModes),
}

#[derive(Clone, Debug)]
pub(crate) enum SetValue {
    Default,
    List(Vec<String>),
}

#[derive(Clone, Debug)]
pub enum CopyFormat {
    Text { delimiter: u8, null: String, header: bool },
    Csv { delimiter: u8, null: String, header: bool, quote: u8, escape: u8 },
    Binary,
}
