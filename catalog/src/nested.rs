//! Records, maps and arrays of arrays, which only other engines declare, are `jsonb` values to SQL.
//!
//! Values are spelled as PostgreSQL's `to_jsonb` spells them, and every spelling reads back as the value it came from.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, MapArray, PrimitiveArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::stored::{Result, convert};

/// Whether SQL has no better type for it.
pub(crate) fn is_json(stored: &DataType) -> bool {
    match stored {
        DataType::List(element) => element.data_type().is_nested(),
        other => matches!(other, DataType::Struct(_) | DataType::Map(..)),
    }
}

pub(crate) fn to_json(values: &ArrayRef) -> Result<StringArray> {
    let each = |spell: &dyn Fn(usize) -> String| {
        (0..values.len()).map(|row| values.is_valid(row).then(|| spell(row))).collect::<StringArray>()
    };
    let texts = || convert(values, &DataType::Utf8).map(|texts| texts.as_string::<i32>().clone());
    Ok(match values.data_type() {
        DataType::Struct(fields) => {
            let children = values.as_struct().columns().iter().map(to_json).collect::<Result<Vec<_>>>()?;
            each(&|row| object(fields.iter().zip(&children).map(|(field, child)| (&**field.name(), item(child, row)))))
        }
        DataType::Map(..) => {
            let (maps, offsets) = (values.as_map(), values.as_map().offsets());
            let (keys, entries) = (used(offsets, maps.keys()), to_json(&used(offsets, maps.values()))?);
            each(&|row| object(span(offsets, row).map(|at| (keys.as_string::<i32>().value(at), item(&entries, at)))))
        }
        DataType::List(_) => {
            let offsets = values.as_list::<i32>().offsets();
            let elements = to_json(&used(offsets, values.as_list::<i32>().values()))?;
            each(&|row| format!("[{}]", Vec::from_iter(span(offsets, row).map(|at| item(&elements, at))).join(", ")))
        }
        DataType::Float32 => each(&|row| float(values.as_primitive::<Float32Type>().value(row))),
        DataType::Float64 => each(&|row| float(values.as_primitive::<Float64Type>().value(row))),
        DataType::Binary => each(&|row| {
            let mut hex = String::from("\\x");
            for byte in values.as_binary::<i32>().value(row) {
                write!(hex, "{byte:02x}").expect("a string takes any text");
            }
            quote(&hex)
        }),
        DataType::Utf8 | DataType::Date32 => texts()?.iter().map(|text| text.map(quote)).collect(),
        DataType::Timestamp(..) => texts()?.iter().map(|text| Some(quote(&timestamp(text?)))).collect(),
        _ => texts()?,
    })
}

/// The items of an array's rows, without those of rows that were sliced off.
fn used(offsets: &OffsetBuffer<i32>, items: &ArrayRef) -> ArrayRef {
    items.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
}

/// A row's places among the [`used`] items.
fn span(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    (offsets[row] - offsets[0]) as usize..(offsets[row + 1] - offsets[0]) as usize
}

fn item(texts: &StringArray, place: usize) -> &str {
    if texts.is_valid(place) { texts.value(place) } else { "null" }
}

fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

/// `jsonb` keeps shorter keys first.
fn object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let members: BTreeMap<_, _> = members.map(|(key, value)| ((key.len(), key), value)).collect();
    let members = Vec::from_iter(members.into_iter().map(|((_, key), value)| format!("{}: {value}", quote(key))));
    format!("{{{}}}", members.join(", "))
}

fn float<T: Display + Copy + Into<f64>>(value: T) -> String {
    match value.into() {
        wide if wide.is_finite() => value.to_string(),
        f64::INFINITY => quote("Infinity"),
        f64::NEG_INFINITY => quote("-Infinity"),
        _ => quote("NaN"),
    }
}

fn timestamp(arrows: &str) -> String {
    let (time, zone) = arrows.strip_suffix('Z').map_or((arrows, ""), |time| (time, "+00:00"));
    [if time.contains('.') { time.trim_end_matches('0') } else { time }, zone].concat()
}

/// The inverse of [`to_json`]. A field that an object leaves out is NULL.
pub(crate) fn from_json(texts: &StringArray, stored: &DataType) -> Result<ArrayRef> {
    build(texts.iter().collect(), stored)
}

fn misfit(json: &str, expected: &str) -> ArrowError {
    ArrowError::CastError(format!("{json} is not {expected}, as the column's type in the Hudi table requires"))
}

fn parse<'a, T: Deserialize<'a>>(values: &[Option<&'a str>], expected: &str) -> Result<Vec<Option<T>>> {
    let parse = |json: &'a str| serde_json::from_str(json).map_err(|_| misfit(json, expected));
    values.iter().map(|json| json.map(parse).transpose()).collect()
}

fn build(mut values: Vec<Option<&str>>, stored: &DataType) -> Result<ArrayRef> {
    values.iter_mut().for_each(|json| *json = json.filter(|json| *json != "null"));
    let nulls = Some(NullBuffer::from_iter(values.iter().map(Option::is_some)));
    let objects = || parse::<BTreeMap<String, &RawValue>>(&values, "an object");
    Ok(match stored {
        DataType::Struct(fields) => {
            let objects = objects()?;
            if let Some(key) = objects.iter().flatten().flat_map(BTreeMap::keys).find(|key| fields.find(key).is_none())
            {
                return Err(misfit(&quote(key), "the name of a field"));
            }
            let children = fields.iter().map(|field| {
                let members = objects.iter().map(|object| Some(object.as_ref()?.get(field.name())?.get()));
                build(members.collect(), field.data_type())
            });
            Arc::new(StructArray::try_new(fields.clone(), children.collect::<Result<_>>()?, nulls)?)
        }
        DataType::Map(entry, _) if let DataType::Struct(parts) = entry.data_type() => {
            let objects = objects()?;
            let offsets =
                OffsetBuffer::from_lengths(objects.iter().map(|object| object.as_ref().map_or(0, BTreeMap::len)));
            let (keys, members): (Vec<_>, Vec<_>) =
                objects.iter().flatten().flatten().map(|(key, member)| (key.as_str(), Some(member.get()))).unzip();
            let children = vec![Arc::new(StringArray::from(keys)), build(members, parts[1].data_type())?];
            let entries = StructArray::try_new(parts.clone(), children, None)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?)
        }
        DataType::List(element) => {
            let lists = parse::<Vec<&RawValue>>(&values, "an array")?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
            let elements = lists.iter().flatten().flatten().map(|json| Some(json.get())).collect();
            Arc::new(ListArray::try_new(element.clone(), offsets, build(elements, element.data_type())?, nulls)?)
        }
        DataType::Float32 => floats::<Float32Type>(&values)?,
        DataType::Float64 => floats::<Float64Type>(&values)?,
        DataType::Boolean => Arc::new(arrow::array::BooleanArray::from(parse::<bool>(&values, "a boolean")?)),
        DataType::Binary => {
            let texts = parse::<String>(&values, "a string")?;
            let read = |text: &String| unhex(text).ok_or_else(|| misfit(&quote(text), "\\x and pairs of hex digits"));
            Arc::new(texts.iter().map(|text| text.as_ref().map(read).transpose()).collect::<Result<BinaryArray>>()?)
        }
        number if number.is_numeric() => convert(&(Arc::new(StringArray::from(values)) as _), stored)?,
        _ => convert(&(Arc::new(StringArray::from(parse::<String>(&values, "a string")?)) as _), stored)?,
    })
}

fn floats<T: ArrowPrimitiveType<Native: FromStr + Into<f64>>>(values: &[Option<&str>]) -> Result<ArrayRef> {
    let read = |json: &str| {
        let number = match json {
            "\"NaN\"" | "\"Infinity\"" | "\"-Infinity\"" => json.trim_matches('"').parse().ok(),
            _ => json.parse().ok().filter(|number: &T::Native| (*number).into().is_finite()),
        };
        number.ok_or_else(|| misfit(json, "a number in range"))
    };
    Ok(Arc::new(values.iter().map(|json| json.map(read).transpose()).collect::<Result<PrimitiveArray<T>>>()?))
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let digit = |digit: Option<&u8>| char::from(*digit?).to_digit(16).map(|digit| digit as u8);
    text.strip_prefix("\\x")?
        .as_bytes()
        .chunks(2)
        .map(|pair| Some(digit(pair.first())? << 4 | digit(pair.get(1))?))
        .collect()
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;
    use lakewire_table::HudiType;

    use super::*;

    fn record() -> DataType {
        let field = |name: &str, data_type: HudiType| Field::new(name, data_type.arrow(), true);
        let map =
            |value| Field::new_map("map", "key_value", Field::new("key", DataType::Utf8, false), value, false, true);
        let fields = vec![
            map(field("value", HudiType::Array(HudiType::Double.into()))),
            field("time", HudiType::Timestamp),
            field("local", HudiType::LocalTimestamp),
            field("b", HudiType::Bytes),
            field("d", HudiType::Date),
            field("f", HudiType::Float),
            field("i", HudiType::Long),
            field("n", HudiType::Decimal { precision: 38, scale: 3 }),
            field("s", HudiType::String),
            field("t", HudiType::Boolean),
        ];
        DataType::Struct(fields.into())
    }

    #[test]
    fn every_spelling_reads_back_also_from_a_slice() {
        let full = concat!(
            r#"{"b": "\\x00ff", "d": "0001-02-03", "f": 0.1, "i": -9223372036854775808, "#,
            r#""n": 12345678901234567890123456789012345.670, "s": "\"é\n", "t": false, "#,
            r#""map": {"z": [-0, "NaN", "-Infinity", null, 0.30000000000000004], "aa": null, "ab": []}, "#,
            r#""time": "9999-12-31T23:59:59.99999+00:00", "local": "1066-10-14T09:00:00"}"#
        );
        let texts = StringArray::from(vec![Some(full), None, Some(full)]);
        let stored = from_json(&texts, &record()).unwrap();
        assert_eq!(to_json(&stored).unwrap(), texts);
        assert_eq!(to_json(&stored.slice(1, 2)).unwrap(), texts.slice(1, 2));
    }

    #[test]
    fn a_value_of_another_shape_is_refused() {
        let misfits = ["[]", r#"{"x": 1}"#, r#"{"i": 1.5}"#, r#"{"i": "1"}"#, r#"{"s": 1}"#, r#"{"f": 1e50}"#];
        for json in misfits.into_iter().chain([r#"{"b": "\\x0"}"#, r#"{"t": 1}"#, r#"{"map": {"a": 1}}"#]) {
            assert!(from_json(&StringArray::from(vec![json]), &record()).is_err(), "{json}");
        }
    }
}
