//! Arrow arrays as the values of a result.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::{BufMut, BytesMut};
use lakewire_catalog::SqlType;
use lakewire_sql::values::{format_column, null_element};
use lakewire_sql::{Error, Result};
use lakewire_table::{VectorElement, VectorType};

use super::{EPOCH_DAYS, EPOCH_MICROS, Format, JSONB_VERSION, numeric};

/// Appends the value of a row that is not NULL.
type Write = Box<dyn Fn(usize, &mut BytesMut)>;

/// One column. Whatever can fail does so when it is made, so that a row is never left half written.
pub struct Encoder {
    nulls: Option<NullBuffer>,
    write: Write,
}

impl Encoder {
    /// `array` is of type `ty.arrow()`.
    pub fn new(array: &ArrayRef, ty: &SqlType, format: Format, zone: Tz) -> Result<Self> {
        let write = match format {
            Format::Text => textual(array, ty, zone, put_text)?,
            Format::Binary => binary(array, ty, zone)?,
        };
        Ok(Self { nulls: array.nulls().cloned(), write })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value after its length, which is -1 for NULL.
    pub fn write(&self, row: usize, out: &mut BytesMut) {
        out.put_i32(-1);
        if !self.is_null(row) {
            let start = out.len();
            (self.write)(row, out);
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}

fn binary(array: &ArrayRef, ty: &SqlType, zone: Tz) -> Result<Write> {
    Ok(match ty {
        SqlType::Boolean => {
            let values = array.as_boolean().clone();
            Box::new(move |row, out| out.put_u8(values.value(row).into()))
        }
        SqlType::TinyInt => primitive::<Int8Type>(array, |value, out| out.put_i16(value.into())),
        SqlType::SmallInt => primitive::<Int16Type>(array, |value, out| out.put_i16(value)),
        SqlType::Integer => primitive::<Int32Type>(array, |value, out| out.put_i32(value)),
        SqlType::BigInt => primitive::<Int64Type>(array, |value, out| out.put_i64(value)),
        SqlType::Real => primitive::<Float32Type>(array, |value, out| out.put_f32(value)),
        SqlType::Double => primitive::<Float64Type>(array, |value, out| out.put_f64(value)),
        SqlType::Numeric(_) => textual(array, ty, zone, numeric::from_text)?,
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Json => textual(array, ty, zone, put_text)?,
        SqlType::Jsonb => textual(array, ty, zone, |text, out| {
            out.put_u8(JSONB_VERSION);
            put_text(text, out);
        })?,
        SqlType::Bytea => {
            let values = array.as_binary::<i32>().clone();
            Box::new(move |row, out| out.extend_from_slice(values.value(row)))
        }
        SqlType::Date => primitive::<Date32Type>(array, |days, out| out.put_i32(days.saturating_sub(EPOCH_DAYS))),
        SqlType::Time => primitive::<Time64MicrosecondType>(array, |micros, out| out.put_i64(micros)),
        SqlType::Timestamp | SqlType::TimestampTz => {
            primitive::<TimestampMicrosecondType>(array, |micros, out| out.put_i64(micros.saturating_sub(EPOCH_MICROS)))
        }
        SqlType::Interval => primitive::<IntervalMonthDayNanoType>(array, |interval, out| {
            out.put_i64(interval.nanoseconds / 1000);
            out.put_i32(interval.days);
            out.put_i32(interval.months);
        }),
        SqlType::Uuid => {
            let values = array.as_fixed_size_binary().clone();
            Box::new(move |row, out| out.extend_from_slice(values.value(row)))
        }
        SqlType::Vector(Some(VectorType { element: VectorElement::Double, .. })) => {
            arrays(Lists::of(array), &SqlType::Double, zone)?
        }
        SqlType::Vector(_) => vectors(array)?,
        SqlType::Array(element) if element.wire().oid == ty.wire().oid => {
            return Err(Error::unsupported("a multidimensional array in binary format"));
        }
        SqlType::Array(element) => arrays(Lists::of(array), element, zone)?,
    })
}

fn put_text(text: &str, out: &mut BytesMut) {
    out.extend_from_slice(text.as_bytes());
}

fn textual(array: &ArrayRef, ty: &SqlType, zone: Tz, put: impl Fn(&str, &mut BytesMut) + 'static) -> Result<Write> {
    let texts = format_column(array, ty, zone)?;
    Ok(Box::new(move |row, out| put(texts.value(row), out)))
}

fn primitive<T: ArrowPrimitiveType>(array: &ArrayRef, put: impl Fn(T::Native, &mut BytesMut) + 'static) -> Write {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| put(values[row], out))
}

/// Any of Arrow's kinds of list, with only the elements that its rows use.
struct Lists {
    offsets: Vec<usize>,
    elements: ArrayRef,
}

impl Lists {
    fn of(array: &ArrayRef) -> Self {
        let (offsets, elements): (Vec<_>, _) = if let Some(lists) = array.as_fixed_size_list_opt() {
            ((0..=lists.len()).map(|row| row * lists.value_length() as usize).collect(), lists.values())
        } else if let Some(lists) = array.as_list_opt::<i64>() {
            (lists.offsets().iter().map(|&offset| offset as usize).collect(), lists.values())
        } else {
            let lists = array.as_list::<i32>();
            (lists.offsets().iter().map(|&offset| offset as usize).collect(), lists.values())
        };
        let first = offsets[0];
        let elements = elements.slice(first, offsets[array.len()] - first);
        Self { offsets: offsets.into_iter().map(|offset| offset - first).collect(), elements }
    }

    fn positions(&self, row: usize) -> std::ops::Range<usize> {
        self.offsets[row]..self.offsets[row + 1]
    }
}

fn arrays(lists: Lists, element: &SqlType, zone: Tz) -> Result<Write> {
    let elements = Encoder::new(&lists.elements, element, Format::Binary, zone)?;
    let oid = element.wire().oid;
    Ok(Box::new(move |row, out| {
        let positions = lists.positions(row);
        let dimensions = u32::from(!positions.is_empty());
        out.put_u32(dimensions);
        out.put_u32(positions.clone().any(|position| elements.is_null(position)).into());
        out.put_u32(oid);
        if dimensions == 1 {
            let lower_bound = 1;
            out.put_u32(positions.len() as u32);
            out.put_u32(lower_bound);
        }
        positions.for_each(|position| elements.write(position, out));
    }))
}

/// pgvector's format, which has only 32-bit floats and no NULL elements.
fn vectors(array: &ArrayRef) -> Result<Write> {
    let lists = Lists::of(array);
    if let Some(nulls) = lists.elements.nulls().filter(|nulls| nulls.null_count() > 0)
        && (0..array.len()).any(|row| array.is_valid(row) && lists.positions(row).any(|at| nulls.is_null(at)))
    {
        return Err(null_element());
    }
    let floats = match lists.elements.as_primitive_opt::<Int8Type>() {
        Some(integers) => integers.values().iter().map(|&value| f32::from(value)).collect(),
        None => lists.elements.as_primitive::<Float32Type>().values().clone(),
    };
    Ok(Box::new(move |row, out| {
        let vector = &floats[lists.positions(row)];
        out.put_u16(vector.len() as u16);
        out.put_u16(0);
        let start = out.len();
        out.resize(start + 4 * vector.len(), 0);
        for (bytes, value) in out[start..].as_chunks_mut().0.iter_mut().zip(vector) {
            *bytes = value.to_be_bytes();
        }
    }))
}
