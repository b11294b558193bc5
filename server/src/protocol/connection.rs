//! The message loop of a client that has logged in, and what simple and extended queries share.

use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::ArrayRef;
use lakewire_sql::{Error, Notice, Outcome, Prepared, Result, Session, SqlState, TransactionStatus};
use pgwire::messages::response::{self, CommandComplete, EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};

use super::cancel::Backend;
use super::extended::{Portal, Statement};
use super::results::{Cursor, Formats, row_description};
use super::socket::{Frame, Severity, Socket};
use super::{Failure, Step, tag, violation};
use crate::encoding::Reader;

pub struct Connection<'a> {
    pub(super) socket: &'a mut Socket,
    /// The unnamed statement and portal are under the empty name.
    pub(super) statements: HashMap<String, Rc<Statement>>,
    pub(super) portals: HashMap<String, Portal>,
    pub(super) session: Session,
    pub(super) backend: Backend<'a>,
}

impl<'a> Connection<'a> {
    pub fn new(socket: &'a mut Socket, session: Session, backend: Backend<'a>) -> Self {
        Self { socket, statements: HashMap::new(), portals: HashMap::new(), session, backend }
    }

    pub async fn run(mut self) -> Step {
        self.send_settings()?;
        self.socket.send(BackendKeyData::new(self.backend.id, SecretKey::I32(self.backend.secret)))?;
        self.ready().await?;

        let mut skips_to_sync = false;
        loop {
            let frame = self.socket.receive().await?;
            match frame.tag {
                tag::TERMINATE => return Ok(()),
                tag::SYNC => skips_to_sync = false,
                _ if skips_to_sync => continue,
                _ => {}
            }
            let ends_exchange = matches!(frame.tag, tag::QUERY | tag::SYNC | tag::FUNCTION_CALL);
            let handled = self.handle(&frame).await;
            match handled.and_then(|()| if ends_exchange { Ok(self.session.sync()?) } else { Ok(()) }) {
                Err(Failure::Statement(error)) => {
                    self.session.fail();
                    self.send_notices();
                    self.socket.report(Severity::Error, &error);
                    skips_to_sync = !ends_exchange;
                }
                other => other?,
            }
            if ends_exchange {
                self.ready().await?;
            } else if self.socket.is_full() {
                self.socket.flush().await?;
            }
        }
    }

    async fn handle(&mut self, frame: &Frame) -> Step {
        let message = Reader::of_message(&frame.body);
        match frame.tag {
            tag::QUERY => self.simple_query(message).await,
            tag::PARSE => Ok(self.parse(message)?),
            tag::BIND => Ok(self.bind(message)?),
            tag::DESCRIBE => Ok(self.describe(message)?),
            tag::EXECUTE => self.execute(message).await,
            tag::CLOSE => Ok(self.close(message)?),
            tag::FLUSH => self.socket.flush().await,
            tag::SYNC => Ok(message.end()?),
            // The rest of a COPY that has already failed.
            tag::COPY_DATA | tag::COPY_DONE | tag::COPY_FAIL => Ok(()),
            tag::FUNCTION_CALL => Err(Error::unsupported("the fast-path function call").into()),
            other => Err(Failure::Fatal(violation(format!("invalid frontend message type {other}")))),
        }
    }

    async fn simple_query(&mut self, mut message: Reader<'_>) -> Step {
        let sql = message.string()?;
        message.end()?;
        self.backend.interrupt.clear();
        self.statements.remove("");
        self.portals.remove("");

        let statements = self.session.parse(sql)?;
        if statements.is_empty() {
            self.socket.send(EmptyQueryResponse::new())?;
        }
        let count = statements.len();
        for (place, statement) in statements.into_iter().enumerate() {
            let prepared = self.session.prepare(statement, &[])?;
            if !prepared.parameters().is_empty() {
                return Err(SqlState::UNDEFINED_PARAMETER.error("there is no parameter $1").into());
            }
            if let Some(mut cursor) = self.start(&prepared, Vec::new(), place + 1 == count).await? {
                let (columns, formats) = (prepared.columns().unwrap_or_default(), Formats::default());
                self.socket.send(row_description(columns, &formats))?;
                self.send_rows(&mut cursor, columns, &formats, usize::MAX).await?;
            }
        }
        Ok(())
    }

    /// Runs a statement to its end, unless it has rows to fetch.
    pub(super) async fn start(
        &mut self,
        prepared: &Prepared,
        values: Vec<ArrayRef>,
        is_last: bool,
    ) -> Step<Option<Cursor>> {
        self.backend.interrupt.check()?;
        let was_in_block = self.session.transaction_status() != TransactionStatus::Idle;
        let tag = match self.session.execute(prepared, values, is_last).await? {
            Outcome::Rows(rows) => return Ok(Some(Cursor::new(rows))),
            Outcome::Done(tag) => tag,
            Outcome::CopyIn(copy) => self.copy_in(*copy).await?,
            Outcome::Deallocate(Some(name)) => {
                self.statements.remove(&name).ok_or_else(|| super::extended::no_statement(&name))?;
                "DEALLOCATE".into()
            }
            Outcome::Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL".into()
            }
        };
        if was_in_block && self.session.transaction_status() == TransactionStatus::Idle {
            self.portals.clear();
        }
        self.complete(tag)?;
        Ok(None)
    }

    pub(super) fn complete(&mut self, tag: String) -> Result<()> {
        self.send_notices();
        self.socket.send(CommandComplete::new(tag))
    }

    async fn ready(&mut self) -> Step {
        let status = match self.session.transaction_status() {
            TransactionStatus::InBlock => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
            TransactionStatus::Idle => {
                // A portal lasts no longer than its transaction.
                self.portals.clear();
                response::TransactionStatus::Idle
            }
        };
        self.send_notices();
        self.send_settings()?;
        self.socket.send(ReadyForQuery::new(status))?;
        self.socket.flush().await
    }

    fn send_notices(&mut self) {
        for notice in self.session.take_notices() {
            match notice {
                Notice::Notice(body) => self.socket.report(Severity::Notice, &body),
                Notice::Warning(body) => self.socket.report(Severity::Warning, &body),
            }
        }
    }

    fn send_settings(&mut self) -> Result<()> {
        let mut settings = self.session.take_reported_settings().into_iter();
        settings.try_for_each(|(name, value)| self.socket.send(ParameterStatus::new(name, value)))
    }
}
