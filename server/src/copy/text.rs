//! The text and CSV formats. Fields are gathered by column, and each column of a batch is parsed at once.

use std::mem;

use arrow::array::StringBuilder;
use lakewire_sql::{Error, Result};

use super::fields::Dialect;
use super::lines::LineScanner;
use super::{BATCH_BYTES, CopyReader, Sink, Target, bad_format, check_row_size};
use crate::encoding::{parse_texts, utf8};

const END_MARKER: &[u8] = b"\\.";
const UTF8_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(PartialEq)]
enum Stage {
    Header,
    Rows,
    Ended,
}

pub struct TextReader {
    target: Target,
    dialect: Dialect,
    scanner: LineScanner,
    stage: Stage,
    is_first_row: bool,
    /// The start of a row whose end has not arrived.
    partial: Vec<u8>,
    scratch: Vec<u8>,
    texts: Vec<StringBuilder>,
    /// The line on which each row of the batch ends.
    lines: Vec<u64>,
    bytes: usize,
    batch_rows: usize,
}

impl TextReader {
    pub fn new(target: Target, dialect: Dialect) -> Self {
        Self {
            scanner: LineScanner::new(dialect.quoting),
            stage: if dialect.has_header { Stage::Header } else { Stage::Rows },
            is_first_row: true,
            partial: Vec::new(),
            scratch: Vec::new(),
            texts: target.columns.iter().map(|_| StringBuilder::new()).collect(),
            lines: Vec::new(),
            bytes: 0,
            batch_rows: target.batch_rows(),
            target,
            dialect,
        }
    }

    fn consume(&mut self, mut row: &[u8], line: u64, sink: &mut Sink) -> Result<()> {
        if mem::take(&mut self.is_first_row) {
            // Spreadsheets begin a file with a byte-order mark, which is never meant as data.
            row = row.strip_prefix(UTF8_MARK).unwrap_or(row);
            let may_be_utf16 = matches!(row, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]);
            if self.stage == Stage::Header || may_be_utf16 {
                utf8(row).map_err(|error| self.target.at_line(line, error).with_hint("Save the file as UTF-8."))?;
            }
        }
        match self.stage {
            // In CSV the marker may have been meant as data, so what follows it is not dropped in silence.
            Stage::Ended if self.dialect.quoting.is_some() && !row.is_empty() => {
                return Err(self.target.at_line(line, bad_format("received copy data after EOF marker")));
            }
            Stage::Ended => {}
            _ if row == END_MARKER => self.stage = Stage::Ended,
            Stage::Header => self.stage = Stage::Rows,
            Stage::Rows => {
                self.lines.push(line);
                self.bytes += row.len();
                self.split(row, line).map_err(|error| self.earliest(error))?;
            }
        }
        if self.lines.len() == self.batch_rows || self.bytes >= BATCH_BYTES { self.flush(sink) } else { Ok(()) }
    }

    fn split(&mut self, row: &[u8], line: u64) -> Result<()> {
        let mut rest = Some(row);
        for (column, texts) in self.texts.iter_mut().enumerate() {
            let name = &self.target.columns[column].name;
            let missing = || self.target.at_line(line, bad_format(format!("missing data for column \"{name}\"")));
            let at_column = |error| self.target.at_column(line, column, error);
            let field = self.dialect.first_field(rest.ok_or_else(missing)?, &mut self.scratch).map_err(at_column)?;
            texts.append_option(field.value.map(utf8).transpose().map_err(at_column)?);
            rest = field.rest;
        }
        rest.map_or(Ok(()), |_| Err(self.target.at_line(line, bad_format("extra data after last expected column"))))
    }

    /// Given an error in the latest row, prefers one in an earlier row that has not been parsed yet.
    fn earliest(&mut self, error: Error) -> Error {
        self.lines.pop();
        self.flush(&mut |_| Ok(())).err().unwrap_or(error)
    }

    fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        let rows = self.lines.len();
        if rows == 0 {
            return Ok(());
        }
        let columns = self.texts.iter_mut().zip(&self.target.columns).map(|(texts, column)| {
            let next = StringBuilder::with_capacity(rows, texts.values_slice().len() * 9 / 8);
            parse_texts(&mem::replace(texts, next).finish().slice(0, rows), &column.data_type, self.target.zone)
        });
        let batch = self.target.batch(columns, |row| self.lines[row])?;
        self.lines.clear();
        self.bytes = 0;
        sink(batch)
    }
}

impl CopyReader for TextReader {
    fn read(&mut self, mut piece: &[u8], sink: &mut Sink) -> Result<()> {
        loop {
            let row = self.scanner.take_row(&mut piece);
            let line = self.scanner.line();
            let at_line = |error| self.target.at_line(line, error);
            match row.map_err(at_line)? {
                Some(row) if self.partial.is_empty() => self.consume(row, line - 1, sink)?,
                Some(end) => {
                    let mut row = mem::take(&mut self.partial);
                    row.extend_from_slice(end);
                    self.consume(&row, line - 1, sink)?;
                }
                None => {
                    self.partial.extend_from_slice(piece);
                    return check_row_size(self.partial.len()).map_err(at_line);
                }
            }
        }
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        let last = mem::take(&mut self.partial);
        if !last.is_empty() {
            self.consume(&last, self.scanner.line(), sink)?;
        }
        self.flush(sink)
    }
}
