//! The extended protocol: Parse makes a statement, Bind gives it values and makes a portal, Execute runs the portal.

use std::rc::Rc;

use arrow::array::ArrayRef;
use arrow::array::timezone::Tz;
use lakewire_catalog::{Column, SqlType};
use lakewire_sql::values::{format_column, parse_column};
use lakewire_sql::{Error, Prepared, Result, SqlState, TransactionStatus};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete};
use pgwire::messages::response::EmptyQueryResponse;

use super::connection::Connection;
use super::results::{Cursor, Formats, row_description};
use super::{Step, violation};
use crate::encoding::{Format, Reader, decode_value};

pub struct Statement {
    /// `None` for an empty query.
    prepared: Option<Prepared>,
    parameters: Vec<Parameter>,
}

impl Statement {
    fn columns(&self) -> Option<&[Column]> {
        self.prepared.as_ref()?.columns()
    }
}

struct Parameter {
    /// As the client declared it, or else as it was inferred.
    oid: u32,
    /// The declared type, where its binary format is not that of `planned`.
    sent_as: Option<SqlType>,
    planned: SqlType,
}

impl Parameter {
    fn new(planned: &SqlType, declared: Option<(u32, &SqlType)>) -> Self {
        let planned_oid = planned.wire().oid;
        let sent_as = declared.map(|(_, ty)| ty).filter(|ty| ty.wire().oid != planned_oid).cloned();
        Self { oid: declared.map_or(planned_oid, |(oid, _)| oid), sent_as, planned: planned.clone() }
    }

    fn decode(&self, value: Option<&[u8]>, format: Format, zone: Tz) -> Result<ArrayRef> {
        match &self.sent_as {
            Some(sent_as) if format == Format::Binary => {
                let text = format_column(&decode_value(value, format, sent_as, zone)?, sent_as, zone)?;
                parse_column(&text, &self.planned, zone)
            }
            _ => decode_value(value, format, &self.planned, zone),
        }
    }
}

pub struct Portal {
    statement: Rc<Statement>,
    formats: Formats,
    progress: Progress,
}

enum Progress {
    Bound(Vec<ArrayRef>),
    Fetching(Cursor),
    Done,
}

impl Connection<'_> {
    pub(super) fn parse(&mut self, mut message: Reader) -> Result<()> {
        let (name, sql, oids) = (message.string()?, message.string()?, message.list(Reader::u32)?);
        message.end()?;
        if name.is_empty() {
            self.statements.remove(name);
        } else if self.statements.contains_key(name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(SqlState::DUPLICATE_PREPARED_STATEMENT.error(message));
        }
        let declared = oids.iter().map(|&oid| declared_type(oid)).collect::<Result<Vec<_>>>()?;
        let mut parsed = self.session.parse(sql)?;
        if parsed.len() > 1 {
            return Err(SqlState::SYNTAX_ERROR.error("cannot insert multiple commands into a prepared statement"));
        }
        let prepared = parsed.pop().map(|statement| self.session.prepare(statement, &declared)).transpose()?;
        let planned = prepared.as_ref().map_or(&[][..], Prepared::parameters);
        let declaration = |index: usize| Some((*oids.get(index)?, declared[index].as_ref()?));
        let parameters = planned.iter().enumerate().map(|(index, ty)| Parameter::new(ty, declaration(index))).collect();
        self.statements.insert(name.into(), Rc::new(Statement { prepared, parameters }));
        self.socket.send(ParseComplete::new())
    }

    pub(super) fn bind(&mut self, mut message: Reader) -> Result<()> {
        let (portal_name, name) = (message.string()?, message.string()?);
        let (value_formats, values) = (Formats::read(&mut message)?, message.list(Reader::value)?);
        let formats = Formats::read(&mut message)?;
        message.end()?;

        let statement = self.statements.get(name).ok_or_else(|| no_statement(name))?.clone();
        let (supplied, required) = (values.len(), statement.parameters.len());
        if supplied != required {
            return Err(violation(format!(
                "bind message supplies {supplied} parameters, but prepared statement \"{name}\" requires {required}"
            )));
        }
        value_formats.check(required, "parameter")?;
        if let Some(columns) = statement.columns() {
            formats.check(columns.len(), "result")?;
        }
        if !portal_name.is_empty() && self.portals.contains_key(portal_name) {
            return Err(SqlState::DUPLICATE_CURSOR.error(format!("cursor \"{portal_name}\" already exists")));
        }

        let zone = self.session.time_zone();
        let decode = |(index, value)| {
            let decoded = Parameter::decode(&statement.parameters[index], value, value_formats.of(index), zone);
            decoded.map_err(|error| error.about(format_args!("parameter ${}", index + 1)))
        };
        let progress = Progress::Bound(values.into_iter().enumerate().map(decode).collect::<Result<_>>()?);
        self.portals.insert(portal_name.into(), Portal { statement, formats, progress });
        self.socket.send(BindComplete::new())
    }

    pub(super) fn describe(&mut self, message: Reader) -> Result<()> {
        let (statement, formats) = match Subject::read(message)? {
            Subject::Statement(name) => {
                let statement = self.statements.get(name).ok_or_else(|| no_statement(name))?;
                let oids = statement.parameters.iter().map(|parameter| parameter.oid).collect();
                self.socket.send(ParameterDescription::new(oids))?;
                (statement, &Formats::default())
            }
            Subject::Portal(name) => {
                let portal = self.portals.get(name).ok_or_else(|| no_portal(name))?;
                (&portal.statement, &portal.formats)
            }
        };
        match statement.columns() {
            Some(columns) => self.socket.send(row_description(columns, formats)),
            None => self.socket.send(NoData::new()),
        }
    }

    pub(super) async fn execute(&mut self, mut message: Reader<'_>) -> Step {
        let (name, limit) = (message.string()?, message.i32()?);
        message.end()?;
        self.backend.interrupt.clear();
        // Taken out while it runs, so that an error drops it.
        let (name, mut portal) = self.portals.remove_entry(name).ok_or_else(|| no_portal(name))?;
        let Some(prepared) = &portal.statement.prepared else {
            self.portals.insert(name, portal);
            return Ok(self.socket.send(EmptyQueryResponse::new())?);
        };
        portal.progress = match portal.progress {
            Progress::Bound(values) => self
                .start(prepared, values, self.socket.has_sync_next())
                .await?
                .map_or(Progress::Done, Progress::Fetching),
            _ if self.session.transaction_status() == TransactionStatus::Failed => {
                let message = "current transaction is aborted, commands ignored until end of transaction block";
                return Err(SqlState::IN_FAILED_SQL_TRANSACTION.error(message).into());
            }
            Progress::Done => {
                return Err(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE
                    .error(format!("portal \"{name}\" cannot be run"))
                    .into());
            }
            fetching => fetching,
        };
        if let Progress::Fetching(cursor) = &mut portal.progress {
            let limit = if limit > 0 { limit as usize } else { usize::MAX };
            self.send_rows(cursor, prepared.columns().unwrap_or_default(), &portal.formats, limit).await?;
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    /// Closing what does not exist is not an error.
    pub(super) fn close(&mut self, message: Reader) -> Result<()> {
        match Subject::read(message)? {
            Subject::Statement(name) => drop(self.statements.remove(name)),
            Subject::Portal(name) => drop(self.portals.remove(name)),
        }
        self.socket.send(CloseComplete::new())
    }
}

/// What a Describe or a Close is about.
enum Subject<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

impl<'a> Subject<'a> {
    fn read(mut message: Reader<'a>) -> Result<Self> {
        let (kind, name) = (message.u8()?, message.string()?);
        message.end()?;
        match kind {
            b'S' => Ok(Self::Statement(name)),
            b'P' => Ok(Self::Portal(name)),
            other => Err(violation(format!("invalid message subtype {other}"))),
        }
    }
}

/// `None` leaves the type to be inferred.
fn declared_type(oid: u32) -> Result<Option<SqlType>> {
    const UNSPECIFIED: u32 = 0;
    const NAME: u32 = 19;
    const UNKNOWN: u32 = 705;
    const BPCHAR: u32 = 1042;
    match oid {
        UNSPECIFIED | UNKNOWN => Ok(None),
        NAME | BPCHAR => Ok(Some(SqlType::Text)),
        _ => SqlType::from_oid(oid).map(Some).ok_or_else(|| Error::unsupported(format!("the type with OID {oid}"))),
    }
}

pub fn no_statement(name: &str) -> Error {
    SqlState::INVALID_SQL_STATEMENT_NAME.error(format!("prepared statement \"{name}\" does not exist"))
}

fn no_portal(name: &str) -> Error {
    SqlState::INVALID_CURSOR_NAME.error(format!("portal \"{name}\" does not exist"))
}
