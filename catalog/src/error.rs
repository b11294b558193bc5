//! Errors, sorted by what the caller does next.

use crate::{RelationKind, RelationName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("schema \"{0}\" does not exist")]
    NoSchema(String),
    #[error("schema \"{0}\" already exists")]
    SchemaExists(String),
    #[error("relation \"{0}\" does not exist")]
    NoRelation(String),
    #[error("relation \"{0}\" already exists")]
    RelationExists(String),
    #[error("\"{0}\" is not a {1}")]
    WrongKind(String, RelationKind),
    #[error("cannot drop {dropped} because {dependent} depends on it")]
    HasDependents { dropped: String, dependent: RelationName },
    #[error("{0}")]
    InvalidDefinition(String),
    #[error(transparent)]
    Table(#[from] lakewire_table::Error),
}
