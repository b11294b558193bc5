//! The part of a filter that can be judged from bounds alone.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};

use crate::file::Bounds;

/// A stored value, ordered as SQL orders it. Only values of one column are compared.
#[derive(Clone, Debug)]
pub enum Value {
    /// Also booleans, dates, timestamps, and decimals without their point.
    Integer(i128),
    Float(f64),
    /// Also text.
    Bytes(Box<[u8]>),
}

impl Value {
    /// `None` for NULL, and for a type that has no order.
    pub fn of(array: &dyn Array, row: usize) -> Option<Self> {
        if array.is_null(row) {
            return None;
        }
        Some(match array.data_type() {
            DataType::Boolean => Self::Integer(array.as_boolean().value(row).into()),
            DataType::Int32 => Self::Integer(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Self::Integer(array.as_primitive::<Int64Type>().value(row).into()),
            DataType::Date32 => Self::Integer(array.as_primitive::<Date32Type>().value(row).into()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Integer(array.as_primitive::<TimestampMicrosecondType>().value(row).into())
            }
            DataType::Decimal128(..) => Self::Integer(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).as_bytes().into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            _ => return None,
        })
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(b)),
            // The two zeros are equal, and NaN equals itself and is above every number.
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b).or(Some(a.is_nan().cmp(&b.is_nan()))),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// Columns are places in the scan's list of them.
#[derive(Clone, Debug)]
pub enum Predicate {
    Compare {
        column: usize,
        comparison: Comparison,
        value: Value,
    },
    /// Made by [`Predicate::one_of`], which sorts the values.
    In {
        column: usize,
        values: Vec<Value>,
    },
    IsNull(usize),
    IsNotNull(usize),
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    /// Anything else: any row may pass.
    Unknown,
}

impl Predicate {
    /// The column equals one of the values.
    pub fn one_of(column: usize, mut values: Vec<Value>) -> Self {
        values.sort_unstable_by(|a, b| a.partial_cmp(b).expect("they are of one column"));
        values.dedup();
        Self::In { column, values }
    }

    /// The only values that the column can have in a row that passes, if there is such a list.
    pub(crate) fn choices(&self, wanted: usize) -> Option<Cow<'_, [Value]>> {
        match self {
            Self::Compare { column, comparison: Comparison::Equal, value } if *column == wanted => {
                Some(std::slice::from_ref(value).into())
            }
            Self::In { column, values } if *column == wanted => Some(values.into()),
            Self::And(parts) => Self::choices_of_all(parts, wanted),
            Self::Or(parts) => {
                let add = |mut all: Vec<Value>, part: &Self| {
                    all.extend_from_slice(&part.choices(wanted)?);
                    Some(all)
                };
                parts.iter().try_fold(Vec::new(), add).map(Cow::from)
            }
            _ => None,
        }
    }

    pub(super) fn choices_of_all(parts: &[Self], column: usize) -> Option<Cow<'_, [Value]>> {
        parts.iter().filter_map(|part| part.choices(column)).min_by_key(|values| values.len())
    }

    /// Tightens a least and a greatest value that the column can have in a row that passes.
    pub(super) fn narrow<'a>(&'a self, wanted: usize, limits: &mut (Option<&'a Value>, Option<&'a Value>)) {
        use Comparison::*;
        match self {
            Self::Compare { column, comparison, value } if *column == wanted => match comparison {
                Greater | GreaterOrEqual if limits.0.is_none_or(|low| low < value) => limits.0 = Some(value),
                Less | LessOrEqual if limits.1.is_none_or(|high| value < high) => limits.1 = Some(value),
                _ => (),
            },
            Self::And(parts) => parts.iter().for_each(|part| part.narrow(wanted, limits)),
            _ => (),
        }
    }

    /// False only if no row within the bounds can pass.
    pub(crate) fn may_pass<'a>(&self, bounds: &impl Fn(usize) -> Option<&'a Bounds>) -> bool {
        match self {
            Self::Compare { column, comparison, value } => bounds(*column).is_none_or(|bounds| {
                let Some((min, max)) = &bounds.range else { return !bounds.has_only_nulls };
                let Some((low, high)) = min.partial_cmp(value).zip(max.partial_cmp(value)) else { return true };
                match comparison {
                    Comparison::Equal => low.is_le() && high.is_ge(),
                    Comparison::NotEqual => low.is_ne() || high.is_ne(),
                    Comparison::Less => low.is_lt(),
                    Comparison::LessOrEqual => low.is_le(),
                    Comparison::Greater => high.is_gt(),
                    Comparison::GreaterOrEqual => high.is_ge(),
                }
            }),
            Self::In { column, values } => bounds(*column).map_or(!values.is_empty(), |bounds| {
                let Some((min, max)) = &bounds.range else { return !bounds.has_only_nulls && !values.is_empty() };
                let first = values.get(values.partition_point(|value| value < min));
                first.is_some_and(|value| value.partial_cmp(max) != Some(Ordering::Greater))
            }),
            Self::IsNull(column) => bounds(*column).is_none_or(|bounds| !bounds.has_no_nulls),
            Self::IsNotNull(column) => bounds(*column).is_none_or(|bounds| !bounds.has_only_nulls),
            Self::And(parts) => parts.iter().all(|part| part.may_pass(bounds)),
            Self::Or(parts) => parts.iter().any(|part| part.may_pass(bounds)),
            Self::Unknown => true,
        }
    }
}
