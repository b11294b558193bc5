//! The data files that one commit makes, or one statement's private files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::buffers::Buffer;
use super::rows::{KeyedRows, Stamper};
use crate::file::{DataFile, FileFormat, FileWriter};
use crate::log::LogWriter;
use crate::slice::FileSlice;
use crate::timeline::{InstantTime, WrittenFile};
use crate::{HudiColumn, Result, Snapshot, private_folder};

/// Hudi's own default for the size of a base file.
const FILE_BYTES: usize = 120 << 20;

pub(super) struct NewFiles {
    snapshot: Arc<Snapshot>,
    columns: Arc<[HudiColumn]>,
    /// `None` for private files.
    instant: Option<InstantTime>,
    /// Made with the first base file: a commit of log files does without.
    format: Option<FileFormat>,
    /// The file of the new file group that each partition's rows now go to.
    open: BTreeMap<String, BaseFile>,
    pub written: Vec<WrittenFile>,
    /// The path of every file begun, finished or not.
    paths: Vec<String>,
}

pub(super) struct BaseFile {
    writer: FileWriter,
    stamper: Stamper,
    pub stats: WrittenFile,
}

impl BaseFile {
    pub fn write_new(&mut self, rows: KeyedRows) -> Result<()> {
        self.writer.write(self.stamper.new_rows(rows)?)
    }

    pub fn write_copied(&mut self, times: ArrayRef, numbers: ArrayRef, rows: KeyedRows) -> Result<()> {
        self.writer.write(self.stamper.copied_rows(times, numbers, rows))
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        self.writer.end_row_group()
    }
}

pub(super) struct LogFile {
    pub writer: LogWriter,
    pub stamper: Stamper,
    pub stats: WrittenFile,
}

impl NewFiles {
    pub fn new(snapshot: Arc<Snapshot>, columns: Arc<[HudiColumn]>, instant: Option<InstantTime>) -> Self {
        Self { snapshot, columns, instant, format: None, open: BTreeMap::new(), written: Vec::new(), paths: Vec::new() }
    }

    /// Adds to the partition's new file group, and starts another when that is full.
    pub fn write_row_group(&mut self, partition: String, rows: Buffer) -> Result<()> {
        let mut file = match self.open.remove(&partition) {
            Some(open) => open,
            None => self.create_base(&partition, None)?,
        };
        for piece in rows.pieces {
            file.stats.inserts += piece.len() as u64;
            file.write_new(piece)?;
        }
        file.end_row_group()?;
        if file.writer.size() >= FILE_BYTES {
            return self.close_base(file).map(drop);
        }
        self.open.insert(partition, file);
        Ok(())
    }

    /// Names the next file, whose name `name` makes from its task number.
    fn begin(&mut self, partition: &str, file_id: String, name: impl Fn(usize) -> String) -> (String, WrittenFile) {
        let name = name(self.paths.len());
        let relative = match (self.instant, partition) {
            (None, _) => format!("{}/staged/{name}", private_folder("").trim_start_matches('/')),
            (_, "") => name.clone(),
            _ => format!("{partition}/{name}"),
        };
        self.paths.push(format!("{}/{relative}", self.snapshot.folder));
        let stats = WrittenFile {
            partition: partition.into(),
            file_id,
            path: relative,
            previous: None,
            base_file: None,
            writes: 0,
            inserts: 0,
            updates: 0,
            deletes: 0,
            bytes: 0,
        };
        (name, stats)
    }

    /// The next base file of a slice's file group, or the first of a new group.
    pub fn create_base(&mut self, partition: &str, slice: Option<&FileSlice>) -> Result<BaseFile> {
        let (snapshot, instant, task) = (self.snapshot.clone(), self.instant.unwrap_or_default(), self.paths.len());
        let Snapshot { storage, folder, config, .. } = &*snapshot;
        // Hudi's readers know a partition by this file.
        let marker = format!("{folder}/{partition}/.hoodie_partition_metadata");
        if self.instant.is_some() && storage.store.modified(&marker)?.is_none() {
            let depth = partition.split_terminator('/').count();
            storage.store.put_new(&marker, format!("commitTime={instant}\npartitionDepth={depth}\n").as_bytes())?;
        }
        let file_id = slice.map_or_else(|| format!("{}-0", (storage.new_id)()), |slice| slice.file_id.to_string());
        let (name, mut stats) =
            self.begin(partition, file_id.clone(), |task| format!("{file_id}_{task}-0-0_{instant}.parquet"));
        stats.previous = slice.and_then(|slice| Some(slice.base.as_ref()?.instant));
        let format = match &mut self.format {
            Some(format) => format,
            none => none.insert(FileFormat::new(config.name(), &self.columns)?),
        };
        let writer = FileWriter::create(&*storage.store, format, &self.paths[task])?;
        Ok(BaseFile { writer, stamper: Stamper::new(self.instant, task, partition, &name), stats })
    }

    /// Makes the file durable.
    pub fn close_base(&mut self, file: BaseFile) -> Result<Arc<DataFile>> {
        let (writes, bytes) = file.writer.finish()?;
        self.written.push(WrittenFile { writes, bytes, ..file.stats });
        Ok(self.data_file(&self.written[self.written.len() - 1]))
    }

    pub fn path_of(&self, written: &WrittenFile) -> String {
        format!("{}/{}", self.snapshot.folder, written.path)
    }

    pub fn data_file(&self, written: &WrittenFile) -> Arc<DataFile> {
        Arc::new(DataFile::parquet(&self.path_of(written), self.instant.unwrap_or_default(), Some(written.writes)))
    }

    pub fn create_log(&mut self, slice: &FileSlice) -> Result<LogFile> {
        let (instant, task, file_id) =
            (self.instant.expect("a log belongs to a commit"), self.paths.len(), &slice.file_id);
        let (_, mut stats) =
            self.begin(&slice.partition, file_id.to_string(), |task| format!(".{file_id}_{instant}.log.1_{task}-0-0"));
        stats.previous = slice.base.as_ref().map(|base| base.instant);
        stats.base_file =
            Some(slice.base.as_ref().and_then(|base| base.path.rsplit('/').next()).unwrap_or_default().into());
        let Snapshot { storage, config, .. } = &*self.snapshot;
        let writer = LogWriter::create(
            &*storage.store,
            &self.paths[task],
            config.name(),
            &self.columns,
            instant,
            stats.previous,
        )?;
        Ok(LogFile { writer, stamper: Stamper::new(self.instant, task, &slice.partition, file_id), stats })
    }

    pub fn close_log(&mut self, file: LogFile) -> Result<()> {
        let (bytes, writes) = (file.writer.finish()?, file.stats.inserts + file.stats.updates);
        self.written.push(WrittenFile { bytes, writes, ..file.stats });
        Ok(())
    }

    /// Closes the files of the new file groups.
    pub fn finish(&mut self) -> Result<()> {
        std::mem::take(&mut self.open).into_values().try_for_each(|file| self.close_base(file).map(drop))
    }

    pub fn own(&mut self, path: String) {
        self.paths.push(path);
    }

    /// From here on the files are someone else's to delete.
    pub fn disown(&mut self) {
        self.paths.clear();
    }

    pub fn delete(&mut self) -> Result<()> {
        self.open.clear();
        self.paths.iter().try_for_each(|path| self.snapshot.storage.store.delete(path))
    }
}
