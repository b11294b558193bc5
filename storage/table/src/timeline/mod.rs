//! The timeline says which data files count: those of completed instants.
//!
//! ```text
//! 10.commit.requested  10.inflight  10_12.commit    completed at 12: its files are visible
//! 15.commit.requested  15.inflight                  pending: its files are not
//! ```

pub mod archive;
mod commit;
mod container;
mod file_name;
mod instant;
mod new_commit;
pub mod services;

use std::sync::Arc;

pub(crate) use commit::{CommitMetadata, FileStat};
pub(crate) use file_name::DataFileName;
pub use instant::InstantTime;
pub(crate) use instant::{Action, Instant, State};
pub(crate) use new_commit::{NewCommit, WrittenFile, requested_replace};

use crate::{Result, Store};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Table version 6: instants lie in `.hoodie`, with no completion times, and commits are JSON.
    V1,
    #[default]
    V2,
}

impl Layout {
    pub fn folder(self, table_folder: &str) -> String {
        match self {
            Self::V1 => format!("{table_folder}/.hoodie"),
            Self::V2 => format!("{table_folder}/.hoodie/timeline"),
        }
    }

    pub fn completed_file(self, completed: &Instant) -> String {
        match self {
            Self::V1 => format!("{}.{}", completed.requested, completed.action.name()),
            Self::V2 => completed.completed_file().expect("the instant has completed"),
        }
    }
}

/// The active instants.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timeline {
    pub layout: Layout,
    /// By requested time, without savepoints.
    instants: Arc<Vec<Instant>>,
    /// The first write that archiving has not passed. It may step over savepoints, and takes cleans at its own pace.
    start: Option<InstantTime>,
}

impl Timeline {
    /// In the layout that we write.
    pub fn folder(table_folder: &str) -> String {
        Layout::V2.folder(table_folder)
    }

    /// Each instant in its furthest state, by requested time. A savepoint shares that of the commit which it pins, and follows it.
    pub fn list(store: &dyn Store, table_folder: &str) -> Result<(Layout, Vec<(Instant, State)>)> {
        let folder = Self::folder(table_folder);
        let (layout, entries) = match store.list(&folder)? {
            none if none.is_empty() && store.modified(&folder)?.is_none() => {
                (Layout::V1, store.list(&Layout::V1.folder(table_folder))?)
            }
            entries => (Layout::V2, entries),
        };
        let mut files: Vec<_> =
            entries.iter().filter_map(|entry| Instant::from_file_name(&entry.name, layout)).collect();
        let identity = |instant: &Instant| (instant.requested, instant.action == Action::Savepoint);
        files.sort_unstable_by_key(|(instant, state)| (identity(instant), std::cmp::Reverse(*state)));
        files.dedup_by_key(|(instant, _)| identity(instant));
        Ok((layout, files))
    }

    pub fn load(store: &dyn Store, table_folder: &str) -> Result<Self> {
        let (layout, files) = Self::list(store, table_folder)?;
        let (savepoints, instants): (Vec<Instant>, Vec<Instant>) =
            files.iter().map(|(instant, _)| *instant).partition(|instant| instant.action == Action::Savepoint);
        let writes = || instants.iter().filter(|instant| instant.action.is_write()).map(|write| write.requested);
        let is_pinned = |time: &InstantTime| savepoints.iter().any(|savepoint| savepoint.requested == *time);
        let start = writes().find(|time| !is_pinned(time)).or_else(|| writes().next());
        Ok(Self { layout, instants: instants.into(), start })
    }

    /// The same with an instant added, or moved on to this state.
    pub fn with(&self, instant: Instant) -> Self {
        let before = self.instants.partition_point(|other| other.requested < instant.requested);
        let after = self.instants.partition_point(|other| other.requested <= instant.requested);
        let instants = [&self.instants[..before], &[instant], &self.instants[after..]].concat().into();
        let start = self.start.into_iter().chain(instant.action.is_write().then_some(instant.requested)).min();
        Self { layout: self.layout, instants, start }
    }

    /// The same with only some of its completed writes.
    pub fn only_writes(&self, is_wanted: impl Fn(&Instant) -> bool) -> Self {
        let (kept, dropped): (Vec<Instant>, Vec<Instant>) = self.completed_writes().partition(|write| is_wanted(write));
        // A pinned write that is dropped must not pass for an archived one.
        let start = self.start.into_iter().chain(dropped.first().map(|write| write.requested)).min();
        Self { layout: self.layout, instants: kept.into(), start }
    }

    /// The first completed write that archiving has not passed.
    pub fn first_write(&self) -> Option<&Instant> {
        self.completed_writes().find(|write| Some(write.requested) >= self.start)
    }

    pub fn instants(&self) -> &[Instant] {
        &self.instants
    }

    pub fn completed_writes(&self) -> impl Iterator<Item = &Instant> {
        self.instants.iter().filter(|instant| instant.is_completed_write())
    }

    pub fn get(&self, requested: InstantTime) -> Option<&Instant> {
        let place = self.instants.binary_search_by_key(&requested, |instant| instant.requested).ok()?;
        Some(&self.instants[place])
    }

    pub fn contains(&self, instant: &Instant) -> bool {
        self.get(instant.requested) == Some(instant)
    }

    /// Whether what was written at this time counts.
    pub fn is_committed(&self, requested: InstantTime) -> bool {
        self.get(requested).map_or_else(|| self.is_archived(requested), |instant| instant.completed.is_some())
    }

    /// Only completed instants are archived, oldest first.
    pub fn is_archived(&self, requested: InstantTime) -> bool {
        self.start.is_some_and(|start| requested < start) && self.get(requested).is_none()
    }

    /// The instants that have completed since `earlier`. `None` if one of its writes has gone, as by a restore or by
    /// archiving.
    pub fn completed_since(&self, earlier: &Self) -> Option<Vec<Instant>> {
        let shared = self.instants.iter().zip(earlier.instants()).take_while(|(now, then)| now == then).count();
        let is_kept = |then: &Instant| !then.is_completed_write() || self.contains(then);
        let is_new = |now: &&Instant| now.completed.is_some() && !earlier.contains(now);
        (self.layout == earlier.layout && earlier.instants[shared..].iter().all(is_kept))
            .then(|| self.instants[shared..].iter().filter(is_new).copied().collect())
    }

    pub fn latest_time(&self) -> InstantTime {
        let latest = |instant: &Instant| instant.requested.max(instant.completed.unwrap_or_default());
        self.instants.iter().map(latest).max().unwrap_or_default()
    }

    /// Where a completed instant's metadata is.
    pub fn completed_path(&self, table_folder: &str, instant: &Instant) -> String {
        format!("{}/{}", self.layout.folder(table_folder), self.layout.completed_file(instant))
    }
}
