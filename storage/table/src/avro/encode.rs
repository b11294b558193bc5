//! Arrow columns to Avro records.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, Decimal128Type};

use super::binary::{put_bytes, put_long};
use super::{AvroField, AvroType, Slot, decimal_size};
use crate::file::vector_bytes;
use crate::{Error, Result};

type Put<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub(crate) struct RowEncoder<'a>(Vec<Put<'a>>);

impl<'a> RowEncoder<'a> {
    /// Fails if a column does not fit its field.
    pub fn new(fields: &'a [AvroField], columns: &[ArrayRef]) -> Result<Self> {
        if fields.len() != columns.len() || columns.iter().any(|column| column.len() != columns[0].len()) {
            return Err(Error::Invalid("the rows do not have the table's columns".into()));
        }
        let column = |(field, values): (&'a AvroField, &ArrayRef)| {
            if field.slot.null_branch.is_none() && values.null_count() > 0 {
                return Err(Error::Invalid(format!("column \"{}\" cannot be NULL", field.name)));
            }
            Ok(slot(&field.slot, &field.slot.value.exact(values, &field.name)?))
        };
        fields.iter().zip(columns).map(column).collect::<Result<_>>().map(Self)
    }

    pub fn put(&self, row: usize, out: &mut Vec<u8>) {
        self.0.iter().for_each(|put| put(row, out));
    }
}

fn slot<'a>(slot: &'a Slot, values: &ArrayRef) -> Put<'a> {
    let (put, nulls) = (value(&slot.value, values), values.nulls().cloned());
    let Some(null_branch) = slot.null_branch.map(i64::from) else { return put };
    Box::new(move |row, out| {
        if nulls.as_ref().is_some_and(|nulls: &NullBuffer| nulls.is_null(row)) {
            return put_long(out, null_branch);
        }
        put_long(out, 1 - null_branch);
        put(row, out);
    })
}

/// The memory of an array of fixed-width values, whatever they mean.
fn numbers<T: ArrowNativeType>(values: &ArrayRef) -> ScalarBuffer<T> {
    let data = values.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn varint<T: ArrowNativeType + Into<i64>>(values: &ArrayRef) -> Put<'static> {
    let numbers = numbers::<T>(values);
    Box::new(move |row, out| put_long(out, numbers[row].into()))
}

fn verbatim(bytes: Buffer, size: usize) -> Put<'static> {
    Box::new(move |row, out| out.extend_from_slice(&bytes[row * size..][..size]))
}

fn items<'a>(offsets: ScalarBuffer<i32>, put: Put<'a>) -> Put<'a> {
    Box::new(move |row, out| {
        let items = offsets[row] as usize..offsets[row + 1] as usize;
        if !items.is_empty() {
            put_long(out, items.len() as i64);
            items.for_each(|item| put(item, out));
        }
        put_long(out, 0);
    })
}

fn sequence(parts: Vec<Put>) -> Put {
    Box::new(move |row, out| parts.iter().for_each(|put| put(row, out)))
}

/// The values are in their exact form.
fn value<'a>(avro: &'a AvroType, values: &ArrayRef) -> Put<'a> {
    match avro {
        AvroType::Boolean => {
            let values = values.as_boolean().clone();
            Box::new(move |row, out| out.push(values.value(row).into()))
        }
        AvroType::Int | AvroType::Date => varint::<i32>(values),
        AvroType::Long | AvroType::Timestamp { .. } => varint::<i64>(values),
        AvroType::Float => verbatim(numbers::<f32>(values).into_inner(), 4),
        AvroType::Double => verbatim(numbers::<f64>(values).into_inner(), 8),
        AvroType::String | AvroType::Uuid => {
            let values = values.as_string::<i32>().clone();
            Box::new(move |row, out| put_bytes(out, values.value(row).as_bytes()))
        }
        AvroType::Bytes => {
            let values = values.as_binary::<i32>().clone();
            Box::new(move |row, out| put_bytes(out, values.value(row)))
        }
        AvroType::Decimal { precision, fixed, .. } => {
            let values = values.as_primitive::<Decimal128Type>().values().clone();
            let size = fixed.as_ref().map_or_else(|| decimal_size(*precision), |(_, size)| *size);
            Box::new(move |row, out| {
                if fixed.is_none() {
                    put_long(out, size as i64);
                }
                out.extend((0..size).rev().map(|byte| (values[row] >> (byte * 8).min(127)) as u8));
            })
        }
        AvroType::Vector { vector, .. } => {
            verbatim(vector_bytes(values.as_fixed_size_list()).as_fixed_size_binary().values().clone(), vector.size())
        }
        AvroType::Fixed { size, .. } => verbatim(values.as_fixed_size_binary().values().clone(), *size),
        AvroType::Enum { symbols, .. } => {
            let values = values.as_string::<i32>().clone();
            Box::new(move |row, out| {
                let place = symbols.iter().position(|symbol| symbol == values.value(row));
                put_long(out, place.expect("the exact form has only symbols") as i64);
            })
        }
        AvroType::Array(element) => {
            let lists = values.as_list::<i32>();
            items(lists.offsets().inner().clone(), slot(element, lists.values()))
        }
        AvroType::Map(entry) => {
            let maps = values.as_map();
            let parts = vec![value(&AvroType::String, maps.keys()), slot(entry, maps.values())];
            items(maps.offsets().inner().clone(), sequence(parts))
        }
        AvroType::Record { fields, .. } => {
            let parts = fields.iter().zip(values.as_struct().columns());
            sequence(parts.map(|(field, values)| slot(&field.slot, values)).collect())
        }
    }
}
