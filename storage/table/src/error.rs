//! Errors, sorted by what the caller does next.

use std::fmt::Display;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller's rows or table definition are at fault.
    #[error("{0}")]
    Invalid(String),
    /// The table uses a part of Hudi that we lack.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The file must be restored from a copy.
    #[error("file \"{path}\" is damaged: {cause}")]
    Damaged { path: String, cause: String },
    #[error("could not access \"{path}\": {cause}")]
    Store { path: String, cause: io::Error },
    /// Another writer won. Nothing is visible; retry on a new snapshot.
    #[error("{0}")]
    Conflict(String),
    /// The store failed while publishing. Check the table before retrying.
    #[error("the commit may or may not have taken effect: {0}")]
    CommitUnknown(Box<Error>),
    #[error("cancelled")]
    Cancelled,
    /// Raised by the caller's own filter, or by Arrow.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub fn damaged(path: &str, cause: impl Display) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Store { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// The same error for another caller, as when several shared one commit.
    pub fn for_another(&self) -> Self {
        match self {
            Self::Invalid(message) => Self::Invalid(message.clone()),
            Self::Unsupported(feature) => Self::Unsupported(feature.clone()),
            Self::Damaged { path, cause } => Self::damaged(path, cause),
            Self::Store { path, cause } => {
                Self::Store { path: path.clone(), cause: io::Error::new(cause.kind(), cause.to_string()) }
            }
            Self::Conflict(message) => Self::Conflict(message.clone()),
            Self::CommitUnknown(cause) => Self::CommitUnknown(cause.for_another().into()),
            Self::Cancelled => Self::Cancelled,
            Self::Other(cause) => Self::Other(cause.to_string().into()),
        }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Other(error.into())
    }
}
