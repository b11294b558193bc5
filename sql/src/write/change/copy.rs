//! `COPY FROM STDIN`, whose rows come from the protocol layer.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::TableReference;
use lakewire_catalog::{Column, Transaction};

use super::batches::batch_of;
use super::options::WriteOptions;
use crate::dialect::CopyFormat;
use crate::plan::{Execution, Formula, NamedTable, Resolver};
use crate::postgres::change::Duplicates;
use crate::write::{Sink, Work};
use crate::{Error, Result};

pub(crate) struct PlannedCopy {
    pub table: NamedTable,
    targets: Vec<usize>,
    /// Each of the table's columns, from those that are copied.
    row: Arc<[Formula]>,
    format: CopyFormat,
}

impl PlannedCopy {
    pub fn new(name: &TableReference, columns: &[String], format: &CopyFormat, resolver: &Resolver) -> Result<Self> {
        let (table, state) = resolver.target(name)?;
        let options = WriteOptions { settings: &resolver.environment.settings, columns: &state.columns };
        if options.duplicates()? != Duplicates::Keep && !state.columns.record_key.is_empty() {
            return Err(Error::unsupported("COPY as an upsert, or under a policy for duplicates,")
                .with_hint("COPY only adds rows. Copy them to another table, and INSERT from there."));
        }
        let (targets, row) = resolver.binder(&[]).copied_row(name, &state.columns, columns)?;
        Ok(Self { table, targets, row: row.into(), format: format.clone() })
    }

    pub fn start(&self, work: &Work) -> Result<CopyIn> {
        let sink = work.loading_sink(&self.table)?;
        Ok(CopyIn {
            columns: self.targets.iter().map(|place| sink.state.columns.all[*place].clone()).collect(),
            sink,
            row: self.row.clone(),
            format: self.format.clone(),
            execution: work.execution().clone(),
            rows: 0,
            is_last: false,
        })
    }
}

/// Waits for its rows, and is then given to `Session::finish_copy`. Dropping it stores nothing.
pub struct CopyIn {
    sink: Sink,
    row: Arc<[Formula]>,
    columns: Vec<Column>,
    format: CopyFormat,
    execution: Execution,
    rows: usize,
    /// Of its query or pipeline.
    pub(crate) is_last: bool,
}

impl CopyIn {
    pub fn table(&self) -> &str {
        &self.sink.table.name
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn format(&self) -> &CopyFormat {
        &self.format
    }

    /// Takes an array for each of [`Self::columns`], with values that are valid for its type.
    pub fn write(&mut self, given: Vec<ArrayRef>) -> Result<()> {
        self.check_not_cancelled()?;
        let rows = given[0].len();
        self.rows += rows;
        self.sink.insert_parsed(&Formula::evaluate_all(&self.row, &batch_of(given, rows)?, &self.execution)?)
    }

    /// Returns the number of rows.
    pub(crate) fn finish(self, transaction: &mut Transaction) -> Result<usize> {
        self.check_not_cancelled()?;
        self.sink.stage(transaction).map(|()| self.rows)
    }

    fn check_not_cancelled(&self) -> Result<()> {
        if self.execution.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }
}
