//! Statements that change the warehouse.

mod change;
mod ddl;
mod properties;
mod sink;
mod work;

pub use change::CopyIn;
pub(crate) use change::{PlannedCopy, options, plan_change};
pub(crate) use ddl::{list_indexes, plan_ddl};
pub(crate) use sink::Sink;
pub(crate) use work::{Done, Mutation, PlannedMutation, Work};
