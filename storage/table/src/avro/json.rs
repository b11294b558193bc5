//! Avro types to and from the JSON of a schema, where a named type is defined once and referred to afterwards.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{AvroField, AvroType, Slot};
use crate::{VectorElement, VectorType};

/// References let a short text stand for a vast or deep type.
const MAX_TYPES: usize = 200_000;
const MAX_DEPTH: usize = 40;

#[derive(Default)]
pub(super) struct Writer<'a> {
    defined: HashSet<&'a str>,
}

impl<'a> Writer<'a> {
    pub fn record(&mut self, name: &'a str, fields: &'a [AvroField]) -> Value {
        self.named(
            "record",
            name,
            |writer| json!({"fields": fields.iter().map(|field| writer.field(field)).collect::<Vec<_>>()}),
        )
    }

    fn field(&mut self, field: &'a AvroField) -> Value {
        let mut written = json!({"name": field.name, "type": self.slot(&field.slot)});
        if let Some(default) = &field.default {
            written["default"] = default.clone();
        }
        written
    }

    fn slot(&mut self, slot: &'a Slot) -> Value {
        let value = self.value(&slot.value);
        match slot.null_branch {
            None => value,
            Some(0) => json!(["null", value]),
            Some(_) => json!([value, "null"]),
        }
    }

    fn named(&mut self, kind: &str, full_name: &'a str, details: impl FnOnce(&mut Self) -> Value) -> Value {
        if !self.defined.insert(full_name) {
            return json!(full_name);
        }
        let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", full_name));
        let mut written = json!({"type": kind, "name": name, "namespace": namespace});
        if let (Value::Object(written), Value::Object(details)) = (&mut written, details(self)) {
            written.extend(details);
        }
        written
    }

    fn value(&mut self, value: &'a AvroType) -> Value {
        match value {
            AvroType::Boolean => json!("boolean"),
            AvroType::Int => json!("int"),
            AvroType::Long => json!("long"),
            AvroType::Float => json!("float"),
            AvroType::Double => json!("double"),
            AvroType::String => json!("string"),
            AvroType::Bytes => json!("bytes"),
            AvroType::Uuid => json!({"type": "string", "logicalType": "uuid"}),
            AvroType::Date => json!({"type": "int", "logicalType": "date"}),
            AvroType::Timestamp { utc, millis } => {
                let (zone, unit) = (if *utc { "" } else { "local-" }, if *millis { "millis" } else { "micros" });
                json!({"type": "long", "logicalType": format!("{zone}timestamp-{unit}")})
            }
            AvroType::Decimal { precision, scale, fixed: None } => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            AvroType::Decimal { precision, scale, fixed: Some((name, size)) } => {
                let details = json!({"size": size, "logicalType": "decimal", "precision": precision, "scale": scale});
                self.named("fixed", name, |_| details)
            }
            AvroType::Vector { name, vector } => self.named("fixed", name, |_| {
                json!({
                    "size": vector.size(), "logicalType": "vector", "dimension": vector.dimension,
                    "elementType": vector.element.name(), "storageBacking": "FIXED_BYTES",
                })
            }),
            AvroType::Fixed { name, size } => self.named("fixed", name, |_| json!({"size": size})),
            AvroType::Enum { name, symbols } => self.named("enum", name, |_| json!({"symbols": symbols})),
            AvroType::Array(element) => json!({"type": "array", "items": self.slot(element)}),
            AvroType::Map(value) => json!({"type": "map", "values": self.slot(value)}),
            AvroType::Record { name, fields } => self.record(name, fields),
        }
    }
}

/// Its methods give `None` for a type that we lack.
#[derive(Default)]
pub(super) struct Reader<'a> {
    /// Each name's definition, and the namespace around that.
    defined: HashMap<String, (&'a Value, String)>,
    types: usize,
}

/// The full name of a named type's definition, and the namespace inside it.
pub(super) fn names(definition: &Value, around: &str) -> Option<(String, String)> {
    let name = definition["name"].as_str()?;
    Some(match (name.rsplit_once('.'), definition["namespace"].as_str().unwrap_or(around)) {
        (Some((namespace, _)), _) => (name.into(), namespace.into()),
        (None, "") => (name.into(), String::new()),
        (None, namespace) => (format!("{namespace}.{name}"), namespace.into()),
    })
}

impl<'a> Reader<'a> {
    pub fn field(&mut self, field: &'a Value, namespace: &str, depth: usize) -> Option<AvroField> {
        let slot = self.slot(&field["type"], namespace, depth)?;
        Some(AvroField { name: field["name"].as_str()?.into(), slot, default: field.get("default").cloned() })
    }

    fn slot(&mut self, avro: &'a Value, namespace: &str, depth: usize) -> Option<Slot> {
        let (value, null_branch) = match avro.as_array().map(Vec::as_slice) {
            None => (avro, None),
            Some([null, value]) if null == "null" => (value, Some(0)),
            Some([value, null]) if null == "null" => (value, Some(1)),
            Some(_) => return None,
        };
        Some(Slot { value: self.value(value, namespace, depth)?, null_branch })
    }

    fn value(&mut self, avro: &'a Value, namespace: &str, depth: usize) -> Option<AvroType> {
        self.types += 1;
        if self.types > MAX_TYPES || depth > MAX_DEPTH {
            return None;
        }
        let timestamp = |utc, millis| AvroType::Timestamp { utc, millis };
        Some(match (avro.as_str().or(avro["type"].as_str())?, avro["logicalType"].as_str()) {
            ("boolean", None) => AvroType::Boolean,
            ("int", None) => AvroType::Int,
            ("long", None) => AvroType::Long,
            ("float", None) => AvroType::Float,
            ("double", None) => AvroType::Double,
            ("string", None) => AvroType::String,
            ("bytes", None) => AvroType::Bytes,
            ("string", Some("uuid")) => AvroType::Uuid,
            ("int", Some("date")) => AvroType::Date,
            ("long", Some("timestamp-micros")) => timestamp(true, false),
            ("long", Some("timestamp-millis")) => timestamp(true, true),
            ("long", Some("local-timestamp-micros")) => timestamp(false, false),
            ("long", Some("local-timestamp-millis")) => timestamp(false, true),
            ("bytes", Some("decimal")) => decimal(avro, None)?,
            ("array", None) => AvroType::Array(self.slot(&avro["items"], namespace, depth + 1)?.into()),
            ("map", None) => AvroType::Map(self.slot(&avro["values"], namespace, depth + 1)?.into()),
            ("fixed" | "enum" | "record", _) => self.definition(avro, namespace, depth)?,
            (name, None) => {
                let found = self.defined.get(&format!("{namespace}.{name}")).or_else(|| self.defined.get(name));
                let (definition, around) = found?.clone();
                self.definition(definition, &around, depth)?
            }
            _ => return None,
        })
    }

    /// Every value of these types takes at least a byte, so a count of values can be checked against the bytes left.
    fn definition(&mut self, avro: &'a Value, around: &str, depth: usize) -> Option<AvroType> {
        let (name, namespace) = names(avro, around)?;
        let size = || avro["size"].as_u64().filter(|size| (1..=i32::MAX as u64).contains(size)).map(|n| n as usize);
        let defined = match (avro["type"].as_str()?, avro["logicalType"].as_str()) {
            ("fixed", None) => AvroType::Fixed { name: name.clone(), size: size()? },
            ("fixed", Some("decimal")) => decimal(avro, Some((name.clone(), size().filter(|size| *size <= 32)?)))?,
            ("fixed", Some("vector")) if depth == 0 => {
                let dimension = avro["dimension"].as_u64().filter(|n| *n <= VectorType::MAX_DIMENSION.into())? as u32;
                let element = VectorElement::from_name(avro["elementType"].as_str().unwrap_or("FLOAT"))?;
                let vector = Some(VectorType { dimension, element }).filter(|vector| size() == Some(vector.size()))?;
                AvroType::Vector { name: name.clone(), vector }
            }
            ("enum", None) => {
                let symbols = avro["symbols"].as_array()?.iter().map(|symbol| symbol.as_str().map(String::from));
                AvroType::Enum { name: name.clone(), symbols: symbols.collect::<Option<_>>()? }
            }
            ("record", None) => {
                let fields = avro["fields"].as_array().filter(|fields| !fields.is_empty())?;
                let fields = fields.iter().map(|field| self.field(field, &namespace, depth + 1));
                AvroType::Record { name: name.clone(), fields: fields.collect::<Option<_>>()? }
            }
            _ => return None,
        };
        // Only now, so that a record cannot contain itself.
        self.defined.insert(name, (avro, around.into()));
        Some(defined)
    }
}

fn decimal(avro: &Value, fixed: Option<(String, usize)>) -> Option<AvroType> {
    let precision = avro["precision"].as_u64().filter(|digits| (1..=38).contains(digits))? as u8;
    let scale = Some(avro["scale"].as_u64().unwrap_or(0)).filter(|scale| *scale <= precision.into())? as u8;
    let is_wide_enough = fixed.as_ref().is_none_or(|(_, size)| *size >= super::decimal_size(precision));
    is_wide_enough.then_some(AvroType::Decimal { precision, scale, fixed })
}
