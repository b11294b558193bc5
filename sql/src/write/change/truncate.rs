//! `TRUNCATE`.

use async_trait::async_trait;
use lakewire_catalog::LockMode;

use super::batches::one_row;
use crate::Result;
use crate::dialect::{Name, PartitionSpec};
use crate::plan::{Execution, Formula, NamedTable, Resolver};
use crate::postgres::Binder;
use crate::write::{Done, Mutation, PlannedMutation, Sink, Work};

/// Each table, with the values of the partitions to empty.
struct Truncate(Vec<(NamedTable, Vec<(usize, Formula)>)>);

pub(super) fn plan(
    names: &[Name],
    partition: &PartitionSpec,
    resolver: &Resolver,
    binder: &Binder,
) -> Result<PlannedMutation> {
    let mut tables: Vec<(NamedTable, _)> = Vec::new();
    for name in names {
        let (table, state) = resolver.target(name)?;
        if !tables.iter().any(|(known, _)| known.table.is(&table.table)) {
            tables.push((table, binder.partition_values(name, &state.columns, partition)?));
        }
    }
    let locks = tables.iter().map(|(table, _)| (table.table.clone(), LockMode::Exclusive)).collect();
    Ok(PlannedMutation { mutation: Box::new(Truncate(tables)), locks, columns: None })
}

#[async_trait]
impl Mutation for Truncate {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done> {
        for (table, partition) in &self.0 {
            let mut sink = work.sink(table)?;
            empty(&mut sink, partition, work.execution())?;
            work.stage(sink)?;
        }
        Ok(Done::tag("TRUNCATE TABLE"))
    }
}

/// Deletes the partitions that have these values, or with none, every row.
pub(super) fn empty(sink: &mut Sink, partition: &[(usize, Formula)], execution: &Execution) -> Result<()> {
    if partition.is_empty() {
        sink.replace_all();
        return Ok(());
    }
    let one_row = one_row()?;
    let values = partition.iter().map(|(place, value)| Ok((*place, value.evaluate(&one_row, execution)?)));
    sink.replace_partitions(&values.collect::<Result<Vec<_>>>()?)
}
