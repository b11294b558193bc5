//! `COPY FROM STDIN`, whose rows come from the protocol layer.

use arrow::array::ArrayRef;
use datafusion::common::TableReference;
use lakewire_catalog::{Column, Transaction};
use tokio_util::sync::CancellationToken;

use super::{target_places, widen};
use crate::dialect::CopyFormat;
use crate::plan::{NamedTable, Resolver};
use crate::write::{Sink, Work};
use crate::{Error, Result};

pub(crate) struct PlannedCopy {
    pub table: NamedTable,
    targets: Vec<usize>,
    format: CopyFormat,
}

impl PlannedCopy {
    pub fn new(name: &TableReference, columns: &[String], format: &CopyFormat, resolver: &Resolver) -> Result<Self> {
        let (table, state) = resolver.target(name)?;
        Ok(Self { table, targets: target_places(name, &state.columns, columns)?, format: format.clone() })
    }

    pub fn start(&self, work: &Work) -> Result<CopyIn> {
        let sink = work.loading_sink(&self.table)?;
        Ok(CopyIn {
            columns: self.targets.iter().map(|place| sink.state.columns.all[*place].clone()).collect(),
            sink,
            targets: self.targets.clone(),
            format: self.format.clone(),
            cancel: work.execution().cancel.clone(),
            rows: 0,
            is_last: false,
        })
    }
}

/// Waits for its rows, and is then given to `Session::finish_copy`. Dropping it stores nothing.
pub struct CopyIn {
    sink: Sink,
    targets: Vec<usize>,
    columns: Vec<Column>,
    format: CopyFormat,
    cancel: CancellationToken,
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
        self.rows += given[0].len();
        self.sink.insert_parsed(&widen(&self.sink.state.columns, &self.targets, &given, given[0].len()))
    }

    /// Returns the number of rows.
    pub(crate) fn finish(self, transaction: &mut Transaction) -> Result<usize> {
        self.check_not_cancelled()?;
        self.sink.stage(transaction).map(|()| self.rows)
    }

    fn check_not_cancelled(&self) -> Result<()> {
        if self.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }
}
