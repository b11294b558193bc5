//! Reading, making, filtering and holding the batches of a change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{filter_record_batch, prep_null_mask_filter};
use arrow::datatypes::{Field, Schema};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use crate::Result;
use crate::plan::{Execution, Formula};
use crate::postgres::change::Input;
use crate::session::Rows;
use crate::write::Work;

pub(super) enum Batches {
    Given(std::vec::IntoIter<RecordBatch>),
    Query(Rows),
}

impl Batches {
    pub fn of(input: &Input, given: Vec<RecordBatch>, work: &Work) -> Self {
        match input {
            Input::Given => Self::Given(given.into_iter()),
            Input::Query(query) => Self::Query(work.rows_over(query, given)),
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        match self {
            Self::Given(batches) => Ok(batches.next()),
            Self::Query(rows) => rows.next().await,
        }
    }
}

/// Its columns are known by place alone.
pub(super) fn batch_of(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields: Vec<_> = columns.iter().map(|values| Field::new("", values.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// What a formula that reads no column is evaluated over.
pub(super) fn one_row() -> Result<RecordBatch> {
    batch_of(Vec::new(), 1)
}

/// Has no NULLs.
pub(super) fn is_true(condition: &Formula, batch: &RecordBatch, execution: &Execution) -> Result<BooleanArray> {
    let values = condition.evaluate(batch, execution)?;
    Ok(if values.null_count() == 0 { values.as_boolean().clone() } else { prep_null_mask_filter(values.as_boolean()) })
}

pub(super) fn rows_where(
    condition: Option<&Formula>,
    batch: RecordBatch,
    execution: &Execution,
) -> Result<RecordBatch> {
    match condition {
        Some(condition) if batch.num_rows() > 0 => {
            Ok(filter_record_batch(&batch, &is_true(condition, &batch, execution)?)?)
        }
        _ => Ok(batch),
    }
}

/// Batches that wait for the end of their statement, and count against the memory for queries.
pub(super) struct Held {
    pub batches: Vec<RecordBatch>,
    reservation: MemoryReservation,
}

impl Held {
    pub fn new(purpose: &str, work: &Work) -> Self {
        let pool = &work.environment.state.runtime_env().memory_pool;
        Self { batches: Vec::new(), reservation: MemoryConsumer::new(purpose).register(pool) }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.reservation.try_grow(size_of_rows(&batch)?)?;
        self.batches.push(batch);
        Ok(())
    }
}

/// Leaves out the rest of the buffers that the batch is a slice of.
pub(super) fn size_of_rows(batch: &RecordBatch) -> Result<usize> {
    Ok(batch.columns().iter().map(|values| values.to_data().get_slice_memory_size()).sum::<Result<_, _>>()?)
}
