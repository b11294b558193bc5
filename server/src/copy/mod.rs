//! The data of `COPY FROM STDIN`, from bytes cut anywhere to batches of Arrow arrays.
//!
//! Whole rows are read in place, from the socket's buffer. Only a row that straddles two pieces is copied first.

mod binary;
mod fields;
mod lines;
#[cfg(test)]
mod tests;
mod text;

use arrow::array::ArrayRef;
use arrow::array::timezone::Tz;
use lakewire_catalog::{Column, SqlType};
use lakewire_sql::{CopyFormat, Error, Result, SqlState};

use crate::encoding::BadRow;

/// Large enough to make the cost of a batch vanish, small enough to be written while it is still in the CPU's cache.
const BATCH_BYTES: usize = 4 << 20;

/// PostgreSQL's limit. It also keeps a batch within Arrow's 32-bit offsets.
const MAX_ROW_BYTES: usize = 1 << 30;

/// Takes one array for each column.
pub type Sink<'a> = dyn FnMut(Vec<ArrayRef>) -> Result<()> + 'a;

/// After an error it must be dropped.
pub trait CopyReader {
    fn read(&mut self, piece: &[u8], sink: &mut Sink) -> Result<()>;
    /// To be called at the end of the data.
    fn finish(&mut self, sink: &mut Sink) -> Result<()>;
}

pub fn reader(table: &str, columns: &[Column], format: &CopyFormat, zone: Tz) -> Box<dyn CopyReader> {
    let target = Target { table: table.into(), columns: columns.into(), zone };
    match fields::Dialect::of(format) {
        Some(dialect) => Box::new(text::TextReader::new(target, dialect)),
        None => Box::new(binary::BinaryReader::new(target)),
    }
}

struct Target {
    table: String,
    columns: Vec<Column>,
    zone: Tz,
}

impl Target {
    /// The most rows of a batch. Counting input is not enough: a NULL vector is a few bytes there and whole in Arrow.
    fn batch_rows(&self) -> usize {
        let width = |column: &Column| match &column.data_type {
            SqlType::Vector(Some(vector)) => vector.size(),
            other => other.arrow().primitive_width().unwrap_or(16),
        };
        BATCH_BYTES.div_ceil(self.columns.iter().map(width).sum::<usize>().max(16))
    }

    fn at_line(&self, line: u64, error: Error) -> Error {
        error.about(format_args!("COPY {}, line {line}", self.table))
    }

    fn at_column(&self, line: u64, column: usize, error: Error) -> Error {
        error.about(format_args!("COPY {}, line {line}, column {}", self.table, self.columns[column].name))
    }

    /// The arrays of a batch, or the error of its earliest bad row.
    fn batch(
        &self,
        columns: impl Iterator<Item = Result<ArrayRef, BadRow>>,
        line_of: impl Fn(usize) -> u64,
    ) -> Result<Vec<ArrayRef>> {
        let (mut arrays, mut faults) = (Vec::new(), Vec::new());
        for (column, result) in columns.enumerate() {
            match result {
                Ok(array) => arrays.push(array),
                Err(bad) => faults.push((column, bad)),
            }
        }
        match faults.into_iter().min_by_key(|(_, bad)| bad.row) {
            Some((column, bad)) => Err(self.at_column(line_of(bad.row), column, bad.error)),
            None => Ok(arrays),
        }
    }
}

fn bad_format(message: impl Into<String>) -> Error {
    SqlState::BAD_COPY_FILE_FORMAT.error(message)
}

fn check_row_size(bytes: usize) -> Result<()> {
    match bytes <= MAX_ROW_BYTES {
        true => Ok(()),
        false => Err(SqlState::PROGRAM_LIMIT_EXCEEDED.error("row is larger than 1 GB")),
    }
}
