//! What a statement that changes the warehouse works with.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use lakewire_catalog::{CatalogTable, CatalogView, Column, LockMode, Transaction};
use tokio::runtime::Handle;

use super::Sink;
use crate::Result;
use crate::plan::{Execution, NamedTable, PlanLog, QueryPlan, Resolver};
use crate::session::{Environment, Rows};

/// A planned change. It may be cached and run by many sessions, so it holds nothing of one run. If it fails, all that
/// it staged is undone; if it lost a race, it is run again.
#[async_trait]
pub(crate) trait Mutation: Send + Sync {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done>;
}

pub(crate) struct PlannedMutation {
    pub mutation: Box<dyn Mutation>,
    /// Taken before the statement's snapshots.
    pub locks: Vec<(Arc<CatalogTable>, LockMode)>,
    /// Of the rows that it returns.
    pub columns: Option<Vec<Column>>,
}

pub(crate) struct Done {
    pub tag: String,
    /// Held until the statement has succeeded, and has committed if it is a transaction by itself.
    pub rows: Vec<RecordBatch>,
}

impl Done {
    pub fn tag(tag: impl Into<String>) -> Self {
        Self { tag: tag.into(), rows: Vec::new() }
    }
}

pub(crate) struct Work<'a> {
    pub transaction: &'a mut Transaction,
    pub environment: Arc<Environment>,
    pub notices: Vec<String>,
    pub plan_log: Option<PlanLog>,
    execution: Execution,
    compute: Handle,
    /// Whether the statement is the whole of its transaction.
    is_alone: bool,
}

impl<'a> Work<'a> {
    pub fn new(
        transaction: &'a mut Transaction,
        environment: Arc<Environment>,
        execution: Execution,
        compute: Handle,
        is_alone: bool,
    ) -> Self {
        Self { transaction, environment, notices: Vec::new(), plan_log: None, execution, compute, is_alone }
    }

    /// What the statement sees. Its own changes show only after [`Self::refresh`].
    pub fn catalog(&self) -> &Arc<CatalogView> {
        &self.execution.catalog
    }

    pub fn resolver(&self) -> Resolver {
        Resolver::new(&self.environment, self.catalog())
    }

    /// Takes new snapshots, with all that has been staged. Row ids from before mean nothing after.
    pub fn refresh(&mut self) -> Result<()> {
        self.execution.catalog = self.transaction.view()?;
        Ok(())
    }

    /// Waits for a table that the plan did not know of, and refreshes.
    pub fn lock(&mut self, table: &CatalogTable, mode: LockMode) -> Result<()> {
        self.transaction.lock(table, mode, &|| self.execution.cancel.is_cancelled())?;
        self.refresh()
    }

    pub fn execution(&self) -> &Execution {
        &self.execution
    }

    pub fn rows(&self, query: &Arc<QueryPlan>) -> Rows {
        self.rows_over(query, Vec::new())
    }

    /// For a query that reads [`crate::read::given_rows`].
    pub fn rows_over(&self, query: &Arc<QueryPlan>, given_rows: Vec<RecordBatch>) -> Rows {
        let context = Execution { given_rows, ..self.execution.clone() }.into_context(&self.environment);
        let batches = query.logged_stream(context, self.plan_log.clone());
        Rows::new(batches, self.compute.clone(), self.execution.cancel.clone())
    }

    pub fn sink(&self, table: &NamedTable) -> Result<Sink> {
        Sink::new(table.clone(), self.catalog().state_of(&table.table)?, false)
    }

    /// A sink that will only replace and insert, as the statement's last change. It can spare large loads a copy.
    pub fn loading_sink(&self, table: &NamedTable) -> Result<Sink> {
        Sink::new(table.clone(), self.catalog().state_of(&table.table)?, self.is_alone)
    }

    /// Checks the sink's rows against the table's unique keys, and adds its changes to the transaction.
    pub fn stage(&mut self, sink: Sink) -> Result<()> {
        sink.stage(self.transaction)
    }
}
