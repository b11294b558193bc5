//! Errors, sorted by what the caller does next.

use arrow::array::ArrayRef;

use crate::{Column, RelationKind, RelationName};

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
    /// `key` has one stored row of each column. If `is_concurrent`, the other row may be one that the writer could
    /// not see, and on a new snapshot it might act otherwise.
    #[error("duplicate key value violates unique constraint \"{constraint}\"")]
    DuplicateKey { constraint: String, key: Vec<(Column, ArrayRef)>, is_concurrent: bool },
    #[error("deadlock detected")]
    Deadlock,
    #[error(transparent)]
    Table(#[from] lakewire_table::Error),
}

impl Error {
    /// The same error for another caller, as when several shared one commit.
    pub(crate) fn for_another(&self) -> Self {
        Self::Table(match self {
            Self::Table(cause) => cause.for_another(),
            other => lakewire_table::Error::Other(other.to_string().into()),
        })
    }
}
