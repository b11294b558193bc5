//! The Parquet types of the Avro types that only other engines declare.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::Type;

use super::writer::parquet_type;
use crate::HudiType;
use crate::avro::{AvroType, Slot};

pub(super) fn declared_type(name: &str, avro: &AvroType, repetition: Repetition) -> Result<Type, ParquetError> {
    let primitive = |physical, logical| {
        Type::primitive_type_builder(name, physical).with_repetition(repetition).with_logical_type(logical)
    };
    let child = |name: &str, slot: &Slot| {
        let repetition = if slot.null_branch.is_some() { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        declared_type(name, &slot.value, repetition).map(Arc::new)
    };
    let group = || Type::group_type_builder(name).with_repetition(repetition);
    let repeated = |logical, entry: &str, parts| {
        let entry = Type::group_type_builder(entry).with_repetition(Repetition::REPEATED).with_fields(parts).build()?;
        group().with_logical_type(Some(logical)).with_fields(vec![Arc::new(entry)]).build()
    };
    match avro {
        AvroType::Uuid => parquet_type(name, &HudiType::String, repetition),
        &AvroType::Decimal { precision, scale, .. } => {
            parquet_type(name, &HudiType::Decimal { precision, scale }, repetition)
        }
        AvroType::Timestamp { utc, millis: true } => {
            primitive(Physical::INT64, Some(LogicalType::timestamp(*utc, TimeUnit::MILLIS))).build()
        }
        AvroType::Enum { .. } => primitive(Physical::BYTE_ARRAY, Some(LogicalType::Enum)).build(),
        AvroType::Fixed { size, .. } => {
            primitive(Physical::FIXED_LEN_BYTE_ARRAY, None).with_length(*size as i32).build()
        }
        AvroType::Array(element) => repeated(LogicalType::List, "list", vec![child("element", element)?]),
        AvroType::Map(value) => {
            let key = Arc::new(parquet_type("key", &HudiType::String, Repetition::REQUIRED)?);
            repeated(LogicalType::Map, "key_value", vec![key, child("value", value)?])
        }
        AvroType::Record { fields, .. } => {
            let children = fields.iter().map(|field| child(&field.name, &field.slot));
            group().with_fields(children.collect::<Result<_, _>>()?).build()
        }
        plain => parquet_type(name, &plain.hudi(), repetition),
    }
}
