//! Where a statement's rows go when there are too many to hold.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::buffers::Buffer;
use super::files::NewFiles;
use super::pending::PendingInstant;
use crate::file::DataFile;
use crate::{Error, Result, Storage, Table, TableView};

/// Staged files that are already the base files of a pending instant.
pub(crate) struct Streamed(pub(super) Arc<PendingInstant>);

pub(super) struct Spill {
    storage: Arc<Storage>,
    files: Arc<Mutex<NewFiles>>,
    /// One row group is encoded and written while the caller gathers the next.
    writing: Option<JoinHandle<Result<()>>>,
    /// `None` if the files are private.
    pending: Option<Arc<PendingInstant>>,
}

/// Each with its partition.
type SpilledFiles = Vec<(Arc<str>, Arc<DataFile>)>;

impl Spill {
    pub fn private(view: &TableView) -> Self {
        let files = NewFiles::new(view.snapshot.clone(), view.columns().clone(), None);
        Self {
            storage: view.snapshot.storage.clone(),
            files: Arc::new(Mutex::new(files)),
            writing: None,
            pending: None,
        }
    }

    pub fn streamed(table: &Arc<Table>, view: &TableView) -> Result<Self> {
        let lock = table.lock()?;
        let pending = PendingInstant::begin(&lock, &lock.snapshot, view)?;
        Ok(Self {
            storage: view.snapshot.storage.clone(),
            files: pending.files.clone(),
            writing: None,
            pending: Some(pending.into()),
        })
    }

    pub fn write_behind(&mut self, partition: String, rows: Buffer) -> Result<()> {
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

    pub fn finish(mut self) -> Result<(SpilledFiles, Option<Streamed>)> {
        self.wait()?;
        let mut files = self.files.lock();
        files.finish()?;
        let data_file = |written| match self.pending {
            Some(_) => files.data_file(written),
            None => {
                let path = files.path_of(written);
                Arc::new(DataFile::temporary(
                    &path,
                    written.writes,
                    Box::new(Removal(self.storage.clone(), path.clone())),
                ))
            }
        };
        let spilled =
            files.written.iter().map(|written| (written.partition.as_str().into(), data_file(written))).collect();
        if self.pending.is_none() {
            files.disown();
        }
        Ok((spilled, self.pending.clone().map(Streamed)))
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        // Neither failure can be reported from here, and no reader knows of the files.
        let _ = self.wait();
        if self.pending.is_none() {
            let _ = self.files.lock().delete();
        }
    }
}

/// Deletes a private file.
struct Removal(Arc<Storage>, String);

impl Drop for Removal {
    fn drop(&mut self) {
        let _ = self.0.store.delete(&self.1);
    }
}
