//! The timeline says which data files count: those of completed instants.
//!
//! ```text
//! 10.commit.requested  10.inflight  10_12.commit    completed at 12: its files are visible
//! 15.commit.requested  15.inflight                  pending: its files are not
//! ```

mod commit;
mod instant;

use std::collections::BTreeMap;

pub(crate) use commit::{CommitMetadata, WriteStat};
pub(crate) use instant::Instant;
pub use instant::InstantTime;

use crate::{Result, Store};

/// The active instants, by requested time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timeline(BTreeMap<InstantTime, Instant>);

impl Timeline {
    pub fn folder(table_folder: &str) -> String {
        format!("{table_folder}/.hoodie/timeline")
    }

    pub fn load(store: &dyn Store, table_folder: &str) -> Result<Self> {
        let mut instants = BTreeMap::<InstantTime, Instant>::new();
        for entry in store.list(&Self::folder(table_folder))? {
            // A savepoint shares the time of the commit that it pins.
            let Some(instant) = Instant::from_file_name(&entry.name).filter(|found| found.action != "savepoint") else {
                continue;
            };
            if instant.completed.is_some() || !instants.contains_key(&instant.requested) {
                instants.insert(instant.requested, instant);
            }
        }
        Ok(Self(instants))
    }

    pub fn completed_writes(&self) -> impl Iterator<Item = &Instant> {
        self.0.values().filter(|instant| instant.is_completed_write())
    }

    pub fn contains(&self, instant: &Instant) -> bool {
        self.0.get(&instant.requested) == Some(instant)
    }

    /// Whether what was written at this time counts. Only completed instants are archived, oldest first.
    pub fn is_committed(&self, requested: InstantTime) -> bool {
        match self.0.get(&requested) {
            Some(instant) => instant.completed.is_some(),
            None => self.0.keys().next().is_some_and(|first| requested < *first),
        }
    }

    pub fn latest_time(&self) -> InstantTime {
        self.0
            .values()
            .map(|instant| instant.requested.max(instant.completed.unwrap_or_default()))
            .max()
            .unwrap_or_default()
    }
}
