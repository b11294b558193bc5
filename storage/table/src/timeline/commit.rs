//! The Avro record in a completed instant's file: which files the commit wrote and replaced, and its schema.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::LazyLock;

use apache_avro::types::Value;
use apache_avro::{Reader, Schema, Writer};
use serde::Deserialize;
use serde_json::json;

use crate::{Error, Result};

static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::parse_str(include_str!("commit.avsc")).expect("the schema is valid"));

/// Avro has no checksum, so our commits carry one in the file's header, where other readers pass over it.
const CHECKSUM_KEY: &str = "lakewire.crc32";
/// What stands in the checksum's place while it is computed.
const BLANK_CHECKSUM: &[u8; 8] = b"00000000";

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WriteStat {
    pub file_id: String,
    /// From the table's folder. Some writers report a file group that got no file.
    pub path: Option<String>,
    pub num_writes: Option<u64>,
    pub file_size_in_bytes: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommitMetadata {
    pub partition_to_write_stats: Option<HashMap<String, Vec<WriteStat>>>,
    pub partition_to_replace_file_ids: Option<HashMap<String, Vec<String>>>,
    pub extra_metadata: Option<HashMap<String, String>>,
    pub operation_type: Option<String>,
}

impl CommitMetadata {
    pub fn extra(&self, key: &str) -> Option<&str> {
        self.extra_metadata.as_ref()?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The table's schema as of this commit. Table services may have run on an older one.
    pub fn schema(&self) -> Option<&str> {
        let is_service =
            matches!(self.operation_type.as_deref(), Some("COMPACT" | "CLUSTER" | "INDEX" | "LOG_COMPACT"));
        self.extra("schema").filter(|schema| !is_service && *schema != "\"null\"")
    }

    /// The file of a commit that made these new file groups.
    pub fn encode_insert(files: &HashMap<String, Vec<WriteStat>>, schema: &str) -> Vec<u8> {
        let describe = |partition: &str, file: &WriteStat| {
            json!({
                "fileId": file.file_id, "path": file.path, "partitionPath": partition, "prevCommit": "null",
                "numWrites": file.num_writes, "numInserts": file.num_writes,
                "totalWriteBytes": file.file_size_in_bytes, "fileSizeInBytes": file.file_size_in_bytes,
                "numDeletes": 0, "numUpdateWrites": 0, "numUpdates": 0, "totalWriteErrors": 0,
                "totalLogRecords": 0, "totalLogBlocks": 0, "totalCorruptLogBlock": 0, "totalRollbackBlocks": 0,
                "totalUpdatedRecordsCompacted": 0, "totalLogFilesCompacted": 0, "totalLogReadTimeMs": 0,
                "totalLogSizeCompacted": 0,
            })
        };
        let stats: HashMap<_, Vec<_>> = files
            .iter()
            .map(|(partition, files)| (partition, files.iter().map(|file| describe(partition, file)).collect()))
            .collect();
        let record = json!({
            "partitionToWriteStats": stats, "compacted": false, "extraMetadata": {"schema": schema},
            "version": 1, "operationType": "INSERT",
        });
        let encode = || {
            let mut writer = Writer::new(&SCHEMA, Vec::new())?;
            writer.add_user_metadata(CHECKSUM_KEY.into(), BLANK_CHECKSUM)?;
            writer.append_value(Value::try_from(record)?.resolve(&SCHEMA)?)?;
            writer.into_inner()
        };
        let mut bytes = encode().expect("the record fits its schema");
        let (place, checksum) = checksum(&bytes).expect("the header has the key");
        bytes[place].copy_from_slice(checksum.as_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8], path: &str) -> Result<Self> {
        if checksum(bytes).is_some_and(|(place, checksum)| bytes[place] != *checksum.as_bytes()) {
            return Err(Error::damaged(path, "its checksum does not match"));
        }
        let decode = || -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
            let record = Reader::new(bytes)?.next().ok_or("it holds no record")??;
            Ok(serde_json::from_value(record.try_into()?)?)
        };
        catch_unwind(decode)
            .unwrap_or_else(|_| Err("it is not Avro".into()))
            .map_err(|cause| Error::damaged(path, cause))
    }
}

/// Where a file of ours keeps its checksum, and what that should be.
fn checksum(bytes: &[u8]) -> Option<(Range<usize>, String)> {
    // The length of the value, eight as Avro spells it, follows the key.
    let marker = [CHECKSUM_KEY.as_bytes(), &[16]].concat();
    let start = bytes.windows(marker.len()).position(|window| window == marker)? + marker.len();
    let end = start + BLANK_CHECKSUM.len();
    let mut hasher = crc32fast::Hasher::new();
    [&bytes[..start], BLANK_CHECKSUM, bytes.get(end..)?].into_iter().for_each(|part| hasher.update(part));
    Some((start..end, format!("{:08x}", hasher.finalize())))
}
