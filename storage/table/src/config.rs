//! `.hoodie/hoodie.properties`, and the one gate that refuses tables which we cannot read or write.

use std::collections::BTreeMap;
use std::fmt::Write;

use arrow::array::new_empty_array;

use crate::timestamp_paths::{TIMESTAMP_KEY_PREFIX, TimestampPaths};
use crate::{Error, HudiColumn, HudiType, Result, Store, avro};

/// The one that we write.
const TABLE_VERSION: &str = "9";
const READABLE_VERSIONS: [&str; 3] = ["6", "8", TABLE_VERSION];

/// Hudi's standard payload classes, by which tables before version 9 name their way of merging: whether each orders
/// by event time, and whether it keeps old values where the new row has defaults.
const PAYLOADS: [(&str, bool, bool); 5] = [
    ("org.apache.hudi.common.model.OverwriteWithLatestAvroPayload", false, false),
    ("org.apache.hudi.common.model.DefaultHoodieRecordPayload", true, false),
    ("org.apache.hudi.common.model.EventTimeAvroPayload", true, false),
    ("org.apache.hudi.common.model.OverwriteNonDefaultsWithLatestAvroPayload", false, true),
    ("org.apache.hudi.common.model.PartialUpdateAvroPayload", true, true),
];
/// The merge strategies that leave it to the payload class, to event time and to commit time.
const MERGE_STRATEGIES: [&str; 3] = [
    "00000000-0000-0000-0000-000000000000",
    "eeb8d96f-b1e4-49fd-bbf8-28ac514178e5",
    "ce9acb64-bde0-424c-9b91-f6ebba25356d",
];

/// Which values of a row's winning version give way to those of the losing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartialUpdate<'a> {
    /// NULL, or the default that the Avro schema gives.
    IgnoreDefaults,
    /// Text or bytes equal to this marker.
    FillUnavailable(&'a str),
}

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
    /// The settings of the timestamp key generator, without their prefix. With none, partitions are plain values.
    pub timestamp_keys: BTreeMap<String, String>,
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
        if self.timestamp_keys.is_empty() {
            return Ok(());
        }
        let ([field], 0 | 1) = (self.partition_fields.as_slice(), self.record_key_fields.len()) else {
            return Err(Error::Invalid("timestamp keys need one partition column, and at most one key column".into()));
        };
        let column = self.columns.iter().find(|column| column.name == *field).expect("checked above");
        TimestampPaths::new(&self.timestamp_keys)?.spell(field, &new_empty_array(&column.data_type.arrow())).map(drop)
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
            _ if !spec.timestamp_keys.is_empty() => "TIMESTAMP",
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
        let timestamp_keys = spec.timestamp_keys.iter();
        let timestamp_keys =
            timestamp_keys.map(|(key, value)| (format!("{TIMESTAMP_KEY_PREFIX}{key}"), value.trim().into()));
        let properties = properties.into_iter().chain(timestamp_keys).filter(|(_, value)| !value.is_empty()).collect();
        Self { path: Self::path(folder), properties }
    }

    /// Java's `Properties` text. Our values are printable ASCII and trimmed, so only punctuation needs escaping.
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
        config.require("reading", "table.version", &READABLE_VERSIONS)?;
        config.require("reading", "table.type", &["COPY_ON_WRITE", "MERGE_ON_READ"])?;
        config.require("reading", "table.format", &["native"])?;
        config.require("reading", "table.base.file.format", &["PARQUET"])?;
        config.require("reading", "table.multiple.base.file.formats.enable", &["false"])?;
        config.require("reading", "table.log.file.format", &["HOODIE_LOG"])?;
        config.require("reading", "timeline.layout.version", &[if config.table_version() == 6 { "1" } else { "2" }])?;
        config.require("reading", "timeline.history.path", &["history"])?;
        config.require("reading", "timeline.path", &["timeline"])?;
        config.require("reading", "datasource.write.drop.partition.columns", &["false"])?;
        config.require("reading", "bootstrap.base.path", &[])?;
        // A copy-on-write table was merged by its writers.
        if config.table_type() == TableType::MergeOnRead {
            config.check_merging("reading")?;
        }
        Ok(config)
    }

    pub fn check_writable(&self) -> Result<()> {
        let require = |key, values| self.require("writing to", key, values);
        require("table.version", &[TABLE_VERSION])?;
        // A commit that skipped the metadata table would be invisible to other engines.
        for key in ["table.metadata.partitions", "table.metadata.partitions.inflight"] {
            self.require("writing to", key, &[]).map_err(|_| self.refusal("writing to", "a metadata table, ", key))?;
        }
        self.check_merging("writing to")?;
        // Other engines would read a value set to NULL as one left unchanged.
        require("table.partial.update.mode", &["NONE"])?;
        if self.partial_update().is_some() {
            require("compaction.payload.class", &[])?;
        }
        require("table.cdc.enabled", &["false"])?;
        require("populate.meta.fields", &["true"])?;
        require("datasource.write.slash.separated.date.partitioning", &["false"])?;
        if self.key_generator().is_none() {
            require("table.keygenerator.class", &[])?;
            require("table.keygenerator.type", &[])?;
        }
        self.timestamp_paths().map(drop)
    }

    /// Refuses the ways of merging that need Java code.
    fn check_merging(&self, action: &str) -> Result<()> {
        if self.payload().is_none() {
            self.require(action, "record.merge.mode", &["COMMIT_TIME_ORDERING", "EVENT_TIME_ORDERING"])?;
            self.require(action, "compaction.payload.class", &[])?;
        }
        self.require(action, "record.merge.strategy.id", &MERGE_STRATEGIES)?;
        self.require(action, "compaction.record.merger.strategy", &MERGE_STRATEGIES)?;
        self.require(action, "table.partial.update.mode", &["NONE", "IGNORE_DEFAULTS", "FILL_UNAVAILABLE"])?;
        self.require(action, "record.merge.property.hoodie.payload.delete.field", &[])
    }

    fn refusal(&self, action: &str, feature: &str, key: &str) -> Error {
        let (value, path) = (self.get(key).unwrap_or_default(), &self.path);
        Error::Unsupported(format!("{action} a table with {feature}hoodie.{key} = {value} in \"{path}\""))
    }

    /// Passes if the property is absent or has one of the values.
    fn require(&self, action: &str, key: &str, values: &[&str]) -> Result<()> {
        match self.get(key) {
            Some(value) if !values.iter().any(|known| known.eq_ignore_ascii_case(value)) => {
                Err(self.refusal(action, "", key))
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

    /// 6, 8 or 9.
    pub fn table_version(&self) -> u8 {
        self.get("table.version").and_then(|version| version.parse().ok()).expect("checked on load")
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
        // The CUSTOM key generator spells them `field:kind`.
        let fields = self.list("table.partition.fields").into_iter();
        fields.map(|field| field.split_once(':').map_or(field, |(name, _)| name)).collect()
    }

    pub fn ordering_fields(&self) -> Vec<&str> {
        let key = "table.ordering.fields";
        self.list(if self.get(key).is_some() { key } else { "table.precombine.field" })
    }

    fn payload(&self) -> Option<(&str, bool, bool)> {
        let class = self.get("compaction.payload.class")?;
        PAYLOADS.into_iter().find(|(known, ..)| *known == class)
    }

    /// Whether the ordering fields, rather than the order of commits, decide between versions of a row.
    pub fn event_time_ordering(&self) -> bool {
        let asked = self.is("record.merge.mode", "EVENT_TIME_ORDERING")
            || !self.is("record.merge.mode", "COMMIT_TIME_ORDERING")
                && self.payload().is_none_or(|(_, event_time, _)| event_time);
        asked && !self.ordering_fields().is_empty()
    }

    pub fn partial_update(&self) -> Option<PartialUpdate<'_>> {
        if self.is("table.partial.update.mode", "FILL_UNAVAILABLE") {
            let marker = self.get("record.merge.property.hoodie.write.partial.update.unavailable.value");
            return Some(PartialUpdate::FillUnavailable(marker.unwrap_or("__debezium_unavailable_value")));
        }
        let ignores_defaults = self.is("table.partial.update.mode", "IGNORE_DEFAULTS")
            || self.payload().is_some_and(|(.., ignores_defaults)| ignores_defaults);
        ignores_defaults.then_some(PartialUpdate::IgnoreDefaults)
    }

    /// Otherwise its times are in the zone of whoever wrote them.
    pub fn timeline_is_utc(&self) -> bool {
        self.is("table.timeline.timezone", "UTC")
    }

    pub fn has_meta_fields(&self) -> bool {
        !self.is("populate.meta.fields", "false")
    }

    /// The type of the key generator, if it is a standard one. Older tables name its class.
    fn key_generator(&self) -> Option<&'static str> {
        let kinds = [
            ("SIMPLE", "Simple"),
            ("COMPLEX", "Complex"),
            ("NON_PARTITION", "Nonpartitioned"),
            ("TIMESTAMP", "TimestampBased"),
        ];
        let found = kinds.into_iter().find(|(kind, class)| match self.get("table.keygenerator.class") {
            Some(named) => named
                .strip_prefix("org.apache.hudi.keygen.")
                .and_then(|named| named.strip_prefix(class))
                .is_some_and(|rest| rest == "KeyGenerator" || rest == "AvroKeyGenerator"),
            None => self.get("table.keygenerator.type").is_some_and(|named| named.trim_end_matches("_AVRO") == *kind),
        });
        found.map(|(kind, _)| kind)
    }

    /// `None` unless the table has the timestamp key generator.
    pub fn timestamp_paths(&self) -> Result<Option<TimestampPaths>> {
        if self.key_generator() != Some("TIMESTAMP") {
            return Ok(None);
        }
        let settings = self.properties.iter().filter_map(|(key, value)| {
            let older = || key.strip_prefix("hoodie.deltastreamer.keygen.timebased.");
            Some((key.strip_prefix(TIMESTAMP_KEY_PREFIX).or_else(older)?.into(), value.clone()))
        });
        TimestampPaths::new(&settings.collect()).map(Some)
    }

    pub fn names_fields_in_keys(&self) -> bool {
        self.record_key_fields().len() > 1 || self.key_generator() == Some("COMPLEX")
    }

    /// False where a key generator derives the path, as from a timestamp.
    pub fn partition_paths_hold_values(&self) -> bool {
        matches!(self.key_generator(), Some("SIMPLE" | "COMPLEX"))
    }

    pub fn hive_style_partitioning(&self) -> bool {
        self.is("datasource.write.hive_style_partitioning", "true")
    }

    pub fn escapes_partition_paths(&self) -> bool {
        self.is("datasource.write.partitionpath.urlencode", "true")
    }
}
