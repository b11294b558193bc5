//! The files that a write puts on the timeline. Each schema stands beside the code that follows it.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::InstantTime;
use super::container::{Container, Datum};

pub(super) static COMMIT: LazyLock<Container> = LazyLock::new(|| Container::new(&NewCommit::avro_schema(false)));
pub(super) static REPLACE_COMMIT: LazyLock<Container> = LazyLock::new(|| Container::new(&NewCommit::avro_schema(true)));

/// Counters that are zero for a plain write. Java's readers may not take a null.
const IDLE_COUNTERS: [&str; 10] = [
    "totalWriteErrors",
    "totalLogRecords",
    "totalUpdatedRecordsCompacted",
    "totalLogBlocks",
    "totalCorruptLogBlock",
    "totalRollbackBlocks",
    "totalLogFilesCompacted",
    "totalLogReadTimeMs",
    "totalLogSizeCompacted",
    "numUpdates",
];

pub(crate) struct NewCommit<'a> {
    pub operation: &'a str,
    pub schema: &'a str,
    pub files: &'a [WrittenFile],
    /// For a replacecommit: the file ids that it replaces in each partition.
    pub replaced: Option<HashMap<String, Vec<String>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct WrittenFile {
    pub partition: String,
    pub file_id: String,
    /// From the table's folder.
    pub path: String,
    /// The base instant of the slice that it follows or adds to.
    pub previous: Option<InstantTime>,
    /// For a log file: the name of its slice's base file, which is empty if there is none.
    pub base_file: Option<String>,
    pub writes: u64,
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    pub bytes: u64,
}

impl NewCommit<'_> {
    fn avro_schema(replaces: bool) -> Value {
        let mut fields = vec![
            optional("partitionToWriteStats", map(array(WrittenFile::avro_schema()))),
            optional("compacted", "boolean"),
            optional("extraMetadata", map("string")),
            version(),
            optional("operationType", "string"),
        ];
        fields.extend(replaces.then(|| optional("partitionToReplaceFileIds", map(array("string")))));
        record(if replaces { "HoodieReplaceCommitMetadata" } else { "HoodieCommitMetadata" }, fields)
    }

    /// The completed instant's file.
    pub fn encode(&self) -> Vec<u8> {
        let mut partitions = BTreeMap::<&str, Vec<&WrittenFile>>::new();
        self.files.iter().for_each(|file| partitions.entry(&file.partition).or_default().push(file));
        let mut datum = Datum::default();
        datum.some().items(partitions, |datum, (path, files)| datum.string(path).items(files, WrittenFile::encode));
        datum.some().boolean(false);
        datum.some().items([self.schema], |datum, schema| datum.string("schema").string(schema));
        datum.long(0).long(1);
        datum.some().string(self.operation);
        let Some(replaced) = &self.replaced else { return COMMIT.encode(&datum) };
        datum.some().items(replaced, |datum, (path, ids)| datum.string(path).items(ids, |datum, id| datum.string(id)));
        REPLACE_COMMIT.encode(&datum)
    }
}

impl WrittenFile {
    fn avro_schema() -> Value {
        let texts = ["fileId", "path", "prevCommit", "partitionPath"];
        let counters =
            ["numWrites", "numInserts", "numUpdateWrites", "numDeletes", "totalWriteBytes", "fileSizeInBytes"];
        let mut fields = Vec::from(texts.map(|name| optional(name, "string")));
        fields.extend(counters.into_iter().chain(IDLE_COUNTERS).map(|name| optional(name, "long")));
        fields.extend([
            optional("logVersion", "int"),
            optional("logOffset", "long"),
            optional("baseFile", "string"),
            optional("logFiles", array("string")),
        ]);
        record("HoodieWriteStat", fields)
    }

    fn encode<'a>(datum: &'a mut Datum, file: &Self) -> &'a mut Datum {
        let previous = file.previous.map_or("null".into(), |time| time.to_string());
        for text in [&file.file_id, &file.path, &previous, &file.partition] {
            datum.some().string(text);
        }
        let counters = [file.writes, file.inserts, file.updates, file.deletes, file.bytes, file.bytes];
        for count in counters.into_iter().chain(IDLE_COUNTERS.map(|_| 0)) {
            datum.some().long(count);
        }
        let name = file.path.rsplit('/').next().unwrap_or_default();
        let Some(log_version) = super::DataFileName::parse(name).and_then(|name| name.log_version) else {
            return datum.null().null().null().null();
        };
        datum.some().long(log_version.into());
        datum.some().long(0);
        datum.some().string(file.base_file.as_deref().unwrap_or_default());
        datum.some().items([name], Datum::string)
    }
}

/// The requested file of a replacecommit that is no clustering.
pub(crate) fn requested_replace() -> Vec<u8> {
    static REQUESTED: LazyLock<Container> = LazyLock::new(|| {
        let fields = vec![optional("operationType", "string"), optional("extraMetadata", map("string")), version()];
        Container::new(&record("HoodieRequestedReplaceMetadata", fields))
    });
    REQUESTED.encode(Datum::default().null().null().long(0).long(1))
}

fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "namespace": "org.apache.hudi.avro.model", "fields": fields})
}

fn optional(name: &str, data_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", data_type.into()], "default": null})
}

fn version() -> Value {
    json!({"name": "version", "type": ["int", "null"], "default": 1})
}

fn map(values: impl Into<Value>) -> Value {
    json!({"type": "map", "values": values.into()})
}

fn array(items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into()})
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::container::decode;
    use super::*;

    #[test]
    fn a_general_avro_reader_finds_what_was_written_and_so_does_the_quick_one() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..40u64 {
            let mut file = |number: u64| WrittenFile {
                partition: format!("é={}", number % 3),
                file_id: format!("f{number}"),
                path: ["p/f_0-0-0_20260101000000000.parquet", "p/.f_20260101000000000.log.7_0-0-0"]
                    [number as usize % 2]
                    .into(),
                previous: InstantTime::parse("20250101000000000").filter(|_| number > 2),
                base_file: None,
                writes: random.random::<u64>() >> random.random_range(1..64),
                inserts: 1,
                updates: 2,
                deletes: 3,
                bytes: 4,
            };
            let files: Vec<WrittenFile> = (0..round % 7).map(&mut file).collect();
            let replaced =
                (round % 2 == 0).then(|| HashMap::from([("a".into(), vec!["x".into()]), ("".into(), vec![])]));
            let bytes =
                NewCommit { operation: "UPSERT", schema: "{}", files: &files, replaced: replaced.clone() }.encode();
            let read: Value = decode(&bytes, "", &[]).unwrap();
            assert_eq!(read, decode::<Value>(&bytes, "", &[&COMMIT, &REPLACE_COMMIT]).unwrap());
            assert_eq!(read["partitionToReplaceFileIds"], json!(replaced));
            assert_eq!((&read["operationType"], &read["version"]), (&json!("UPSERT"), &json!(1)));
            for (number, file) in files.iter().enumerate() {
                let stat = &read["partitionToWriteStats"][&file.partition][number / 3];
                assert_eq!((&stat["numWrites"], &stat["numDeletes"]), (&json!(file.writes), &json!(3)));
                assert_eq!(stat["logVersion"], json!((number % 2 == 1).then_some(7)));
            }
        }
        assert_eq!(decode::<Value>(&requested_replace(), "", &[]).unwrap()["version"], 1);
    }
}
