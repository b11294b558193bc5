//! A session's state between statements.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use lakewire_catalog::{Column, SqlType, Transaction};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::block::Block;
use super::{Environment, Notice, Settings, TransactionStatus};
use crate::dialect::{Command, Statement, TransactionCommand, parse_statements};
use crate::plan::Plan;
use crate::{Engine, Error, Result, SqlState};

/// Its methods block, so each session needs a thread of its own. Dropping it rolls back what is open.
pub struct Session {
    pub(super) engine: Arc<Engine>,
    pub(super) environment: Arc<Environment>,
    /// What `RESET` goes back to.
    pub(super) startup: Arc<Environment>,
    pub(super) block: Option<Block>,
    pub(super) canceller: Canceller,
    notices: Vec<Notice>,
    /// The settings that the client was last told of.
    reported: Option<Arc<Environment>>,
}

/// Cancels a session's running statement, from any thread.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Mutex<CancellationToken>>);

impl Canceller {
    pub fn cancel(&self) {
        self.0.lock().cancel();
    }

    pub(super) fn aim_at(&self, statement: &CancellationToken) {
        self.0.lock().clone_from(statement);
    }
}

/// A planned statement. Cheap to clone.
#[derive(Clone)]
pub struct Prepared {
    pub(super) statement: Statement,
    /// Fixes the types that the client was told.
    pub(super) first: Arc<Plan>,
    /// Made again when the settings, the catalog or a table's columns change.
    pub(super) latest: Arc<Mutex<Arc<Plan>>>,
}

impl Prepared {
    pub fn parameters(&self) -> &[SqlType] {
        &self.first.parameters
    }

    /// `None` if the statement returns no rows.
    pub fn columns(&self) -> Option<&[Column]> {
        self.first.columns.as_deref()
    }
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, environment: Arc<Environment>) -> Self {
        let startup = environment.clone();
        Self {
            engine,
            environment,
            startup,
            block: None,
            canceller: Canceller::default(),
            notices: Vec::new(),
            reported: None,
        }
    }

    /// Empty if the text holds no statement.
    pub fn parse(&self, sql: &str) -> Result<Vec<Statement>> {
        parse_statements(sql, self.engine.max_tokens)
    }

    pub fn prepare(&mut self, statement: Statement, declared: &[Option<SqlType>]) -> Result<Prepared> {
        self.check_not_failed(&statement.command)?;
        let catalog = match &mut self.block {
            Some(block) => block.transaction.view_for_planning()?,
            None => Transaction::new(self.engine.catalog.clone(), Default::default()).view_for_planning()?,
        };
        let first = Plan::cached(&self.engine, &self.environment, &catalog, &statement, declared)?;
        Ok(Prepared { statement, latest: Arc::new(Mutex::new(first.clone())), first })
    }

    pub(super) fn check_not_failed(&self, command: &Command) -> Result<()> {
        let mends =
            matches!(command, Command::Transaction(TransactionCommand::End { .. } | TransactionCommand::RollbackTo(_)));
        match self.transaction_status() {
            TransactionStatus::Failed if !mends => Err(SqlState::IN_FAILED_SQL_TRANSACTION
                .error("current transaction is aborted, commands ignored until end of transaction block")),
            _ => Ok(()),
        }
    }

    pub(super) fn change_settings(
        &mut self,
        is_local: bool,
        change: impl Fn(&mut Settings) -> Result<()>,
    ) -> Result<()> {
        let engine = self.engine.clone();
        let changed = |environment: &Environment| {
            let mut settings = environment.settings.clone();
            change(&mut settings).and_then(|()| engine.environment(settings))
        };
        let (current, block) = (changed(&self.environment)?, self.block());
        if !is_local {
            block.on_commit = changed(&block.on_commit)?;
        }
        self.environment = current;
        Ok(())
    }

    pub(super) fn warn(&mut self, warning: Error) {
        if self.environment.settings.wants("warning") {
            self.notices.push(Notice::Warning(warning));
        }
    }

    pub(super) fn notify(&mut self, messages: Vec<String>) {
        if self.environment.settings.wants("notice") {
            self.notices
                .extend(messages.into_iter().map(|text| Notice::Notice(SqlState::SUCCESSFUL_COMPLETION.error(text))));
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// The reported settings that have changed since the last call; at first, all.
    pub fn take_reported_settings(&mut self) -> Vec<(String, String)> {
        let before = self.reported.replace(self.environment.clone());
        if before.as_ref().is_some_and(|before| before.id == self.environment.id) {
            return Vec::new();
        }
        let is_new =
            |(name, value): &(&str, &str)| before.as_ref().is_none_or(|before| before.settings.get(name) != Ok(value));
        self.environment.settings.reported().filter(is_new).map(|(name, value)| (name.into(), value.into())).collect()
    }

    pub fn time_zone(&self) -> Tz {
        self.environment.zone
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}
