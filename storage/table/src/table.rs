//! A table's folder, its lock, and the snapshot last seen in it.
//!
//! Listing a timeline takes longer than a key look-up, so two cheap signs say whether it may have changed:
//!
//! - A counter that lakewire's writers raise before and after they publish. So one that dies in between is noticed too.
//! - The folder's time, for other engines. It moves in ticks, so a time that is still fresh proves nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::config::TableConfig;
use crate::timeline::{Instant, Layout, Timeline};
use crate::{Error, Result, Snapshot, Storage, TableSpec};

/// After a commit of our own the time is always fresh. Another engine's commit in the same tick shows this late at
/// most.
const TRUST_AFTER_OWN_COMMIT: Duration = Duration::from_secs(1);

pub struct Table {
    pub(crate) storage: Arc<Storage>,
    folder: Arc<str>,
    timeline_folder: String,
    /// Its length is the counter.
    lock_file: String,
    /// While this process holds the lock no other can publish, and the timeline's own changes need no listing.
    is_locked_here: AtomicBool,
    seen: Mutex<Option<Seen>>,
}

struct Seen {
    snapshot: Arc<Snapshot>,
    signs: Signs,
    listed: SystemTime,
    /// Until when equal signs mean an equal timeline. `None` is for ever.
    trusted_until: Option<SystemTime>,
}

#[derive(Clone, Copy, PartialEq)]
struct Signs {
    counter: u64,
    time: SystemTime,
}

/// Where a table keeps the files that only lakewire knows.
pub fn private_folder(table_folder: &str) -> String {
    format!("{table_folder}/.hoodie/.lakewire")
}

impl Table {
    /// Reads nothing until a snapshot is asked for.
    pub fn open(storage: &Arc<Storage>, folder: &str) -> Self {
        Self {
            storage: storage.clone(),
            folder: folder.into(),
            timeline_folder: Timeline::folder(folder),
            lock_file: format!("{}/lock", private_folder(folder)),
            is_locked_here: AtomicBool::new(false),
            seen: Mutex::default(),
        }
    }

    pub fn create(storage: &Arc<Storage>, folder: &str, spec: &TableSpec) -> Result<Self> {
        spec.check()?;
        storage.store.create_folder(&Timeline::folder(folder))?;
        match storage.store.put_new(&TableConfig::path(folder), &TableConfig::new(folder, spec).encode())? {
            true => Ok(Self::open(storage, folder)),
            false => Err(Error::Conflict(format!("\"{folder}\" already holds a Hudi table"))),
        }
    }

    pub fn exists(storage: &Storage, folder: &str) -> Result<bool> {
        Ok(storage.store.modified(&TableConfig::path(folder))?.is_some())
    }

    pub fn folder(&self) -> &str {
        &self.folder
    }

    fn signs(&self) -> Result<Signs> {
        let store = &self.storage.store;
        let time = match store.modified(&self.timeline_folder)? {
            None => store.modified(&Layout::V1.folder(&self.folder))?,
            found => found,
        };
        let time = time.ok_or_else(|| Error::damaged(&self.timeline_folder, "it is missing"))?;
        Ok(Signs { counter: store.counter(&self.lock_file)?, time })
    }

    /// Holds every commit that had been acknowledged when the call began.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let mut seen = self.seen.lock();
        if let Some(seen) = seen.as_ref().filter(|_| self.is_locked_here.load(Ordering::Relaxed)) {
            return Ok(seen.snapshot.clone());
        }
        let (now, signs) = ((self.storage.clock)(), self.signs()?);
        let earlier = match &*seen {
            Some(seen) if seen.signs == signs && seen.trusted_until.is_none_or(|until| now < until) => {
                return Ok(seen.snapshot.clone());
            }
            other => other.as_ref().map(|seen| &seen.snapshot),
        };
        let timeline = Timeline::load(&*self.storage.store, &self.folder)?;
        let snapshot = match earlier {
            Some(earlier) if earlier.timeline == timeline => earlier.clone(),
            _ => Arc::new(Snapshot::load(&self.storage, &self.folder, timeline, earlier.map(Arc::as_ref))?),
        };
        let trusted_until = (!is_settled(signs.time, now)).then_some(SystemTime::UNIX_EPOCH);
        *seen = Some(Seen { snapshot: snapshot.clone(), signs, listed: now, trusted_until });
        Ok(snapshot)
    }

    /// Waits until no other thread or server is committing to the table.
    pub fn lock(self: &Arc<Self>) -> Result<TableLock> {
        // Taking the lock would make the folder again.
        if !Self::exists(&self.storage, &self.folder)? {
            return Err(Error::Conflict("the table was dropped during the write".into()));
        }
        let guard = self.storage.store.lock(&self.lock_file)?;
        let snapshot = self.snapshot()?;
        self.is_locked_here.store(true, Ordering::Relaxed);
        Ok(TableLock { table: self.clone(), snapshot, _guard: guard })
    }

    /// Removes the folder with all in it.
    pub fn delete(&self) -> Result<()> {
        self.storage.backlog.forget_folder(&self.folder);
        self.storage.cache.forget_folder(&self.folder);
        self.storage.store.delete(&self.folder)
    }
}

/// Good for one commit.
pub struct TableLock {
    table: Arc<Table>,
    /// The latest.
    pub snapshot: Arc<Snapshot>,
    _guard: Box<dyn Send>,
}

impl TableLock {
    /// Writes a completed instant's file. Given the instant, also spares the next snapshot its listing.
    pub(crate) fn publish(&self, path: &str, bytes: &[u8], instant: Option<Instant>) -> Result<()> {
        let Table { storage, folder, lock_file, seen, .. } = &*self.table;
        let odd = (storage.store.counter(lock_file)? + 1) | 1;
        storage.store.set_counter(lock_file, odd)?;
        storage.store.put_new(path, bytes)?;
        storage.store.set_counter(lock_file, odd + 1)?;

        let advanced = instant.and_then(|instant| {
            let snapshot = Snapshot::load(storage, folder, self.snapshot.timeline.with(instant), Some(&self.snapshot));
            snapshot.and_then(|snapshot| Ok((snapshot, self.table.signs()?))).ok()
        });
        // A failure to load is for the next reader to meet: the commit has taken effect.
        let mut seen = seen.lock();
        *seen = advanced.zip(seen.as_ref()).map(|((snapshot, signs), before)| {
            // A listing that was trusted for ever was as good as new when the lock was taken.
            let listed = if before.trusted_until.is_none() { (storage.clock)() } else { before.listed };
            Seen { snapshot: Arc::new(snapshot), signs, listed, trusted_until: Some(listed + TRUST_AFTER_OWN_COMMIT) }
        });
        Ok(())
    }
}

impl Drop for TableLock {
    fn drop(&mut self) {
        self.table.is_locked_here.store(false, Ordering::Relaxed);
    }
}

/// File times move in ticks, so a second change within one tick leaves the time as it was.
fn is_settled(time: SystemTime, now: SystemTime) -> bool {
    let has_fraction = time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.subsec_nanos() != 0);
    let tick = if has_fraction { Duration::from_millis(50) } else { Duration::from_secs(3) };
    now.duration_since(time).is_ok_and(|age| age > tick)
}
