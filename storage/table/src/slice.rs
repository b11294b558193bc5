//! A file slice is one base file plus the log files written on top of it.
//!
//! ```text
//! base@10  log@12  log@15 | base@20  log@23
//! ------- slice 10 ------ | --- slice 20 ---
//! ```
//!
//! A snapshot sees at most one slice of each file group. Logs are merged once, into data files of their own and masks
//! on the older ones, so a read never merges.

use std::sync::{Arc, OnceLock};

use crate::file::DataFile;
use crate::mask::Mask;
use crate::merge::SharedMerge;
use crate::timeline::InstantTime;
use crate::{Result, Snapshot};

/// A data file, less the rows that later changes have replaced or deleted.
#[derive(Clone)]
pub(crate) struct LiveFile {
    pub file: Arc<DataFile>,
    pub mask: Option<Arc<Mask>>,
}

pub(crate) struct LogFile {
    pub path: Arc<str>,
    /// Of the commit that wrote it; in table version 6, of its slice's base file.
    pub instant: InstantTime,
}

pub(crate) struct FileSlice {
    pub partition: Arc<str>,
    pub file_id: Arc<str>,
    pub base: Option<Arc<DataFile>>,
    /// In the order in which they apply.
    pub logs: Vec<Arc<LogFile>>,
    merge: Arc<SharedMerge>,
    files: OnceLock<Arc<[LiveFile]>>,
}

impl FileSlice {
    /// `earlier` is the group's slice in the snapshot before, whose merge this one may continue.
    pub fn new(
        partition: Arc<str>,
        file_id: Arc<str>,
        base: Option<Arc<DataFile>>,
        logs: Vec<Arc<LogFile>>,
        earlier: Option<&Arc<FileSlice>>,
    ) -> Self {
        let path = |base: &Option<Arc<DataFile>>| base.as_ref().map(|file| file.path.clone());
        let on_same_base = earlier.filter(|earlier| path(&earlier.base) == path(&base));
        let merge = on_same_base.map(|earlier| earlier.merge.clone()).unwrap_or_default();
        Self { partition, file_id, base, logs, merge, files: OnceLock::new() }
    }

    /// The base file first. A data file keeps its path for as long as the slice keeps its base, and one whose rows
    /// are all masked stays in the list.
    pub fn files(&self, snapshot: &Snapshot) -> Result<Arc<[LiveFile]>> {
        if let Some(files) = self.files.get() {
            return Ok(files.clone());
        }
        let files = match self.logs.is_empty() {
            true => self.base.iter().map(|file| LiveFile { file: file.clone(), mask: None }).collect(),
            false => self.merge.files(self, snapshot)?,
        };
        Ok(self.files.get_or_init(|| files).clone())
    }
}
