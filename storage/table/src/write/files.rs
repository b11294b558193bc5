//! The base files that one transaction makes, each the start of a new file group.

use std::collections::HashMap;
use std::sync::Arc;

use super::buffers::Buffer;
use crate::file::{FileFormat, FileWriter};
use crate::timeline::{InstantTime, WriteStat};
use crate::{Result, Snapshot};

/// Hudi's own default for the size of a base file.
const FILE_BYTES: usize = 120 << 20;

pub(super) struct NewFiles {
    snapshot: Arc<Snapshot>,
    format: FileFormat,
    instant: InstantTime,
    /// By partition.
    open: HashMap<String, (FileWriter, WriteStat)>,
    finished: HashMap<String, Vec<WriteStat>>,
    /// The path of every file begun, finished or not.
    paths: Vec<String>,
}

impl NewFiles {
    pub fn new(snapshot: Arc<Snapshot>, instant: InstantTime) -> Result<Self> {
        let format = FileFormat::new(snapshot.config.name(), snapshot.columns())?;
        Ok(Self { snapshot, format, instant, open: HashMap::new(), finished: HashMap::new(), paths: Vec::new() })
    }

    pub fn write_row_group(&mut self, partition: String, rows: Buffer) -> Result<()> {
        let (mut file, stat) = match self.open.remove(&partition) {
            Some(open) => open,
            None => self.create(&partition)?,
        };
        for piece in rows.pieces {
            file.write(piece.keys, &piece.columns)?;
        }
        file.end_row_group()?;
        if file.size() >= FILE_BYTES {
            return self.close(partition, file, stat);
        }
        self.open.insert(partition, (file, stat));
        Ok(())
    }

    fn create(&mut self, partition: &str) -> Result<(FileWriter, WriteStat)> {
        let Snapshot { storage, folder, .. } = &*self.snapshot;
        let (prefix, depth) = match partition {
            "" => (String::new(), 0),
            path => (format!("{path}/"), path.split('/').count()),
        };
        // Hudi's readers know a partition by this file.
        let marker = format!("{folder}/{prefix}.hoodie_partition_metadata");
        if storage.store.modified(&marker)?.is_none() {
            storage
                .store
                .put_new(&marker, format!("commitTime={}\npartitionDepth={depth}\n", self.instant).as_bytes())?;
        }
        let (file_id, task) = (format!("{}-0", (storage.new_id)()), self.paths.len());
        let relative = format!("{prefix}{file_id}_{task}-0-0_{}.parquet", self.instant);
        self.paths.push(format!("{folder}/{relative}"));
        let file = FileWriter::create(&*storage.store, &self.format, &self.paths[task], partition, self.instant, task)?;
        Ok((file, WriteStat { file_id, path: Some(relative), num_writes: None, file_size_in_bytes: None }))
    }

    fn close(&mut self, partition: String, file: FileWriter, stat: WriteStat) -> Result<()> {
        let (rows, bytes) = file.finish()?;
        let stat = WriteStat { num_writes: Some(rows), file_size_in_bytes: Some(bytes), ..stat };
        self.finished.entry(partition).or_default().push(stat);
        Ok(())
    }

    /// Makes every file durable, and lists them by partition.
    pub fn finish(&mut self) -> Result<&HashMap<String, Vec<WriteStat>>> {
        for (partition, (file, stat)) in std::mem::take(&mut self.open) {
            self.close(partition, file, stat)?;
        }
        Ok(&self.finished)
    }

    pub fn delete(&mut self) -> Result<()> {
        self.open.clear();
        self.paths.iter().try_for_each(|path| self.snapshot.storage.store.delete(path))
    }
}
