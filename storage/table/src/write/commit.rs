//! Commits staged changes in two steps, so that several tables can be prepared and then published together.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::net::NetWriter;
use super::pending::{PendingInstant, next_time};
use crate::config::TableConfig;
use crate::index::{self, IndexSpec};
use crate::timeline::{Instant, InstantTime, NewCommit, Timeline, WrittenFile};
use crate::{Error, Result, Staged, Table, TableLock, TableView, avro, private_folder};

/// A commit whose files are durable, but not visible. Dropping it removes them.
pub struct Prepared<'a> {
    lock: &'a TableLock,
    pending: Arc<PendingInstant>,
    completed: Instant,
    metadata: Vec<u8>,
    is_stashed: bool,
}

fn stash_path(table_folder: &str, name: &str) -> String {
    format!("{}/prepared/{name}", private_folder(table_folder))
}

impl TableLock {
    /// Fails with a conflict if another writer has changed a row that the changes delete.
    pub fn prepare(&self, staged: Arc<Staged>, indexes: &[IndexSpec]) -> Result<Prepared<'_>> {
        let (latest, storage) = (&self.snapshot, &self.snapshot.storage);
        TableConfig::load(&*storage.store, &latest.folder)?.check_writable()?;
        let view = TableView::new(latest.clone(), staged)?;
        let pending = match &view.staged.streamed {
            Some(streamed) => streamed.0.clone(),
            None => Arc::new(PendingInstant::begin(self, latest, &view)?),
        };
        let mut files = pending.files.lock();
        if view.staged.streamed.is_none() {
            NetWriter { view: &view, indexes, files: &mut files }.write()?;
            files.finish()?;
        }
        for new_group in files.written.iter().filter(|file| file.previous.is_none() && file.base_file.is_none()) {
            index::write_segments(latest, view.columns(), indexes, &files.data_file(new_group), None)?;
        }
        if storage.store.modified(&pending.path(&pending.instant.inflight_file()))?.is_none() {
            return Err(Error::Conflict("the write was rolled back by another writer, or its table dropped".into()));
        }

        let new_schema = view
            .staged
            .columns
            .as_ref()
            .map(|columns| avro::write_schema(&avro::valid_name(latest.config.name()), columns));
        let commit = NewCommit {
            operation: operation(&view.staged, &files.written),
            schema: new_schema.as_deref().unwrap_or(&latest.avro_schema),
            files: &files.written,
            replaced: view.staged.replaced.as_ref().map(|_| replaced_groups(&view)),
        };
        let metadata = commit.encode();
        drop(files);
        // A commit may complete in the millisecond in which it began, so each needs only one.
        let completed = match view.staged.streamed {
            Some(_) => next_time(storage, latest.timeline.latest_time()),
            None => InstantTime::next((storage.clock)(), InstantTime::default()).max(pending.instant.requested),
        };
        let completed = Instant { completed: Some(completed), ..pending.instant };
        Ok(Prepared { lock: self, pending, completed, metadata, is_stashed: false })
    }
}

/// Hudi's name for what a commit does.
fn operation(staged: &Staged, files: &[WrittenFile]) -> &'static str {
    let any = |count: fn(&WrittenFile) -> u64| files.iter().any(|file| count(file) > 0);
    match staged.replaced.as_ref().map(|replaced| &replaced.partitions) {
        Some(None) => "INSERT_OVERWRITE_TABLE",
        Some(Some(_)) if files.is_empty() => "DELETE_PARTITION",
        Some(Some(_)) => "INSERT_OVERWRITE",
        None if files.is_empty() => "ALTER_SCHEMA",
        None if !any(|file| file.updates + file.deletes) => "INSERT",
        None if !any(|file| file.updates + file.inserts) => "DELETE",
        None => "UPSERT",
    }
}

fn replaced_groups(view: &TableView) -> HashMap<String, Vec<String>> {
    let partitions = view.snapshot.partitions.iter().filter(|partition| view.staged.replaces(&partition.path));
    partitions
        .map(|partition| {
            (partition.path.to_string(), partition.slices.iter().map(|slice| slice.file_id.to_string()).collect())
        })
        .collect()
}

impl Prepared<'_> {
    /// What names the commit's files.
    pub fn requested(&self) -> InstantTime {
        self.completed.requested
    }

    /// Names a further file that must go if the commit does not complete.
    pub fn own(&self, path: String) {
        self.pending.files.lock().own(path);
    }

    fn file_name(&self) -> String {
        self.completed.completed_file().expect("it has its completion time")
    }

    /// Stores the commit where [`finish_stashed`] can publish it after a crash. Returns its name there.
    pub fn stash(&mut self) -> Result<String> {
        let snapshot = &self.lock.snapshot;
        self.is_stashed = true;
        snapshot.storage.store.put_new(&stash_path(&snapshot.folder, &self.file_name()), &self.metadata)?;
        Ok(self.file_name())
    }

    /// To be called once a decision may name the stashed commit: from then on its files are never removed.
    pub fn keep(&self) {
        self.pending.may_be_published.store(true, Ordering::Relaxed);
    }

    /// Returns once the commit is visible and durable.
    pub fn publish(self) -> Result<()> {
        let (snapshot, path) = (&self.lock.snapshot, self.pending.path(&self.file_name()));
        let published = self.lock.publish(&path, &self.metadata, Some(self.completed));
        if published.is_ok() || !matches!(snapshot.storage.store.modified(&path), Ok(None)) {
            self.keep();
        }
        match published {
            Err(error) if self.pending.may_be_published.load(Ordering::Relaxed) => {
                Err(Error::CommitUnknown(error.into()))
            }
            Ok(()) if self.is_stashed => {
                // If this fails, the next server to see the decision does it.
                let _ = snapshot.storage.store.delete(&stash_path(&snapshot.folder, &self.file_name()));
                Ok(())
            }
            other => other,
        }
    }
}

/// Publishes a stashed commit, unless that has been done.
pub fn finish_stashed(table: &Arc<Table>, name: &str) -> Result<()> {
    let (store, stash) = (&table.storage.store, stash_path(table.folder(), name));
    if store.modified(&stash)?.is_none() {
        return Ok(());
    }
    table.lock()?.publish(&format!("{}/{name}", Timeline::folder(table.folder())), &store.get(&stash)?, None)?;
    store.delete(&stash)
}
