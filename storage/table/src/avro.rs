//! A table's columns as the Avro schema that Hudi keeps in its properties and commits.

use serde_json::{Value, json};

use crate::{Error, HudiColumn, HudiType, META_COLUMNS, Result, VectorElement, VectorType};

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
    let namespace = format!("hoodie.{table}");
    let record = format!("{table}_record");
    let field = |column: &HudiColumn| {
        let plain = write_type(&column.data_type, &format!("{namespace}.{record}.{}", column.name));
        match column.nullable {
            true => json!({"name": column.name, "type": ["null", plain], "default": null}),
            false => json!({"name": column.name, "type": plain}),
        }
    };
    let fields: Vec<Value> = columns.iter().map(field).collect();
    json!({"type": "record", "name": record, "namespace": namespace, "fields": fields}).to_string()
}

/// Avro lets a `fixed` be defined only once, so each column's gets a namespace of its own.
fn write_type(data_type: &HudiType, namespace: &str) -> Value {
    match data_type {
        HudiType::Boolean => json!("boolean"),
        HudiType::Int => json!("int"),
        HudiType::Long => json!("long"),
        HudiType::Float => json!("float"),
        HudiType::Double => json!("double"),
        HudiType::String => json!("string"),
        HudiType::Bytes => json!("bytes"),
        HudiType::Date => json!({"type": "int", "logicalType": "date"}),
        HudiType::Timestamp => json!({"type": "long", "logicalType": "timestamp-micros"}),
        HudiType::LocalTimestamp => json!({"type": "long", "logicalType": "local-timestamp-micros"}),
        HudiType::Decimal { precision, scale } => json!({
            "type": "fixed", "name": "fixed", "namespace": namespace, "size": decimal_size(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        HudiType::Vector(vector) => json!({
            "type": "fixed", "name": format!("vector_{}_{}", vector.element.name().to_lowercase(), vector.dimension),
            "namespace": namespace, "size": vector.size(), "logicalType": "vector", "dimension": vector.dimension,
            "elementType": vector.element.name(), "storageBacking": "FIXED_BYTES",
        }),
        HudiType::Array(element) => json!({"type": "array", "items": ["null", write_type(element, namespace)]}),
    }
}

/// The columns of a schema found in the file at `path`, without Hudi's own.
pub(crate) fn read_schema(text: &str, path: &str) -> Result<Vec<HudiColumn>> {
    let schema: Value = serde_json::from_str(text).map_err(|cause| Error::damaged(path, cause))?;
    let fields = schema["fields"].as_array().ok_or_else(|| Error::damaged(path, "its schema has no fields"))?;
    let mut columns = Vec::new();
    for field in fields {
        let name = field["name"].as_str().ok_or_else(|| Error::damaged(path, "a column has no name"))?;
        let data_type = read_type(&field["type"])
            .ok_or_else(|| Error::Unsupported(format!("the type of column \"{name}\", {},", field["type"])))?;
        if !META_COLUMNS.contains(&name) {
            columns.push(HudiColumn { name: name.into(), data_type, nullable: field["type"].is_array() });
        }
    }
    Ok(columns)
}

fn read_type(avro: &Value) -> Option<HudiType> {
    if let Some(union) = avro.as_array() {
        let mut branches = union.iter().filter(|branch| **branch != "null");
        return branches.next().filter(|_| branches.next().is_none()).and_then(read_type);
    }
    let number = |key: &str| avro[key].as_u64();
    Some(match (avro.as_str().or(avro["type"].as_str())?, avro["logicalType"].as_str()) {
        ("boolean", None) => HudiType::Boolean,
        ("int", None) => HudiType::Int,
        ("long", None) => HudiType::Long,
        ("float", None) => HudiType::Float,
        ("double", None) => HudiType::Double,
        ("string", None) => HudiType::String,
        ("bytes", None) => HudiType::Bytes,
        ("int", Some("date")) => HudiType::Date,
        ("long", Some("timestamp-micros")) => HudiType::Timestamp,
        ("long", Some("local-timestamp-micros")) => HudiType::LocalTimestamp,
        ("fixed", Some("decimal")) => {
            let precision = number("precision").filter(|digits| (1..=38).contains(digits))?;
            let scale = Some(number("scale").unwrap_or(0)).filter(|scale| *scale <= precision)?;
            HudiType::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        ("fixed", Some("vector")) => {
            let dimension = number("dimension").filter(|n| (1..=VectorType::MAX_DIMENSION.into()).contains(n))?;
            let element = VectorElement::from_name(avro["elementType"].as_str().unwrap_or("FLOAT"))?;
            HudiType::Vector(VectorType { dimension: dimension as u32, element })
        }
        ("array", None) => match read_type(&avro["items"])? {
            HudiType::Array(_) | HudiType::Vector(_) => return None,
            element => HudiType::Array(Box::new(element)),
        },
        _ => return None,
    })
}
