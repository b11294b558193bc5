//! Turns text into statements. Queries are sqlparser's, in PostgreSQL's dialect with Hudi's additions; the other
//! statements have a grammar of our own, so that no clause can be parsed and then overlooked.

mod command;
mod copy;
mod ddl;
mod grammar;
mod lift;
mod parser;
mod tokens;

pub use command::CopyFormat;
pub(crate) use command::{Command, CreateTable, CreateView, DropKind, Name, SetValue, TransactionCommand};
pub(crate) use lift::lifted_index;
pub use parser::Statement;
pub(crate) use parser::{parse_expression, parse_name, parse_query, parse_statements};
