//! INSERT.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::sql::sqlparser::ast::Query;
use lakewire_catalog::{Column, LockMode};

use super::{target_places, widen};
use crate::plan::{NamedTable, QueryPlan, Resolver};
use crate::postgres::Binder;
use crate::write::{Done, Mutation, PlannedMutation, Work};
use crate::{Result, SqlState};

struct Insert {
    table: NamedTable,
    targets: Vec<usize>,
    source: Arc<QueryPlan>,
}

pub(super) fn plan(
    name: &TableReference,
    columns: &[String],
    source: Option<&Query>,
    resolver: &Resolver,
    binder: &Binder,
) -> Result<PlannedMutation> {
    let (table, state) = resolver.target(name)?;
    let mut targets = target_places(name, &state.columns, columns)?;
    let types: Vec<Column> = targets.iter().map(|place| state.columns.all[*place].clone()).collect();
    let source = match source {
        Some(query) => binder.insert_source(query.clone(), &types)?,
        None => LogicalPlanBuilder::empty(true).build()?,
    };
    if source.schema().fields().len() < columns.len() {
        return Err(SqlState::SYNTAX_ERROR.error("INSERT has more target columns than expressions"));
    }
    targets.truncate(source.schema().fields().len());
    let (locks, source) =
        (vec![(table.table.clone(), LockMode::Insert)], QueryPlan::new(source, &resolver.environment.state));
    Ok(PlannedMutation { mutation: Box::new(Insert { table, targets, source }), locks, columns: None })
}

#[async_trait]
impl Mutation for Insert {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done> {
        let (mut sink, mut rows, mut count) = (work.loading_sink(&self.table)?, work.rows(&self.source), 0);
        while let Some(batch) = rows.next().await? {
            sink.insert(&widen(&sink.state.columns, &self.targets, batch.columns(), batch.num_rows()))?;
            count += batch.num_rows();
        }
        work.stage(sink)?;
        Ok(Done::tag(format!("INSERT 0 {count}")))
    }
}
