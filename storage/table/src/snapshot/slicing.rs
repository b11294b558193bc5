//! Sorting files into slices.
//!
//! A group's slice is its newest committed base file, if any, and the logs that completed after that file's commit
//! began. So a pending compaction needs no rule of its own: until it completes, the logs on both sides of it lie on the
//! older base file.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{Partition, Snapshot, list_data_files};
use crate::file::DataFile;
use crate::keys::PartitionValues;
use crate::slice::{FileSlice, LogFile};
use crate::timeline::archive::Completions;
use crate::timeline::{CommitMetadata, DataFileName, InstantTime, Layout, Timeline};
use crate::{Error, Result, Store};

/// The files that some commits add, by partition and file id.
pub(super) struct NewFiles<'a> {
    folder: &'a str,
    timeline: &'a Timeline,
    completions: Completions<'a>,
    partitions: BTreeMap<String, BTreeMap<String, NewInGroup>>,
}

#[derive(Default)]
struct NewInGroup {
    /// The newest.
    base: Option<Arc<DataFile>>,
    /// Each with the number of rows by which it grows the group.
    logs: Vec<(LogFile, i64)>,
}

impl<'a> NewFiles<'a> {
    pub fn new(folder: &'a str, timeline: &'a Timeline) -> Self {
        Self { folder, timeline, completions: Completions::active(timeline), partitions: BTreeMap::new() }
    }

    fn group(&mut self, partition: &str, file_id: &str) -> &mut NewInGroup {
        self.partitions.entry(partition.into()).or_default().entry(file_id.into()).or_default()
    }

    pub fn add_commit(&mut self, time: InstantTime, commit: &CommitMetadata, commit_path: &str) -> Result<()> {
        for (partition, file) in commit.files() {
            let Some(path) = &file.path else { continue };
            let fault = |what: &str| Error::damaged(commit_path, format!("it names \"{path}\", {what}"));
            if path.split('/').any(|part| part == "..") {
                return Err(fault("outside the table"));
            }
            let name = DataFileName::parse(path).ok_or_else(|| {
                Error::Unsupported(format!("a data file such as \"{path}\", named by \"{commit_path}\","))
            })?;
            let name = if name.log_version.is_some() { name } else { DataFileName { instant: time, ..name } };
            let rows = file.num_writes.and_then(|rows| rows.try_into().ok());
            let growth = file.num_inserts.unwrap_or(0).saturating_sub(file.num_deletes.unwrap_or(0));
            self.add(partition, path, &name, rows, growth);
        }
        for (partition, file_id) in commit.replaced_groups() {
            self.group(partition, file_id);
        }
        Ok(())
    }

    pub fn add_archived(&mut self, store: &dyn Store) -> Result<()> {
        let mut has_logs = false;
        list_data_files(store, self.folder, |partition, path, name| {
            if self.timeline.is_archived(name.instant) {
                has_logs |= name.log_version.is_some();
                self.add(partition, path, &name, None, 0);
            }
        })?;
        if has_logs {
            self.completions = Completions::load(store, self.folder, self.timeline)?;
        }
        Ok(())
    }

    fn add(&mut self, partition: &str, path: &str, name: &DataFileName, rows: Option<u64>, growth: i64) {
        let path = format!("{}/{path}", self.folder);
        let group = self.group(partition, name.file_id);
        if name.log_version.is_some() {
            group.logs.push((LogFile { path: path.into(), instant: name.instant }, growth));
        } else if group.base.as_ref().is_none_or(|newest| newest.instant < name.instant) {
            group.base = Some(Arc::new(DataFile::parquet(&path, name.instant, rows)));
        }
    }

    /// Brings `partitions` up to date. A slice or file that `earlier` has too is shared with it.
    pub fn slice_into(
        self,
        partitions: &mut Vec<Arc<Partition>>,
        replaced: &HashSet<(String, String)>,
        earlier: Option<&Snapshot>,
        values: impl Fn(&str) -> PartitionValues,
    ) {
        for (path, groups) in self.partitions {
            let place = partitions.binary_search_by_key(&path.as_str(), |partition| &partition.path);
            let place = place.unwrap_or_else(|place| {
                let (values, path) = (values(&path), path.as_str().into());
                partitions.insert(place, Partition { path, values, slices: vec![], estimated_rows: vec![] }.into());
                place
            });
            let partition = Arc::make_mut(&mut partitions[place]);
            let mut continued = partition.take_slices(|file_id| groups.contains_key(file_id));
            let known = earlier.and_then(|earlier| earlier.partition(&path)).into_iter().flat_map(|old| &old.slices);
            let known: BTreeMap<&str, &Arc<FileSlice>> = known
                .filter(|slice| groups.contains_key(&*slice.file_id))
                .map(|slice| (&*slice.file_id, slice))
                .collect();
            let mut slices = Vec::new();
            for (file_id, new) in groups {
                if replaced.is_empty() || !replaced.contains(&(path.clone(), file_id.clone())) {
                    let (start, known) = (continued.remove(file_id.as_str()), known.get(file_id.as_str()).copied());
                    slices.extend(new.slice(
                        self.timeline.layout,
                        &self.completions,
                        &partition.path,
                        &file_id,
                        start,
                        known,
                    ));
                }
            }
            slices.sort_by(|(left, _), (right, _)| age(left).cmp(&age(right)));
            for (slice, rows) in slices {
                let place = partition.slices.partition_point(|other| age(other) < age(&slice));
                partition.slices.insert(place, slice);
                partition.estimated_rows.insert(place, rows);
            }
            if partition.slices.is_empty() {
                partitions.remove(place);
            }
        }
    }
}

/// With its estimated rows.
type SizedSlice = (Arc<FileSlice>, u64);

impl Partition {
    fn take_slices(&mut self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<Arc<str>, SizedSlice> {
        let all = std::mem::take(&mut self.slices).into_iter().zip(std::mem::take(&mut self.estimated_rows));
        let (taken, kept): (Vec<_>, Vec<_>) = all.partition(|(slice, _)| is_wanted(&slice.file_id));
        (self.slices, self.estimated_rows) = kept.into_iter().unzip();
        taken.into_iter().map(|sized| (sized.0.file_id.clone(), sized)).collect()
    }
}

impl NewInGroup {
    /// The slice that these files make on top of `start`. `known` is the group's slice in another snapshot.
    fn slice(
        mut self,
        layout: Layout,
        completions: &Completions,
        partition: &Arc<str>,
        file_id: &str,
        start: Option<SizedSlice>,
        known: Option<&Arc<FileSlice>>,
    ) -> Option<SizedSlice> {
        let (mut base, mut logs, mut rows) =
            start.map(|(slice, rows)| (slice.base.clone(), slice.logs.clone(), rows)).unwrap_or_default();
        let lies_on = |log: &LogFile, base: &DataFile| completions.of(log.instant) >= base.instant;
        if let Some(new) = self.base.filter(|new| base.as_ref().is_none_or(|base| base.instant < new.instant)) {
            logs.retain(|log| lies_on(log, &new));
            rows = new.rows.unwrap_or(0);
            base = Some(known.and_then(|known| known.base.clone()).filter(|same| same.path == new.path).unwrap_or(new));
        }
        // In the first layout a log file may have grown, and which of its blocks count depends on the timeline.
        let mut known = known.filter(|known| layout == Layout::V2 || known.logs.is_empty());
        self.logs.retain(|(log, _)| base.as_ref().is_none_or(|base| lies_on(log, base)));
        for (log, growth) in self.logs {
            rows = rows.saturating_add_signed(growth);
            let find = |logs: &[Arc<LogFile>]| logs.binary_search_by(|other| order(other).cmp(&order(&log)));
            let same = known.and_then(|known| Some(known.logs[find(&known.logs).ok()?].clone()));
            if let Err(place) = find(&logs) {
                logs.insert(place, same.unwrap_or_else(|| log.into()));
            }
        }
        if let Some(same) = known.take_if(|known| {
            known.base.as_ref().map(Arc::as_ptr) == base.as_ref().map(Arc::as_ptr)
                && known.logs.iter().map(Arc::as_ptr).eq(logs.iter().map(Arc::as_ptr))
        }) {
            return Some((same.clone(), rows));
        }
        (base.is_some() || !logs.is_empty())
            .then(|| (Arc::new(FileSlice::new(partition.clone(), file_id.into(), base, logs, known)), rows))
    }
}

/// Logs apply by instant, version and write token.
fn order(log: &LogFile) -> (InstantTime, Option<(Option<u32>, &str)>) {
    (log.instant, DataFileName::parse(&log.path).map(|name| (name.log_version, name.token)))
}

/// A slice is as old as its first file.
fn age(slice: &FileSlice) -> (InstantTime, Option<u32>, &str) {
    let (instant, path) = match &slice.base {
        Some(base) => (base.instant, &base.path),
        None => (slice.logs[0].instant, &slice.logs[0].path),
    };
    (instant, DataFileName::parse(path).and_then(|name| name.task()), path)
}
