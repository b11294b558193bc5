//! A table's folder, and the snapshot last seen in it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::config::TableConfig;
use crate::timeline::{Layout, Timeline};
use crate::{Error, Result, Snapshot, Storage, TableSpec};

pub struct Table {
    storage: Arc<Storage>,
    folder: Arc<str>,
    timeline_folder: String,
    seen: Mutex<Option<Seen>>,
}

struct Seen {
    snapshot: Arc<Snapshot>,
    /// The timeline folder's time, if it was old enough that any later change must move it.
    settled_time: Option<SystemTime>,
}

/// Where a table keeps the files that only lakewire knows.
pub fn private_folder(table_folder: &str) -> String {
    format!("{table_folder}/.hoodie/.lakewire")
}

impl Table {
    /// Reads nothing until a snapshot is asked for.
    pub fn open(storage: &Arc<Storage>, folder: &str) -> Self {
        let timeline_folder = Timeline::folder(folder);
        Self { storage: storage.clone(), folder: folder.into(), timeline_folder, seen: Mutex::default() }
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

    /// Holds every commit that had completed when the call began. Costs one `stat` while nothing changes.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let now = (self.storage.clock)();
        let time = match self.storage.store.modified(&self.timeline_folder)? {
            None => self.storage.store.modified(&Layout::V1.folder(&self.folder))?,
            time => time,
        };
        let time = time.ok_or_else(|| Error::damaged(&self.timeline_folder, "it is missing"))?;
        let mut seen = self.seen.lock();
        let earlier = match &*seen {
            Some(seen) if seen.settled_time == Some(time) => return Ok(seen.snapshot.clone()),
            Some(seen) => Some(&seen.snapshot),
            None => None,
        };
        let timeline = Timeline::load(&*self.storage.store, &self.folder)?;
        let snapshot = match earlier {
            Some(earlier) if earlier.timeline == timeline => earlier.clone(),
            _ => Arc::new(Snapshot::load(&self.storage, &self.folder, timeline, earlier.map(Arc::as_ref))?),
        };
        *seen = Some(Seen { snapshot: snapshot.clone(), settled_time: is_settled(time, now).then_some(time) });
        Ok(snapshot)
    }

    /// Removes the folder with all in it.
    pub fn delete(&self) -> Result<()> {
        self.storage.backlog.forget_folder(&self.folder);
        self.storage.cache.forget_folder(&self.folder);
        self.storage.store.delete(&self.folder)
    }
}

/// File times move in ticks, so a second change within one tick leaves the time as it was.
fn is_settled(time: SystemTime, now: SystemTime) -> bool {
    let has_fraction = time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.subsec_nanos() != 0);
    let tick = if has_fraction { Duration::from_millis(50) } else { Duration::from_secs(3) };
    now.duration_since(time).is_ok_and(|age| age > tick)
}
