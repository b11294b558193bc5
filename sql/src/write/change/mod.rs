//! The statements that change rows.

mod copy;
mod insert;

use datafusion::common::TableReference;
use lakewire_catalog::TableColumns;

pub use copy::CopyIn;
pub(crate) use copy::PlannedCopy;

use super::PlannedMutation;
use crate::dialect::Change;
use crate::plan::{Resolver, check_distinct};
use crate::postgres::Binder;
use crate::{Result, SqlState};

pub(crate) fn plan_change(change: &Change, resolver: &Resolver, binder: &Binder) -> Result<PlannedMutation> {
    match change {
        Change::Insert { table, columns, source } => insert::plan(table, columns, source.as_deref(), resolver, binder),
    }
}

/// With no names, every column.
fn target_places(table: &TableReference, columns: &TableColumns, names: &[String]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..columns.own().len()).collect());
    }
    check_distinct(names.iter())?;
    let place = |name: &String| {
        columns.own().iter().position(|column| column.name == *name).ok_or_else(|| {
            SqlState::UNDEFINED_COLUMN
                .error(format!("column \"{name}\" of relation \"{}\" does not exist", table.table()))
        })
    };
    names.iter().map(place).collect()
}

/// Rows of all the table's columns, from those of the targets.
fn widen(
    columns: &TableColumns,
    targets: &[usize],
    given: &[arrow::array::ArrayRef],
    rows: usize,
) -> Vec<arrow::array::ArrayRef> {
    let column = |(place, column): (usize, &lakewire_catalog::Column)| match targets
        .iter()
        .position(|target| *target == place)
    {
        Some(source) => given[source].clone(),
        None => arrow::array::new_null_array(&column.data_type.arrow(), rows),
    };
    columns.own().iter().enumerate().map(column).collect()
}
