//! A row's values as bytes that compare as SQL compares the values.
//!
//! ```text
//! key      value (MORE value)* (COMPLETE | NULL_FOLLOWS)
//! integer  big-endian in the type's width, sign bit flipped; also booleans, dates, timestamps and decimals
//! float    64 bits, big-endian, flipped so as to sort; one zero, and one NaN above every number
//! bytes    with 0 written as 0 255, and then 0 0; also text
//! ```
//!
//! No value is the start of another, so the rows with some leading values are the keys that start with those bytes.
//! A key ends at its first NULL, which equals nothing, and a row whose first value is NULL has no key.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowNativeType, DataType, Float32Type, Float64Type};

use super::segment::Entries;
use crate::read::Value;
use crate::{Error, HudiType, Result};

const NULL_FOLLOWS: u8 = 0;
pub(super) const MORE: u8 = 1;
const COMPLETE: u8 = 2;

/// Whether the key's row has no NULL in the index's columns.
pub(super) fn is_complete(key: &[u8]) -> bool {
    key.last() == Some(&COMPLETE)
}

/// Whether an index may have a column of this type.
pub fn can_index(data_type: &HudiType) -> bool {
    use DataType::*;
    matches!(
        data_type.arrow(),
        Boolean | Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..) | Float32 | Float64 | Utf8 | Binary
    )
}

/// Appends a value of a column of this type.
pub(super) fn push_value(key: &mut Vec<u8>, value: &Value, data_type: &HudiType) {
    match value {
        Value::Integer(integer) => {
            let width = data_type.arrow().primitive_width().unwrap_or(1);
            // The end of a range may lie beyond what the type holds.
            let max = i128::MAX >> (128 - 8 * width);
            push_integer(key, *integer.clamp(&!max, &max), width);
        }
        Value::Float(float) => push_float(key, *float),
        Value::Bytes(bytes) => push_bytes(key, bytes),
    }
}

fn push_integer(key: &mut Vec<u8>, integer: i128, width: usize) {
    key.extend_from_slice(&(integer ^ 1 << (8 * width - 1)).to_be_bytes()[16 - width..]);
}

fn push_float(key: &mut Vec<u8>, float: f64) {
    // Adding zero turns -0 into 0.
    let bits = (float + 0.0).to_bits();
    let ordered = match bits >> 63 {
        _ if float.is_nan() => u64::MAX,
        0 => bits | 1 << 63,
        _ => !bits,
    };
    key.extend_from_slice(&ordered.to_be_bytes());
}

fn push_bytes(key: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.contains(&0) {
        for byte in bytes {
            key.push(*byte);
            key.extend((*byte == 0).then_some(u8::MAX));
        }
    } else {
        key.extend_from_slice(bytes);
    }
    key.extend_from_slice(&[0, 0]);
}

/// Appends the value in a row of one array.
type Encoder<'a> = Box<dyn Fn(&mut Vec<u8>, usize) + 'a>;

fn encoder(values: &dyn Array) -> Result<Encoder<'_>> {
    fn integers<T: ArrowNativeType + Into<i128>>(values: &dyn Array) -> Encoder<'_> {
        let data = values.to_data();
        let integers = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        Box::new(move |key, row| push_integer(key, integers[row].into(), size_of::<T>()))
    }
    fn each<'a, A>(array: &'a A, push: impl Fn(&mut Vec<u8>, &A, usize) + 'a) -> Encoder<'a> {
        Box::new(move |key, row| push(key, array, row))
    }
    Ok(match values.data_type() {
        DataType::Boolean => each(values.as_boolean(), |key, all, row| push_integer(key, all.value(row).into(), 1)),
        DataType::Int32 | DataType::Date32 => integers::<i32>(values),
        DataType::Int64 | DataType::Timestamp(..) => integers::<i64>(values),
        DataType::Decimal128(..) => integers::<i128>(values),
        DataType::Float32 => {
            each(values.as_primitive::<Float32Type>(), |key, all, row| push_float(key, all.value(row).into()))
        }
        DataType::Float64 => {
            each(values.as_primitive::<Float64Type>(), |key, all, row| push_float(key, all.value(row)))
        }
        DataType::Utf8 => each(values.as_string::<i32>(), |key, all, row| push_bytes(key, all.value(row).as_bytes())),
        DataType::Binary => each(values.as_binary::<i32>(), |key, all, row| push_bytes(key, all.value(row))),
        other => return Err(Error::Unsupported(format!("an index on values of type {other}"))),
    })
}

/// Adds the key of each row, with the position that `position` gives for it.
pub(super) fn push_rows(entries: &mut Entries, columns: &[ArrayRef], position: impl Fn(u32) -> u32) -> Result<()> {
    let encoders: Vec<_> =
        columns.iter().map(|values| Ok((encoder(values)?, values.nulls()))).collect::<Result<_>>()?;
    for row in (0..columns[0].len()).filter(|row| encoders[0].1.is_none_or(|nulls| nulls.is_valid(*row))) {
        entries.push_with(position(row as u32), |key| {
            for (place, (encode, nulls)) in encoders.iter().enumerate() {
                if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                    return key.push(NULL_FOLLOWS);
                }
                if place > 0 {
                    key.push(MORE);
                }
                encode(key, row);
            }
            key.push(COMPLETE);
        });
    }
    Ok(())
}
