//! A file slice is one base file plus the log files written on top of it.
//!
//! ```text
//! base@10  log@12  log@15 | base@20  log@23
//! ------- slice 10 ------ | --- slice 20 ---
//! ```
//!
//! A snapshot sees at most one slice of each file group. Logs are merged once, into data files of their own and masks
//! on the older ones, so a read never merges.

use std::sync::Arc;

use crate::file::DataFile;
use crate::mask::Mask;
use crate::timeline::InstantTime;
use crate::{Error, Result, Snapshot};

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
}

impl FileSlice {
    /// `earlier` is the group's slice in the snapshot before, whose merge this one may continue.
    pub fn new(
        partition: Arc<str>,
        file_id: Arc<str>,
        base: Option<Arc<DataFile>>,
        logs: Vec<Arc<LogFile>>,
        _earlier: Option<&Arc<FileSlice>>,
    ) -> Self {
        Self { partition, file_id, base, logs }
    }

    /// The base file first. A data file keeps its path for as long as the slice keeps its base, and one whose rows
    /// are all masked stays in the list.
    pub fn files(&self, _snapshot: &Snapshot) -> Result<Arc<[LiveFile]>> {
        match self.logs.first() {
            Some(log) => Err(Error::Unsupported(format!("reading a log file, such as \"{}\",", log.path))),
            None => Ok(self.base.iter().map(|file| LiveFile { file: file.clone(), mask: None }).collect()),
        }
    }
}
