//! A snapshot is the newest file slice of each file group, as of one state of the timeline.
//!
//! Commits name their files, so a file that has gone missing is an error when read, not a smaller table. The first
//! snapshot also lists the folders, for the files of archived commits. Later ones only add the commits since, and
//! share every partition and slice that those leave alone.

mod listing;
mod slicing;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

pub(crate) use listing::list_data_files;
use slicing::NewFiles;

use crate::config::TableConfig;
use crate::history::Recent;
use crate::keys::{PartitionValues, partition_values};
use crate::slice::FileSlice;
use crate::timeline::{Action, CommitMetadata, Instant, InstantTime, Layout, Timeline};
use crate::{Error, HudiColumn, Result, Storage, avro};

#[derive(Clone)]
pub(crate) struct Partition {
    pub path: Arc<str>,
    pub values: PartitionValues,
    /// Oldest first, so that a scan gives rows in the order they came.
    pub slices: Vec<Arc<FileSlice>>,
    /// For each slice.
    estimated_rows: Vec<u64>,
}

#[derive(Clone)]
pub struct Snapshot {
    pub(crate) storage: Arc<Storage>,
    pub(crate) folder: Arc<str>,
    pub(crate) config: TableConfig,
    pub(crate) timeline: Timeline,
    pub(crate) avro_schema: Arc<str>,
    /// By path. None is empty.
    pub(crate) partitions: Vec<Arc<Partition>>,
    pub(crate) recent: Recent,
    columns: Arc<[HudiColumn]>,
    /// The bytes behind `config`, which are quicker to compare than to parse.
    properties: Option<Vec<u8>>,
    /// The commit that gave the schema.
    schema_commit: Option<Instant>,
    /// The partition and file id of each group that has been replaced.
    replaced: Arc<HashSet<(String, String)>>,
    estimated_rows: u64,
}

impl Snapshot {
    /// `earlier` is any other snapshot of the table. The closer it is, the less there is to do.
    pub(crate) fn load(
        storage: &Arc<Storage>,
        folder: &Arc<str>,
        timeline: Timeline,
        earlier: Option<&Snapshot>,
    ) -> Result<Self> {
        let properties = storage.store.get(&TableConfig::path(folder)).ok();
        let config = match earlier {
            Some(earlier) if properties.is_some() && earlier.properties == properties => earlier.config.clone(),
            _ => TableConfig::load(&*storage.store, folder)?,
        };
        check_layout(&config, &timeline, folder)?;

        let continued = earlier.filter(|earlier| earlier.config == config).and_then(|earlier| {
            let since = timeline.completed_since(&earlier.timeline)?;
            // In the first layout a rollback adds log files, which no commit names.
            let adds_logs = |instant: &Instant| timeline.layout == Layout::V1 && instant.action == Action::Rollback;
            (!since.iter().any(adds_logs)).then_some((earlier, since))
        });
        let (start, instants) = match &continued {
            Some((earlier, since)) => (Some(*earlier), since.as_slice()),
            None => (None, timeline.instants()),
        };
        let mut files = NewFiles::new(folder, &timeline);
        let mut replaced = start.map(|start| start.replaced.clone()).unwrap_or_default();
        let mut schema = start.and_then(|start| Some((start.schema_commit?, start.avro_schema.clone())));
        for instant in instants.iter().filter(|instant| instant.is_completed_write()) {
            let path = timeline.completed_path(folder, instant);
            let commit = CommitMetadata::decode(&storage.store.get(&path)?, &path, timeline.layout)?;
            if commit.extra("latest_schema").is_some() {
                return Err(Error::Unsupported(format!("Hudi's schema-on-read evolution, used by \"{path}\",")));
            }
            files.add_commit(instant.requested, &commit, &path)?;
            for (partition, file_id) in commit.replaced_groups() {
                Arc::make_mut(&mut replaced).insert((partition.into(), file_id.into()));
            }
            if let Some(text) = commit.schema()
                && schema.as_ref().is_none_or(|(newest, _)| newest.requested < instant.requested)
            {
                schema = Some((*instant, text.into()));
            }
        }
        if start.is_none() {
            files.add_archived(&*storage.store)?;
        }

        let (schema_commit, avro_schema) = match schema {
            Some((commit, text)) => (Some(commit), text),
            None => (None, config.create_schema()?.into()),
        };
        let columns = match earlier {
            Some(earlier) if earlier.avro_schema == avro_schema => earlier.columns.clone(),
            _ => {
                let source = schema_commit.map(|commit| timeline.completed_path(folder, &commit));
                avro::read_schema(&avro_schema, &source.unwrap_or_else(|| TableConfig::path(folder)))?.into()
            }
        };
        let values = |path: &str| partition_values(&config, &columns, path);
        let mut partitions = start.map(|start| start.partitions.clone()).unwrap_or_default();
        if start.is_some_and(|start| !Arc::ptr_eq(&start.columns, &columns)) {
            partitions.iter_mut().map(Arc::make_mut).for_each(|partition| partition.values = values(&partition.path));
        }
        files.slice_into(&mut partitions, &replaced, earlier, values);
        let estimated_rows = partitions
            .iter()
            .flat_map(|partition| &partition.estimated_rows)
            .fold(0, |sum, rows| rows.saturating_add(sum));
        Ok(Self {
            storage: storage.clone(),
            folder: folder.clone(),
            config,
            timeline,
            avro_schema,
            partitions,
            recent: earlier.map(|earlier| earlier.recent.clone()).unwrap_or_default(),
            columns,
            properties,
            schema_commit,
            replaced,
            estimated_rows,
        })
    }

    /// The table's own columns, without Hudi's meta columns.
    pub fn columns(&self) -> &Arc<[HudiColumn]> {
        &self.columns
    }

    pub fn record_key_fields(&self) -> Vec<&str> {
        self.config.record_key_fields()
    }

    pub fn ordering_fields(&self) -> Vec<&str> {
        self.config.ordering_fields()
    }

    pub fn partition_fields(&self) -> Vec<&str> {
        self.config.partition_fields()
    }

    pub fn event_time_ordering(&self) -> bool {
        self.config.event_time_ordering()
    }

    pub(crate) fn slice(&self, partition: &str, file_id: &str) -> Option<&Arc<FileSlice>> {
        self.partition(partition)?.slices.iter().rev().find(|slice| *slice.file_id == *file_id)
    }

    pub(crate) fn partition(&self, path: &str) -> Option<&Partition> {
        let place = self.partitions.binary_search_by_key(&path, |partition| &partition.path).ok()?;
        Some(&self.partitions[place])
    }

    pub(crate) fn is_replaced(&self, partition: &str, file_id: &str) -> bool {
        self.replaced.contains(&(partition.into(), file_id.into()))
    }

    /// The metadata of a completed write.
    pub(crate) fn commit(&self, instant: &Instant) -> Result<CommitMetadata> {
        let path = self.timeline.completed_path(&self.folder, instant);
        CommitMetadata::decode(&self.storage.store.get(&path)?, &path, self.timeline.layout)
    }

    /// Only for reading: no later snapshot may continue from it.
    pub(crate) fn without_logs(&self) -> Self {
        let base_only = |slice: &Arc<FileSlice>| {
            let (base, FileSlice { partition, file_id, .. }) = (slice.base.clone()?, &**slice);
            let rows = base.rows.unwrap_or(0);
            Some((Arc::new(FileSlice::new(partition.clone(), file_id.clone(), Some(base), Vec::new(), None)), rows))
        };
        let partitions = self.partitions.iter().filter_map(|partition| {
            let (slices, estimated_rows): (Vec<_>, _) = partition.slices.iter().filter_map(base_only).unzip();
            let (path, values) = (partition.path.clone(), partition.values.clone());
            (!slices.is_empty()).then(|| Arc::new(Partition { path, values, slices, estimated_rows }))
        });
        Self { partitions: partitions.collect(), ..self.clone() }
    }

    /// For planning only: leaves out the files of archived commits.
    pub fn estimated_rows(&self) -> u64 {
        self.estimated_rows
    }

    /// Whether the instant has completed, on the active timeline or before it.
    pub fn is_committed(&self, instant: InstantTime) -> bool {
        instant == InstantTime::default() || self.timeline.is_committed(instant)
    }
}

/// A table whose timeline is not where its version has it must not pass for an empty one.
fn check_layout(config: &TableConfig, timeline: &Timeline, folder: &str) -> Result<()> {
    match (config.table_version() < 8, timeline.layout) {
        (false, Layout::V1) => Err(Error::damaged(&Timeline::folder(folder), "it is missing")),
        (true, Layout::V2) => Err(Error::damaged(&Timeline::folder(folder), "a table of version 6 has no such folder")),
        _ => Ok(()),
    }
}
