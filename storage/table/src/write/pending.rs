//! An instant that is on the timeline but has not completed, and its files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::files::NewFiles;
use crate::timeline::{Action, Instant, InstantTime, Timeline, requested_replace};
use crate::{Result, Snapshot, Storage, TableLock, TableType, TableView};

/// Dropping it removes its files, unless it may have been published.
pub(super) struct PendingInstant {
    snapshot: Arc<Snapshot>,
    pub instant: Instant,
    pub files: Arc<Mutex<NewFiles>>,
    pub may_be_published: AtomicBool,
}

impl PendingInstant {
    /// `latest` is the table's snapshot under the lock.
    pub fn begin(_lock: &TableLock, latest: &Arc<Snapshot>, view: &TableView) -> Result<Self> {
        let Snapshot { storage, config, timeline, .. } = &**latest;
        let action = match config.table_type() {
            _ if view.staged.replaced.is_some() => Action::ReplaceCommit,
            TableType::CopyOnWrite => Action::Commit,
            TableType::MergeOnRead => Action::DeltaCommit,
        };
        let requested = next_time(storage, timeline.latest_time());
        let pending = Self {
            snapshot: latest.clone(),
            instant: Instant { requested, completed: None, action },
            files: Arc::new(Mutex::new(NewFiles::new(latest.clone(), view.columns().clone(), Some(requested)))),
            may_be_published: AtomicBool::new(false),
        };
        let requested_file = pending.path(&pending.instant.requested_file());
        match action {
            Action::ReplaceCommit => drop(storage.store.put_new(&requested_file, &requested_replace())?),
            // Files older than every instant count as archived, so the first instant must outlast a power cut.
            _ if timeline.completed_writes().next().is_none() => drop(storage.store.put_new(&requested_file, &[])?),
            _ => storage.store.touch(&requested_file)?,
        }
        storage.store.touch(&pending.path(&pending.instant.inflight_file()))?;
        Ok(pending)
    }

    pub fn path(&self, timeline_file: &str) -> String {
        format!("{}/{timeline_file}", Timeline::folder(&self.snapshot.folder))
    }

    /// Data files go first: without their pending instant they could pass for those of an archived commit.
    fn roll_back(&self) -> Result<()> {
        self.files.lock().delete()?;
        let names = [self.instant.inflight_file(), self.instant.requested_file()];
        names.iter().try_for_each(|name| self.snapshot.storage.store.delete(&self.path(name)))
    }
}

impl Drop for PendingInstant {
    fn drop(&mut self) {
        if !self.may_be_published.load(Ordering::Relaxed) {
            // A failure cannot be reported from here, and what is left behind stays pending, so invisible.
            let _ = self.roll_back();
        }
    }
}

/// Later than `latest`. Waits out the present millisecond, or quick commits would carry the timeline into the future.
pub(super) fn next_time(storage: &Storage, latest: InstantTime) -> InstantTime {
    const PAUSE: Duration = Duration::from_micros(100);
    for _ in 0..10 {
        if InstantTime::next((storage.clock)(), InstantTime::default()) != latest {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    InstantTime::next((storage.clock)(), latest)
}
