//! Applies effects to a sink, counts the rows, and gathers what `RETURNING` needs.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{filter, filter_record_batch};

use super::batches::{Batches, Held, batch_of};
use crate::plan::{Execution, Formula};
use crate::postgres::change::{Effect, Returned, Returning};
use crate::write::{Done, Sink, Work};
use crate::{Error, Result};

pub(super) struct Writer<'a> {
    pub sink: Sink,
    /// The error for a second change to one row. Without it, the first change stands.
    on_repeat: Option<fn() -> Error>,
    returning: Option<(&'a Returning, Held)>,
    count: usize,
}

impl<'a> Writer<'a> {
    pub fn new(sink: Sink, on_repeat: Option<fn() -> Error>, returning: Option<&'a Returning>, work: &Work) -> Self {
        let returning = returning.map(|returning| (returning, Held::new("RETURNING", work)));
        Self { sink, on_repeat, returning, count: 0 }
    }

    pub fn apply(&mut self, effect: &Effect, batch: RecordBatch, execution: &Execution) -> Result<()> {
        self.change(effect, batch, execution)?.map_or(Ok(()), |returned| self.hand_over(returned))
    }

    /// Like [`Self::apply`], but leaves it to the caller to hand over the rows for `RETURNING`, if there are any.
    pub fn change(
        &mut self,
        effect: &Effect,
        mut batch: RecordBatch,
        execution: &Execution,
    ) -> Result<Option<RecordBatch>> {
        let mut deleted = None;
        if let Some(row_ids) = &effect.deleted_id {
            let mut row_ids = row_ids.evaluate(&batch, execution)?;
            let is_first = self.sink.delete(row_ids.as_primitive())?;
            if is_first.false_count() > 0 {
                self.on_repeat.map_or(Ok(()), |error| Err(error()))?;
                (row_ids, batch) = (filter(&row_ids, &is_first)?, filter_record_batch(&batch, &is_first)?);
            }
            deleted = Some(row_ids);
        }
        // An expression may fail even over no rows.
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        self.count += batch.num_rows();
        let mut written = Vec::new();
        if let Some(row) = &effect.written {
            written = Formula::evaluate_all(row, &batch, execution)?;
            match deleted {
                Some(row_ids) => self.sink.insert_updated(row_ids.as_primitive(), &written)?,
                None => self.sink.insert(&written)?,
            }
        }
        if self.returning.is_none() {
            return Ok(None);
        }
        let column = |returned: &Returned| match returned {
            Returned::Written(place) => Ok(ArrayRef::clone(&written[*place])),
            Returned::Computed(formula) => formula.evaluate(&batch, execution),
        };
        batch_of(effect.returned.iter().map(column).collect::<Result<_>>()?, batch.num_rows()).map(Some)
    }

    pub fn hand_over(&mut self, returned: RecordBatch) -> Result<()> {
        self.returning.as_mut().map_or(Ok(()), |(_, held)| held.push(returned))
    }

    /// The tag is `command` and the number of rows.
    pub async fn finish(self, command: &str, work: &mut Work<'_>) -> Result<Done> {
        let mut done = Done::tag(format!("{command} {}", self.count));
        if let Some((returning, held)) = self.returning {
            let mut batches = Batches::of(&returning.input, held.batches, work);
            while let Some(batch) = batches.next().await? {
                let values = Formula::evaluate_all(&returning.values, &batch, work.execution())?;
                done.rows.push(batch_of(values, batch.num_rows())?);
            }
        }
        work.stage(self.sink)?;
        Ok(done)
    }
}
