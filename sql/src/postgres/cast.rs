//! Converts arrays of values between SQL types. Which conversions are allowed where is in `coerce`.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, i256};
use lakewire_catalog::SqlType::{self, *};

use super::calendar::{self, DAY, Span};
use super::coerce::{Coercion, is_integer, is_text, needed};
use super::errors::{out_of_range, underflow};
use super::functions::compact;
use super::kernel::{relabel, strict};
use super::numeric;
use super::type_names::base_name;
use crate::{Error, Result, SqlState, values};

/// Converts as an assignment to a column of type `to` does.
pub fn cast_array(array: &ArrayRef, from: &SqlType, to: &SqlType, zone: Tz) -> Result<ArrayRef> {
    Coercion::Assignment.check(from, to)?;
    convert(array, from, to, zone, Coercion::Assignment)
}

pub(super) fn convert(array: &ArrayRef, from: &SqlType, to: &SqlType, zone: Tz, how: Coercion) -> Result<ArrayRef> {
    let arrays = std::slice::from_ref(array);
    let through = |middle: &SqlType| convert(&convert(array, from, middle, zone, how)?, middle, to, zone, how);
    let converted = match (from, to) {
        _ if from == to => array.clone(),
        (Text | Varchar(_) | Char(_) | Json | Jsonb, Text | Varchar(None)) => array.clone(),
        (_, Varchar(Some(length)) | Char(length)) if is_text(from) && how == Coercion::Explicit => {
            let cut =
                strict!(|text: &str| text.char_indices().nth(*length as usize).map_or(text, |(at, _)| &text[..at]));
            values::parse_column(cut(arrays)?.as_string(), to, zone)?
        }
        (Text, Array(element)) if how == Coercion::Explicit && is_text(element) && **element != Text => {
            through(&SqlType::array_of(Text))?
        }
        (Jsonb, _) if is_integer(to) => through(&Numeric(None))?,
        (Text | Varchar(_) | Char(_) | Json | Jsonb, _) => values::parse_column(array.as_string(), to, zone)?,
        (Boolean, Text) => {
            let words = array.as_boolean().iter().map(|value| value.map(|value| if value { "true" } else { "false" }));
            Arc::new(StringArray::from_iter(words))
        }
        (_, Text) => Arc::new(values::format_column(array, from, zone)?),
        (_, Varchar(_) | Char(_)) => through(&Text)?,

        (Array(_) | Vector(_), Vector(vector)) => match from {
            Array(element) if matches!(**element, Numeric(_)) => through(&SqlType::array_of(Double))?,
            _ => values::to_vector(array, *vector)?,
        },
        (Vector(vector), Array(_)) => {
            let element = vector.and_then(|vector| SqlType::from_arrow(&vector.element.arrow())).unwrap_or(Real);
            let held = SqlType::array_of(element);
            convert(&cast(array, &held.arrow())?, &held, to, zone, how)?
        }
        (Array(from), Array(to)) => {
            // Elements that no row refers to must not raise errors.
            let lists = compact(array)?;
            let elements = convert(lists.values(), from, to, zone, how)?;
            let field = Arc::new(Field::new_list_field(to.arrow(), true));
            Arc::new(ListArray::try_new(field, lists.offsets().clone(), elements, lists.nulls().cloned())?)
        }

        (Numeric(_), Numeric(_) | BigInt) => {
            let rescale = numeric::rescaler(numeric::scale(from), to);
            match to {
                BigInt => strict!(|value: i128| {
                    i64::try_from(rescale(i256::from_i128(value))?).map_err(|_| out_of_range(to))?
                })(arrays)?,
                _ => strict!(|value: i128| rescale(i256::from_i128(value))?)(arrays)?,
            }
        }
        (Numeric(_), Double) => strict!(|value: i128| numeric::to_double(value, numeric::scale(from)))(arrays)?,
        (Numeric(_), Real) => through(&Text)?,
        (Real | Double, Numeric(_)) => {
            // As many digits as the float is sure to hold.
            let places = if *from == Real { 5 } else { 14 };
            strict!(|value: f64| match format!("{value:.places$e}").parse() {
                Ok(decimal) if value.is_finite() => numeric::from_big(&decimal, to)?,
                _ => return Err(Error::unsupported("NaN or infinity as numeric")),
            })(&[cast(array, &DataType::Float64)?])?
        }
        (_, Numeric(_)) if is_integer(from) => {
            let rescale = numeric::rescaler(0, to);
            strict!(|value: i64| rescale(value.into())?)(&[cast(array, &DataType::Int64)?])?
        }
        (Double, Real) => strict!(|value: f64| match value as f32 {
            narrow if narrow.is_infinite() && value.is_finite() => return Err(out_of_range(to)),
            narrow if narrow == 0.0 && value != 0.0 => return Err(underflow()),
            narrow => narrow,
        })(arrays)?,
        (Real | Double, BigInt) => strict!(|value: f64| match value.round_ties_even() {
            whole if (i64::MIN as f64..-(i64::MIN as f64)).contains(&whole) => whole as i64,
            _ => return Err(out_of_range(to)),
        })(&[cast(array, &DataType::Float64)?])?,
        (Real | Double | Numeric(_), TinyInt | SmallInt | Integer) => through(&BigInt).map_err(|_| out_of_range(to))?,

        (Date, Timestamp) => {
            strict!(|days: i32| calendar::checked_timestamp(i64::from(days).checked_mul(DAY))?)(arrays)?
        }
        (Timestamp, Date) => strict!(|time: i64| time.div_euclid(DAY) as i32)(arrays)?,
        (Timestamp, Time) => strict!(|time: i64| time.rem_euclid(DAY))(arrays)?,
        (Timestamp, TimestampTz) => strict!(|time: i64| calendar::to_instant(time, zone)?)(arrays)?,
        (TimestampTz, Timestamp) => strict!(|time: i64| calendar::to_local(time, zone)?)(arrays)?,
        (Date, TimestampTz) | (TimestampTz, Date | Time) => through(&Timestamp)?,
        (Time, Interval) => strict!(|time: i64| calendar::span(0, 0, time)?)(arrays)?,
        (Interval, Time) => strict!(|span: Span| calendar::parts(span).2.rem_euclid(DAY))(arrays)?,

        // What is left is among integers, floats and booleans, where Arrow agrees with PostgreSQL.
        _ if needed(from, to).is_some() => {
            let checked = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(array, &to.arrow(), &checked).map_err(|_| out_of_range(to))?
        }
        _ => return Err(cannot_cast(from, to)),
    };
    relabel(converted, to)
}

pub(super) fn cannot_cast(from: &SqlType, to: &SqlType) -> Error {
    SqlState::CANNOT_COERCE.error(format!("cannot cast type {} to {}", base_name(from), base_name(to)))
}
