//! Listings of a table's instants and file slices, with Hudi's columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, stream};
use lakewire_catalog::SqlType;
use lakewire_table::Snapshot;
use lakewire_table::history::{self, InstantSummary, SliceSummary, WriteTotals};

use super::listing::{self, Batches, Lister};
use super::time::text;
use crate::Result;
use crate::call::{Argument, CallSite, Given, about_argument, invalid};
use crate::read::{Run, TableRead};

enum Cell<T> {
    Text(fn(&T) -> Option<String>),
    Number(fn(&T) -> i64),
}

use Cell::{Number, Text};

/// A listing with one optional argument after the table.
struct Metadata<T: 'static> {
    function: &'static str,
    /// Its name, the type of a parameter, and its default.
    argument: (&'static str, SqlType, &'static str),
    list: fn(&Snapshot, &str) -> Result<Vec<T>>,
    columns: &'static [(&'static str, Cell<T>)],
}

/// Hudi gives -1 for an instant that is no completed write.
fn total(instant: &InstantSummary, total: fn(&WriteTotals) -> i64) -> i64 {
    instant.totals.as_ref().map_or(-1, total)
}

pub(super) fn timeline(site: &mut CallSite, given: &Given, table: TableRead) -> Result<LogicalPlan> {
    let metadata = Metadata::<InstantSummary> {
        function: "hudi_query_timeline",
        argument: ("archived", SqlType::Text, "false"),
        list: |snapshot, archived| match archived.to_lowercase().parse() {
            Ok(archived) => Ok(history::instants(snapshot, archived)?),
            Err(_) => Err(about_argument("archived")(invalid(format!("it must be true or false, not \"{archived}\"")))),
        },
        columns: &[
            ("timestamp", Text(|instant| Some(instant.requested.to_string()))),
            ("action", Text(|instant| Some(instant.action.into()))),
            ("state", Text(|instant| Some(instant.state.into()))),
            ("completion_time", Text(|instant| Some(instant.completed?.to_string()))),
            ("file_name", Text(|instant| Some(instant.file_name.clone()))),
            ("total_bytes_written", Number(|instant| total(instant, |totals| totals.bytes))),
            ("total_files_updated", Number(|instant| total(instant, |totals| totals.files_updated))),
            ("total_partitions_written", Number(|instant| total(instant, |totals| totals.partitions))),
            ("total_records_written", Number(|instant| total(instant, |totals| totals.records))),
            ("total_updated_records_written", Number(|instant| total(instant, |totals| totals.updated_records))),
            ("total_write_errors", Number(|instant| total(instant, |totals| totals.errors))),
        ],
    };
    metadata.plan(site, given, table)
}

pub(super) fn commits(site: &mut CallSite, given: &Given, table: TableRead) -> Result<LogicalPlan> {
    let metadata = Metadata::<InstantSummary> {
        function: "show_commits",
        argument: ("limit", SqlType::Integer, "10"),
        list: |snapshot, limit| match limit.parse() {
            Ok(limit) => Ok(history::commits(snapshot, limit)?),
            Err(_) => Err(about_argument("limit")(invalid(format!("it must be a whole number from 0, not {limit}")))),
        },
        columns: &[
            ("commit_time", Text(|commit| Some(commit.requested.to_string()))),
            ("state_transition_time", Text(|commit| Some(commit.completed?.to_string()))),
            ("action", Text(|commit| Some(commit.action.into()))),
            ("total_bytes_written", Number(|commit| total(commit, |totals| totals.bytes))),
            ("total_files_added", Number(|commit| total(commit, |totals| totals.files_added))),
            ("total_files_updated", Number(|commit| total(commit, |totals| totals.files_updated))),
            ("total_partitions_written", Number(|commit| total(commit, |totals| totals.partitions))),
            ("total_records_written", Number(|commit| total(commit, |totals| totals.records))),
            ("total_update_records_written", Number(|commit| total(commit, |totals| totals.updated_records))),
            ("total_errors", Number(|commit| total(commit, |totals| totals.errors))),
        ],
    };
    metadata.plan(site, given, table)
}

pub(super) fn slices(site: &mut CallSite, given: &Given, table: TableRead) -> Result<LogicalPlan> {
    /// Hudi calls a log "scheduled" if it is named for its slice's base instant.
    fn log_bytes(slice: &SliceSummary, scheduled: bool) -> i64 {
        let logs = slice.log_files.iter().filter(|(instant, _)| (*instant == slice.base_instant) == scheduled);
        logs.map(|(_, size)| *size as i64).sum()
    }
    let metadata = Metadata::<SliceSummary> {
        function: "hudi_filesystem_view",
        argument: ("partitions", SqlType::Text, ""),
        list: |snapshot, glob| {
            if glob.contains(['[', '{', '\\']) {
                return Err(crate::Error::unsupported("a partition glob with more than * and ?"));
            }
            Ok(history::file_slices(snapshot, |partition| is_under(glob, partition))?)
        },
        columns: &[
            ("file_id", Text(|slice| Some(slice.file_id.clone()))),
            ("partition_path", Text(|slice| Some(slice.partition.clone()))),
            ("base_instant_time", Text(|slice| Some(slice.base_instant.to_string()))),
            ("base_file_path", Text(|slice| Some(slice.base_file.clone().unwrap_or_default().0))),
            ("base_file_size", Number(|slice| slice.base_file.as_ref().map_or(-1, |(_, size)| *size as i64))),
            ("log_file_count", Number(|slice| slice.log_files.len() as i64)),
            ("log_file_size", Number(|slice| log_bytes(slice, true) + log_bytes(slice, false))),
            ("log_file_scheduled", Number(|slice| log_bytes(slice, true))),
            ("log_file_unscheduled", Number(|slice| log_bytes(slice, false))),
        ],
    };
    metadata.plan(site, given, table)
}

/// Whether the partition's first folders match those of the glob.
fn is_under(glob: &str, partition: &str) -> bool {
    let mut folders = partition.split('/');
    glob.split('/').filter(|part| !part.is_empty()).all(|part| folders.next().is_some_and(|name| fits(part, name)))
}

fn fits(glob: &str, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    // For each length: whether the glob so far matches that much of the name.
    let mut matched: Vec<bool> = (0..=name.len()).map(|length| length == 0).collect();
    for wanted in glob.chars() {
        let shortest = matched.iter().position(|matches| *matches);
        let next = |length: usize| match wanted {
            '*' => shortest.is_some_and(|shortest| shortest <= length),
            _ => length > 0 && matched[length - 1] && (wanted == '?' || wanted == name[length - 1]),
        };
        matched = (0..=name.len()).map(next).collect();
    }
    matched[name.len()]
}

struct Planned<T: 'static>(Metadata<T>, Option<Argument>);

impl<T> Metadata<T> {
    fn plan(self, site: &mut CallSite, given: &Given, table: TableRead) -> Result<LogicalPlan> {
        let argument = site.argument(given, self.argument.0, &self.argument.1)?;
        let field = |(name, cell): &(&str, Cell<T>)| match cell {
            Text(_) => SqlType::Text.field(*name),
            Number(_) => SqlType::BigInt.field(*name),
        };
        listing::plan(self.function, table.table, self.columns.iter().map(field).collect(), Planned(self, argument))
    }
}

#[async_trait]
impl<T> Lister for Planned<T> {
    async fn rows(&self, snapshot: Arc<Snapshot>, run: &Run, context: &Arc<TaskContext>) -> Result<Batches> {
        let Self(Metadata { argument: (name, _, default), list, columns, .. }, argument) = self;
        let argument = match argument {
            Some(argument) => text(&argument.value(run, context).await?).map_err(about_argument(name))?,
            None => (*default).into(),
        };
        let rows = list(&snapshot, &argument)?;
        let column = |(_, cell): &(&str, Cell<T>)| -> ArrayRef {
            match cell {
                Text(value) => Arc::new(rows.iter().map(value).collect::<StringArray>()),
                Number(value) => Arc::new(Int64Array::from_iter_values(rows.iter().map(value))),
            }
        };
        Ok(stream::iter([Ok(columns.iter().map(column).collect())]).boxed())
    }
}
