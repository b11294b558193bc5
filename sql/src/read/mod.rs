//! The one plan node that reads tables, and the way from SQL's conditions to the storage layer's filter.

mod filter;
mod node;
mod table;

pub(crate) use filter::Conditions;
pub(crate) use node::{Read, ReadNode, Run};
pub(crate) use table::{TableRead, from_stored, scan};
