//! Avro's types, in the detail that their bytes and other engines' readers depend on.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};

use super::decimal_size;
use crate::{HudiColumn, HudiType, UTC, VectorType};

/// Names are full names, with their namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AvroType {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes,
    Uuid,
    Date,
    Timestamp {
        utc: bool,
        millis: bool,
    },
    /// On a `fixed` of this name and size, or else on `bytes`.
    Decimal {
        precision: u8,
        scale: u8,
        fixed: Option<(String, usize)>,
    },
    Vector {
        name: String,
        vector: VectorType,
    },
    Fixed {
        name: String,
        size: usize,
    },
    Enum {
        name: String,
        symbols: Vec<String>,
    },
    Array(Box<Slot>),
    Map(Box<Slot>),
    Record {
        name: String,
        fields: Vec<AvroField>,
    },
}

/// A place for a value. The only unions that we know are those of one type with null.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub value: AvroType,
    /// Whether null is the union's branch 0 or 1.
    pub null_branch: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AvroField {
    pub name: String,
    pub slot: Slot,
    pub default: Option<serde_json::Value>,
}

/// Which Arrow type stands for an Avro type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// As this crate hands values over: times in microseconds, and NULL allowed anywhere.
    Loose,
    /// With just the values that the Avro type has.
    Exact,
}

impl Slot {
    fn field(&self, name: &str, form: Form) -> Field {
        Field::new(name, self.value.arrow(form), form == Form::Loose || self.null_branch.is_some())
    }
}

impl AvroField {
    /// `record` is the full name of the record that has the column.
    pub(crate) fn of(column: &HudiColumn, record: &str) -> Self {
        let value = AvroType::of(&column.data_type, &format!("{record}.{}", column.name));
        Self {
            name: column.name.clone(),
            slot: Slot { value, null_branch: column.nullable.then_some(0) },
            default: column.nullable.then_some(serde_json::Value::Null),
        }
    }
}

impl AvroType {
    /// Avro lets a `fixed` be defined only once, so each column's gets a namespace of its own.
    fn of(data_type: &HudiType, namespace: &str) -> Self {
        match data_type {
            HudiType::Boolean => Self::Boolean,
            HudiType::Int => Self::Int,
            HudiType::Long => Self::Long,
            HudiType::Float => Self::Float,
            HudiType::Double => Self::Double,
            HudiType::String => Self::String,
            HudiType::Bytes => Self::Bytes,
            HudiType::Date => Self::Date,
            HudiType::Timestamp => Self::Timestamp { utc: true, millis: false },
            HudiType::LocalTimestamp => Self::Timestamp { utc: false, millis: false },
            &HudiType::Decimal { precision, scale } => {
                Self::Decimal { precision, scale, fixed: Some((format!("{namespace}.fixed"), decimal_size(precision))) }
            }
            &HudiType::Vector(vector) => {
                let element = vector.element.name().to_lowercase();
                Self::Vector { name: format!("{namespace}.vector_{element}_{}", vector.dimension), vector }
            }
            HudiType::Array(element) => {
                Self::Array(Box::new(Slot { value: Self::of(element, namespace), null_branch: Some(0) }))
            }
            HudiType::Declared(declared) => Self::clone(declared),
        }
    }

    /// The inverse of [`Self::of`].
    pub(crate) fn hudi(&self) -> HudiType {
        match self {
            Self::Boolean => HudiType::Boolean,
            Self::Int => HudiType::Int,
            Self::Long => HudiType::Long,
            Self::Float => HudiType::Float,
            Self::Double => HudiType::Double,
            Self::String => HudiType::String,
            Self::Bytes => HudiType::Bytes,
            Self::Date => HudiType::Date,
            Self::Timestamp { utc: true, millis: false } => HudiType::Timestamp,
            Self::Timestamp { utc: false, millis: false } => HudiType::LocalTimestamp,
            Self::Decimal { precision, scale, fixed: Some((name, size)) }
                if name.ends_with(".fixed") && *size == decimal_size(*precision) =>
            {
                HudiType::Decimal { precision: *precision, scale: *scale }
            }
            Self::Vector { vector, .. } => HudiType::Vector(*vector),
            Self::Array(element)
                if element.null_branch.is_some()
                    && let element = element.value.hudi()
                    && !matches!(element, HudiType::Array(_) | HudiType::Declared(_)) =>
            {
                HudiType::Array(Box::new(element))
            }
            other => HudiType::Declared(Arc::new(other.clone())),
        }
    }

    pub(crate) fn arrow(&self, form: Form) -> DataType {
        match self {
            &Self::Timestamp { utc, millis } => {
                let unit = if millis && form == Form::Exact { TimeUnit::Millisecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, utc.then(|| UTC.into()))
            }
            Self::Decimal { precision, scale, .. } => DataType::Decimal128(*precision, *scale as i8),
            Self::Uuid | Self::Enum { .. } => DataType::Utf8,
            Self::Fixed { size, .. } if form == Form::Exact => DataType::FixedSizeBinary(*size as i32),
            Self::Fixed { .. } => DataType::Binary,
            Self::Array(element) => DataType::List(element.field(Field::LIST_FIELD_DEFAULT_NAME, form).into()),
            Self::Map(value) => {
                let entry = vec![Field::new("key", DataType::Utf8, false), value.field("value", form)];
                DataType::Map(Field::new_struct("key_value", entry, false).into(), false)
            }
            Self::Record { fields, .. } => {
                DataType::Struct(fields.iter().map(|field| field.slot.field(&field.name, form)).collect())
            }
            plain => plain.hudi().arrow(),
        }
    }
}
