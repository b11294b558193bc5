//! Reading a table other than as it is now. The scan is the ordinary one, over another snapshot.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;
use lakewire_catalog::SqlType;
use lakewire_table::history::{self, Changes, Range};
use lakewire_table::read::Filter;
use lakewire_table::{Snapshot, TableView};

use super::table_of;
use super::time::{END, Times, instant_time};
use crate::call::{Argument, CallSite, about_argument};
use crate::plan::Execution;
use crate::read::{Run, TableRead};
use crate::{Error, Result};

/// None of these has a transaction's own changes.
pub(crate) enum Version {
    ReadOptimized,
    AsOf(Argument),
    /// The rows written between two times, as they are at the second.
    Changes(Times),
}

/// The plan of a table as it was at a time. `name` is for messages.
pub(crate) fn as_of(site: &mut CallSite, relation: &LogicalPlan, name: &str, time: &ast::Expr) -> Result<LogicalPlan> {
    Version::AsOf(Argument::plan(time, &SqlType::Text, site)?).scan(site, table_of(relation, name)?, name)
}

impl Version {
    /// Has the columns of its time where that is a literal, and otherwise today's.
    pub(super) fn scan(self, site: &CallSite, table: TableRead, qualifier: &str) -> Result<LogicalPlan> {
        let (named, state) = (table.table.clone(), site.resolver.state_of(&table.table.table)?);
        let current = &state.view.snapshot;
        let then = match &self {
            Self::AsOf(Argument::Constant(time)) => history::as_of(current, instant_time(time, current)?)?,
            Self::Changes(Times { end: Some(Argument::Constant(end)), .. }) => {
                let end = Some(instant_time(end, current).map_err(about_argument(END))?);
                Changes::new(current, Range { start: None, end })?.latest
            }
            _ => return table.with_version(self).plan(qualifier),
        };
        let state = named.table.past(then)?;
        TableRead::new(named, state).with_version(self).plan(qualifier)
    }

    /// What one run reads, and the filter that its conditions add to.
    pub async fn view(
        &self,
        table: &TableRead,
        run: &Run,
        context: &Arc<TaskContext>,
    ) -> Result<(Arc<TableView>, Filter)> {
        let (current, mut filter) =
            (Execution::of(context).state_of(&table.table.table)?.view.snapshot.clone(), Filter::default());
        let snapshot = match self {
            Self::ReadOptimized => history::read_optimized(&current),
            Self::AsOf(time) => history::as_of(&current, instant_time(&time.value(run, context).await?, &current)?)?,
            Self::Changes(times) => {
                let changes = Changes::new(&current, times.range(&current, run, context).await?)?;
                changes.keep_written_rows(&mut filter, &table.columns.stored)?;
                changes.latest
            }
        };
        check_columns(table, &snapshot)?;
        Ok((TableView::of(snapshot), filter))
    }

    /// For `EXPLAIN`.
    pub fn title(&self) -> &'static str {
        match self {
            Self::ReadOptimized => "read-optimized",
            Self::AsOf(_) => "as of a time",
            Self::Changes(_) => "changes",
        }
    }
}

/// Columns added since then read as NULL, but after any other change the plan's columns would be made up.
fn check_columns(table: &TableRead, then: &Snapshot) -> Result<()> {
    let planned = &table.columns.stored[..table.columns.own().len()];
    match planned.strip_prefix(&then.columns()[..]) {
        Some(added) if added.iter().all(|column| column.nullable) => Ok(()),
        _ => Err(Error::unsupported(format!("a computed time at which \"{}\" had other columns", table.table.name))
            .with_hint("Write the time as a literal, to get the columns of that time.")),
    }
}
