//! Avro records to Arrow columns, in their loose form.

use arrow::array::{ArrayData, ArrayRef, BooleanBufferBuilder, NullBufferBuilder, make_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;

use super::binary::{Fault, Input, unscaled};
use super::{AvroField, AvroType, Slot};

static MAP_KEY: Slot = Slot { value: AvroType::String, null_branch: None };

pub(crate) struct RowDecoder<'a>(Vec<Column<'a>>);

impl<'a> RowDecoder<'a> {
    pub fn new(fields: &'a [AvroField]) -> Self {
        Self(fields.iter().map(|field| Column::new(&field.slot)).collect())
    }

    pub fn read(&mut self, record: &[u8]) -> Result<(), Fault> {
        let mut input = Input(record);
        self.0.iter_mut().try_for_each(|column| column.read(&mut input))?;
        input.end()
    }

    /// `loose` has the Arrow type of each field.
    pub fn finish(self, loose: &Fields) -> Result<Vec<ArrayRef>, ArrowError> {
        Ok(finish_each(self.0, loose)?.into_iter().map(make_array).collect())
    }
}

fn finish_each(columns: Vec<Column>, fields: &Fields) -> Result<Vec<ArrayData>, ArrowError> {
    columns.into_iter().zip(fields).map(|(column, field)| column.finish(field.data_type())).collect()
}

/// The buffers of an Arrow array, of which each type uses some.
struct Column<'a> {
    slot: &'a Slot,
    nulls: NullBufferBuilder,
    /// A boolean takes a byte here.
    values: MutableBuffer,
    /// Where each value ends, in `values` or in the children, after a first 0.
    offsets: Vec<i32>,
    children: Vec<Column<'a>>,
}

impl<'a> Column<'a> {
    fn new(slot: &'a Slot) -> Self {
        let children = match &slot.value {
            AvroType::Array(element) => vec![Self::new(element)],
            AvroType::Map(value) => vec![Self::new(&MAP_KEY), Self::new(value)],
            AvroType::Record { fields, .. } => RowDecoder::new(fields).0,
            _ => Vec::new(),
        };
        let offsets = if width(&slot.value).is_none() { vec![0] } else { Vec::new() };
        Self { slot, nulls: NullBufferBuilder::new(0), values: MutableBuffer::new(0), offsets, children }
    }

    fn read(&mut self, input: &mut Input) -> Result<(), Fault> {
        if let Some(null_branch) = self.slot.null_branch
            && input.is_null(null_branch)?
        {
            return self.push_null();
        }
        self.nulls.append_non_null();
        let (values, children) = (&mut self.values, &mut self.children);
        let mut read_children = |input: &mut Input| children.iter_mut().try_for_each(|child| child.read(input));
        match &self.slot.value {
            AvroType::Boolean | AvroType::Float | AvroType::Double | AvroType::Vector { .. } => {
                values.extend_from_slice(input.take(width(&self.slot.value).expect("a fixed width"))?)
            }
            AvroType::Int | AvroType::Date => values.push(input.int()?),
            AvroType::Long | AvroType::Timestamp { millis: false, .. } => values.push(input.long()?),
            AvroType::Timestamp { millis: true, .. } => {
                values.push(input.long()?.checked_mul(1000).ok_or("a timestamp is out of range")?)
            }
            AvroType::String | AvroType::Uuid | AvroType::Bytes => values.extend_from_slice(input.bytes()?),
            AvroType::Decimal { fixed: None, .. } => values.push(unscaled(input.bytes()?)?),
            AvroType::Decimal { fixed: Some((_, size)), .. } => values.push(unscaled(input.take(*size)?)?),
            AvroType::Fixed { size, .. } => values.extend_from_slice(input.take(*size)?),
            AvroType::Enum { symbols, .. } => {
                let symbol = usize::try_from(input.long()?).ok().and_then(|place| symbols.get(place));
                values.extend_from_slice(symbol.ok_or("an enum has no such symbol")?.as_bytes())
            }
            AvroType::Array(_) | AvroType::Map(_) => input.items(read_children)?,
            AvroType::Record { .. } => read_children(input)?,
        }
        self.end_value()
    }

    fn push_null(&mut self) -> Result<(), Fault> {
        self.nulls.append_null();
        self.values.extend_zeros(width(&self.slot.value).unwrap_or(0));
        if let AvroType::Record { .. } = self.slot.value {
            self.children.iter_mut().try_for_each(Self::push_null)?;
        }
        self.end_value()
    }

    fn end_value(&mut self) -> Result<(), Fault> {
        if !self.offsets.is_empty() {
            let end = self.children.first().map_or(self.values.len(), |child| child.nulls.len());
            self.offsets.push(end.try_into().map_err(|_| "a column of one block passes 2 GB")?);
        }
        Ok(())
    }

    /// Arrow checks that strings are UTF-8.
    fn finish(mut self, data_type: &DataType) -> Result<ArrayData, ArrowError> {
        let rows = self.nulls.len();
        let array = ArrayData::builder(data_type.clone()).len(rows).nulls(self.nulls.finish());
        self.values.shrink_to_fit();
        let offsets = || Buffer::from_vec(self.offsets);
        match data_type {
            DataType::Boolean => {
                let mut bits = BooleanBufferBuilder::new(rows);
                self.values.iter().for_each(|byte| bits.append(*byte != 0));
                array.add_buffer(bits.into())
            }
            DataType::Utf8 | DataType::Binary => array.add_buffer(offsets()).add_buffer(self.values.into()),
            DataType::FixedSizeList(element, size) => {
                let elements = ArrayData::builder(element.data_type().clone()).len(rows * *size as usize);
                array.add_child_data(elements.add_buffer(self.values.into()).build()?)
            }
            DataType::List(element) => {
                array.add_buffer(offsets()).add_child_data(self.children.remove(0).finish(element.data_type())?)
            }
            DataType::Map(entry, _) if let DataType::Struct(parts) = entry.data_type() => {
                let entries = ArrayData::builder(entry.data_type().clone()).len(self.children[0].nulls.len());
                let entries = entries.child_data(finish_each(self.children, parts)?).build()?;
                array.add_buffer(offsets()).add_child_data(entries)
            }
            DataType::Struct(fields) => array.child_data(finish_each(self.children, fields)?),
            _ => array.add_buffer(self.values.into()),
        }
        .build()
    }
}

/// The bytes that a value takes in [`Column::values`]. `None` if it has offsets.
fn width(avro: &AvroType) -> Option<usize> {
    match avro {
        AvroType::Record { .. } => Some(0),
        AvroType::Boolean => Some(1),
        AvroType::Int | AvroType::Date | AvroType::Float => Some(4),
        AvroType::Long | AvroType::Timestamp { .. } | AvroType::Double => Some(8),
        AvroType::Decimal { .. } => Some(16),
        AvroType::Vector { vector, .. } => Some(vector.size()),
        AvroType::String | AvroType::Uuid | AvroType::Bytes | AvroType::Fixed { .. } | AvroType::Enum { .. } => None,
        AvroType::Array(_) | AvroType::Map(_) => None,
    }
}
