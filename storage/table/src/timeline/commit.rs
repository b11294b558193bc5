//! The record in a completed instant's file: which files the commit wrote and replaced, and its schema.

use std::collections::HashMap;

use serde::Deserialize;

use super::new_commit::{COMMIT, REPLACE_COMMIT};
use super::{Layout, container};
use crate::{Error, Result};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileStat {
    /// From the table's folder. Some writers report a file group that got no file.
    pub path: Option<String>,
    /// The text `null` for a new file group.
    pub prev_commit: Option<String>,
    pub num_writes: Option<i64>,
    pub num_inserts: Option<i64>,
    pub num_update_writes: Option<i64>,
    pub num_deletes: Option<i64>,
    pub total_write_bytes: Option<i64>,
    pub total_write_errors: Option<i64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommitMetadata {
    pub partition_to_write_stats: Option<HashMap<String, Vec<FileStat>>>,
    pub partition_to_replace_file_ids: Option<HashMap<String, Vec<String>>>,
    pub extra_metadata: Option<HashMap<String, String>>,
    pub operation_type: Option<String>,
}

impl CommitMetadata {
    pub fn extra(&self, key: &str) -> Option<&str> {
        self.extra_metadata.as_ref()?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether it only moved rows.
    pub fn is_table_service(&self) -> bool {
        matches!(self.operation_type.as_deref(), Some("COMPACT" | "CLUSTER" | "INDEX" | "LOG_COMPACT"))
    }

    /// The table's schema as of this commit. Table services may have run on an older one.
    pub fn schema(&self) -> Option<&str> {
        self.extra("schema").filter(|schema| !self.is_table_service() && *schema != "\"null\"")
    }

    pub fn decode(bytes: &[u8], path: &str, layout: Layout) -> Result<Self> {
        match layout {
            Layout::V1 => serde_json::from_slice(bytes).map_err(|cause| Error::damaged(path, cause)),
            Layout::V2 => container::decode(bytes, path, &[&COMMIT, &REPLACE_COMMIT]),
        }
    }

    /// Each with its partition.
    pub fn files(&self) -> impl Iterator<Item = (&str, &FileStat)> {
        let partitions = self.partition_to_write_stats.iter().flatten();
        partitions.flat_map(|(partition, files)| files.iter().map(move |file| (partition.as_str(), file)))
    }

    /// Partitions and file ids.
    pub fn replaced_groups(&self) -> impl Iterator<Item = (&str, &str)> {
        let partitions = self.partition_to_replace_file_ids.iter().flatten();
        partitions.flat_map(|(partition, ids)| ids.iter().map(move |id| (partition.as_str(), id.as_str())))
    }
}
