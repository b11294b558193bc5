//! A table's columns as the Avro schema that Hudi keeps in its properties, commits and log blocks, and rows as Avro's
//! bytes.

pub(crate) mod binary;
mod decode;
mod encode;
mod json;
mod reshape;
mod types;

pub(crate) use decode::RowDecoder;
pub(crate) use encode::RowEncoder;
pub(crate) use reshape::reshape;
use serde_json::Value;
pub(crate) use types::Form;
pub use types::{AvroField, AvroType, Slot};

use crate::{Error, HudiColumn, META_COLUMNS, Result};

pub fn is_valid_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// The nearest name that Avro allows.
pub fn valid_name(name: &str) -> String {
    let plain: String = name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    if is_valid_name(&plain) { plain } else { format!("_{plain}") }
}

/// The fewest bytes whose two's complement holds every number of so many digits.
pub(crate) fn decimal_size(precision: u8) -> usize {
    ((f64::from(precision) * 10f64.log2() + 1.0) / 8.0).ceil() as usize
}

pub(crate) fn write_schema(table: &str, columns: &[HudiColumn]) -> String {
    let record = format!("hoodie.{table}.{table}_record");
    let fields: Vec<_> = columns.iter().map(|column| AvroField::of(column, &record)).collect();
    json::Writer::default().record(&record, &fields).to_string()
}

/// The fields of a schema found in the file at `path`.
pub(crate) fn read_fields(text: &str, path: &str) -> Result<Vec<AvroField>> {
    let schema: Value = serde_json::from_str(text).map_err(|cause| Error::damaged(path, cause))?;
    let fields = schema["fields"].as_array().ok_or_else(|| Error::damaged(path, "its schema has no fields"))?;
    let (mut reader, (_, namespace)) = (json::Reader::default(), json::names(&schema, "").unwrap_or_default());
    let read = |field| {
        reader.field(field, &namespace, 0).ok_or_else(|| match field["name"].as_str() {
            Some(name) => Error::Unsupported(format!("the type of column \"{name}\", {},", field["type"])),
            None => Error::damaged(path, "a column has no name"),
        })
    };
    fields.iter().map(read).collect()
}

/// The columns of a schema found in the file at `path`, without Hudi's own.
pub(crate) fn read_schema(text: &str, path: &str) -> Result<Vec<HudiColumn>> {
    let own = read_fields(text, path)?.into_iter().filter(|field| !META_COLUMNS.contains(&field.name.as_str()));
    let column = |AvroField { name, slot, .. }| HudiColumn {
        name,
        data_type: slot.value.hudi(),
        nullable: slot.null_branch.is_some(),
    };
    Ok(own.map(column).collect())
}
