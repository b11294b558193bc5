//! Gives the errors of DataFusion, Arrow and the parser a SQLSTATE, and words the binder's own.

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use lakewire_catalog::SqlType;

use crate::{Error, Result, SqlState};

/// Failures that DataFusion and Arrow tell apart only by their text: a part of it, then what PostgreSQL says.
const BY_TEXT: [(&str, SqlState, &str); 8] = [
    ("does not satisfy", SqlState::INTERNAL_ERROR, "the optimizer made an invalid plan for this query"),
    (
        "more than one row",
        SqlState::CARDINALITY_VIOLATION,
        "more than one row returned by a subquery used as an expression",
    ),
    ("LIMIT must be >=", SqlState::INVALID_ROW_COUNT_IN_LIMIT, "LIMIT must not be negative"),
    ("OFFSET must be >=", SqlState::INVALID_ROW_COUNT_IN_OFFSET, "OFFSET must not be negative"),
    ("look-around", SqlState::FEATURE_NOT_SUPPORTED, "look-around in a regular expression is not supported"),
    ("backreferences", SqlState::FEATURE_NOT_SUPPORTED, "a back reference in a regular expression is not supported"),
    ("regex parse error", SqlState::INVALID_REGULAR_EXPRESSION, "invalid regular expression"),
    ("expression did not compile", SqlState::INVALID_REGULAR_EXPRESSION, "invalid regular expression"),
];

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        translate(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        translate(&error)
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        translate(&error)
    }
}

fn translate(error: &(dyn std::error::Error + 'static)) -> Error {
    if let Some(ours) = error.downcast_ref::<Error>() {
        ours.clone()
    } else if let Some(error) = error.downcast_ref::<DataFusionError>() {
        from_datafusion(error)
    } else if let Some(error) = error.downcast_ref::<ArrowError>() {
        from_arrow(error)
    } else if let Some(error) = error.downcast_ref::<ParserError>() {
        from_parser(error)
    } else if let Some(source) = error.source() {
        translate(source)
    } else {
        by_text(SqlState::INTERNAL_ERROR, &error.to_string())
    }
}

fn from_datafusion(error: &DataFusionError) -> Error {
    use DataFusionError::*;
    match error {
        ArrowError(inner, _) => from_arrow(inner),
        SQL(inner, _) => from_parser(inner),
        External(inner) => translate(inner.as_ref()),
        Context(_, inner) | Diagnostic(_, inner) => from_datafusion(inner),
        Shared(inner) => from_datafusion(inner),
        Collection(all) if !all.is_empty() => from_datafusion(&all[0]),
        IoError(inner) => from_io(inner),
        SchemaError(inner, _) => from_schema(inner),
        // The binder has checked names and types, so a plan that is turned down has a shape that DataFusion lacks.
        NotImplemented(text) | Plan(text) => by_text(SqlState::FEATURE_NOT_SUPPORTED, text),
        Execution(text) => by_text(SqlState::DATA_EXCEPTION, text),
        ResourcesExhausted(text) => SqlState::OUT_OF_MEMORY.error("out of memory").with_hint(first_line(text)),
        other => by_text(SqlState::INTERNAL_ERROR, &other.message()),
    }
}

fn from_schema(error: &SchemaError) -> Error {
    match error {
        SchemaError::FieldNotFound { field, .. } => undefined_column(&field.name),
        SchemaError::AmbiguousReference { field } => ambiguous_column(&field.name),
        SchemaError::DuplicateQualifiedField { name, .. } | SchemaError::DuplicateUnqualifiedField { name } => {
            SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" specified more than once"))
        }
    }
}

fn from_arrow(error: &ArrowError) -> Error {
    use ArrowError::*;
    match error {
        ExternalError(inner) => translate(inner.as_ref()),
        DivideByZero => division_by_zero(),
        ArithmeticOverflow(_) => SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error("value out of range"),
        OffsetOverflowError(_) => SqlState::PROGRAM_LIMIT_EXCEEDED.error("a batch of values exceeds 2 GB"),
        IoError(_, inner) => from_io(inner),
        MemoryError(_) => SqlState::OUT_OF_MEMORY.error("out of memory"),
        NotYetImplemented(text) => by_text(SqlState::FEATURE_NOT_SUPPORTED, text),
        CastError(text) | ParseError(text) | ComputeError(text) => by_text(SqlState::DATA_EXCEPTION, text),
        InvalidArgumentError(text) => by_text(SqlState::INTERNAL_ERROR, text),
        other => by_text(SqlState::INTERNAL_ERROR, &other.to_string()),
    }
}

fn from_parser(error: &ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => too_complex(),
        ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
            SqlState::SYNTAX_ERROR.error(format!("syntax error: {}", text.replacen("Expected:", "expected", 1)))
        }
    }
}

fn from_io(error: &std::io::Error) -> Error {
    let full = error.kind() == std::io::ErrorKind::StorageFull;
    if full { SqlState::DISK_FULL } else { SqlState::IO_ERROR }.error(error.to_string())
}

fn by_text(otherwise: SqlState, text: &str) -> Error {
    match BY_TEXT.iter().find(|(part, ..)| text.contains(part)) {
        Some((_, state, message)) => state.error(*message),
        None => otherwise.error(first_line(text)),
    }
}

/// DataFusion follows some messages with a whole plan, or a request to report a bug to it.
fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(300).collect()
}

/// Refuses the first feature that is present.
pub(super) fn refuse(features: &[(bool, &str)]) -> Result<()> {
    features.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}

pub(super) fn undefined_column(name: &str) -> Error {
    SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" does not exist"))
}

pub(super) fn ambiguous_column(name: &str) -> Error {
    SqlState::AMBIGUOUS_COLUMN.error(format!("column reference \"{name}\" is ambiguous"))
}

pub(super) fn division_by_zero() -> Error {
    SqlState::DIVISION_BY_ZERO.error("division by zero")
}

pub(super) fn too_complex() -> Error {
    SqlState::STATEMENT_TOO_COMPLEX.error("statement is nested too deeply")
}

pub(super) fn invalid_argument(message: impl Into<String>) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

pub(super) fn out_of_range(ty: &SqlType) -> Error {
    let state = SqlState::NUMERIC_VALUE_OUT_OF_RANGE;
    match ty {
        SqlType::Numeric(declared) => {
            let (precision, scale) = declared.unwrap_or(SqlType::UNCONSTRAINED_NUMERIC);
            let hint = format!("The value must round to an absolute value less than 10^{}.", precision - scale);
            state.error("numeric field overflow").with_hint(hint)
        }
        SqlType::Real | SqlType::Double => state.error("value out of range: overflow"),
        SqlType::Date | SqlType::Interval => SqlState::DATETIME_FIELD_OVERFLOW.error(format!("{ty} out of range")),
        SqlType::Timestamp | SqlType::TimestampTz => SqlState::DATETIME_FIELD_OVERFLOW.error("timestamp out of range"),
        _ => state.error(format!("{ty} out of range")),
    }
}

pub(super) fn underflow() -> Error {
    SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error("value out of range: underflow")
}
