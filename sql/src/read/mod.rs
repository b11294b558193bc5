//! The one plan node that reads tables, and the way from SQL's conditions to the storage layer's filter.

mod constants;
mod estimate;
mod filter;
mod given;
mod join_keys;
mod joins;
mod node;
mod table;

pub(crate) use filter::Conditions;
pub(crate) use given::given_rows;
pub(crate) use joins::{add_join_rules, connect_joins};
pub(crate) use node::{Read, ReadNode, Run};
pub(crate) use table::{TableRead, from_stored, scan};
