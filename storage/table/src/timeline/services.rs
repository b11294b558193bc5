//! What a reader must know of the plans and results of table services. These are Avro in both layouts.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Action, Instant, InstantTime, container};
use crate::{Result, Snapshot};

/// The earliest commit whose state a completed clean has left readable, if its policy goes by commits.
pub fn earliest_retained(snapshot: &Snapshot, clean: &Instant) -> Result<Option<InstantTime>> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Clean {
        earliest_commit_to_retain: String,
    }
    let clean: Clean = read(snapshot, &snapshot.timeline.layout.completed_file(clean))?;
    Ok(InstantTime::parse(&clean.earliest_commit_to_retain))
}

/// Whether a pending instant will change the table's rows, and not just move them.
pub fn changes_rows(snapshot: &Snapshot, pending: &Instant) -> Result<bool> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Replace {
        clustering_plan: Option<IgnoredAny>,
    }
    Ok(match pending.action {
        Action::Commit | Action::DeltaCommit => true,
        Action::ReplaceCommit => read::<Replace>(snapshot, &pending.requested_file())?.clustering_plan.is_none(),
        _ => false,
    })
}

/// The partition and file id of each group in a pending compaction.
pub fn compacted_groups(snapshot: &Snapshot, pending: &Instant) -> Result<Vec<(String, String)>> {
    #[derive(Default, Deserialize)]
    struct Plan {
        operations: Option<Vec<Operation>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Operation {
        partition_path: Option<String>,
        file_id: Option<String>,
    }
    let operations = read::<Plan>(snapshot, &pending.requested_file())?.operations.into_iter().flatten();
    Ok(operations.filter_map(|operation| operation.partition_path.zip(operation.file_id)).collect())
}

/// Hudi leaves a file empty where there is nothing to say.
fn read<T: DeserializeOwned + Default>(snapshot: &Snapshot, name: &str) -> Result<T> {
    let path = format!("{}/{name}", snapshot.timeline.layout.folder(&snapshot.folder));
    match snapshot.storage.store.get(&path)? {
        bytes if bytes.is_empty() => Ok(T::default()),
        bytes => container::decode(&bytes, &path, &[]),
    }
}
