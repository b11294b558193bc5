//! Streams rows to the client, holding one batch of the result and a small part of it encoded.

use arrow::array::RecordBatch;
use lakewire_catalog::Column;
use lakewire_sql::{Result, Rows, SqlState};
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;

use super::connection::Connection;
use super::{Step, violation};
use crate::encoding::{Encoder, Format, Reader};

/// How much of a batch is encoded at once, measured in Arrow's bytes.
const SLICE_BYTES: usize = 256 << 10;
/// So few rows are encoded at once without being measured, which spares a search's result the cost.
const FEW_ROWS: usize = 16;

/// No format means text, and one format is for all.
#[derive(Default)]
pub struct Formats(Vec<Format>);

impl Formats {
    pub fn read(message: &mut Reader) -> Result<Self> {
        let formats = message.list(|message| match message.u16()? {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            other => Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("unsupported format code: {other}"))),
        });
        formats.map(Self)
    }

    pub fn check(&self, values: usize, kind: &str) -> Result<()> {
        match self.0.len() {
            given if given <= 1 || given == values => Ok(()),
            given => Err(violation(format!("bind message has {given} {kind} formats but needs {values}"))),
        }
    }

    pub fn of(&self, index: usize) -> Format {
        self.0.get(index).or(self.0.first()).copied().unwrap_or(Format::Text)
    }
}

pub fn row_description(columns: &[Column], formats: &Formats) -> RowDescription {
    let describe = |(index, column): (usize, &Column)| {
        let (wire, modifier) = (column.data_type.wire(), column.data_type.modifier());
        FieldDescription::new(column.name.clone(), 0, 0, wire.oid, wire.size, modifier, formats.of(index) as i16)
    };
    RowDescription::new(columns.iter().enumerate().map(describe).collect())
}

/// A place in a result.
pub struct Cursor {
    rows: Rows,
    /// What is left of the current batch, and how many of its rows make a slice.
    rest: Option<(RecordBatch, usize)>,
    is_exhausted: bool,
}

impl Cursor {
    pub fn new(rows: Rows) -> Self {
        Self { rows, rest: None, is_exhausted: false }
    }

    async fn next(&mut self, most: usize) -> Result<Option<RecordBatch>> {
        if self.rest.is_none() && !self.is_exhausted {
            self.rest = self.rows.next().await?.map(|batch| {
                let rows = slice_rows(&batch);
                (batch, rows)
            });
            self.is_exhausted = self.rest.is_none();
        }
        let Some((batch, slice_rows)) = self.rest.take() else { return Ok(None) };
        let taken = slice_rows.min(most);
        if taken >= batch.num_rows() {
            return Ok(Some(batch));
        }
        self.rest = Some((batch.slice(taken, batch.num_rows() - taken), slice_rows));
        Ok(Some(batch.slice(0, taken)))
    }
}

fn slice_rows(batch: &RecordBatch) -> usize {
    match batch.num_rows() {
        ..=FEW_ROWS => FEW_ROWS,
        rows => (SLICE_BYTES * rows / batch.get_array_memory_size().max(1)).max(FEW_ROWS),
    }
}

impl Connection<'_> {
    /// Sends up to `limit` rows, and then says whether the result is complete or suspended.
    pub(super) async fn send_rows(
        &mut self,
        cursor: &mut Cursor,
        columns: &[Column],
        formats: &Formats,
        limit: usize,
    ) -> Step {
        let zone = self.session.time_zone();
        let mut sent = 0;
        while sent < limit {
            let Some(slice) = cursor.next(limit - sent).await? else {
                return Ok(self.complete(cursor.rows.tag(sent))?);
            };
            self.backend.interrupt.check()?;
            let encoder = |at: usize| Encoder::new(slice.column(at), &columns[at].data_type, formats.of(at), zone);
            let encoders = (0..columns.len()).map(encoder).collect::<Result<Vec<_>>>()?;
            for row in 0..slice.num_rows() {
                self.socket.send_row(&encoders, row)?;
                if self.socket.is_full() {
                    self.socket.flush().await?;
                }
            }
            sent += slice.num_rows();
        }
        Ok(self.socket.send(PortalSuspended::new())?)
    }
}
