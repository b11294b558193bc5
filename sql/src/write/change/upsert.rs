//! Decides for each proposed row of an `INSERT` whether it is inserted, updates a stored row, or is left out.
//!
//! A statement does not see its own changes. So the table says which rows conflict with stored ones, a chunk at a time,
//! and the keys written so far say which conflict with each other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, Rows, SortField};

use super::batches::{Batches, Held, batch_of, rows_where, size_of_rows};
use super::writer::Writer;
use crate::plan::Formula;
use crate::postgres::change::{Arbiter, Conflicts, Duplicates, Probe};
use crate::write::Work;
use crate::{Error, Result, SqlState};

/// Each chunk may read the keys of the whole table, and is the build side of a join.
const CHUNK_BYTES: usize = 16 << 20;

pub(super) struct Upsert<'a> {
    conflicts: &'a Conflicts,
    /// Hudi's upsert must see all rows, to know the latest of each key.
    all: Option<Held>,
    chunk: Vec<RecordBatch>,
    chunk_bytes: usize,
    /// For each arbiter.
    written_keys: Vec<HashSet<Box<[u8]>>>,
}

/// What became of a proposed row at the table.
#[derive(Clone, Copy, PartialEq)]
enum Met {
    Nothing,
    Unchanged,
    Updated,
}

/// Rows for `RETURNING`, with the numbers of the proposed rows that they came of.
type Numbered = Vec<(RecordBatch, Vec<i64>)>;

impl<'a> Upsert<'a> {
    pub fn new(conflicts: &'a Conflicts, work: &Work) -> Self {
        let all = (conflicts.hudi == Some(Duplicates::Upsert)).then(|| Held::new("upsert", work));
        let written_keys = vec![HashSet::new(); conflicts.arbiters.len()];
        Self { conflicts, all, chunk: Vec::new(), chunk_bytes: 0, written_keys }
    }

    pub async fn propose(&mut self, mut row: Vec<ArrayRef>, writer: &mut Writer<'_>, work: &Work<'_>) -> Result<()> {
        let (count, paths) = (row[0].len(), writer.sink.partition_paths(&row)?);
        row.push(paths);
        match &mut self.all {
            Some(all) => all.push(batch_of(row, count)?),
            None => self.add(batch_of(row, count)?, writer, work).await,
        }
    }

    pub async fn finish(mut self, writer: &mut Writer<'_>, work: &Work<'_>) -> Result<()> {
        if let Some(all) = self.all.take() {
            let is_latest = self.latest_of_each_key(&all.batches, work)?;
            for (batch, is_latest) in all.batches.into_iter().zip(is_latest) {
                self.add(filter_record_batch(&batch, &is_latest.into())?, writer, work).await?;
            }
        }
        self.decide(writer, work).await
    }

    /// Of rows with equal ordering values, the last is the latest.
    fn latest_of_each_key(&self, batches: &[RecordBatch], work: &Work) -> Result<Vec<Vec<bool>>> {
        let mut latest = HashMap::<Box<[u8]>, (Box<[u8]>, usize, usize)>::new();
        for (index, batch) in batches.iter().enumerate() {
            let keys = Keys::of(&self.conflicts.arbiters[0].key, batch, work)?;
            let ordering = Keys::of(&self.conflicts.ordering, batch, work)?;
            for row in 0..batch.num_rows() {
                if latest.get(keys.bytes(row)).is_none_or(|(highest, ..)| ordering.bytes(row) >= &**highest) {
                    latest.insert(keys.bytes(row).into(), (ordering.bytes(row).into(), index, row));
                }
            }
        }
        let mut is_latest: Vec<_> = batches.iter().map(|batch| vec![false; batch.num_rows()]).collect();
        latest.into_values().for_each(|(_, index, row)| is_latest[index][row] = true);
        Ok(is_latest)
    }

    async fn add(&mut self, batch: RecordBatch, writer: &mut Writer<'_>, work: &Work<'_>) -> Result<()> {
        self.chunk_bytes += size_of_rows(&batch)?;
        self.chunk.push(batch);
        if self.chunk_bytes < CHUNK_BYTES { Ok(()) } else { self.decide(writer, work).await }
    }

    async fn decide(&mut self, writer: &mut Writer<'_>, work: &Work<'_>) -> Result<()> {
        let Some(proposed) = self.take_chunk()? else { return Ok(()) };
        let (mut met, mut keys, mut returned) = (vec![Met::Nothing; proposed.num_rows()], Vec::new(), Numbered::new());
        for Arbiter { key, probe, null_safe_probe } in &self.conflicts.arbiters {
            let key = Keys::of(key, &proposed, work)?;
            let has_null = key.columns.iter().any(|values| values.null_count() > 0);
            let probe = null_safe_probe.as_ref().filter(|_| has_null).unwrap_or(probe);
            meet_stored_rows(probe, &proposed, &mut met, &mut returned, writer, work).await?;
            keys.push(key);
        }
        let is_new: BooleanArray = (0..met.len())
            .map(|row| self.is_inserted(&keys, row, met[row], &writer.sink.table.name).map(Some))
            .collect::<Result<_>>()?;
        let new = filter_record_batch(&proposed, &is_new)?;
        let inserted = writer.change(&self.conflicts.insert, new, work.execution())?;
        returned.extend(inserted.map(|rows| (rows, is_new.values().set_indices().map(|row| row as i64).collect())));
        in_proposed_order(returned)?.map_or(Ok(()), |rows| writer.hand_over(rows))
    }

    /// With each row's number as a last column.
    fn take_chunk(&mut self) -> Result<Option<RecordBatch>> {
        let chunk = std::mem::take(&mut self.chunk);
        self.chunk_bytes = 0;
        let Some(first) = chunk.first() else { return Ok(None) };
        let (_, mut columns, count) = concat_batches(first.schema_ref(), &chunk)?.into_parts();
        columns.push(Arc::new(Int64Array::from_iter_values(0..count as i64)));
        batch_of(columns, count).map(Some)
    }

    /// Must be asked of each row in turn.
    fn is_inserted(&mut self, keys: &[Keys], row: usize, met: Met, table: &str) -> Result<bool> {
        let Conflicts { arbiters, hudi, .. } = self.conflicts;
        let counts = |key: &Keys| hudi.is_some() || key.columns.iter().all(|values| values.is_valid(row));
        let is_repeat =
            keys.iter().zip(&self.written_keys).any(|(key, written)| counts(key) && written.contains(key.bytes(row)));
        let is_new = !is_repeat && met == Met::Nothing;
        if is_repeat && arbiters[0].probe.update.is_some() {
            return Err(proposed_twice());
        } else if !is_new && *hudi == Some(Duplicates::Fail) {
            return Err(SqlState::UNIQUE_VIOLATION
                .error(format!("duplicate record key in relation \"{table}\""))
                .with_hint("hoodie.datasource.insert.dup.policy is fail."));
        }
        if is_new || met == Met::Updated {
            for (key, written) in keys.iter().zip(&mut self.written_keys) {
                written.insert(key.bytes(row).into());
            }
        }
        Ok(is_new)
    }
}

/// Notes which proposed rows meet stored ones, and makes the updates.
async fn meet_stored_rows(
    probe: &Probe,
    proposed: &RecordBatch,
    met: &mut [Met],
    returned: &mut Numbered,
    writer: &mut Writer<'_>,
    work: &Work<'_>,
) -> Result<()> {
    let execution = work.execution();
    let numbers = |batch: &RecordBatch| -> Result<Vec<i64>> {
        Ok(probe.number.evaluate(batch, execution)?.as_primitive::<Int64Type>().values().to_vec())
    };
    let mut matches = Batches::of(&probe.input, vec![proposed.clone()], work);
    while let Some(batch) = matches.next().await? {
        for number in numbers(&batch)? {
            if met[number as usize] == Met::Nothing {
                met[number as usize] = Met::Unchanged;
            }
        }
        if let Some(update) = &probe.update {
            let batch = rows_where(probe.condition.as_ref(), batch, execution)?;
            let updated = numbers(&batch)?;
            updated.iter().for_each(|number| met[*number as usize] = Met::Updated);
            returned.extend(writer.change(update, batch, execution)?.map(|rows| (rows, updated)));
        }
    }
    Ok(())
}

/// SQL promises no order, but PostgreSQL keeps this one, and clients pair the rows with their own by it.
fn in_proposed_order(returned: Numbered) -> Result<Option<RecordBatch>> {
    let (batches, numbers): (Vec<_>, Vec<_>) = returned.into_iter().unzip();
    let Some(first) = batches.first() else { return Ok(None) };
    let (all, numbers) = (concat_batches(first.schema_ref(), &batches)?, numbers.concat());
    if all.num_columns() == 0 {
        return Ok(Some(all));
    }
    let mut order: Vec<u64> = (0..numbers.len() as u64).collect();
    order.sort_by_key(|row| numbers[*row as usize]);
    Ok(Some(take_record_batch(&all, &UInt64Array::from(order))?))
}

pub(super) fn proposed_twice() -> Error {
    SqlState::CARDINALITY_VIOLATION.error("ON CONFLICT DO UPDATE command cannot affect row a second time").with_hint(
        "Ensure that no rows proposed for insertion within the same command have duplicate constrained values.",
    )
}

/// Some values of each row, as bytes that sort as the values do, with NULL first.
struct Keys {
    columns: Vec<ArrayRef>,
    rows: Rows,
}

impl Keys {
    fn of(formulas: &[Formula], batch: &RecordBatch, work: &Work) -> Result<Self> {
        let columns = Formula::evaluate_all(formulas, batch, work.execution())?;
        let fields = columns.iter().map(|values| SortField::new(values.data_type().clone())).collect();
        Ok(Self { rows: RowConverter::new(fields)?.convert_columns(&columns)?, columns })
    }

    fn bytes(&self, row: usize) -> &[u8] {
        if self.columns.is_empty() { &[] } else { self.rows.row(row).data() }
    }
}
