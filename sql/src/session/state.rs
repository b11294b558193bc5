//! A session's state between statements.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Utc};
use lakewire_catalog::{Column, SqlType};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Environment, Notice, Settings};
use crate::dialect::{Command, Statement, TransactionCommand, parse_statements};
use crate::plan::Plan;
use crate::{Engine, Result, SqlState};

/// Its methods block, so each session needs a thread of its own.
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

/// From `BEGIN` to `COMMIT` or `ROLLBACK`.
pub(super) struct Block {
    pub started: DateTime<Utc>,
    has_failed: bool,
    on_rollback: Arc<Environment>,
    /// Has what `SET` changed, but not what `SET LOCAL` did.
    on_commit: Arc<Environment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    InBlock,
    Failed,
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
        parse_statements(sql)
    }

    pub fn prepare(&mut self, statement: Statement, declared: &[Option<SqlType>]) -> Result<Prepared> {
        self.check_not_failed(&statement.command)?;
        let first = Plan::cached(&self.engine, &self.environment, &statement, declared)?;
        Ok(Prepared { statement, latest: Arc::new(Mutex::new(first.clone())), first })
    }

    pub(super) fn check_not_failed(&self, command: &Command) -> Result<()> {
        let ends_block =
            matches!(command, Command::Transaction(TransactionCommand::Commit | TransactionCommand::Rollback));
        match self.transaction_status() {
            TransactionStatus::Failed if !ends_block => Err(SqlState::IN_FAILED_SQL_TRANSACTION
                .error("current transaction is aborted, commands ignored until end of transaction block")),
            _ => Ok(()),
        }
    }

    /// To be called for every error that the client is sent.
    pub fn fail(&mut self) {
        if let Some(block) = &mut self.block {
            block.has_failed = true;
        }
    }

    pub fn transaction_status(&self) -> TransactionStatus {
        match &self.block {
            None => TransactionStatus::Idle,
            Some(block) if block.has_failed => TransactionStatus::Failed,
            Some(_) => TransactionStatus::InBlock,
        }
    }

    /// Returns the command tag.
    pub(super) fn run_transaction_command(&mut self, command: TransactionCommand) -> &'static str {
        use TransactionCommand::{Begin, Commit, Rollback, Start};
        match (command, self.block.take()) {
            (Begin | Start, None) => {
                let (on_rollback, on_commit) = (self.environment.clone(), self.environment.clone());
                self.block = Some(Block { started: Utc::now(), has_failed: false, on_rollback, on_commit });
            }
            (Begin | Start, open) => {
                self.block = open;
                self.warn(SqlState::ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress");
            }
            (Commit, Some(block)) if !block.has_failed => self.environment = block.on_commit,
            (Commit | Rollback, Some(block)) => {
                self.environment = block.on_rollback;
                return "ROLLBACK";
            }
            (Commit | Rollback, None) => {
                self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress")
            }
        }
        match command {
            Begin => "BEGIN",
            Start => "START TRANSACTION",
            Commit => "COMMIT",
            Rollback => "ROLLBACK",
        }
    }

    pub(super) fn change_settings(
        &mut self,
        is_local: bool,
        change: impl Fn(&mut Settings) -> Result<()>,
    ) -> Result<()> {
        let changed = |environment: &Environment| {
            let mut settings = environment.settings.clone();
            change(&mut settings).and_then(|()| self.engine.environment(settings))
        };
        let current = changed(&self.environment)?;
        match &mut self.block {
            None if is_local => {
                self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, "SET LOCAL can only be used in transaction blocks");
                return Ok(());
            }
            Some(block) if !is_local => block.on_commit = changed(&block.on_commit)?,
            _ => {}
        }
        self.environment = current;
        Ok(())
    }

    fn warn(&mut self, state: SqlState, message: &str) {
        if self.environment.settings.wants("warning") {
            self.notices.push(Notice::Warning(state.error(message)));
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
