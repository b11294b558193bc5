//! The rows of an `INSERT` or a `COPY`, completed with defaults.

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, SelectItem};

use super::conflict::{Conflicts, Duplicates};
use super::lowering::Lowering;
use super::returning::Others;
use super::target::Target;
use super::{Effect, Input, Returning};
use crate::dialect::InsertRows;
use crate::plan::Formula;
use crate::postgres::inspect::has_subquery;
use crate::postgres::rows::{Output, Rows, all_columns};
use crate::postgres::typed::Typed;
use crate::postgres::values_list::{bare_values, width};
use crate::read::given_rows;
use crate::{Result, SqlState};

pub(crate) struct BoundInsert {
    /// The cells of `VALUES`, column by column, which `input` is given. With no columns, that is one empty row.
    pub cells: Vec<Vec<Formula>>,
    pub input: Input,
    pub effect: Effect,
    /// The values in `PARTITION (...)`, by the places of their columns.
    pub partition: Vec<(usize, Formula)>,
    /// If there is this, the effect's rows are only proposed.
    pub conflicts: Option<Conflicts>,
    pub returning: Option<Returning>,
}

/// Values for the first of some columns, in their types.
enum NewRows {
    Cells(Vec<Vec<Expr>>),
    Query(LogicalPlan),
}

impl Target<'_> {
    pub fn insert(&self, insert: &InsertRows, duplicates: Duplicates, returning: &[SelectItem]) -> Result<BoundInsert> {
        let partition = self.partition_values(&insert.partition)?;
        let mut places = self.places(&insert.columns)?;
        for (place, _) in &partition {
            let name = &self.columns.all[*place].name;
            if insert.columns.contains(name) {
                return Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" specified more than once")));
            }
            places.retain(|other| other != place);
        }
        let rows = match &insert.source {
            Some(query) => self.new_rows(query, &places, &insert.columns)?,
            None => NewRows::Cells(Vec::new()),
        };
        let binder = self.scope.binder;
        let (values, mut lowering, cells) = match rows {
            NewRows::Query(plan) => (all_columns(&plan), Lowering::new(binder, plan), Vec::new()),
            NewRows::Cells(cells) => {
                let plan = self.given(&places[..cells.len()])?;
                let formulas = |cells: Vec<_>| cells.into_iter().map(|cell| self.constant(cell)).collect();
                let cells = cells.into_iter().map(formulas).collect::<Result<_>>()?;
                (all_columns(&plan), Lowering::of_given(binder, plan), cells)
            }
        };
        let row = self.row(places.into_iter().zip(values).chain(partition.clone()).collect(), None)?;
        let (returning, needs) = self.returning(returning, Others::From(&[]))?;
        let conflicts = match &insert.on_conflict {
            Some(clause) => self.on_conflict(clause, &needs)?,
            None => self.by_record_key(duplicates, &needs)?,
        };
        let effect = self.effect(&mut lowering, None, Some(row), &needs)?;
        let (input, partition) = (lowering.finish()?, self.constants(partition)?);
        Ok(BoundInsert { cells, input, effect, partition, conflicts, returning })
    }

    pub fn copied_row(&self, names: &[String]) -> Result<(Vec<usize>, Vec<Formula>)> {
        let places = self.places(names)?;
        let plan = self.given(&places)?;
        let row = self.row(places.iter().copied().zip(all_columns(&plan)).collect(), None)?;
        Ok((places, Lowering::of_given(self.scope.binder, plan).formulas(row)?))
    }

    fn given(&self, places: &[usize]) -> Result<LogicalPlan> {
        let columns = places.iter().map(|place| &self.columns.all[*place]);
        given_rows("given", columns.map(|column| column.data_type.field(&column.name)).collect())
    }

    fn new_rows(&self, query: &ast::Query, places: &[usize], names: &[String]) -> Result<NewRows> {
        let scope = self.scope.inner(&[], "VALUES");
        let typed = |value, place: &usize| Typed::new(value, self.columns.all[*place].data_type.clone());
        let finish = |rows: Rows| Ok(NewRows::Query(rows.finish(scope.binder)?.plan));
        let Some(values) = bare_values(query) else {
            let mut rows = scope.query(query)?;
            check_width(rows.outputs.len(), places, names)?;
            let assigned = |(output, place): (Output, &usize)| {
                let value = typed(self.assign(output.value, *place)?, place);
                Ok(Output { name: self.columns.all[*place].name.clone(), value })
            };
            rows.outputs = rows.outputs.into_iter().zip(places).map(assigned).collect::<Result<_>>()?;
            return finish(rows);
        };
        let width = width(values)?;
        check_width(width, places, names)?;
        let column = |at: usize| values.rows.iter().map(|row| self.assigned(&scope, &row[at], places[at])).collect();
        let cells: Vec<Vec<Expr>> = (0..width).map(column).collect::<Result<_>>()?;
        if !cells.iter().flatten().any(has_subquery) {
            return Ok(NewRows::Cells(cells));
        }
        let column = |(cells, place): (Vec<Expr>, &usize)| {
            (self.columns.all[*place].clone(), cells.into_iter().map(|cell| typed(cell, place)).collect())
        };
        finish(scope.table_of(cells.into_iter().zip(places).map(column).collect())?)
    }
}

/// Only columns that were not named may go without a value.
pub(super) fn check_width(values: usize, places: &[usize], names: &[String]) -> Result<()> {
    match values {
        _ if values > places.len() => {
            Err(SqlState::SYNTAX_ERROR.error("INSERT has more expressions than target columns"))
        }
        _ if values < names.len() => {
            Err(SqlState::SYNTAX_ERROR.error("INSERT has more target columns than expressions"))
        }
        _ => Ok(()),
    }
}
