//! `VALUES`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Values, lit};
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use lakewire_catalog::{Column, SqlType};

use super::inspect::has_subquery;
use super::kernel::relabel;
use super::rows::{Output, Rows, one_row};
use super::scope::Scope;
use super::size::check_entries;
use super::typed::{Typed, column, lazy_case};
use crate::{Result, SqlState};

impl Scope<'_> {
    pub fn values(&self, values: &ast::Values) -> Result<Rows> {
        let scope = self.plain("VALUES");
        let mut columns = Vec::new();
        for position in 0..width(values)? {
            let cells = values.rows.iter().map(|row| scope.expr(&row[position])).collect::<Result<_>>()?;
            let (cells, ty) = self.binder.unify("VALUES", cells)?;
            columns.push((Column::new(format!("column{}", position + 1), ty), cells));
        }
        self.table_of(columns)
    }

    /// Each column's cells have its type.
    pub fn table_of(&self, columns: Vec<(Column, Vec<Typed>)>) -> Result<Rows> {
        let (mut outputs, mut table) = (Vec::new(), Vec::new());
        for (Column { name, data_type: ty, .. }, mut cells) in columns {
            // A single row needs no table.
            if cells.len() == 1 {
                outputs.push(Output { name, value: cells.remove(0) });
                continue;
            }
            // DataFusion computes a `Values` node once, while it plans. A cell that needs more is left NULL there, and
            // a second column says which expression takes its place.
            let (mut late, mut choices) = (Vec::new(), Vec::new());
            for cell in &mut cells {
                let mut choice = 0;
                if has_subquery(&cell.expr) || cell.expr.contains_outer() || cell.expr.is_volatile() {
                    let expr = std::mem::replace(cell, Typed::null(&ty)?).expr;
                    choice = late.iter().position(|known| *known == expr).unwrap_or(late.len()) + 1;
                    late.extend((choice > late.len()).then_some(expr));
                }
                choices.push(Typed::constant(choice as i64, SqlType::BigInt));
            }
            table.push(cells);
            let mut value = Typed::new(column(&value_name(table.len())), ty.clone());
            if !late.is_empty() {
                table.push(choices);
                let chosen = (1i64..).map(|choice| column(&value_name(table.len())).eq(lit(choice)));
                value = lazy_case(chosen.zip(late), Some(value.expr), ty);
            }
            outputs.push(Output { name, value });
        }
        Ok(Rows { plan: if table.is_empty() { one_row()? } else { scan(table)? }, outputs, order: Vec::new() })
    }
}

/// What DataFusion names the columns of a `Values` node whenever it rebuilds one.
fn value_name(number: usize) -> String {
    format!("column{number}")
}

fn scan(columns: Vec<Vec<Typed>>) -> Result<LogicalPlan> {
    let fields = columns.iter().zip(1..).map(|(cells, number)| cells[0].sql_type().field(value_name(number)));
    let schema = Schema::new(fields.collect::<Vec<_>>());
    if columns.iter().flatten().all(|cell| cell.literal().is_some()) {
        // Arrays, as the optimizer would visit each literal again and again.
        let batch = RecordBatch::try_new(
            Arc::new(schema),
            columns.iter().map(|cells| to_array(cells)).collect::<Result<_>>()?,
        )?;
        let table = provider_as_source(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?));
        return Ok(LogicalPlanBuilder::scan(TableReference::bare("values"), table, None)?.build()?);
    }
    let mut values = vec![Vec::new(); columns[0].len()];
    for cells in columns {
        values.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell.expr));
    }
    Ok(LogicalPlan::Values(Values { schema: Arc::new(DFSchema::try_from(schema)?), values }))
}

fn to_array(literals: &[Typed]) -> Result<ArrayRef> {
    relabel(ScalarValue::iter_to_array(literals.iter().filter_map(Typed::literal).cloned())?, literals[0].sql_type())
}

pub(super) fn width(values: &ast::Values) -> Result<usize> {
    match values.rows.first().map_or(0, |row| row.len()) {
        0 => Err(SqlState::SYNTAX_ERROR.error("a VALUES list must not be empty")),
        width if values.rows.iter().all(|row| row.len() == width) => {
            check_entries("VALUES lists", width).map(|()| width)
        }
        _ => Err(SqlState::SYNTAX_ERROR.error("VALUES lists must all be the same length")),
    }
}

/// Only these take their types from the target cell by cell. With any clause, `VALUES` is a query like another.
pub(super) fn bare_values(query: &ast::Query) -> Option<&ast::Values> {
    let bare = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty()
        && query.for_clause.is_none();
    match &*query.body {
        SetExpr::Values(values) if bare => Some(values),
        _ => None,
    }
}
