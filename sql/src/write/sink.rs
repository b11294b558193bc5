//! Where the rows of INSERT, COPY and CREATE TABLE AS go.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use lakewire_catalog::{Column, SqlType, TableColumns, TableState};
use lakewire_table::Transaction;
use tokio_util::sync::CancellationToken;

use crate::dialect::CopyFormat;
use crate::plan::NamedTable;
use crate::{Error, Result, SqlState, values};

/// Dropping it stores nothing.
pub(crate) struct Sink {
    table: String,
    columns: Arc<TableColumns>,
    /// The table's column for each that the statement gives. The others are NULL.
    targets: Vec<usize>,
    transaction: Transaction,
    rows: usize,
}

impl Sink {
    pub fn new(table: NamedTable, state: TableState, targets: Vec<usize>) -> Result<Self> {
        let transaction = Transaction::begin(table.table.hudi.clone(), state.snapshot)?;
        Ok(Self { table: table.name, columns: state.columns, targets, transaction, rows: 0 })
    }

    fn target_columns(&self) -> impl Iterator<Item = &Column> {
        self.targets.iter().map(|place| &self.columns.all[*place])
    }

    /// For vectors that came through no cast: those read from another engine's table may hold NaN.
    pub fn check_vectors(&self, given: &[ArrayRef]) -> Result<()> {
        self.target_columns().zip(given).try_for_each(|(column, values)| match column.data_type {
            SqlType::Vector(vector) => values::to_vector(values, vector)
                .map(drop)
                .map_err(|error| error.about(format!("column \"{}\"", column.name))),
            _ => Ok(()),
        })
    }

    pub fn write(&mut self, given: &[ArrayRef], rows: usize) -> Result<()> {
        let stored = |(place, column): (usize, &Column)| {
            let stored = self.columns.stored[place].data_type.arrow();
            let values = match self.targets.iter().position(|target| *target == place) {
                Some(source) => column.data_type.to_stored(&given[source], &stored)?,
                None => new_null_array(&stored, rows),
            };
            if !column.nullable && values.null_count() > 0 {
                let (column, table) = (&column.name, &self.table);
                let fault =
                    format!("null value in column \"{column}\" of relation \"{table}\" violates not-null constraint");
                return Err(SqlState::NOT_NULL_VIOLATION.error(fault));
            }
            Ok(values)
        };
        self.transaction.insert(self.columns.own().iter().enumerate().map(stored).collect::<Result<_>>()?)?;
        self.rows += rows;
        Ok(())
    }

    /// Returns the number of rows.
    pub fn commit(self) -> Result<usize> {
        self.transaction.commit()?;
        Ok(self.rows)
    }
}

/// A `COPY FROM STDIN` that waits for its rows. Dropping it stores nothing.
pub struct CopyIn {
    sink: Sink,
    columns: Vec<Column>,
    format: CopyFormat,
    cancel: CancellationToken,
}

impl CopyIn {
    pub(crate) fn new(sink: Sink, format: CopyFormat, cancel: CancellationToken) -> Self {
        Self { columns: sink.target_columns().cloned().collect(), sink, format, cancel }
    }

    pub fn table(&self) -> &str {
        &self.sink.table
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn format(&self) -> &CopyFormat {
        &self.format
    }

    /// Takes an array for each of [`Self::columns`], with values that are valid for its type.
    pub fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.check_not_cancelled()?;
        self.sink.write(&columns, columns[0].len())
    }

    /// Commits, and returns the command tag.
    pub fn finish(self) -> Result<String> {
        self.check_not_cancelled()?;
        Ok(format!("COPY {}", self.sink.commit()?))
    }

    fn check_not_cancelled(&self) -> Result<()> {
        if self.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }
}
