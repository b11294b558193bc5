//! What `TBLPROPERTIES` and `OPTIONS` ask for. A key that would have no effect is refused: it may be a misspelt one.

use std::collections::{BTreeMap, HashMap};

use lakewire_catalog::{Definition, TableRequest};
use lakewire_table::{TIMESTAMP_KEY_PREFIX, TableType, can_spell};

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

/// Properties that the definition keeps, with the values that each may have.
const KEPT: [(&str, &[&str]); 3] = [
    ("hoodie.spark.sql.insert.into.operation", &["insert", "bulk_insert", "upsert"]),
    ("hoodie.datasource.overwrite.mode", &["static", "dynamic"]),
    // The change feed is worked out from the data files, so every table has one.
    ("hoodie.table.cdc.enabled", &["true", "false"]),
];

fn invalid(message: String) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

/// The name of a property that goes into `hoodie.properties`.
fn lasting_name(key: &str) -> Option<&'static str> {
    let is_key = |spelling: &str| spelling.eq_ignore_ascii_case(key);
    PROPERTIES.iter().find(|(name, others)| is_key(name) || others.iter().copied().any(is_key)).map(|(name, _)| *name)
}

fn check_changeable(key: &str) -> Result<()> {
    lasting_name(key).map_or(Ok(()), |name| Err(Error::unsupported(format!("changing table property {name}"))))
}

pub(super) fn set(definition: &mut Definition, key: &str, value: &str) -> Result<()> {
    check_changeable(key)?;
    if let Some((name, values)) = KEPT.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
        if !values.contains(&value.to_lowercase().as_str()) {
            return Err(invalid(format!("table property {name} must be one of {}, not '{value}'", values.join(", "))));
        }
        definition.set_property(name, Some(value.to_lowercase()));
    } else if is_hudi_tuning(key, value) {
        definition.set_property(key, Some(value.into()));
    } else if !FIXED.iter().any(|(name, fixed)| name.eq_ignore_ascii_case(key) && fixed.eq_ignore_ascii_case(value)) {
        let known = PROPERTIES.iter().chain(&KEPT).map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let refusal = Error::unsupported(format!("table property {key} = '{value}'"));
        return Err(refusal.with_hint(format!("The properties are {known}.")));
    }
    Ok(())
}

pub(super) fn unset(definition: &mut Definition, key: &str, if_exists: bool) -> Result<()> {
    check_changeable(key)?;
    if FIXED.iter().any(|(name, _)| name.eq_ignore_ascii_case(key)) {
        return Err(Error::unsupported(format!("changing table property {key}")));
    } else if definition.property(key).is_none() && !if_exists {
        return Err(SqlState::UNDEFINED_OBJECT.error(format!("table property {key} is not set")));
    }
    definition.set_property(key, None);
    Ok(())
}

/// The generator's settings are enough to choose it, but Spark wants it named as well.
fn names_timestamp_keys(key: &str, value: &str) -> bool {
    match key.strip_prefix("hoodie.table.").or(key.strip_prefix("hoodie.datasource.write.")) {
        Some("keygenerator.class") => value == "org.apache.hudi.keygen.TimestampBasedKeyGenerator",
        Some("keygenerator.type") => value.eq_ignore_ascii_case("TIMESTAMP"),
        _ => false,
    }
}

pub(super) fn table_request(create: &CreateTable, mut definition: Definition) -> Result<TableRequest> {
    let mut given = HashMap::new();
    let timestamp_keys: BTreeMap<_, _> = (create.properties.iter())
        .filter_map(|(key, value)| Some((key.strip_prefix(TIMESTAMP_KEY_PREFIX)?.to_owned(), value.clone())))
        .collect();
    for (key, value) in &create.properties {
        if key.starts_with(TIMESTAMP_KEY_PREFIX) || !timestamp_keys.is_empty() && names_timestamp_keys(key, value) {
            continue;
        }
        match lasting_name(key) {
            Some(name) if given.insert(name, value.as_str()).is_some_and(|earlier| earlier != value) => {
                return Err(invalid(format!("table property {name} is given two values")));
            }
            Some(_) => {}
            None => set(&mut definition, key, value)?,
        }
    }
    // Spark matches these names in any case, while an unquoted column's name has been folded.
    let column_list = |property: &str| -> Vec<String> {
        let spelt = |name: &str| {
            let exact = definition.columns().find(|column| column.name == name);
            let found = exact.or_else(|| definition.columns().find(|column| column.name.eq_ignore_ascii_case(name)));
            found.map_or(name, |column| &column.name).to_owned()
        };
        given.get(property).into_iter().flat_map(|list| list.split(',')).map(|name| spelt(name.trim())).collect()
    };
    let (mut record_key, ordering) = (column_list("primaryKey"), column_list("orderingFields"));
    if let Some(key) = definition.primary_key().filter(|_| record_key.is_empty()) {
        let columns: Vec<_> = definition.places_in(key).into_iter().map(|place| definition.column(place)).collect();
        if columns.iter().all(|column| can_spell(&column.data_type.hudi())) {
            record_key = columns.into_iter().map(|column| column.name.clone()).collect();
        }
    }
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
    Ok(TableRequest {
        definition,
        table_type,
        record_key,
        partitioned_by,
        ordering,
        event_time_ordering,
        timestamp_keys,
        location,
    })
}
