//! The SQLSTATE of each error from the layers below.

use std::io::ErrorKind;

use arrow::error::ArrowError;

use crate::{Error, SqlState};

impl From<lakewire_table::Error> for Error {
    fn from(error: lakewire_table::Error) -> Self {
        use lakewire_table::Error::*;
        let state = match error {
            Other(cause) => {
                let cause = match cause.downcast::<Self>() {
                    Ok(ours) => return *ours,
                    Err(cause) => cause,
                };
                return cause
                    .downcast::<ArrowError>()
                    .map_or_else(|cause| SqlState::INTERNAL_ERROR.error(cause.to_string()), |arrow| (*arrow).into());
            }
            Cancelled => return Self::cancelled(),
            Invalid(_) => SqlState::INVALID_PARAMETER_VALUE,
            Unsupported(_) => SqlState::FEATURE_NOT_SUPPORTED,
            Damaged { .. } => SqlState::DATA_CORRUPTED,
            Store { ref cause, .. } if cause.kind() == ErrorKind::StorageFull => SqlState::DISK_FULL,
            Store { .. } => SqlState::IO_ERROR,
            Conflict(_) => SqlState::SERIALIZATION_FAILURE,
            CommitUnknown(_) => SqlState::STATEMENT_COMPLETION_UNKNOWN,
        };
        state.error(error.to_string())
    }
}

impl From<lakewire_catalog::Error> for Error {
    fn from(error: lakewire_catalog::Error) -> Self {
        use lakewire_catalog::Error::*;
        let state = match error {
            Table(cause) => return cause.into(),
            NoSchema(_) => SqlState::INVALID_SCHEMA_NAME,
            SchemaExists(_) => SqlState::DUPLICATE_SCHEMA,
            NoRelation(_) => SqlState::UNDEFINED_TABLE,
            RelationExists(_) => SqlState::DUPLICATE_TABLE,
            WrongKind(..) => SqlState::WRONG_OBJECT_TYPE,
            InvalidDefinition(_) => SqlState::INVALID_TABLE_DEFINITION,
            HasDependents { .. } => {
                let refusal = SqlState::DEPENDENT_OBJECTS_STILL_EXIST.error(error.to_string());
                return refusal.with_hint("Use DROP ... CASCADE to drop the dependent objects too.");
            }
        };
        state.error(error.to_string())
    }
}

impl Error {
    pub(crate) fn cancelled() -> Self {
        SqlState::QUERY_CANCELED.error("canceling statement due to user request")
    }
}
