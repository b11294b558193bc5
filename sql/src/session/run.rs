//! Runs a prepared statement.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use chrono::Utc;
use datafusion::execution::TaskContext;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::outcome::text_rows;
use super::{Outcome, Prepared, Rows, Session};
use crate::dialect::{Command, SetValue};
use crate::plan::{Action, Execution, Plan, QueryPlan, explain};
use crate::write::{CopyIn, Ddl, Sink};
use crate::{Error, Result, SqlState};

impl Session {
    /// Takes a one-row array for each of the statement's parameters.
    pub async fn execute(&mut self, prepared: &Prepared, parameters: Vec<ArrayRef>) -> Result<Outcome> {
        let command = &*prepared.statement.command;
        self.check_not_failed(command)?;
        let started = self.block.as_ref().map_or_else(Utc::now, |block| block.started);
        let execution = Arc::new(Execution::new(parameters, prepared.statement.lifted_vectors.clone(), started));
        self.canceller.aim_at(&execution.cancel);
        let plan = self.current_plan(prepared, &execution)?;
        let context = execution.clone().into_context(&self.environment);

        match &plan.action {
            Action::Query(query) => Ok(Outcome::Rows(self.rows(query.stream(context), None, &execution))),
            Action::Explain { query, analyze, summary } => {
                let lines = explain(query.clone(), context, *analyze, *summary);
                let batches = lines.map(|lines| text_rows(lines?)).into_stream().boxed();
                Ok(Outcome::Rows(self.rows(batches, Some("EXPLAIN"), &execution)))
            }
            Action::Insert { table, targets, source } => {
                self.check_no_block("INSERT")?;
                let sink = Sink::new(table.clone(), execution.state_of(&table.table)?, targets.clone())?;
                Ok(Outcome::Done(format!("INSERT 0 {}", self.load(sink, source, context).await?)))
            }
            Action::Copy { table, targets, format } => {
                self.check_no_block("COPY")?;
                let sink = Sink::new(table.clone(), execution.state_of(&table.table)?, targets.clone())?;
                Ok(Outcome::CopyIn(Box::new(CopyIn::new(sink, format.clone(), execution.cancel.clone()))))
            }
            Action::CreateTableAs { create, columns, source } => {
                self.check_no_block("CREATE TABLE")?;
                let environment = self.environment.clone();
                let mut ddl = Ddl::new(&environment)?;
                let tag = match ddl.begin_table(create, columns.clone())? {
                    Some((table, sink)) => {
                        let rows = self.load(sink, source, context).await?;
                        ddl.publish_table(table, create.if_not_exists)?;
                        format!("SELECT {rows}")
                    }
                    None => "CREATE TABLE AS".into(),
                };
                self.notify(ddl.notices);
                Ok(Outcome::Done(tag))
            }
            Action::Utility => self.run_utility(command, &execution),
        }
    }

    fn current_plan(&self, prepared: &Prepared, execution: &Execution) -> Result<Arc<Plan>> {
        let mut latest = prepared.latest.lock();
        while !latest.is_current(&self.environment, execution)? {
            // The new plan may have seen a later state of a table than the one just taken.
            execution.forget_tables();
            let declared: Vec<_> = prepared.parameters().iter().cloned().map(Some).collect();
            let plan = Plan::cached(&self.engine, &self.environment, &prepared.statement, &declared)?;
            if plan.columns != prepared.first.columns {
                return Err(SqlState::FEATURE_NOT_SUPPORTED.error("cached plan must not change result type"));
            }
            *latest = plan;
        }
        Ok(latest.clone())
    }

    fn rows(
        &self,
        batches: BoxStream<'static, Result<RecordBatch>>,
        tag: Option<&'static str>,
        execution: &Execution,
    ) -> Rows {
        Rows {
            batches,
            tag,
            compute: self.engine.compute.clone(),
            cancel: execution.cancel.clone(),
            canceller: self.canceller(),
        }
    }

    /// Writes a query's rows, commits, and counts them.
    async fn load(&self, mut sink: Sink, source: &Arc<QueryPlan>, context: Arc<TaskContext>) -> Result<usize> {
        let execution = Execution::of(&context);
        let mut rows = self.rows(source.stream(context), None, &execution);
        while let Some(batch) = rows.next().await? {
            sink.check_vectors(batch.columns())?;
            sink.write(batch.columns(), batch.num_rows())?;
        }
        sink.commit()
    }

    /// A change that `ROLLBACK` could not undo is refused.
    fn check_no_block(&self, statement: &str) -> Result<()> {
        match self.block {
            Some(_) => Err(Error::unsupported(format!("{statement} inside a transaction block"))
                .with_hint("Run it outside BEGIN and COMMIT, or switch on your driver's autocommit.")),
            None => Ok(()),
        }
    }

    fn run_utility(&mut self, command: &Command, execution: &Execution) -> Result<Outcome> {
        let startup = self.startup.clone();
        let tag = match command {
            Command::Show(name) => {
                let value = text_rows(vec![self.environment.settings.get(name)?.into()]);
                return Ok(Outcome::Rows(self.rows(stream::iter([value]).boxed(), Some("SHOW"), execution)));
            }
            Command::Deallocate(name) => return Ok(Outcome::Deallocate(name.clone())),
            Command::Transaction(command) => self.run_transaction_command(*command),
            Command::Set { name, value, is_local } => {
                self.change_settings(*is_local, |settings| match value {
                    SetValue::List(items) => settings.set_list(name, items),
                    SetValue::Default => settings.reset(name, &startup.settings),
                })?;
                "SET"
            }
            Command::Reset(name) => {
                self.change_settings(false, |settings| match name {
                    Some(name) => settings.reset(name, &startup.settings),
                    None => {
                        settings.clone_from(&startup.settings);
                        Ok(())
                    }
                })?;
                "RESET"
            }
            definition => {
                self.check_no_block("CREATE or DROP")?;
                let environment = self.environment.clone();
                let mut ddl = Ddl::new(&environment)?;
                let tag = ddl.run(definition)?;
                self.notify(ddl.notices);
                tag
            }
        };
        Ok(Outcome::Done(tag.into()))
    }
}
