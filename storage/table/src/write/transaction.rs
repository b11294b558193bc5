//! The life of one write on the timeline.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use super::buffers::{Buffer, Buffers, KeyedRows};
use super::files::NewFiles;
use crate::config::TableConfig;
use crate::timeline::{Action, CommitMetadata, Instant, InstantTime, Timeline};
use crate::{Error, Result, Snapshot, Table, TableType, keys, private_folder};

pub struct Transaction {
    table: Arc<Table>,
    snapshot: Arc<Snapshot>,
    buffers: Buffers,
    /// From the first row group on, so that a write of no rows leaves no trace.
    pending: Option<PendingInstant>,
}

impl Transaction {
    pub fn begin(table: Arc<Table>, snapshot: Arc<Snapshot>) -> Result<Self> {
        snapshot.config.check_writable()?;
        Ok(Self { table, buffers: Buffers::new(snapshot.storage.clone()), snapshot, pending: None })
    }

    /// Stages rows: an array for each of the snapshot's columns. After an error the transaction must be dropped.
    pub fn insert(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        if columns[0].is_empty() {
            return Ok(());
        }
        let Self { snapshot, buffers, pending, .. } = self;
        let keys = keys::record_keys(&snapshot.config, snapshot.columns(), &columns)?;
        let paths = keys::partition_paths(&snapshot.config, snapshot.columns(), &columns)?;
        let rows = KeyedRows { keys, columns };
        let mut write = |partition, buffer| PendingInstant::get(pending, snapshot)?.write_behind(partition, buffer);
        let Some(paths) = paths else { return buffers.add("", rows, &mut write) };
        let mut by_partition = HashMap::<&str, Vec<u32>>::new();
        for (path, row) in paths.iter().flatten().zip(0..) {
            by_partition.entry(path).or_default().push(row);
        }
        by_partition.into_iter().try_for_each(|(path, chosen)| buffers.add(path, rows.take(chosen)?, &mut write))
    }

    /// Returns once the rows are visible and durable.
    pub fn commit(mut self) -> Result<()> {
        for (partition, buffer) in self.buffers.drain() {
            let pending = PendingInstant::get(&mut self.pending, &self.snapshot)?;
            pending.wait()?;
            pending.files.lock().write_row_group(partition, buffer)?;
        }
        self.pending.as_mut().map_or(Ok(()), |pending| pending.publish(&self.table))
    }
}

/// An instant that is on the timeline but has not completed, and its files.
struct PendingInstant {
    snapshot: Arc<Snapshot>,
    instant: Instant,
    files: Arc<Mutex<NewFiles>>,
    /// One row group is encoded and written while the caller gathers the next.
    writing: Option<JoinHandle<Result<()>>>,
    may_be_published: bool,
}

fn lock(snapshot: &Snapshot) -> Result<Box<dyn Send>> {
    // Taking the lock would make the folder again.
    if !Table::exists(&snapshot.storage, &snapshot.folder)? {
        return Err(Error::Conflict("the table was dropped during the write".into()));
    }
    snapshot.storage.store.lock(&format!("{}/lock", private_folder(&snapshot.folder)))
}

impl PendingInstant {
    fn get<'a>(slot: &'a mut Option<Self>, snapshot: &Arc<Snapshot>) -> Result<&'a mut Self> {
        if let Some(pending) = slot {
            return Ok(pending);
        }
        let Snapshot { storage, folder, config, .. } = &**snapshot;
        let _lock = lock(snapshot)?;
        let requested = InstantTime::next((storage.clock)(), Timeline::load(&*storage.store, folder)?.latest_time());
        let action = if config.table_type() == TableType::CopyOnWrite { Action::Commit } else { Action::DeltaCommit };
        let pending = slot.insert(Self {
            snapshot: snapshot.clone(),
            instant: Instant { requested, completed: None, action },
            files: Arc::new(Mutex::new(NewFiles::new(snapshot.clone(), requested)?)),
            writing: None,
            may_be_published: false,
        });
        for name in [pending.instant.requested_file(), pending.instant.inflight_file()] {
            storage.store.put_new(&pending.path(&name), &[])?;
        }
        Ok(pending)
    }

    fn path(&self, timeline_file: &str) -> String {
        format!("{}/{timeline_file}", Timeline::folder(&self.snapshot.folder))
    }

    fn write_behind(&mut self, partition: String, rows: Buffer) -> Result<()> {
        self.wait()?;
        let files = self.files.clone();
        let spawned = thread::Builder::new().spawn(move || files.lock().write_row_group(partition, rows));
        self.writing = Some(spawned.map_err(|error| Error::Other(error.into()))?);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        writing.join().unwrap_or_else(|_| Err(Error::Other("the thread that writes base files panicked".into())))
    }

    fn publish(&mut self, table: &Table) -> Result<()> {
        self.wait()?;
        let Snapshot { storage, folder, avro_schema, .. } = &*self.snapshot;
        let commit = CommitMetadata::encode_insert(self.files.lock().finish()?, avro_schema);

        let _lock = lock(&self.snapshot)?;
        let timeline = Timeline::load(&*storage.store, folder)?;
        if !timeline.contains(&self.instant) {
            return Err(Error::Conflict("the write was rolled back by another writer, or its table dropped".into()));
        }
        // New file groups conflict with no one's files, but our commit would bring back the schema that we began on.
        if table.snapshot()?.columns() != self.snapshot.columns() {
            return Err(Error::Conflict("another writer changed the table's columns during the write".into()));
        }
        TableConfig::load(&*storage.store, folder)?.check_writable()?;

        let completed = Some(InstantTime::next((storage.clock)(), timeline.latest_time()));
        let path = self.path(&Instant { completed, ..self.instant }.completed_file().expect("completed"));
        let published = storage.store.put_new(&path, &commit);
        self.may_be_published = published.is_ok() || !matches!(storage.store.modified(&path), Ok(None));
        match published {
            Err(error) if self.may_be_published => Err(Error::CommitUnknown(error.into())),
            other => other.map(drop),
        }
    }

    /// Data files go first: without their pending instant they could pass for those of an archived commit.
    fn roll_back(&mut self) -> Result<()> {
        self.files.lock().delete()?;
        let names = [self.instant.inflight_file(), self.instant.requested_file()];
        names.iter().try_for_each(|name| self.snapshot.storage.store.delete(&self.path(name)))
    }
}

impl Drop for PendingInstant {
    fn drop(&mut self) {
        // Neither failure can be reported from here, and what is left behind stays pending, so invisible.
        let _ = self.wait();
        if !self.may_be_published {
            let _ = self.roll_back();
        }
    }
}
