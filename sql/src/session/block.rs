//! Transaction blocks: from BEGIN to COMMIT or ROLLBACK, or around the statements of one query or pipeline.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use lakewire_catalog::{Isolation, Savepoint, Transaction};

use super::{Environment, Session};
use crate::dialect::{TransactionCommand, TransactionModes};
use crate::{Result, SqlState};

pub(super) struct Block {
    pub transaction: Transaction,
    pub started: DateTime<Utc>,
    /// Whether BEGIN made it. Another ends with its query, or at the next Sync.
    pub is_explicit: bool,
    pub is_read_only: bool,
    pub has_failed: bool,
    /// The settings that a commit leaves: with what `SET` changed, but not what `SET LOCAL` did.
    pub on_commit: Arc<Environment>,
    /// The start of the block, and then each savepoint.
    marks: Vec<Mark>,
}

struct Mark {
    name: Option<String>,
    changes: Savepoint,
    environment: Arc<Environment>,
    on_commit: Arc<Environment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    InBlock,
    Failed,
}

impl Session {
    /// The open block, which is begun if there is none.
    pub(super) fn block(&mut self) -> &mut Block {
        self.block.get_or_insert_with(|| {
            let environment = self.environment.clone();
            let transaction = Transaction::new(self.engine.catalog.clone(), environment.isolation);
            let start = Mark {
                name: None,
                changes: transaction.savepoint(),
                environment: environment.clone(),
                on_commit: environment.clone(),
            };
            let is_read_only = environment.is_read_only;
            Block {
                transaction,
                started: Utc::now(),
                is_explicit: false,
                is_read_only,
                has_failed: false,
                on_commit: environment,
                marks: vec![start],
            }
        })
    }

    pub fn transaction_status(&self) -> TransactionStatus {
        match &self.block {
            Some(block) if block.has_failed => TransactionStatus::Failed,
            Some(block) if block.is_explicit => TransactionStatus::InBlock,
            _ => TransactionStatus::Idle,
        }
    }

    /// To be called for every error that the client is sent.
    pub fn fail(&mut self) {
        match &mut self.block {
            Some(block) if block.is_explicit => {
                // Nothing since the last mark can be kept, so others need not wait for its locks.
                block.transaction.roll_back_to(&block.marks[block.marks.len() - 1].changes);
                block.has_failed = true;
            }
            _ => self.roll_back(),
        }
    }

    /// Ends a query or a pipeline: commits its statements, unless BEGIN has made them part of something longer.
    pub fn sync(&mut self) -> Result<()> {
        if self.block.as_ref().is_some_and(|block| !block.is_explicit) { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        let Some(mut block) = self.block.take() else { return Ok(()) };
        let committed = block.transaction.commit();
        self.environment = if committed.is_ok() { block.on_commit } else { block.marks.swap_remove(0).environment };
        Ok(committed?)
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(mut block) = self.block.take() {
            self.environment = block.marks.swap_remove(0).environment;
        }
    }

    /// Returns the command tag.
    pub(super) fn run_transaction_command(&mut self, command: &TransactionCommand) -> Result<&'static str> {
        use TransactionCommand::*;
        let status = self.transaction_status();
        let no_block = |what: &str| {
            SqlState::NO_ACTIVE_SQL_TRANSACTION.error(format!("{what} can only be used in transaction blocks"))
        };
        match command {
            Begin { modes, tag } => {
                if status != TransactionStatus::Idle {
                    self.warn(SqlState::ACTIVE_SQL_TRANSACTION.error("there is already a transaction in progress"));
                }
                self.block().is_explicit = true;
                self.set_modes(*modes).map(|()| *tag)
            }
            Set(modes) => {
                if status == TransactionStatus::Idle {
                    self.warn(no_block("SET TRANSACTION"));
                }
                self.set_modes(*modes).map(|()| "SET")
            }
            End { commits, chains } => {
                if status == TransactionStatus::Idle && *chains {
                    return Err(no_block("AND CHAIN"));
                } else if status == TransactionStatus::Idle {
                    self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION.error("there is no transaction in progress"));
                }
                let block = self.block();
                let modes = TransactionModes {
                    isolation: Some(block.transaction.isolation()),
                    is_read_only: Some(block.is_read_only),
                };
                let commits = *commits && status != TransactionStatus::Failed;
                if commits {
                    self.commit()?;
                } else {
                    self.roll_back();
                }
                if *chains {
                    self.run_transaction_command(&Begin { modes, tag: "BEGIN" })?;
                }
                Ok(if commits { "COMMIT" } else { "ROLLBACK" })
            }
            Savepoint(_) | Release(_) | RollbackTo(_) if status == TransactionStatus::Idle => {
                Err(no_block("a savepoint"))
            }
            Savepoint(name) => {
                let (environment, block) = (self.environment.clone(), self.block());
                let (changes, on_commit) = (block.transaction.savepoint(), block.on_commit.clone());
                block.marks.push(Mark { name: Some(name.clone()), changes, environment, on_commit });
                Ok("SAVEPOINT")
            }
            Release(name) => {
                let block = self.block();
                block.marks.truncate(block.find(name)?);
                Ok("RELEASE")
            }
            RollbackTo(name) => {
                let block = self.block();
                let place = block.find(name)?;
                block.marks.truncate(place + 1);
                block.transaction.roll_back_to(&block.marks[place].changes);
                (block.has_failed, block.on_commit) = (false, block.marks[place].on_commit.clone());
                self.environment = block.marks[place].environment.clone();
                Ok("ROLLBACK")
            }
        }
    }

    pub(super) fn set_modes(&mut self, modes: TransactionModes) -> Result<()> {
        let block = self.block();
        if !modes.isolation.is_none_or(|isolation| block.transaction.set_isolation(isolation)) {
            return Err(SqlState::ACTIVE_SQL_TRANSACTION
                .error("SET TRANSACTION ISOLATION LEVEL must be called before any query"));
        }
        block.is_read_only = modes.is_read_only.unwrap_or(block.is_read_only);
        let (isolation, is_read_only) = (block.transaction.isolation(), block.is_read_only);
        if modes.isolation.is_none() && modes.is_read_only.is_none() {
            return Ok(());
        }
        self.change_settings(true, |settings| {
            settings.show_modes(isolation, is_read_only);
            Ok(())
        })
    }
}

impl Block {
    fn find(&self, savepoint: &str) -> Result<usize> {
        let place = self.marks.iter().rposition(|mark| mark.name.as_deref() == Some(savepoint));
        place.ok_or_else(|| {
            SqlState::INVALID_SAVEPOINT_SPECIFICATION.error(format!("savepoint \"{savepoint}\" does not exist"))
        })
    }
}

pub(crate) fn isolation_name(isolation: Isolation) -> &'static str {
    match isolation {
        Isolation::ReadCommitted => "read committed",
        Isolation::RepeatableRead => "repeatable read",
        Isolation::Serializable => "serializable",
    }
}

/// READ UNCOMMITTED is READ COMMITTED, as in PostgreSQL.
pub(crate) fn parse_isolation(name: &str) -> Option<Isolation> {
    let name = name.to_lowercase().replace("uncommitted", "committed");
    [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable]
        .into_iter()
        .find(|level| isolation_name(*level) == name)
}
