//! `UPDATE`, `DELETE` and `MERGE`: each row of a query goes to the first clause that takes it.

use arrow::compute::{filter_record_batch, not};
use async_trait::async_trait;

use super::batches::{Batches, is_true, rows_where};
use super::writer::Writer;
use crate::plan::NamedTable;
use crate::postgres::change::{BoundClauses, Clause};
use crate::write::{Done, Mutation, Work};
use crate::{Error, Result, SqlState};

pub(super) struct Clauses {
    pub table: NamedTable,
    pub bound: BoundClauses,
}

#[async_trait]
impl Mutation for Clauses {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done> {
        let BoundClauses { command, input, clauses, refuses_repeats, returning } = &self.bound;
        let on_repeat = refuses_repeats.then_some(matched_twice as fn() -> Error);
        let mut writer = Writer::new(work.sink(&self.table)?, on_repeat, returning.as_ref(), work);
        let mut batches = Batches::of(input, Vec::new(), work);
        while let Some(mut rest) = batches.next().await? {
            let execution = work.execution();
            for Clause { takes, is_current, effect } in clauses {
                if rest.num_rows() == 0 {
                    break;
                }
                let mut taken = rest.clone();
                if let Some(takes) = takes {
                    let is_taken = is_true(takes, &rest, execution)?;
                    (taken, rest) =
                        (filter_record_batch(&rest, &is_taken)?, filter_record_batch(&rest, &not(&is_taken)?)?);
                }
                if let Some(effect) = effect {
                    writer.apply(effect, rows_where(is_current.as_ref(), taken, execution)?, execution)?;
                }
            }
        }
        writer.finish(command, work).await
    }
}

fn matched_twice() -> Error {
    SqlState::CARDINALITY_VIOLATION
        .error("MERGE command cannot affect row a second time")
        .with_hint("Ensure that not more than one source row matches any one target row.")
}
