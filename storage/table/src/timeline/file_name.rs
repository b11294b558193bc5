//! The names of data files tie them to a file group and an instant.

use super::InstantTime;

/// `<id>_<token>_<T>.parquet` or `.<id>_<T>.log.<n>_<token>`.
pub(crate) struct DataFileName<'a> {
    pub file_id: &'a str,
    pub instant: InstantTime,
    /// For a log file.
    pub log_version: Option<u32>,
    pub token: &'a str,
}

impl<'a> DataFileName<'a> {
    /// Takes a name or a path. Checksum files and change data files give `None`.
    pub fn parse(path: &'a str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let Some(hidden) = name.strip_prefix('.') else {
            let (file_id, rest) = name.strip_suffix(".parquet")?.split_once('_')?;
            let (token, instant) = rest.rsplit_once('_')?;
            return Some(Self { file_id, instant: InstantTime::parse(instant)?, log_version: None, token });
        };
        let (stem, rest) = hidden.split_once(".log.").filter(|(_, rest)| !rest.contains('.'))?;
        let (file_id, instant) = stem.rsplit_once('_')?;
        let (version, token) = rest.split_once('_').unwrap_or((rest, ""));
        Some(Self { file_id, instant: InstantTime::parse(instant)?, log_version: Some(version.parse().ok()?), token })
    }

    /// The first number of the write token. Ours count the files of a commit.
    pub fn task(&self) -> Option<u32> {
        self.token.split('-').next()?.parse().ok()
    }
}
