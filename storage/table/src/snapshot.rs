//! A snapshot is the newest base file of each file group, as of one state of the timeline.
//!
//! Commits name their files, so a file that has gone missing is an error when read, not a smaller table. The first
//! snapshot also lists the folders, for the files of archived commits; later ones only add the commits since.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::config::TableConfig;
use crate::file::DataFile;
use crate::keys::{PartitionValues, partition_values};
use crate::slice::FileSlice;
use crate::timeline::{CommitMetadata, InstantTime, Timeline};
use crate::{Error, HudiColumn, Result, Storage, avro};

/// A partition's path and a file id.
type FileGroup = (String, String);

pub(crate) struct Partition {
    pub path: Arc<str>,
    pub values: PartitionValues,
    /// Oldest first, so that a scan gives rows in the order they came.
    pub slices: Vec<Arc<FileSlice>>,
}

/// What the commits seen so far add up to.
#[derive(Clone, Default)]
struct FileGroups {
    newest: HashMap<FileGroup, Arc<DataFile>>,
    /// The time and path of each group's newest log file.
    logs: HashMap<FileGroup, (InstantTime, String)>,
    replaced: HashSet<FileGroup>,
    /// The newest schema, with the time and path of its commit.
    schema: Option<(InstantTime, Arc<str>, String)>,
}

pub struct Snapshot {
    pub(crate) storage: Arc<Storage>,
    pub(crate) folder: Arc<str>,
    pub(crate) config: TableConfig,
    pub(crate) timeline: Timeline,
    pub(crate) avro_schema: Arc<str>,
    pub(crate) partitions: Vec<Partition>,
    columns: Arc<[HudiColumn]>,
    groups: FileGroups,
    estimated_rows: u64,
}

impl Snapshot {
    pub(crate) fn load(
        storage: &Arc<Storage>,
        folder: &Arc<str>,
        timeline: Timeline,
        earlier: Option<&Snapshot>,
    ) -> Result<Self> {
        let config = TableConfig::load(&*storage.store, folder)?;
        // After a rollback or archiving there is more to do than add commits.
        let earlier = earlier.filter(|earlier| earlier.timeline.completed_writes().all(|old| timeline.contains(old)));
        let mut groups = earlier.map(|earlier| earlier.groups.clone()).unwrap_or_default();
        for instant in timeline.completed_writes() {
            if earlier.is_none_or(|earlier| !earlier.timeline.contains(instant)) {
                let path = format!("{}/{}", Timeline::folder(folder), instant.completed_file().expect("completed"));
                let commit = CommitMetadata::decode(&storage.store.get(&path)?, &path)?;
                groups.apply(folder, instant.requested, commit, path)?;
            }
        }
        if earlier.is_none() {
            groups.add_listed(storage, folder, &timeline)?;
        }
        groups.check_no_live_logs()?;

        let (avro_schema, source) = match &groups.schema {
            Some((_, schema, path)) => (schema.clone(), path.clone()),
            None => (config.create_schema()?.into(), TableConfig::path(folder)),
        };
        let columns = match earlier {
            Some(earlier) if earlier.avro_schema == avro_schema => earlier.columns.clone(),
            _ => avro::read_schema(&avro_schema, &source)?.into(),
        };
        let partitions = groups.partitions(&config, &columns);
        let estimated_rows = partitions
            .iter()
            .flat_map(|partition| &partition.slices)
            .flat_map(|slice| &slice.base)
            .filter_map(|file| file.rows)
            .sum();
        Ok(Self {
            storage: storage.clone(),
            folder: folder.clone(),
            config,
            timeline,
            avro_schema,
            partitions,
            columns,
            groups,
            estimated_rows,
        })
    }

    /// The table's own columns, without Hudi's meta columns.
    pub fn columns(&self) -> &Arc<[HudiColumn]> {
        &self.columns
    }

    pub(crate) fn slice(&self, partition: &str, file_id: &str) -> Option<&Arc<FileSlice>> {
        self.partition(partition)?.slices.iter().find(|slice| *slice.file_id == *file_id)
    }

    pub(crate) fn partition(&self, path: &str) -> Option<&Partition> {
        self.partitions
            .binary_search_by_key(&path, |partition| &partition.path)
            .ok()
            .map(|place| &self.partitions[place])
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

impl FileGroups {
    fn apply(&mut self, folder: &str, time: InstantTime, commit: CommitMetadata, path: String) -> Result<()> {
        if commit.extra("latest_schema").is_some() {
            return Err(Error::Unsupported(format!("Hudi's schema-on-read evolution, used by \"{path}\",")));
        }
        for (partition, files) in commit.partition_to_write_stats.iter().flatten() {
            for (file, relative) in files.iter().filter_map(|file| Some((file, file.path.as_ref()?))) {
                if relative.split('/').any(|part| part == "..") {
                    return Err(Error::damaged(&path, format!("it names \"{relative}\", outside the table")));
                }
                let group = (partition.clone(), file.file_id.clone());
                self.add(group, format!("{folder}/{relative}"), time, file.num_writes);
            }
        }
        for (partition, file_ids) in commit.partition_to_replace_file_ids.iter().flatten() {
            self.replaced.extend(file_ids.iter().map(|file_id| (partition.clone(), file_id.clone())));
        }
        if let Some(schema) = commit.schema().filter(|_| self.schema.as_ref().is_none_or(|newest| newest.0 < time)) {
            self.schema = Some((time, schema.into(), path));
        }
        Ok(())
    }

    fn add(&mut self, group: FileGroup, path: String, instant: InstantTime, rows: Option<u64>) {
        if file_name(&path).starts_with('.') {
            let newest = self.logs.entry(group).or_default();
            *newest = (instant, path).max(newest.clone());
        } else if self.newest.get(&group).is_none_or(|newest| newest.instant < instant) {
            self.newest.insert(group, Arc::new(DataFile::parquet(&path, instant, rows)));
        }
    }

    fn add_listed(&mut self, storage: &Storage, folder: &str, timeline: &Timeline) -> Result<()> {
        // By name alone: a file system that ignores case may list a partition under another spelling.
        let known: HashSet<String> = self.newest.values().map(|file| file_name(&file.path).to_owned()).collect();
        let mut partitions = vec![String::new()];
        while let Some(partition) = partitions.pop() {
            let inside = |name: &str| if partition.is_empty() { name.into() } else { format!("{partition}/{name}") };
            let entries = storage.store.list(&format!("{folder}/{partition}"))?;
            let is_partition = entries.iter().any(|entry| entry.name.starts_with(".hoodie_partition_metadata"));
            for entry in entries {
                if entry.is_folder && entry.name != ".hoodie" {
                    partitions.push(inside(&entry.name));
                } else if let Some((file_id, instant)) = parse_file_name(&entry.name)
                    && is_partition
                    && timeline.is_committed(instant)
                    && !known.contains(&entry.name)
                {
                    let path = format!("{folder}/{}", inside(&entry.name));
                    self.add((partition.clone(), file_id.into()), path, instant, None);
                }
            }
        }
        Ok(())
    }

    fn check_no_live_logs(&self) -> Result<()> {
        let is_live = |group: &FileGroup, time: InstantTime| {
            !self.replaced.contains(group) && self.newest.get(group).is_none_or(|base| base.instant <= time)
        };
        match self.logs.iter().find(|(group, (time, _))| is_live(group, *time)) {
            Some((_, (_, path))) => Err(Error::Unsupported(format!("reading a log file, such as \"{path}\","))),
            None => Ok(()),
        }
    }

    fn partitions(&self, config: &TableConfig, columns: &[HudiColumn]) -> Vec<Partition> {
        let mut by_path = BTreeMap::<&str, Vec<Arc<DataFile>>>::new();
        for (group, file) in self.newest.iter().filter(|(group, _)| !self.replaced.contains(group)) {
            by_path.entry(&group.0).or_default().push(file.clone());
        }
        let partition = |(path, mut files): (&str, Vec<Arc<DataFile>>)| {
            files.sort_by_cached_key(|file| (file.instant, task_number(&file.path), file.path.clone()));
            let path: Arc<str> = path.into();
            let slice = |base: Arc<DataFile>| {
                let file_id = parse_file_name(file_name(&base.path)).map_or("", |(file_id, _)| file_id).into();
                Arc::new(FileSlice::new(path.clone(), file_id, Some(base), Vec::new(), None))
            };
            Partition {
                values: partition_values(config, columns, &path),
                slices: files.into_iter().map(slice).collect(),
                path,
            }
        };
        by_path.into_iter().map(partition).collect()
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The first number of a base file's write token. Ours count the files of a commit.
fn task_number(path: &str) -> Option<u32> {
    file_name(path).split('_').nth(1)?.split('-').next()?.parse().ok()
}

/// The file id and instant of `<id>_<token>_<T>.parquet` or `.<id>_<T>.log.<n>_<token>`.
fn parse_file_name(name: &str) -> Option<(&str, InstantTime)> {
    let stem = match name.strip_prefix('.') {
        Some(hidden) => hidden.split_once(".log.").filter(|_| !name.ends_with(".crc"))?.0,
        None => name.strip_suffix(".parquet")?,
    };
    Some((stem.split_once('_')?.0, InstantTime::parse(stem.rsplit_once('_')?.1)?))
}
