//! Brings values from one Arrow type to another as Avro resolves schemas: the fields of a record by name.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, is_null, nullif};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use uuid::Uuid;

use super::{AvroType, Form};
use crate::{Error, Result};

/// Fails for a value that the wanted type lacks, such as a NULL in a field that allows none.
pub(crate) fn reshape(values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(match (values.data_type(), wanted) {
        (same, _) if same == wanted => values.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let (records, absent) = (values.as_struct(), is_null(values)?);
            let children = fields.iter().map(|field| match records.column_by_name(field.name()) {
                // What lies under a NULL record may be anything.
                Some(child) => reshape(&nullif(child, &absent)?, field.data_type()),
                None => Ok(new_null_array(field.data_type(), records.len())),
            });
            let children = children.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new(fields.clone(), children, records.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let lists = values.as_list::<i32>();
            let (offsets, elements) = trim(lists.offsets(), lists.values());
            let elements = reshape(&elements, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, elements, lists.nulls().cloned())?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) if let DataType::Struct(parts) = entry.data_type() => {
            // Writers name the key and the value as they like.
            let maps = values.as_map();
            let (offsets, entries) = trim(maps.offsets(), maps.entries());
            let children = entries.as_struct().columns().iter().zip(parts);
            let children = children.map(|(child, part)| reshape(child, part.data_type())).collect::<Result<_, _>>()?;
            let entries = StructArray::try_new(parts.clone(), children, None)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, maps.nulls().cloned(), false)?)
        }
        _ => cast_with_options(values, wanted, &CastOptions { safe: false, ..Default::default() })?,
    })
}

/// Leaves out the items that belong to rows which were sliced off.
fn trim(offsets: &OffsetBuffer<i32>, items: &dyn Array) -> (OffsetBuffer<i32>, ArrayRef) {
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), items.slice(start, end - start))
}

impl AvroType {
    /// The values of a column in their exact form. Times lose the digits that the type lacks.
    pub(crate) fn exact(&self, values: &ArrayRef, column: &str) -> Result<ArrayRef> {
        let exact = reshape(values, &self.arrow(Form::Exact)).map_err(|cause| cause.to_string());
        let checked = exact.and_then(|exact| self.check_texts(&exact).map(|()| exact));
        checked.map_err(|cause| Error::Invalid(format!("a value does not fit column \"{column}\": {cause}")))
    }

    fn check_texts(&self, values: &ArrayRef) -> Result<(), String> {
        let stray = |is_valid: &dyn Fn(&str) -> bool, expected: &dyn Fn() -> String| {
            let stray = values.as_string::<i32>().iter().flatten().find(|text| !is_valid(text));
            stray.map_or(Ok(()), |text| Err(format!("\"{text}\" is not {}", expected())))
        };
        match self {
            Self::Uuid => stray(&|text| text.len() == 36 && Uuid::try_parse(text).is_ok(), &|| "a UUID".into()),
            Self::Enum { symbols, .. } => {
                stray(&|text| symbols.iter().any(|symbol| symbol == text), &|| format!("one of {}", symbols.join(", ")))
            }
            Self::Array(element) => {
                let lists = values.as_list::<i32>();
                element.value.check_texts(&trim(lists.offsets(), lists.values()).1)
            }
            Self::Map(value) => value.value.check_texts(&trim(values.as_map().offsets(), values.as_map().values()).1),
            Self::Record { fields, .. } => {
                let mut children = fields.iter().zip(values.as_struct().columns());
                children.try_for_each(|(field, values)| field.slot.value.check_texts(values))
            }
            _ => Ok(()),
        }
    }
}
