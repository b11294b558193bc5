//! Statements that change the warehouse.

mod ddl;
mod properties;
mod sink;

pub(crate) use ddl::Ddl;
pub use sink::CopyIn;
pub(crate) use sink::Sink;
