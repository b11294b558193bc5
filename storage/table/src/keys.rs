//! Record keys and partition paths, spelled as Hudi's key generators spell them.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::config::TableConfig;
use crate::file::Bounds;
use crate::read::Value;
use crate::timestamp_paths::TimestampPaths;
use crate::{Error, HudiColumn, HudiType, Result};

/// Holds the rows whose value is NULL, empty, or this very text.
const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// The limit of common file systems.
const MAX_FOLDER_NAME: usize = 255;

/// Whether a record key or a partition may be on a column of this type.
pub fn can_spell(data_type: &HudiType) -> bool {
    let arrow = data_type.arrow();
    !(arrow.is_floating() || arrow.is_nested() || arrow == DataType::Binary)
}

/// The named columns as text.
fn spell<'a>(
    fields: Vec<&'a str>,
    columns: &[HudiColumn],
    rows: &[ArrayRef],
    times: Option<&TimestampPaths>,
) -> Result<Vec<(&'a str, StringArray)>> {
    let spell_field = |field: &'a str| {
        let place = columns.iter().position(|column| column.name == field && can_spell(&column.data_type));
        let values = &rows[place.ok_or_else(|| Error::Unsupported(format!("a key or partition on \"{field}\"")))?];
        let values = match values.data_type() {
            _ if let Some(times) = times => return Ok((field, times.spell(field, values)?)),
            DataType::Timestamp(..) => cast(values, &DataType::Int64)?,
            _ => values.clone(),
        };
        Ok((field, cast(&values, &DataType::Utf8)?.as_string().clone()))
    };
    fields.into_iter().map(spell_field).collect()
}

fn non_empty(values: &StringArray, row: usize) -> Option<&str> {
    Some(values.value(row)).filter(|value| values.is_valid(row) && !value.is_empty())
}

/// `None` if the table generates its keys.
pub(crate) fn record_keys(config: &TableConfig, columns: &[HudiColumn], rows: &[ArrayRef]) -> Result<Option<ArrayRef>> {
    let parts = spell(config.record_key_fields(), columns, rows, None)?;
    let Some((_, first)) = parts.first() else { return Ok(None) };
    // Hudi takes an empty text for no key. In a NOT NULL column, such as a primary key's, it is a value like any other.
    let is_required = |field: &str| columns.iter().any(|column| column.name == field && !column.nullable);
    let is_absent = |row| {
        parts
            .iter()
            .all(|(field, values)| non_empty(values, row).is_none() && !(values.is_valid(row) && is_required(field)))
    };
    if (0..first.len()).any(is_absent) {
        let fields = config.record_key_fields().join(", ");
        return Err(Error::Invalid(format!("the record key ({fields}) cannot be NULL or empty")));
    }
    if !config.names_fields_in_keys() {
        let keys =
            || StringArray::from_iter_values((0..first.len()).map(|row| non_empty(first, row).unwrap_or("__empty__")));
        return Ok(Some(Arc::new(if first.iter().any(|key| key == Some("")) { keys() } else { first.clone() })));
    }
    let mut keys = StringBuilder::new();
    for row in 0..first.len() {
        for (place, (field, values)) in parts.iter().enumerate() {
            let value = non_empty(values, row).unwrap_or(if values.is_null(row) { "__null__" } else { "__empty__" });
            write!(keys, "{}{field}:{value}", if place == 0 { "" } else { "," }).expect("a builder takes any text");
        }
        keys.append_value("");
    }
    Ok(Some(Arc::new(keys.finish())))
}

/// Each row's folder inside the table. `None` if the table has no partitions.
pub(crate) fn partition_paths(
    config: &TableConfig,
    columns: &[HudiColumn],
    rows: &[ArrayRef],
) -> Result<Option<StringArray>> {
    let times = config.timestamp_paths()?;
    let parts = spell(config.partition_fields(), columns, rows, times.as_ref())?;
    let Some((_, first)) = parts.first() else { return Ok(None) };
    let (hive_style, escapes) = (config.hive_style_partitioning(), config.escapes_partition_paths());
    let (mut paths, mut path) = (StringBuilder::new(), String::new());
    for row in 0..first.len() {
        path.clear();
        for (field, values) in &parts {
            if !path.is_empty() {
                path.push('/');
            }
            let start = path.len();
            if hive_style {
                path.extend([*field, "="]);
            }
            let value = non_empty(values, row).unwrap_or(DEFAULT_PARTITION);
            if escapes {
                escape(value, &mut path)
            } else {
                path.push_str(value)
            }
            let folder = &path[start..];
            if folder.len() > MAX_FOLDER_NAME {
                let limit = format!("its folder's name would pass {MAX_FOLDER_NAME} bytes");
                return Err(Error::Invalid(format!("a value of partition column \"{field}\" is too long: {limit}")));
            }
            // Only a time's pattern may make several levels of folders.
            let is_unfit = |level: &str| level.is_empty() || level.starts_with('.') || level.contains('\0');
            if folder.split('/').any(is_unfit) || times.is_none() && folder.contains('/') {
                return Err(Error::Invalid(format!("partition column \"{field}\" cannot name a folder \"{folder}\"")));
            }
        }
        paths.append_value(&path);
    }
    Ok(Some(paths.finish()))
}

fn escape(value: &str, path: &mut String) {
    for letter in value.chars() {
        if letter.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(letter) {
            write!(path, "%{:02X}", letter as u32).expect("a string takes any text");
        } else {
            path.push(letter);
        }
    }
}

fn unescape(folder: &str) -> Option<String> {
    let mut pieces = folder.split('%');
    let mut value = pieces.next()?.to_owned();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        value.push(u8::from_str_radix(code, 16).ok().filter(u8::is_ascii)?.into());
        value.push_str(rest);
    }
    Some(value)
}

/// For each partition column that a path tells of, all the values that its rows can have.
pub(crate) type PartitionValues = Vec<(String, Vec<Bounds>)>;

pub(crate) fn partition_values(config: &TableConfig, columns: &[HudiColumn], path: &str) -> PartitionValues {
    let fields = config.partition_fields();
    if !config.partition_paths_hold_values() || path.split('/').count() != fields.len() {
        return Vec::new();
    }
    let read = |(field, folder): (&str, &str)| {
        let data_type = &columns.iter().find(|column| column.name == field)?.data_type;
        let text =
            if config.hive_style_partitioning() { folder.strip_prefix(field)?.strip_prefix('=')? } else { folder };
        let text = if config.escapes_partition_paths() { unescape(text)? } else { text.into() };
        let parse = |text: &str| Value::of(&cast(&StringArray::from(vec![text]), &data_type.arrow()).ok()?, 0);
        let values = match data_type {
            HudiType::String if text == DEFAULT_PARTITION => vec![None, parse(""), parse(&text)],
            _ if text == DEFAULT_PARTITION => vec![None],
            HudiType::String | HudiType::Int | HudiType::Long | HudiType::Boolean | HudiType::Date => {
                vec![Some(parse(&text)?)]
            }
            // Writers spell the other types in different ways.
            _ => return None,
        };
        Some((field.to_owned(), values.into_iter().map(Bounds::exactly).collect()))
    };
    fields.into_iter().zip(path.split('/')).filter_map(read).collect()
}
