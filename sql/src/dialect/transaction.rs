//! The statements that begin, shape and end a transaction.

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewire_catalog::Isolation;

use super::tokens::Tokens;
use crate::Result;
use crate::session::parse_isolation;

#[derive(Clone, Debug)]
pub(crate) enum TransactionCommand {
    Begin { modes: TransactionModes, tag: &'static str },
    Set(TransactionModes),
    End { commits: bool, chains: bool },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TransactionModes {
    pub isolation: Option<Isolation>,
    pub is_read_only: Option<bool>,
}

impl Tokens<'_> {
    /// `None` if no such statement comes next.
    pub(super) fn transaction_command(&mut self) -> Result<Option<TransactionCommand>> {
        use TransactionCommand::*;
        self.refuse("", &["COMMIT PREPARED", "ROLLBACK PREPARED", "SET TRANSACTION SNAPSHOT"])?;
        Ok(Some(if self.take("START TRANSACTION") {
            Begin { modes: self.transaction_modes(), tag: "START TRANSACTION" }
        } else if self.take("BEGIN") {
            self.take_any(&["TRANSACTION", "WORK"]);
            Begin { modes: self.transaction_modes(), tag: "BEGIN" }
        } else if self.take("SET TRANSACTION") {
            Set(self.transaction_modes())
        } else if self.take("SAVEPOINT") {
            Savepoint(self.identifier()?)
        } else if self.take_any(&["RELEASE SAVEPOINT", "RELEASE"]) {
            Release(self.identifier()?)
        } else {
            let commits = self.take_any(&["COMMIT", "END"]);
            if !commits && !self.take_any(&["ROLLBACK", "ABORT"]) {
                return Ok(None);
            }
            self.take_any(&["TRANSACTION", "WORK"]);
            match !commits && self.take_any(&["TO SAVEPOINT", "TO"]) {
                true => RollbackTo(self.identifier()?),
                false => End { commits, chains: !self.take("AND NO CHAIN") && self.take("AND CHAIN") },
            }
        }))
    }

    pub(super) fn transaction_modes(&mut self) -> TransactionModes {
        let mut modes = TransactionModes::default();
        loop {
            let levels = ["READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
            if let Some(level) = levels.into_iter().find(|level| self.take(&format!("ISOLATION LEVEL {level}"))) {
                modes.isolation = parse_isolation(level);
            } else if let Some(access) = ["READ ONLY", "READ WRITE"].into_iter().find(|access| self.take(access)) {
                modes.is_read_only = Some(access == "READ ONLY");
            // A transaction that only reads never fails to serialize, which is all that DEFERRABLE asks for.
            } else if !self.take_any(&["DEFERRABLE", "NOT DEFERRABLE"]) && !self.take_token(Token::Comma) {
                return modes;
            }
        }
    }
}
