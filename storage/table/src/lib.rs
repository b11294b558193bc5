//! The Apache Hudi table format, version 9.
//!
//! A [`Table`] gives [`Snapshot`]s. A [`read::Scan`] reads one, a [`Stager`] stages changes to one, and a [`TableLock`]
//! commits them.

pub mod avro;
mod cache;
mod config;
mod error;
mod file;
pub mod history;
pub mod index;
mod keys;
mod log;
mod mask;
mod merge;
pub mod read;
mod schema;
pub mod sealed;
mod slice;
mod snapshot;
mod storage;
pub mod store;
mod table;
mod timeline;
mod timestamp_paths;
mod view;
mod write;

pub use config::{TableSpec, TableType};
pub use error::{Error, Result};
pub use file::{DataFile, as_vectors, search_element};
pub use keys::can_spell;
pub use schema::{HudiColumn, HudiType, META_COLUMNS, ROW_ID_COLUMN, UTC, VectorElement, VectorType};
pub use snapshot::Snapshot;
pub use storage::Storage;
pub use store::Store;
pub use table::{Table, TableLock, private_folder};
pub use timeline::InstantTime;
pub use timestamp_paths::TIMESTAMP_KEY_PREFIX;
pub use view::{Staged, TableView};
pub use write::{Prepared, Stager, finish_stashed};
