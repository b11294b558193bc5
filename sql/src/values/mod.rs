//! PostgreSQL's text input and output for every type, a column at a time.
//!
//! Literals, casts, parameters, `COPY` and results all come through here, so a value reads and prints the same way
//! everywhere. One that PostgreSQL holds and our Arrow type cannot is an error, never a nearby value.

mod array;
mod datetime;
mod interval;
mod json;
mod number;
mod numeric;
mod string;
mod vector;

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use lakewire_catalog::SqlType;

pub use self::datetime::{DAY_RANGE, MICROS_PER_DAY};
pub use self::vector::{VectorBuilder, null_element, to_vector};
use crate::{Error, Result, SqlState};

/// Reads each text as a value of `ty`, giving an array of type `ty.arrow()`. `zone` is for timestamps that name none.
pub fn parse_column(texts: &StringArray, ty: &SqlType, zone: Tz) -> Result<ArrayRef> {
    use number::{parse_float, parse_integer};
    match ty {
        SqlType::Boolean => parse_into::<BooleanArray, _>(texts, number::parse_boolean),
        SqlType::TinyInt => parse_primitive::<Int8Type>(texts, ty, |text| parse_integer(text, ty)),
        SqlType::SmallInt => parse_primitive::<Int16Type>(texts, ty, |text| parse_integer(text, ty)),
        SqlType::Integer => parse_primitive::<Int32Type>(texts, ty, |text| parse_integer(text, ty)),
        SqlType::BigInt => parse_primitive::<Int64Type>(texts, ty, |text| parse_integer(text, ty)),
        SqlType::Real => parse_primitive::<Float32Type>(texts, ty, |text| parse_float(text, ty)),
        SqlType::Double => parse_primitive::<Float64Type>(texts, ty, |text| parse_float(text, ty)),
        SqlType::Numeric(digits) => parse_primitive::<Decimal128Type>(texts, ty, |text| numeric::parse(text, *digits)),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) => string::parse_column(texts, ty),
        SqlType::Bytea => parse_into::<BinaryArray, _>(texts, string::parse_bytea),
        SqlType::Date => parse_primitive::<Date32Type>(texts, ty, datetime::parse_date),
        SqlType::Time => parse_primitive::<Time64MicrosecondType>(texts, ty, datetime::parse_time),
        SqlType::Timestamp | SqlType::TimestampTz => {
            let zone = (*ty == SqlType::TimestampTz).then_some(zone);
            parse_primitive::<TimestampMicrosecondType>(texts, ty, |text| datetime::parse_timestamp(text, zone))
        }
        SqlType::Interval => parse_primitive::<IntervalMonthDayNanoType>(texts, ty, interval::parse),
        SqlType::Uuid => {
            let uuids = parse_rows::<Vec<_>, _>(texts, string::parse_uuid)?.into_iter();
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16).map_err(internal)?))
        }
        SqlType::Json => parse_into::<StringArray, _>(texts, json::check),
        SqlType::Jsonb => parse_into::<StringArray, _>(texts, json::normalise),
        SqlType::Vector(vector) => vector::parse_column(texts, *vector),
        SqlType::Array(element) => array::parse_column(texts, element, zone),
    }
}

/// Prints each value as PostgreSQL does. An array whose type is not `ty.arrow()` is cast to it first.
pub fn format_column(array: &ArrayRef, ty: &SqlType, zone: Tz) -> Result<StringArray> {
    use number::{format_float, format_integer};
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let array = match ty.arrow() {
        expected if expected == *array.data_type() => array,
        expected => &cast_with_options(array, &expected, &strict).map_err(internal)?,
    };
    match ty {
        SqlType::Boolean => {
            format_each(array, |row, out| out.push(if array.as_boolean().value(row) { 't' } else { 'f' }))
        }
        SqlType::TinyInt => format_primitive::<Int8Type>(array, format_integer),
        SqlType::SmallInt => format_primitive::<Int16Type>(array, format_integer),
        SqlType::Integer => format_primitive::<Int32Type>(array, format_integer),
        SqlType::BigInt => format_primitive::<Int64Type>(array, format_integer),
        SqlType::Real => format_primitive::<Float32Type>(array, format_float),
        SqlType::Double => format_primitive::<Float64Type>(array, format_float),
        SqlType::Numeric(digits) => {
            format_primitive::<Decimal128Type>(array, |value, out| numeric::format(value, *digits, out))
        }
        SqlType::Text | SqlType::Varchar(_) | SqlType::Json | SqlType::Jsonb => Ok(array.as_string().clone()),
        SqlType::Char(length) => {
            format_each(array, |row, out| string::format_padded(array.as_string::<i32>().value(row), *length, out))
        }
        SqlType::Bytea => format_each(array, |row, out| string::format_bytea(array.as_binary::<i32>().value(row), out)),
        SqlType::Date => {
            let days = array.as_primitive::<Date32Type>();
            format_rows(array, |row, out| datetime::format_date(days.value(row), out))
        }
        SqlType::Time => format_primitive::<Time64MicrosecondType>(array, datetime::format_time),
        SqlType::Timestamp | SqlType::TimestampTz => {
            let zone = (*ty == SqlType::TimestampTz).then_some(zone);
            let micros = array.as_primitive::<TimestampMicrosecondType>();
            format_rows(array, |row, out| datetime::format_timestamp(micros.value(row), zone, out))
        }
        SqlType::Interval => format_primitive::<IntervalMonthDayNanoType>(array, interval::format),
        SqlType::Uuid => {
            format_each(array, |row, out| string::format_uuid(array.as_fixed_size_binary().value(row), out))
        }
        SqlType::Vector(vector) => vector::format_column(array, *vector),
        SqlType::Array(element) => array::format_column(array.as_list(), element, zone),
    }
}

fn parse_rows<'a, A: FromIterator<Option<T>>, T>(
    texts: &'a StringArray,
    parse: impl Fn(&'a str) -> Result<T>,
) -> Result<A> {
    texts.iter().map(|text| text.map(&parse).transpose()).collect()
}

fn parse_into<'a, A: Array + FromIterator<Option<T>> + 'static, T>(
    texts: &'a StringArray,
    parse: impl Fn(&'a str) -> Result<T>,
) -> Result<ArrayRef> {
    // Some of Arrow's collectors need to know the length, which an iterator that can fail does not.
    Ok(Arc::new(A::from_iter(parse_rows::<Vec<_>, _>(texts, parse)?)))
}

fn parse_primitive<T: ArrowPrimitiveType>(
    texts: &StringArray,
    ty: &SqlType,
    parse: impl Fn(&str) -> Result<T::Native>,
) -> Result<ArrayRef> {
    let values = texts.iter().map(|text| text.map_or(Ok(T::Native::default()), &parse)).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), texts.nulls().cloned()).with_data_type(ty.arrow())))
}

/// Calls `format` to append the text of each row that is not NULL.
fn format_rows(array: &dyn Array, format: impl Fn(usize, &mut String) -> Result<()>) -> Result<StringArray> {
    let mut text = String::with_capacity(array.len() * 16);
    let mut offsets = Vec::with_capacity(array.len() + 1);
    offsets.push(0);
    for row in 0..array.len() {
        if array.is_valid(row) {
            format(row, &mut text)?;
        }
        let too_long = |_| SqlState::PROGRAM_LIMIT_EXCEEDED.error("a batch of values takes more than 2 GB as text");
        offsets.push(i32::try_from(text.len()).map_err(too_long)?);
    }
    Ok(StringArray::new(OffsetBuffer::new(offsets.into()), text.into_bytes().into(), array.nulls().cloned()))
}

fn format_each(array: &dyn Array, format: impl Fn(usize, &mut String)) -> Result<StringArray> {
    format_rows(array, |row, out| {
        format(row, out);
        Ok(())
    })
}

fn format_primitive<T: ArrowPrimitiveType>(
    array: &dyn Array,
    format: impl Fn(T::Native, &mut String),
) -> Result<StringArray> {
    let values = array.as_primitive::<T>();
    format_each(array, |row, out| format(values.value(row), out))
}

/// C's `isspace`.
fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

fn invalid_syntax(ty: impl Display, text: &str) -> Error {
    SqlState::INVALID_TEXT_REPRESENTATION.error(format!("invalid input syntax for type {ty}: \"{text}\""))
}

fn internal(error: ArrowError) -> Error {
    SqlState::INTERNAL_ERROR.error(error.to_string())
}
