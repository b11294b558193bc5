//! What needs more than SQL: restarts, files on disk, several servers, and data of some size.

mod damage;
mod definitions;
mod durability;
mod history;
mod location;
mod lookups;
mod search;

use std::path::{Path, PathBuf};

use crate::support::{Reply, Wire};

/// Every file below a folder whose name ends so, in order.
pub fn files_in(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { files_in(&path, ending) } else { vec![path] });
    let mut files: Vec<_> = files.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    files.sort();
    files
}

/// `SQLSTATE message` of a statement that must fail.
pub fn error_of(wire: &mut Wire, sql: &str) -> String {
    let error = |reply| if let Reply::Report(_, text) = reply { Some(text) } else { None };
    wire.query(sql).replies().into_iter().find_map(error).unwrap_or_else(|| panic!("{sql} did not fail"))
}
