//! `hudi_table_changes(table, 'cdc', ...)`: each change, with the row before and after it as JSON.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt, stream};
use lakewire_catalog::{CatalogTable, SqlType};
use lakewire_search::RowId;
use lakewire_table::Snapshot;
use lakewire_table::history::{ChangedRows, Changes, CommitChanges};

use super::json;
use super::listing::{self, Batches, Lister};
use super::time::Times;
use crate::read::{Run, TableRead, from_stored};
use crate::{Error, Result};

/// Few, since the JSON of a row with a vector is long.
const BATCH_ROWS: usize = 256;

struct Cdc {
    table: Arc<CatalogTable>,
    times: Times,
}

pub(super) fn plan(TableRead { table, .. }: TableRead, times: Times) -> Result<LogicalPlan> {
    let fields = ["op", "ts_ms", "before", "after"].map(|name| SqlType::Text.field(name));
    listing::plan("hudi_table_changes", table.clone(), fields.into(), Cdc { table: table.table, times })
}

#[async_trait]
impl Lister for Cdc {
    async fn rows(&self, snapshot: Arc<Snapshot>, run: &Run, context: &Arc<TaskContext>) -> Result<Batches> {
        let range = self.times.range(&snapshot, run, context).await?;
        let (commits, table) = (Changes::new(&snapshot, range)?.by_commit()?, self.table.clone());
        Ok(stream::iter(commits)
            .map_err(Error::from)
            .and_then(move |commit| std::future::ready(batches(&table, commit)))
            .try_flatten()
            .boxed())
    }
}

fn batches(table: &CatalogTable, commit: CommitChanges) -> Result<Batches> {
    let CommitChanges { time, before, after, changes } = commit;
    let (before, after) = (Images::new(table, before)?, Images::new(table, after)?);
    let batches = (0..changes.len()).step_by(BATCH_ROWS).map(move |start| {
        let changes = &changes[start..changes.len().min(start + BATCH_ROWS)];
        let operations = changes.iter().map(|change| match change {
            (None, _) => "i",
            (_, None) => "d",
            _ => "u",
        });
        Ok(vec![
            Arc::new(StringArray::from_iter_values(operations)) as ArrayRef,
            Arc::new(StringArray::new_repeated(time.to_string(), changes.len())),
            before.of(changes.iter().map(|change| change.0).collect())?,
            after.of(changes.iter().map(|change| change.1).collect())?,
        ])
    });
    Ok(stream::iter(batches).boxed())
}

/// One side of a commit, with the columns that the table had there.
struct Images {
    rows: ChangedRows,
    columns: Arc<lakewire_catalog::TableColumns>,
}

impl Images {
    fn new(table: &CatalogTable, rows: ChangedRows) -> Result<Self> {
        Ok(Self { columns: table.past(rows.snapshot.clone())?.columns, rows })
    }

    fn of(&self, ids: Vec<Option<RowId>>) -> Result<ArrayRef> {
        let stored = self.rows.fetch(&Vec::from_iter(ids.iter().flatten().copied()))?;
        let values = stored.iter().enumerate().map(|(place, stored)| from_stored(&self.columns, place, stored));
        let mut objects = json::objects(self.columns.own(), &values.collect::<Result<Vec<_>>>()?)?.into_iter();
        Ok(Arc::new(ids.iter().map(|id| id.and_then(|_| objects.next())).collect::<StringArray>()))
    }
}
