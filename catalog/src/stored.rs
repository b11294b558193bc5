//! Moves values between a SQL type and the Hudi type that stores it, for the types that Hudi lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, IntervalMonthDayNanoArray, ListArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use uuid::Uuid;

use crate::{SqlType, nested};

pub(crate) type Result<T> = std::result::Result<T, ArrowError>;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

impl SqlType {
    /// Whether stored values are equal and sort just as the SQL values do, so that their statistics can prune.
    pub fn sorts_as_stored(&self) -> bool {
        !matches!(
            self,
            Self::Numeric(None) | Self::Interval | Self::Json | Self::Jsonb | Self::Vector(_) | Self::Array(_)
        )
    }

    /// From the Arrow type of [`Self::arrow`] to `stored`, that of the column on disk.
    pub fn to_stored(&self, values: &ArrayRef, stored: &DataType) -> Result<ArrayRef> {
        let texts: StringArray = match self {
            Self::Array(element) if let DataType::List(item) = stored => {
                return map_elements(values, |elements| element.to_stored(elements, item.data_type()));
            }
            Self::Jsonb if nested::is_json(stored) => return nested::from_json(values.as_string(), stored),
            Self::Uuid => {
                let spell = |bytes: &[u8]| Uuid::from_slice(bytes).expect("sixteen bytes").to_string();
                values.as_fixed_size_binary().iter().map(|value| value.map(spell)).collect()
            }
            Self::Interval => values
                .as_primitive::<IntervalMonthDayNanoType>()
                .iter()
                .map(|value| value.map(spell_interval))
                .collect(),
            Self::Numeric(None) => {
                let padded = convert(values, &DataType::Utf8)?;
                let trim = |text| str::trim_end_matches(text, '0').trim_end_matches('.');
                padded.as_string::<i32>().iter().map(|value| value.map(trim)).collect()
            }
            _ => return convert(values, stored),
        };
        Ok(Arc::new(texts))
    }

    /// The inverse of [`Self::to_stored`]. Fails if another engine stored what the type cannot hold.
    pub fn read_stored(&self, stored: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Array(element) => map_elements(stored, |elements| element.read_stored(elements)),
            Self::Jsonb if nested::is_json(stored.data_type()) => Ok(Arc::new(nested::to_json(stored)?)),
            Self::Uuid => {
                let values = self.parse_each(stored, |text| Uuid::try_parse(text).ok().map(Uuid::into_bytes))?;
                Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), 16)?))
            }
            Self::Interval => Ok(Arc::new(IntervalMonthDayNanoArray::from(self.parse_each(stored, parse_interval)?))),
            _ => convert(stored, &self.arrow()),
        }
    }

    fn parse_each<T>(&self, texts: &ArrayRef, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<Option<T>>> {
        let parse =
            |text| parse(text).ok_or_else(|| ArrowError::CastError(format!("\"{text}\" is not a valid {self}")));
        texts.as_string::<i32>().iter().map(|text| text.map(parse).transpose()).collect()
    }
}

pub(crate) fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if values.data_type() == to {
        return Ok(values.clone());
    }
    cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() })
}

fn map_elements(lists: &ArrayRef, change: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let (_, offsets, elements, nulls) = lists.as_list::<i32>().clone().into_parts();
    let elements = change(&elements)?;
    let item = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, elements, nulls)?))
}

/// ISO 8601 with a sign on each part: `P14M-3DT90.500000000S`.
fn spell_interval(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> String {
    let (sign, size) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs());
    format!("P{months}M{days}DT{sign}{}.{:09}S", size / NANOS_PER_SECOND, size % NANOS_PER_SECOND)
}

fn parse_interval(text: &str) -> Option<IntervalMonthDayNano> {
    let (months, rest) = text.strip_prefix('P')?.strip_suffix('S')?.split_once('M')?;
    let (days, time) = rest.split_once("DT")?;
    let (seconds, fraction) = time.split_once('.').filter(|(_, fraction)| fraction.len() == 9)?;
    Some(IntervalMonthDayNano::new(
        months.parse().ok()?,
        days.parse().ok()?,
        [seconds, fraction].concat().parse().ok()?,
    ))
}
