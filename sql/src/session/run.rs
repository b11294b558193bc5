//! Runs a prepared statement.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use lakewire_catalog::Isolation;
use tokio_util::sync::CancellationToken;

use super::outcome::text_rows;
use super::{Outcome, Prepared, Rows, Session, parse_isolation};
use crate::dialect::{Command, SetValue, TransactionModes};
use crate::plan::{Action, Execution, Plan, explain};
use crate::write::{CopyIn, Work};
use crate::{Error, Result, SqlState};

/// Of a statement that loses to another writer each time.
const MAX_ATTEMPTS: u32 = 50;

impl Session {
    /// Takes a one-row array for each of the statement's parameters. `is_last` says that no other statement follows
    /// before the next [`Self::sync`], so this one may commit.
    pub async fn execute(&mut self, prepared: &Prepared, parameters: Vec<ArrayRef>, is_last: bool) -> Result<Outcome> {
        self.check_not_failed(&prepared.statement.command)?;
        let (is_alone, cancel) = (is_last && self.block.is_none(), CancellationToken::new());
        self.canceller.aim_at(&cancel);
        for attempt in 1.. {
            let transaction = &self.block().transaction;
            let (before, sees_others) = (transaction.savepoint(), transaction.isolation() == Isolation::ReadCommitted);
            let error = match self.run(prepared, parameters.clone(), &cancel, is_alone).await {
                Ok(Outcome::CopyIn(mut copy)) => {
                    copy.is_last = is_last;
                    return Ok(Outcome::CopyIn(copy));
                }
                // A query may yet fail, so the commit waits for its last row.
                Ok(rows @ Outcome::Rows(_)) if !prepared.first.writes => return Ok(rows),
                Ok(outcome) => match if is_last { self.sync() } else { Ok(()) } {
                    Ok(()) => return Ok(outcome),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            // No row has been sent, so on a new snapshot the statement can start over. A transaction of more than
            // this statement is gone if it was its commit that failed.
            match &mut self.block {
                _ if !error.is_lost_race || attempt == MAX_ATTEMPTS || cancel.is_cancelled() => return Err(error),
                _ if is_alone => self.roll_back(),
                Some(block) if sees_others && attempt < 4 => block.transaction.roll_back_to(&before),
                _ => return Err(error),
            }
            // By a different time in each thread and process, or two would collide again.
            let jitter = chrono::Utc::now().timestamp_subsec_nanos() % 1000;
            std::thread::sleep(Duration::from_micros((jitter * (attempt - 1)).into()));
        }
        unreachable!("the last attempt returns")
    }

    async fn run(
        &mut self,
        prepared: &Prepared,
        parameters: Vec<ArrayRef>,
        cancel: &CancellationToken,
        is_alone: bool,
    ) -> Result<Outcome> {
        if matches!(prepared.first.action, Action::Utility) {
            return self.run_utility(&prepared.statement.command, cancel, is_alone);
        }
        let (plan, catalog) = self.current_plan(prepared, cancel)?;
        let (environment, compute, block) = (self.environment.clone(), self.engine.compute.clone(), self.block());
        let lifted_vectors = prepared.statement.lifted_vectors.clone();
        let (started, given_rows) = (block.started, Vec::new());
        let execution = Execution { parameters, lifted_vectors, started, cancel: cancel.clone(), catalog, given_rows };
        match &plan.action {
            Action::Query(query) => Ok(self.rows(query.stream(execution.into_context(&environment)), None, cancel)),
            Action::Explain { query, analyze, summary } => {
                let lines = explain(query.clone(), execution.into_context(&environment), *analyze, *summary);
                Ok(self.rows(
                    lines.map(|lines| text_rows(lines?)).into_stream().boxed(),
                    Some("EXPLAIN".into()),
                    cancel,
                ))
            }
            Action::Mutate(mutation) => {
                let mut work = Work::new(&mut block.transaction, environment, execution, compute, is_alone);
                let done = mutation.run(&mut work).await?;
                let notices = work.notices;
                self.notify(notices);
                Ok(match plan.columns {
                    Some(_) => self.rows(stream::iter(done.rows).map(Ok).boxed(), Some(done.tag), cancel),
                    None => Outcome::Done(done.tag),
                })
            }
            Action::Copy(copy) => {
                let work = Work::new(&mut block.transaction, environment, execution, compute, is_alone);
                Ok(Outcome::CopyIn(Box::new(copy.start(&work)?)))
            }
            Action::Utility => unreachable!("a statement keeps its kind"),
        }
    }

    /// Waits for the statement's tables, and only then takes its snapshots.
    fn current_plan(
        &mut self,
        prepared: &Prepared,
        cancel: &CancellationToken,
    ) -> Result<(Arc<Plan>, Arc<lakewire_catalog::CatalogView>)> {
        let mut plan = prepared.latest.lock();
        if plan.writes && self.block().is_read_only {
            return Err(SqlState::READ_ONLY_SQL_TRANSACTION.error("cannot change anything in a read-only transaction"));
        }
        let mut is_locked = false;
        loop {
            let transaction = &mut self.block().transaction;
            let catalog = transaction.view()?;
            if !plan.holds(&self.environment, &catalog)? {
                let declared: Vec<_> = prepared.parameters().iter().cloned().map(Some).collect();
                let new = Plan::cached(&self.engine, &self.environment, &catalog, &prepared.statement, &declared)?;
                if new.columns != prepared.first.columns {
                    return Err(SqlState::FEATURE_NOT_SUPPORTED.error("cached plan must not change result type"));
                }
                (*plan, is_locked) = (new, false);
            }
            if !is_locked && !plan.locks.is_empty() {
                let transaction = &mut self.block().transaction;
                plan.locks
                    .iter()
                    .try_for_each(|(table, mode)| transaction.lock(table, *mode, &|| cancel.is_cancelled()))?;
                is_locked = true;
            } else if catalog.is_consistent()? {
                return Ok((plan.clone(), catalog));
            }
        }
    }

    /// Stages the rows of a COPY, commits if it is the last statement, and returns the command tag.
    pub fn finish_copy(&mut self, copy: CopyIn) -> Result<String> {
        let is_last = copy.is_last;
        let rows = copy.finish(&mut self.block().transaction)?;
        if is_last {
            self.sync()?;
        }
        Ok(format!("COPY {rows}"))
    }

    fn rows(
        &self,
        batches: BoxStream<'static, Result<RecordBatch>>,
        tag: Option<String>,
        cancel: &CancellationToken,
    ) -> Outcome {
        let mut rows = Rows::new(batches, self.engine.compute.clone(), cancel.clone());
        (rows.tag, rows.canceller) = (tag, Some(self.canceller()));
        Outcome::Rows(rows)
    }

    fn run_utility(&mut self, command: &Command, cancel: &CancellationToken, is_alone: bool) -> Result<Outcome> {
        let startup = self.startup.clone();
        let tag = match command {
            Command::Show(name) => {
                let value = self.environment.settings.get(name)?;
                return Ok(self.rows(
                    stream::iter([text_rows(vec![value.into()])]).boxed(),
                    Some("SHOW".into()),
                    cancel,
                ));
            }
            Command::Deallocate(name) => return Ok(Outcome::Deallocate(name.clone())),
            Command::Transaction(command) => self.run_transaction_command(command)?,
            Command::SetDefaultModes(TransactionModes { isolation, is_read_only }) => {
                self.change_settings(false, |settings| settings.set_default_modes(*isolation, *is_read_only))?;
                "SET"
            }
            Command::Set { name, value: SetValue::List(items), .. } if name == "transaction_isolation" => {
                let unknown = || Error::unsupported(format!("isolation level \"{}\"", items.join(", ")));
                let isolation = Some(parse_isolation(&items.join(", ")).ok_or_else(unknown)?);
                self.set_modes(TransactionModes { isolation, is_read_only: None })?;
                "SET"
            }
            Command::Set { name, value, is_local } => {
                if *is_local && is_alone {
                    self.warn(
                        SqlState::NO_ACTIVE_SQL_TRANSACTION.error("SET LOCAL can only be used in transaction blocks"),
                    );
                }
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
            other => unreachable!("{other:?} has a plan"),
        };
        Ok(Outcome::Done(tag.into()))
    }
}
