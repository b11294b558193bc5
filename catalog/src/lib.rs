//! The names in a warehouse, and the SQL types of their columns.

mod catalog;
mod error;
mod names;
mod new_table;
mod stored;
mod table;
mod types;

pub use catalog::Catalog;
pub use error::{Error, Result};
pub use names::{Credential, Names, Relation, RelationKind, RelationName, Role, TableEntry, View};
pub use new_table::{NewTable, TableRequest};
pub use table::{CatalogTable, TableColumns, TableState};
pub use types::*;
