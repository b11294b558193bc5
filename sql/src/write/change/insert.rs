//! `INSERT INTO` and `INSERT OVERWRITE`.

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat;
use async_trait::async_trait;

use super::batches::{Batches, batch_of, one_row};
use super::options::Overwrite;
use super::truncate::empty;
use super::upsert::{Upsert, proposed_twice};
use super::writer::Writer;
use crate::Result;
use crate::plan::{Execution, Formula, NamedTable};
use crate::postgres::change::BoundInsert;
use crate::write::{Done, Mutation, Work};

pub(super) struct Insert {
    pub table: NamedTable,
    pub bound: BoundInsert,
    pub overwrite: Option<Overwrite>,
}

#[async_trait]
impl Mutation for Insert {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done> {
        let BoundInsert { cells, input, effect, partition, conflicts, returning } = &self.bound;
        let mut sink = if conflicts.is_some() { work.sink(&self.table)? } else { work.loading_sink(&self.table)? };
        sink.is_upsert = conflicts.is_some();
        match self.overwrite {
            Some(Overwrite::Static) => empty(&mut sink, partition, work.execution())?,
            Some(Overwrite::Dynamic) => sink.replace_written_partitions(),
            None => {}
        }
        let mut writer = Writer::new(sink, Some(proposed_twice), returning.as_ref(), work);
        let mut batches = Batches::of(input, vec![listed_rows(cells, work.execution())?], work);
        let mut upsert = conflicts.as_ref().map(|conflicts| Upsert::new(conflicts, work));
        while let Some(batch) = batches.next().await? {
            match (&mut upsert, &effect.written) {
                (Some(upsert), Some(row)) if batch.num_rows() > 0 => {
                    upsert.propose(Formula::evaluate_all(row, &batch, work.execution())?, &mut writer, work).await?;
                }
                _ => writer.apply(effect, batch, work.execution())?,
            }
        }
        if let Some(upsert) = upsert {
            upsert.finish(&mut writer, work).await?;
        }
        writer.finish("INSERT 0", work).await
    }
}

fn listed_rows(cells: &[Vec<Formula>], execution: &Execution) -> Result<RecordBatch> {
    let one_row = one_row()?;
    let column = |cells: &Vec<Formula>| match &cells[..] {
        [cell] => cell.evaluate(&one_row, execution),
        _ => {
            let values = Formula::evaluate_all(cells, &one_row, execution)?;
            Ok(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
        }
    };
    batch_of(cells.iter().map(column).collect::<Result<_>>()?, cells.first().map_or(1, Vec::len))
}
