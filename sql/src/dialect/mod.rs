//! Turns text into statements. Queries are sqlparser's, in PostgreSQL's dialect with Hudi's additions; the other
//! statements have a grammar of our own, so that no clause can be parsed and then overlooked.

mod call;
mod change;
mod command;
mod copy;
mod ddl;
mod depth;
mod grammar;
mod lexer;
mod lift;
mod parser;
mod tokens;
mod transaction;

pub(crate) use change::*;
pub use command::CopyFormat;
pub(crate) use command::{Command, Name, SetValue};
pub(crate) use ddl::*;
pub(crate) use lexer::{TOKEN_BYTES, packed_numbers, unpacked};
pub(crate) use lift::lifted_index;
pub use parser::Statement;
pub(crate) use parser::{parse_expression, parse_name, parse_query, parse_statements};
pub(crate) use tokens::MAX_NAME_BYTES;
pub(crate) use transaction::{TransactionCommand, TransactionModes};
