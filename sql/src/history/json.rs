//! Rows as JSON objects. A value that JSON has no type for is a string of its text, with times in UTC.

use arrow::array::{ArrayRef, AsArray};
use lakewire_catalog::{Column, SqlType};
use serde_json::Value;

use crate::Result;
use crate::values::format_column;

pub(super) fn objects(columns: &[Column], arrays: &[ArrayRef]) -> Result<Vec<String>> {
    let mut objects = vec![String::new(); arrays.first().map_or(0, |array| array.len())];
    for (column, array) in columns.iter().zip(arrays) {
        let name = Value::from(column.name.as_str()).to_string();
        for (object, value) in objects.iter_mut().zip(values(array, &column.data_type)?) {
            let opening = if object.is_empty() { "{" } else { "," };
            object.extend([opening, &name, ":", &value]);
        }
    }
    Ok(objects.into_iter().map(|object| object + "}").collect())
}

fn values(array: &ArrayRef, data_type: &SqlType) -> Result<Vec<String>> {
    use SqlType::*;
    if let Array(element) = data_type {
        let list = |list: Option<ArrayRef>| match list {
            Some(list) => Ok(format!("[{}]", values(&list, element)?.join(","))),
            None => Ok("null".into()),
        };
        return array.as_list::<i32>().iter().map(list).collect();
    }
    let value = |text: Option<&str>| match (text, data_type) {
        (None, _) => "null".into(),
        (Some(text), Boolean) => (text == "t").to_string(),
        (Some(text), Json | Jsonb) => text.into(),
        // NaN and Infinity are no numbers in JSON.
        (Some(text), TinyInt | SmallInt | Integer | BigInt | Real | Double | Numeric(_) | Vector(_))
            if !text.contains(['N', 'I']) =>
        {
            text.into()
        }
        (Some(text), _) => Value::from(text).to_string(),
    };
    Ok(format_column(array, data_type, lakewire_table::UTC.parse()?)?.iter().map(value).collect())
}
