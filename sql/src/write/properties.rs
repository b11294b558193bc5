//! What `TBLPROPERTIES` and `OPTIONS` ask for. A key that would have no effect is refused: it may be a misspelt one.

use std::collections::HashMap;

use lakewire_catalog::{Column, TableRequest};
use lakewire_table::TableType;

use crate::dialect::CreateTable;
use crate::session::is_hudi_tuning;
use crate::{Error, Result, SqlState};

/// Each property, with its other spellings.
const PROPERTIES: [(&str, &[&str]); 4] = [
    ("type", &["hoodie.table.type", "hoodie.datasource.write.table.type"]),
    ("primaryKey", &["hoodie.table.recordkey.fields", "hoodie.datasource.write.recordkey.field"]),
    (
        "orderingFields",
        &["preCombineField", "hoodie.table.ordering.fields", "hoodie.datasource.write.precombine.field"],
    ),
    ("recordMergeMode", &["hoodie.record.merge.mode", "hoodie.write.record.merge.mode"]),
];

/// Properties that every new table has, which may be asked for.
const FIXED: [(&str, &str); 6] = [
    ("hoodie.datasource.write.hive_style_partitioning", "true"),
    ("hoodie.datasource.write.partitionpath.urlencode", "true"),
    ("hoodie.populate.meta.fields", "true"),
    ("hoodie.table.base.file.format", "parquet"),
    ("hoodie.table.version", "9"),
    ("hoodie.write.table.version", "9"),
];

pub(super) fn table_request(create: &CreateTable, columns: Vec<Column>) -> Result<TableRequest> {
    let invalid = |message: String| SqlState::INVALID_PARAMETER_VALUE.error(message);
    let mut given = HashMap::new();
    for (key, value) in &create.properties {
        let is_key = |spelling: &str| spelling.eq_ignore_ascii_case(key);
        if let Some((name, _)) =
            PROPERTIES.iter().find(|(name, others)| is_key(name) || others.iter().copied().any(is_key))
        {
            if given.insert(*name, value.as_str()).is_some_and(|earlier| earlier != value) {
                return Err(invalid(format!("table property {name} is given two values")));
            }
        } else if !is_hudi_tuning(key, value)
            && !FIXED.iter().any(|(name, fixed)| is_key(name) && fixed.eq_ignore_ascii_case(value))
        {
            let known = PROPERTIES.map(|(name, _)| name).join(", ");
            return Err(Error::unsupported(format!("table property {key} = '{value}'"))
                .with_hint(format!("The properties are {known}.")));
        }
    }
    // Spark matches these names in any case, while an unquoted column's name has been folded.
    let column_list = |property: &str| -> Vec<String> {
        let spelt = |name: &str| {
            let exact = columns.iter().find(|column| column.name == name);
            let found = exact.or_else(|| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)));
            found.map_or(name, |column| &column.name).to_owned()
        };
        given.get(property).into_iter().flat_map(|list| list.split(',')).map(|name| spelt(name.trim())).collect()
    };
    let (record_key, ordering) = (column_list("primaryKey"), column_list("orderingFields"));
    let table_type = match given.get("type").map(|value| value.to_lowercase()).as_deref() {
        Some("cow" | "copy_on_write") => TableType::CopyOnWrite,
        Some("mor" | "merge_on_read") => TableType::MergeOnRead,
        None if create.using_hudi => TableType::CopyOnWrite,
        None => TableType::MergeOnRead,
        Some(other) => return Err(invalid(format!("table property type must be 'cow' or 'mor', not '{other}'"))),
    };
    let event_time_ordering = match given.get("recordMergeMode").map(|value| value.to_uppercase()).as_deref() {
        Some("EVENT_TIME_ORDERING") => true,
        Some("COMMIT_TIME_ORDERING") => false,
        None => !ordering.is_empty(),
        Some(other) => return Err(Error::unsupported(format!("recordMergeMode {other}"))),
    };
    let (partitioned_by, location) = (create.partitioned_by.clone(), create.location.clone());
    let definition = lakewire_catalog::Definition::new(&columns, create.using_hudi)?;
    Ok(TableRequest { definition, table_type, record_key, partitioned_by, ordering, event_time_ordering, location })
}
