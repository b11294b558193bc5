//! The Apache Hudi table format, version 9.
//!
//! A [`Table`] gives [`Snapshot`]s. A [`read::Scan`] reads one, and a [`Transaction`] adds to one.

pub mod avro;
mod cache;
mod config;
mod error;
mod file;
mod keys;
pub mod read;
mod schema;
pub mod sealed;
mod snapshot;
mod storage;
pub mod store;
mod table;
mod timeline;
mod write;

pub use config::{TableSpec, TableType};
pub use error::{Error, Result};
pub use file::{as_vectors, search_element};
pub use schema::{HudiColumn, HudiType, META_COLUMNS, UTC, VectorElement, VectorType};
pub use snapshot::Snapshot;
pub use storage::Storage;
pub use store::Store;
pub use table::{Table, private_folder};
pub use timeline::InstantTime;
pub use write::Transaction;
