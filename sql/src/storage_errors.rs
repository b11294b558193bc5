//! The SQLSTATE of each error from the layers below.

use std::io::ErrorKind;

use arrow::array::ArrayRef;
use arrow::error::ArrowError;
use lakewire_catalog::Column;

use crate::values::format_column;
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
            Conflict(message) => return Self { is_lost_race: true, ..SqlState::SERIALIZATION_FAILURE.error(message) },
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
            Deadlock => SqlState::DEADLOCK_DETECTED,
            DuplicateKey { ref key, is_concurrent, .. } => {
                let detail = describe_key(key).map(|key| format!("Key {key} already exists.").into());
                return Self {
                    detail,
                    is_lost_race: is_concurrent,
                    ..SqlState::UNIQUE_VIOLATION.error(error.to_string())
                };
            }
            HasDependents { .. } => {
                let refusal = SqlState::DEPENDENT_OBJECTS_STILL_EXIST.error(error.to_string());
                return refusal.with_hint("Use DROP ... CASCADE to drop the dependent objects too.");
            }
        };
        state.error(error.to_string())
    }
}

/// `(a, b)=(1, x)`, from stored values.
fn describe_key(key: &[(Column, ArrayRef)]) -> Option<String> {
    let value = |(column, stored): &(Column, ArrayRef)| {
        let text = format_column(
            &column.data_type.read_stored(stored).ok()?,
            &column.data_type,
            lakewire_table::UTC.parse().ok()?,
        );
        Some(text.ok()?.value(0).to_owned())
    };
    let names: Vec<&str> = key.iter().map(|(column, _)| column.name.as_str()).collect();
    Some(format!("({})=({})", names.join(", "), key.iter().map(value).collect::<Option<Vec<_>>>()?.join(", ")))
}

impl Error {
    pub(crate) fn cancelled() -> Self {
        SqlState::QUERY_CANCELED.error("canceling statement due to user request")
    }
}
