//! Binary values from a client, decoded straight into Arrow arrays.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder, ListArray, NullBufferBuilder, PrimitiveBuilder,
    StringBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Field, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use lakewire_catalog::SqlType;
use lakewire_sql::values::{DAY_RANGE, MICROS_PER_DAY, VectorBuilder, null_element};
use lakewire_sql::{Error, Result, SqlState};
use lakewire_table::{VectorElement, VectorType};

use super::reader::{Reader, malformed_value};
use super::{BadRow, EPOCH_DAYS, EPOCH_MICROS, JSONB_VERSION, numeric, parse_texts, utf8};

/// Collects one column. After an error it must be dropped.
pub trait Decoder {
    fn push(&mut self, bytes: &[u8]) -> Result<()>;
    fn push_null(&mut self);
    fn finish(self: Box<Self>) -> Result<ArrayRef, BadRow>;

    fn push_option(&mut self, value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(bytes) => return self.push(bytes),
            None => self.push_null(),
        }
        Ok(())
    }
}

/// A decoder with room for `rows` values.
pub fn decoder(ty: &SqlType, rows: usize, zone: Tz) -> Box<dyn Decoder> {
    let textual = |read| {
        let texts = StringBuilder::with_capacity(rows, 0);
        Box::new(Textual { texts, read, ty: ty.clone(), zone })
    };
    match ty {
        SqlType::Boolean => Box::new(BooleanBuilder::with_capacity(rows)),
        SqlType::TinyInt => primitive::<Int8Type>(ty, rows, read_tinyint),
        SqlType::SmallInt => primitive::<Int16Type>(ty, rows, |bytes| exactly(bytes).map(i16::from_be_bytes)),
        SqlType::Integer => primitive::<Int32Type>(ty, rows, |bytes| exactly(bytes).map(i32::from_be_bytes)),
        SqlType::BigInt => primitive::<Int64Type>(ty, rows, |bytes| exactly(bytes).map(i64::from_be_bytes)),
        SqlType::Real => primitive::<Float32Type>(ty, rows, |bytes| exactly(bytes).map(f32::from_be_bytes)),
        SqlType::Double => primitive::<Float64Type>(ty, rows, |bytes| exactly(bytes).map(f64::from_be_bytes)),
        SqlType::Numeric(_) => textual(|bytes| numeric::to_text(bytes).map(Cow::Owned)),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Char(_) | SqlType::Json => {
            textual(|bytes| utf8(bytes).map(Cow::Borrowed))
        }
        SqlType::Jsonb => textual(|bytes| match bytes {
            [JSONB_VERSION, text @ ..] => utf8(text).map(Cow::Borrowed),
            _ => Err(SqlState::INVALID_BINARY_REPRESENTATION.error("unsupported jsonb version number")),
        }),
        SqlType::Bytea => Box::new(BinaryBuilder::with_capacity(rows, 0)),
        SqlType::Date => primitive::<Date32Type>(ty, rows, read_date),
        SqlType::Time => primitive::<Time64MicrosecondType>(ty, rows, read_time),
        SqlType::Timestamp | SqlType::TimestampTz => primitive::<TimestampMicrosecondType>(ty, rows, read_timestamp),
        SqlType::Interval => primitive::<IntervalMonthDayNanoType>(ty, rows, read_interval),
        SqlType::Uuid => Box::new(FixedSizeBinaryBuilder::with_capacity(rows, 16)),
        SqlType::Vector(vector) => {
            let is_array = matches!(vector, Some(VectorType { element: VectorElement::Double, .. }));
            Box::new(Vectors { builder: VectorBuilder::new(*vector, rows), is_array })
        }
        SqlType::Array(element) => Box::new(Arrays {
            element: (**element).clone(),
            elements: decoder(element, 0, zone),
            lengths: Vec::with_capacity(rows),
            nulls: NullBufferBuilder::new(rows),
        }),
    }
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| malformed_value())
}

fn out_of_range(ty: &str) -> Error {
    SqlState::DATETIME_FIELD_OVERFLOW.error(format!("{ty} out of range"))
}

fn read_tinyint(bytes: &[u8]) -> Result<i8> {
    let value = i16::from_be_bytes(exactly(bytes)?);
    value.try_into().map_err(|_| SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error("tinyint out of range"))
}

fn read_date(bytes: &[u8]) -> Result<i32> {
    match i32::from_be_bytes(exactly(bytes)?) {
        i32::MIN | i32::MAX => Err(Error::unsupported("an infinite date")),
        days if DAY_RANGE.contains(&days.saturating_add(EPOCH_DAYS).into()) => Ok(days + EPOCH_DAYS),
        _ => Err(out_of_range("date")),
    }
}

fn read_time(bytes: &[u8]) -> Result<i64> {
    let micros = i64::from_be_bytes(exactly(bytes)?);
    (0..=MICROS_PER_DAY).contains(&micros).then_some(micros).ok_or_else(|| out_of_range("time"))
}

fn read_timestamp(bytes: &[u8]) -> Result<i64> {
    let day = |micros: i64| micros.div_euclid(MICROS_PER_DAY) + i64::from(EPOCH_DAYS);
    match i64::from_be_bytes(exactly(bytes)?) {
        i64::MIN | i64::MAX => Err(Error::unsupported("an infinite timestamp")),
        micros if DAY_RANGE.contains(&day(micros)) => Ok(micros + EPOCH_MICROS),
        _ => Err(out_of_range("timestamp")),
    }
}

fn read_interval(bytes: &[u8]) -> Result<IntervalMonthDayNano> {
    let mut reader = Reader::of_value(bytes);
    let (micros, days, months) = (reader.i64()?, reader.i32()?, reader.i32()?);
    reader.end()?;
    Ok(IntervalMonthDayNano::new(months, days, micros.checked_mul(1000).ok_or_else(|| out_of_range("interval"))?))
}

struct Primitive<T: ArrowPrimitiveType, F> {
    builder: PrimitiveBuilder<T>,
    read: F,
}

fn primitive<T: ArrowPrimitiveType>(
    ty: &SqlType,
    rows: usize,
    read: impl Fn(&[u8]) -> Result<T::Native> + 'static,
) -> Box<dyn Decoder> {
    Box::new(Primitive { builder: PrimitiveBuilder::<T>::with_capacity(rows).with_data_type(ty.arrow()), read })
}

impl<T: ArrowPrimitiveType, F: Fn(&[u8]) -> Result<T::Native>> Decoder for Primitive<T, F> {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        (self.read)(bytes).map(|value| self.builder.append_value(value))
    }

    fn push_null(&mut self) {
        self.builder.append_null();
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, BadRow> {
        Ok(Arc::new(self.builder.finish()))
    }
}

impl Decoder for BooleanBuilder {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        exactly(bytes).map(|[byte]| self.append_value(byte != 0))
    }

    fn push_null(&mut self) {
        self.append_null();
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, BadRow> {
        Ok(Arc::new(Self::finish(&mut self)))
    }
}

impl Decoder for BinaryBuilder {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.append_value(bytes);
        Ok(())
    }

    fn push_null(&mut self) {
        self.append_null();
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, BadRow> {
        Ok(Arc::new(Self::finish(&mut self)))
    }
}

impl Decoder for FixedSizeBinaryBuilder {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.append_value(bytes).map_err(|_| malformed_value())
    }

    fn push_null(&mut self) {
        self.append_null();
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, BadRow> {
        Ok(Arc::new(Self::finish(&mut self)))
    }
}

/// A type whose checks are those of its text input.
struct Textual {
    texts: StringBuilder,
    read: fn(&[u8]) -> Result<Cow<'_, str>>,
    ty: SqlType,
    zone: Tz,
}

impl Decoder for Textual {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        (self.read)(bytes).map(|text| self.texts.append_value(text))
    }

    fn push_null(&mut self) {
        self.texts.append_null();
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, BadRow> {
        parse_texts(&self.texts.finish(), &self.ty, self.zone)
    }
}

struct Vectors {
    builder: VectorBuilder,
    /// Whether a value is a `float8[]` and not pgvector's type.
    is_array: bool,
}

impl Decoder for Vectors {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader::of_value(bytes);
        if self.is_array {
            let length = read_array_header(&mut reader, &SqlType::Double)?;
            let element = |_| exactly(reader.value()?.ok_or_else(null_element)?).map(f64::from_be_bytes);
            let vector = (0..length).map(element).collect::<Result<Vec<_>>>()?;
            reader.end()?;
            return self.builder.push(vector.iter().copied());
        }
        let (dimension, 0) = (reader.u16()?, reader.u16()?) else { return Err(malformed_value()) };
        let (elements, _) = reader.bytes(4 * usize::from(dimension))?.as_chunks();
        reader.end()?;
        self.builder.push(elements.iter().map(|bytes| f32::from_be_bytes(*bytes)))
    }

    fn push_null(&mut self) {
        self.builder.push_null();
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef, BadRow> {
        Ok(self.builder.finish())
    }
}

/// Gives the number of elements that the client says will follow.
fn read_array_header(reader: &mut Reader, element: &SqlType) -> Result<usize> {
    let (dimensions, 0 | 1, oid) = (reader.u32()?, reader.u32()?, reader.u32()?) else { return Err(malformed_value()) };
    let expected = element.wire().oid;
    if oid != expected {
        let message = format!("binary data has array element type {oid} instead of expected {expected} ({element})");
        return Err(SqlState::DATATYPE_MISMATCH.error(message));
    }
    match dimensions {
        0 => Ok(0),
        1 => match (reader.u32()?, reader.i32()?) {
            (length, 1) | (length @ 0, _) => Ok(length as usize),
            _ => Err(Error::unsupported("an array whose lower bound is not 1")),
        },
        _ => Err(Error::unsupported("a multidimensional array")),
    }
}

struct Arrays {
    element: SqlType,
    elements: Box<dyn Decoder>,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl Decoder for Arrays {
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader::of_value(bytes);
        let length = read_array_header(&mut reader, &self.element)?;
        for _ in 0..length {
            self.elements.push_option(reader.value()?)?;
        }
        self.lengths.push(length);
        self.nulls.append_non_null();
        reader.end()
    }

    fn push_null(&mut self) {
        self.lengths.push(0);
        self.nulls.append_null();
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, BadRow> {
        let offsets = OffsetBuffer::<i32>::from_lengths(self.lengths);
        let row_of = |element: usize| offsets.partition_point(|&offset| offset as usize <= element) - 1;
        let elements = self.elements.finish().map_err(|bad| BadRow { row: row_of(bad.row), ..bad })?;
        let field = Arc::new(Field::new_list_field(self.element.arrow(), true));
        Ok(Arc::new(ListArray::new(field, offsets, elements, self.nulls.finish())))
    }
}
