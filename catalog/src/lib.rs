//! The names in a warehouse, the SQL types of their columns, and transactions across its tables.

mod bindings;
mod catalog;
mod commit;
mod definition;
mod error;
mod indexes;
mod locks;
mod names;
mod nested;
mod new_table;
mod stored;
mod table;
mod transaction;
mod types;
mod view;

pub use bindings::{Binding, Reading, SeenColumn, View};
pub use catalog::Catalog;
pub use definition::{Definition, Index, IndexKind};
pub use error::{Error, Result};
pub use locks::LockMode;
pub use names::{Credential, Names, Relation, RelationKind, RelationName, Role, TableEntry};
pub use new_table::TableRequest;
pub use table::{CatalogTable, TableColumns, TableState};
pub use transaction::{Isolation, Savepoint, Transaction};
pub use types::*;
pub use view::CatalogView;
