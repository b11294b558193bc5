//! Which files have a stored segment, where it is, and how a missing one is made. Nothing here knows what it holds.
//!
//! ```text
//! .hoodie/.lakewire/segments/<index id>/<partition>/<base file's name>.segment
//! ```

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::IndexSpec;
use super::values::row_count;
use crate::file::{DataFile, Footer};
use crate::timeline::InstantTime;
use crate::{Result, Snapshot, Storage, private_folder};

/// A smaller file's segment is built in about the time that it takes to sync one.
pub(super) const LARGE_ROWS: u32 = if cfg!(test) { 64 } else { 1 << 15 };

pub(super) fn is_large(file: &DataFile, footer: &Footer) -> bool {
    file.is_parquet() && row_count(footer) >= LARGE_ROWS
}

pub(super) fn is_committed(snapshot: &Snapshot, file: &DataFile) -> bool {
    // A transaction's own files have no instant, or a pending one.
    file.instant != InstantTime::default() && snapshot.is_committed(file.instant)
}

pub(super) fn relative_path<'a>(snapshot: &Snapshot, file: &'a DataFile) -> &'a str {
    file.path.strip_prefix(&*snapshot.folder).unwrap_or(&file.path).trim_start_matches('/')
}

fn folder(table_folder: &str, id: &str) -> String {
    format!("{}/segments/{id}", private_folder(table_folder))
}

fn path(snapshot: &Snapshot, id: &str, file: &DataFile) -> String {
    // Not `.parquet`, or tools that look for such files in the table's folder would take it for data.
    format!("{}/{}.segment", folder(&snapshot.folder, id), relative_path(snapshot, file))
}

/// One that cannot be read is as good as none.
pub(super) fn read(snapshot: &Snapshot, id: &str, file: &DataFile) -> Option<Vec<u8>> {
    (id != IndexSpec::UNDECLARED).then(|| snapshot.storage.store.get(&path(snapshot, id, file)).ok())?
}

/// Replaces what is there, which may be damaged.
pub(super) fn write(snapshot: &Snapshot, id: &str, file: &DataFile, encode: impl FnOnce() -> Vec<u8>) -> Result<()> {
    let store = &snapshot.storage.store;
    // Writing makes folders, which would bring back those of a table that was dropped meanwhile.
    if id == IndexSpec::UNDECLARED || store.modified(&file.path)?.is_none() {
        return Ok(());
    }
    let (path, bytes) = (path(snapshot, id, file), encode());
    if !store.put_new(&path, &bytes)? {
        store.delete(&path)?;
        store.put_new(&path, &bytes)?;
    }
    Ok(())
}

/// Removes an index's segments.
pub fn remove(storage: &Storage, table_folder: &str, index_id: &str) -> Result<()> {
    if index_id == IndexSpec::UNDECLARED {
        return Ok(());
    }
    let folder = folder(table_folder, index_id);
    storage.backlog.forget_folder(&folder);
    storage.store.delete(&folder)
}

/// Removes the segments of every index but these.
pub fn remove_all_but(storage: &Storage, table_folder: &str, kept: &[&str]) -> Result<()> {
    let entries = storage.store.list(folder(table_folder, "").trim_end_matches('/'))?;
    let mut others = entries.iter().filter(|entry| !kept.contains(&entry.name.as_str()));
    others.try_for_each(|entry| remove(storage, table_folder, &entry.name))
}

/// Has `make` called in the background, unless this segment is already in line.
pub(super) fn catch_up(
    snapshot: &Snapshot,
    id: &str,
    file: &DataFile,
    make: impl FnOnce() -> Result<()> + Send + 'static,
) {
    let (backlog, path) = (&snapshot.storage.backlog, path(snapshot, id, file));
    let mut state = backlog.state.lock();
    if state.running.as_ref() != Some(&path) {
        state.waiting.entry(path).or_insert(Box::new(make));
    }
    if !state.has_thread {
        let backlog = backlog.clone();
        state.has_thread = std::thread::Builder::new().name("index".into()).spawn(move || backlog.work()).is_ok();
    }
}

/// The segments that reads have missed. One thread makes them, so that queries keep the other cores.
#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    finished_one: Condvar,
}

#[derive(Default)]
struct State {
    /// By the segment's path.
    waiting: BTreeMap<String, Box<dyn FnOnce() -> Result<()> + Send>>,
    running: Option<String>,
    has_thread: bool,
}

impl Backlog {
    fn work(self: Arc<Self>) {
        let mut state = self.state.lock();
        while let Some((path, make)) = state.waiting.pop_first() {
            state.running = Some(path);
            // A failure costs only speed: the file is scanned, which reports any damage, and is put in line again.
            let _ = parking_lot::MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(make)));
            state.running = None;
            self.finished_one.notify_all();
        }
        state.has_thread = false;
    }

    /// Returns once nothing in line will be written under the folder.
    pub fn forget_folder(&self, folder: &str) {
        let is_inside = |path: &String| path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
        let mut state = self.state.lock();
        state.waiting.retain(|path, _| !is_inside(path));
        self.finished_one.wait_while(&mut state, |state| state.running.as_ref().is_some_and(is_inside));
    }

    #[cfg(test)]
    pub fn wait(&self) {
        self.finished_one.wait_while(&mut self.state.lock(), |state| state.has_thread);
    }
}
