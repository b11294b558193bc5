//! Instants that have left the active timeline: Parquet files in `timeline/history`, listed by a manifest.

use std::collections::HashMap;
use std::panic::catch_unwind;

use arrow::array::{AsArray, RecordBatch};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde::Deserialize;

use super::{Action, CommitMetadata, Instant, InstantTime, Layout, Timeline};
use crate::{Error, Result, Store};

const COLUMNS: [&str; 4] = ["instantTime", "completionTime", "action", "metadata"];

#[derive(Deserialize)]
struct Manifest {
    files: Vec<ManifestEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManifestEntry {
    file_name: String,
}

pub fn exists(store: &dyn Store, table_folder: &str, layout: Layout) -> Result<bool> {
    Ok(match layout {
        Layout::V1 => {
            let entries = store.list(&format!("{table_folder}/.hoodie/archived"))?;
            entries.iter().any(|entry| entry.name.starts_with(".commits_.archive"))
        }
        Layout::V2 => !files(store, table_folder)?.is_empty(),
    })
}

/// Those of the second layout, in no order.
pub fn instants(store: &dyn Store, table_folder: &str) -> Result<Vec<Instant>> {
    Ok(read(store, table_folder, &COLUMNS[..3])?.into_iter().map(|(instant, _)| instant).collect())
}

/// The same, with the metadata of each write.
pub fn commits(store: &dyn Store, table_folder: &str) -> Result<Vec<(Instant, Option<CommitMetadata>)>> {
    read(store, table_folder, &COLUMNS)
}

/// When writes completed, archived ones too.
pub struct Completions<'a> {
    timeline: &'a Timeline,
    archived: HashMap<InstantTime, Option<InstantTime>>,
}

impl<'a> Completions<'a> {
    pub fn active(timeline: &'a Timeline) -> Self {
        Self { timeline, archived: HashMap::new() }
    }

    pub fn load(store: &dyn Store, table_folder: &str, timeline: &'a Timeline) -> Result<Self> {
        let archived = instants(store, table_folder)?.into_iter().map(|instant| (instant.requested, instant.completed));
        Ok(Self { timeline, archived: archived.collect() })
    }

    /// A write that is not known is taken to have completed at once.
    pub fn of(&self, requested: InstantTime) -> InstantTime {
        let active = self.timeline.get(requested).and_then(|instant| instant.completed);
        active.or_else(|| *self.archived.get(&requested)?).unwrap_or(requested)
    }
}

fn files(store: &dyn Store, table_folder: &str) -> Result<Vec<String>> {
    let folder = format!("{}/history", Timeline::folder(table_folder));
    let path = format!("{folder}/_version_");
    let version = match store.get(&path) {
        Err(error) if error.is_not_found() => return Ok(Vec::new()),
        bytes => {
            String::from_utf8_lossy(&bytes?).trim().parse::<u64>().map_err(|cause| Error::damaged(&path, cause))?
        }
    };
    let path = format!("{folder}/manifest_{version}");
    let manifest: Manifest =
        serde_json::from_slice(&store.get(&path)?).map_err(|cause| Error::damaged(&path, cause))?;
    let locate = |ManifestEntry { file_name }| match file_name.contains('/') {
        true => Err(Error::damaged(&path, format!("it names \"{file_name}\", outside its folder"))),
        false => Ok(format!("{folder}/{file_name}")),
    };
    manifest.files.into_iter().map(locate).collect()
}

fn read(store: &dyn Store, table_folder: &str, columns: &[&str]) -> Result<Vec<(Instant, Option<CommitMetadata>)>> {
    let mut instants = Vec::new();
    for path in files(store, table_folder)? {
        let bytes = Bytes::from(store.get(&path)?);
        let decode = || -> Result<Vec<RecordBatch>, Box<dyn std::error::Error + Send + Sync>> {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?;
            let wanted = ProjectionMask::columns(reader.parquet_schema(), columns.iter().copied());
            Ok(reader.with_projection(wanted).build()?.collect::<Result<_, _>>()?)
        };
        let batches =
            catch_unwind(std::panic::AssertUnwindSafe(decode)).unwrap_or_else(|_| Err("it is not Parquet".into()));
        for batch in batches.map_err(|cause| Error::damaged(&path, cause))? {
            for row in 0..batch.num_rows() {
                let instant =
                    instant(&batch, row).ok_or_else(|| Error::damaged(&path, "it holds an unknown instant"))?;
                let metadata = batch.column_by_name(COLUMNS[3]).and_then(|column| column.as_binary_opt::<i32>());
                let metadata = metadata.map(|column| column.value(row)).filter(|bytes| !bytes.is_empty());
                // An upgrade brings along the JSON of the first layout.
                let layout = |bytes: &[u8]| if bytes[0] == b'{' { Layout::V1 } else { Layout::V2 };
                let commit = metadata.filter(|_| instant.action.is_write());
                let commit = commit.map(|bytes| CommitMetadata::decode(bytes, &path, layout(bytes))).transpose()?;
                instants.push((instant, commit));
            }
        }
    }
    Ok(instants)
}

fn instant(batch: &RecordBatch, row: usize) -> Option<Instant> {
    let text = |column: usize| Some(batch.column_by_name(COLUMNS[column])?.as_string_opt::<i32>()?.value(row));
    let (requested, completed) = (InstantTime::parse(text(0)?)?, InstantTime::parse(text(1)?)?);
    Some(Instant { requested, completed: Some(completed), action: Action::from_name(text(2)?)? })
}
