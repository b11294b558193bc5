//! The Apache Hudi table format.

mod schema;

pub use schema::{HudiColumn, HudiType, META_COLUMNS, UTC, VectorElement, VectorType};
