//! Finding data files without the help of commits.

use crate::timeline::DataFileName;
use crate::{Result, Store};

/// Visits each partition's path with each base and log file in it, committed or not, by its path from the table's folder.
pub(crate) fn list_data_files(
    store: &dyn Store,
    folder: &str,
    mut visit: impl FnMut(&str, &str, DataFileName),
) -> Result<()> {
    let mut partitions = vec![String::new()];
    while let Some(partition) = partitions.pop() {
        let entries = store.list(&format!("{folder}/{partition}"))?;
        let is_partition = entries.iter().any(|entry| entry.name.starts_with(".hoodie_partition_metadata"));
        for entry in entries.into_iter().filter(|entry| entry.name != ".hoodie") {
            let path = if partition.is_empty() { entry.name } else { format!("{partition}/{}", entry.name) };
            if entry.is_folder {
                partitions.push(path);
            } else if let Some(name) = DataFileName::parse(&path).filter(|_| is_partition) {
                visit(&partition, &path, name);
            }
        }
    }
    Ok(())
}
