//! An instant that is on the timeline but has not completed, and its files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::files::NewFiles;
use crate::timeline::{Action, Instant, InstantTime, Timeline, requested_replace};
use crate::{Result, Snapshot, Storage, TableLock, TableType, TableView, private_folder};

/// Dropping it removes its files, unless it may have been published.
pub(super) struct PendingInstant {
    snapshot: Arc<Snapshot>,
    pub instant: Instant,
    pub files: Arc<Mutex<NewFiles>>,
    pub may_be_published: AtomicBool,
    _alive: Mutex<Box<dyn Send>>,
}

/// Held while an instant is pending, so that others can tell a writer that has died.
fn writer_lock(table_folder: &str, instant: InstantTime) -> String {
    format!("{}/writing/{instant}", private_folder(table_folder))
}

/// Whether a pending instant is that of a lakewire server which has died, and so will never complete.
pub(crate) fn is_abandoned(snapshot: &Snapshot, instant: InstantTime) -> Result<bool> {
    Ok(snapshot.storage.store.is_held(&writer_lock(&snapshot.folder, instant))? == Some(false))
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
        let alive = writer_lock(&latest.folder, requested);
        let pending = Self {
            snapshot: latest.clone(),
            instant: Instant { requested, completed: None, action },
            files: Arc::new(Mutex::new(NewFiles::new(latest.clone(), view.columns().clone(), Some(requested)))),
            may_be_published: AtomicBool::new(false),
            _alive: Mutex::new(storage.store.lock(&alive)?),
        };
        let requested_file = pending.path(&pending.instant.requested_file());
        match action {
            Action::ReplaceCommit => drop(storage.store.put_new(&requested_file, &requested_replace())?),
            // Files older than every instant count as archived, so the first instant must outlast a power cut.
            _ if timeline.completed_writes().next().is_none() => drop(storage.store.put_new(&requested_file, &[])?),
            _ => storage.store.touch(&requested_file, &alive)?,
        }
        storage.store.touch(&pending.path(&pending.instant.inflight_file()), &alive)?;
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
        // A failure cannot be reported from here, and what is left behind stays pending, so invisible.
        if self.may_be_published.load(Ordering::Relaxed) || self.roll_back().is_ok() {
            let _ =
                self.snapshot.storage.store.discard_lock(&writer_lock(&self.snapshot.folder, self.instant.requested));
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
