//! `.hoodie/hoodie.properties`, and the one gate that refuses tables which we cannot read or write.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::{Error, HudiColumn, HudiType, Result, Store, avro};

const TABLE_VERSION: &str = "9";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableType {
    CopyOnWrite,
    MergeOnRead,
}

/// What a new table is to be.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub name: String,
    pub table_type: TableType,
    pub columns: Vec<HudiColumn>,
    /// With none, keys are generated.
    pub record_key_fields: Vec<String>,
    pub partition_fields: Vec<String>,
    pub ordering_fields: Vec<String>,
    /// Whether the ordering fields, rather than the order of commits, decide between versions of a row.
    pub event_time_ordering: bool,
}

impl TableSpec {
    pub(crate) fn check(&self) -> Result<()> {
        if self.event_time_ordering && self.ordering_fields.is_empty() {
            return Err(Error::Invalid("EVENT_TIME_ORDERING needs ordering fields".into()));
        }
        let roles = [
            ("record key", &self.record_key_fields),
            ("partition", &self.partition_fields),
            ("ordering", &self.ordering_fields),
        ];
        for (role, fields) in roles {
            for (place, field) in fields.iter().enumerate() {
                let column = self.columns.iter().find(|column| column.name == *field);
                let fault = match column.map(|column| &column.data_type) {
                    None => "does not exist",
                    Some(_) if fields[..place].contains(field) => "is named twice",
                    Some(HudiType::Float | HudiType::Double) if role == "ordering" => continue,
                    Some(data_type) if !crate::keys::can_spell(data_type) => {
                        "must be text, a whole or decimal number, a boolean, a date or a timestamp"
                    }
                    Some(_) => continue,
                };
                return Err(Error::Invalid(format!("{role} column \"{field}\" {fault}")));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TableConfig {
    path: String,
    properties: BTreeMap<String, String>,
}

impl TableConfig {
    pub fn path(folder: &str) -> String {
        format!("{folder}/.hoodie/hoodie.properties")
    }

    pub fn new(folder: &str, spec: &TableSpec) -> Self {
        let name = avro::valid_name(&spec.name);
        let table_type = match spec.table_type {
            TableType::CopyOnWrite => "COPY_ON_WRITE",
            TableType::MergeOnRead => "MERGE_ON_READ",
        };
        let key_generator = match (spec.record_key_fields.len(), spec.partition_fields.len()) {
            (_, 0) => "NON_PARTITION",
            (0 | 1, 1) => "SIMPLE",
            _ => "COMPLEX",
        };
        let merge_mode = if spec.event_time_ordering { "EVENT_TIME_ORDERING" } else { "COMMIT_TIME_ORDERING" };
        let properties = [
            ("table.name", name.as_str()),
            ("table.type", table_type),
            ("table.version", TABLE_VERSION),
            ("table.initial.version", TABLE_VERSION),
            ("table.format", "native"),
            ("table.base.file.format", "PARQUET"),
            ("table.checksum", &crc32fast::hash(format!(".{name}").as_bytes()).to_string()),
            ("table.create.schema", &avro::write_schema(&name, &spec.columns)),
            ("table.recordkey.fields", &spec.record_key_fields.join(",")),
            ("table.partition.fields", &spec.partition_fields.join(",")),
            ("table.ordering.fields", &spec.ordering_fields.join(",")),
            ("table.keygenerator.type", key_generator),
            ("table.timeline.timezone", "UTC"),
            ("timeline.layout.version", "2"),
            ("timeline.path", "timeline"),
            ("timeline.history.path", "history"),
            ("archivelog.folder", "archived"),
            ("record.merge.mode", merge_mode),
            ("populate.meta.fields", "true"),
            ("datasource.write.hive_style_partitioning", "true"),
            ("datasource.write.partitionpath.urlencode", "true"),
            ("datasource.write.drop.partition.columns", "false"),
        ]
        .map(|(key, value)| (format!("hoodie.{key}"), value.to_owned()));
        let properties = properties.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        Self { path: Self::path(folder), properties }
    }

    /// Java's `Properties` text. Our values are printable ASCII with no blanks, so only punctuation needs escaping.
    pub fn encode(&self) -> Vec<u8> {
        let mut text = String::new();
        for (key, value) in &self.properties {
            let escaped = ["\\", ":", "=", "#", "!"]
                .iter()
                .fold(value.clone(), |value, special| value.replace(special, &format!("\\{special}")));
            writeln!(text, "{key}={escaped}").expect("a string takes any text");
        }
        text.into_bytes()
    }

    /// Fails unless we can read the table.
    pub fn load(store: &dyn Store, folder: &str) -> Result<Self> {
        let path = Self::path(folder);
        // Stock Hudi updates the file by deleting it, with a backup in place.
        let bytes = store.get(&path).or_else(|error| store.get(&format!("{path}.backup")).map_err(|_| error))?;
        let properties = java_properties::read(bytes.as_slice()).map_err(|cause| Error::damaged(&path, cause))?;
        let config = Self { path, properties: properties.into_iter().collect() };
        for key in ["table.name", "table.type", "table.version"] {
            config.get(key).ok_or_else(|| Error::damaged(&config.path, format!("it has no hoodie.{key}")))?;
        }
        config.require("reading", "table.version", &[TABLE_VERSION])?;
        config.require("reading", "table.type", &["COPY_ON_WRITE", "MERGE_ON_READ"])?;
        config.require("reading", "table.format", &["native"])?;
        config.require("reading", "table.base.file.format", &["PARQUET"])?;
        config.require("reading", "timeline.path", &["timeline"])?;
        config.require("reading", "datasource.write.drop.partition.columns", &["false"])?;
        config.require("reading", "bootstrap.base.path", &[])?;
        Ok(config)
    }

    pub fn check_writable(&self) -> Result<()> {
        // A commit that skipped the metadata table would be invisible to other engines.
        self.require("writing to", "table.metadata.partitions", &[])?;
        self.require("writing to", "table.metadata.partitions.inflight", &[])?;
        self.require("writing to", "populate.meta.fields", &["true"])?;
        self.require("writing to", "table.keygenerator.class", &[])?;
        self.require("writing to", "table.keygenerator.type", &["SIMPLE", "COMPLEX", "NON_PARTITION"])
    }

    /// Passes if the property is absent or has one of the values.
    fn require(&self, action: &str, key: &str, values: &[&str]) -> Result<()> {
        match self.get(key) {
            Some(value) if !values.iter().any(|known| known.eq_ignore_ascii_case(value)) => {
                Err(Error::Unsupported(format!("{action} a table with hoodie.{key} = {value} in \"{}\"", self.path)))
            }
            _ => Ok(()),
        }
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(&format!("hoodie.{key}")).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).map_or_else(Vec::new, |list| list.split(',').map(str::trim).collect())
    }

    pub fn name(&self) -> &str {
        self.get("table.name").expect("checked on load")
    }

    pub fn table_type(&self) -> TableType {
        if self.is("table.type", "MERGE_ON_READ") { TableType::MergeOnRead } else { TableType::CopyOnWrite }
    }

    /// The schema until a commit holds one.
    pub fn create_schema(&self) -> Result<&str> {
        self.get("table.create.schema").ok_or_else(|| Error::damaged(&self.path, "it has no schema, nor has a commit"))
    }

    pub fn record_key_fields(&self) -> Vec<&str> {
        self.list("table.recordkey.fields")
    }

    pub fn partition_fields(&self) -> Vec<&str> {
        self.list("table.partition.fields")
    }

    pub fn names_fields_in_keys(&self) -> bool {
        self.record_key_fields().len() > 1 || self.is("table.keygenerator.type", "COMPLEX")
    }

    /// False where a key generator derives the path, as from a timestamp.
    pub fn partition_paths_hold_values(&self) -> bool {
        self.is("table.keygenerator.type", "SIMPLE") || self.is("table.keygenerator.type", "COMPLEX")
    }

    pub fn hive_style_partitioning(&self) -> bool {
        self.is("datasource.write.hive_style_partitioning", "true")
    }

    pub fn escapes_partition_paths(&self) -> bool {
        self.is("datasource.write.partitionpath.urlencode", "true")
    }
}
