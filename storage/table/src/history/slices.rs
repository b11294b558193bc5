//! Every file slice that is still on disk, old ones too.

use std::collections::BTreeMap;

use crate::snapshot::list_data_files;
use crate::timeline::{Action, InstantTime, Layout, archive, services};
use crate::{Result, Snapshot};

#[derive(Default)]
pub struct SliceSummary {
    pub partition: String,
    pub file_id: String,
    pub base_instant: InstantTime,
    /// Its path and size.
    pub base_file: Option<(String, u64)>,
    /// The instant in each one's name, and its size.
    pub log_files: Vec<(InstantTime, u64)>,
}

/// By partition and file id, and then newest first. Replaced file groups are left out.
pub fn file_slices(snapshot: &Snapshot, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<SliceSummary>> {
    let Snapshot { storage, folder, timeline, .. } = snapshot;
    let is_compacting = |time| timeline.get(time).is_some_and(|instant| instant.action == Action::Compaction);
    let mut files = Vec::new();
    list_data_files(&*storage.store, folder, |partition, path, name| {
        let is_log = name.log_version.is_some();
        // In the first layout a log is named for its slice, which a compaction opens when it is planned.
        let counts = timeline.is_committed(name.instant) || is_log && is_compacting(name.instant);
        if counts && is_wanted(partition) && !snapshot.is_replaced(partition, name.file_id) {
            let group = (partition.to_owned(), name.file_id.to_owned());
            files.push((is_log, name.instant, group, format!("{folder}/{path}")));
        }
    })?;
    files.sort_unstable();

    let mut groups = BTreeMap::<(String, String), BTreeMap<InstantTime, SliceSummary>>::new();
    for plan in timeline.instants().iter().filter(|instant| instant.action == Action::Compaction) {
        for group in services::compacted_groups(snapshot, plan)?.into_iter().filter(|group| is_wanted(&group.0)) {
            groups.entry(group).or_default().entry(plan.requested).or_default();
        }
    }
    let completion = archive::Completions::load(&*storage.store, folder, timeline)?;
    for (is_log, instant, group, path) in files {
        let (slices, size) = (groups.entry(group).or_default(), storage.store.open(&path)?.size()?);
        if is_log {
            let open = slices.range(..=completion.of(instant)).next_back().filter(|_| timeline.layout == Layout::V2);
            let base_instant = open.map_or(instant, |(base_instant, _)| *base_instant);
            slices.entry(base_instant).or_default().log_files.push((instant, size));
        } else {
            slices.entry(instant).or_default().base_file = Some((path, size));
        }
    }
    let named = groups.into_iter().flat_map(|((partition, file_id), slices)| {
        slices.into_iter().rev().map(move |(base_instant, slice)| SliceSummary {
            partition: partition.clone(),
            file_id: file_id.clone(),
            base_instant,
            ..slice
        })
    });
    Ok(named.collect())
}
