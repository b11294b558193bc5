//! The timeline as a list, with what each commit wrote.

use crate::timeline::{CommitMetadata, FileStat, Instant, InstantTime, Layout, State, Timeline, archive};
use crate::{Error, Result, Snapshot};

pub struct InstantSummary {
    pub requested: InstantTime,
    /// The first layout does not record it.
    pub completed: Option<InstantTime>,
    pub action: &'static str,
    pub state: &'static str,
    pub file_name: String,
    /// For a completed write.
    pub totals: Option<WriteTotals>,
}

pub struct WriteTotals {
    pub bytes: i64,
    pub files_added: i64,
    pub files_updated: i64,
    pub partitions: i64,
    pub records: i64,
    pub updated_records: i64,
    pub errors: i64,
}

impl WriteTotals {
    fn of(commit: &CommitMetadata) -> Self {
        let sum = |count: fn(&FileStat) -> Option<i64>| {
            commit.files().filter_map(|(_, file)| count(file)).fold(0, i64::saturating_add)
        };
        Self {
            bytes: sum(|file| file.total_write_bytes),
            files_added: sum(|file| Some((file.prev_commit.as_ref()? == "null").into())),
            files_updated: sum(|file| Some((file.prev_commit.as_ref()? != "null").into())),
            partitions: commit.partition_to_write_stats.as_ref().map_or(0, |partitions| partitions.len() as i64),
            records: sum(|file| file.num_writes),
            updated_records: sum(|file| file.num_update_writes),
            errors: sum(|file| file.total_write_errors),
        }
    }
}

impl InstantSummary {
    fn new(instant: Instant, state: State, layout: Layout, commit: Option<CommitMetadata>) -> Self {
        let (state, file_name) = match state {
            State::Requested => ("REQUESTED", instant.requested_file()),
            State::Inflight => ("INFLIGHT", instant.inflight_file()),
            State::Completed => ("COMPLETED", layout.completed_file(&instant)),
        };
        Self {
            requested: instant.requested,
            completed: instant.completed.filter(|_| layout == Layout::V2),
            action: instant.action.name(),
            state,
            file_name,
            totals: commit.as_ref().map(WriteTotals::of),
        }
    }
}

/// Every instant in its furthest state, oldest first.
pub fn instants(snapshot: &Snapshot, with_archived: bool) -> Result<Vec<InstantSummary>> {
    let (store, folder) = (&*snapshot.storage.store, &*snapshot.folder);
    let (layout, active) = Timeline::list(store, folder)?;
    let mut summaries = Vec::new();
    if with_archived && layout == Layout::V1 && archive::exists(store, folder, layout)? {
        return Err(Error::Unsupported("reading the archived timeline of a table of version 6".into()));
    } else if with_archived && layout == Layout::V2 {
        for (instant, commit) in archive::commits(store, folder)? {
            // Archiving copies instants before it removes them.
            if !snapshot.timeline.contains(&instant) {
                summaries.push(InstantSummary::new(instant, State::Completed, layout, commit));
            }
        }
    }
    for (instant, state) in active {
        let commit = instant.is_completed_write().then(|| snapshot.commit(&instant)).transpose()?;
        summaries.push(InstantSummary::new(instant, state, layout, commit));
    }
    summaries.sort_by_key(|summary| summary.requested);
    Ok(summaries)
}

/// The snapshot's newest commits, newest first.
pub fn commits(snapshot: &Snapshot, limit: usize) -> Result<Vec<InstantSummary>> {
    let writes = snapshot.timeline.instants().iter().rev().filter(|instant| instant.is_completed_write());
    let summary = |write: &Instant| {
        Ok(InstantSummary::new(*write, State::Completed, snapshot.timeline.layout, Some(snapshot.commit(write)?)))
    };
    writes.take(limit).map(summary).collect()
}
