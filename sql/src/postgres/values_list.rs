//! `VALUES`, and the rows of an `INSERT`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Values};
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use lakewire_catalog::{Column, SqlType};

use super::coerce::Coercion;
use super::inspect::has_subquery;
use super::rows::{Output, Rows, one_row};
use super::scope::Scope;
use super::typed::Typed;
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

    pub fn insert_source(&self, query: &ast::Query, targets: &[Column]) -> Result<Rows> {
        let assign = |value, to: &Column| self.binder.cast(value, &to.data_type, Coercion::Assignment, Some(&to.name));
        let check_width = |width| match width > targets.len() {
            true => Err(SqlState::SYNTAX_ERROR.error("INSERT has more expressions than target columns")),
            false => Ok(width),
        };
        let Some(values) = bare_values(query) else {
            let mut rows = self.query(query)?;
            check_width(rows.outputs.len())?;
            let assigned = (rows.outputs.into_iter().zip(targets))
                .map(|(output, target)| Ok(Output { name: target.name.clone(), value: assign(output.value, target)? }));
            rows.outputs = assigned.collect::<Result<_>>()?;
            return Ok(rows);
        };
        let mut columns = Vec::new();
        for (position, target) in targets[..check_width(width(values)?)?].iter().enumerate() {
            let cells = values.rows.iter().map(|row| match &row[position] {
                cell if is_default(cell) => Typed::null(&target.data_type),
                cell @ ast::Expr::Array(_) => {
                    let array = self.expr_for(cell, &target.data_type, Coercion::Assignment);
                    assign(array.map_err(|error| error.about(format_args!("column \"{}\"", target.name)))?, target)
                }
                cell => assign(self.expr(cell)?, target),
            });
            columns.push((target.clone(), cells.collect::<Result<_>>()?));
        }
        self.table_of(columns)
    }

    /// Each column's cells have its type.
    fn table_of(&self, columns: Vec<(Column, Vec<Typed>)>) -> Result<Rows> {
        let (columns, cells): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let height = cells[0].len();
        let all = |test: fn(&Expr) -> bool| cells.iter().flatten().all(|cell| test(&cell.expr));
        let constant = all(|cell| cell.as_literal().is_some());
        // DataFusion computes its `Values` node while it plans, when no subquery has run.
        let computable = constant || all(|cell| !has_subquery(cell) && !cell.contains_outer());
        // DataFusion gives its `Values` node these names whenever it rebuilds it.
        let fields = columns.iter().zip(1..).map(|(column, number)| column.data_type.field(format!("column{number}")));
        let schema = Schema::new(fields.collect::<Vec<_>>());
        let mut cells: Vec<_> = cells.into_iter().map(Vec::into_iter).collect();
        let mut next_row = || cells.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>();

        let plan = if constant {
            // Arrays, as the optimizer would visit each literal again and again.
            let arrays = cells.into_iter().zip(&columns).map(|(cells, column)| to_array(cells, &column.data_type));
            let batch = RecordBatch::try_new(Arc::new(schema), arrays.collect::<Result<_>>()?)?;
            let table = provider_as_source(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?));
            LogicalPlanBuilder::scan(TableReference::bare("values"), table, None)?.build()?
        } else if computable && height > 1 {
            let values = (0..height).map(|_| next_row().into_iter().map(|cell| cell.expr).collect()).collect();
            LogicalPlan::Values(Values { schema: Arc::new(DFSchema::try_from(schema)?), values })
        } else {
            let mut rows = Vec::new();
            for _ in 0..height {
                let named =
                    columns.iter().zip(next_row()).map(|(column, value)| Output { name: column.name.clone(), value });
                rows.push(Rows { plan: one_row()?, outputs: named.collect(), order: Vec::new() });
            }
            return if height == 1 { Ok(rows.remove(0)) } else { self.combine(ast::SetOperator::Union, true, rows) };
        };
        Ok(Rows::of(plan, columns.into_iter().map(|column| (column.name, column.data_type))))
    }
}

fn to_array(cells: impl Iterator<Item = Typed>, ty: &SqlType) -> Result<arrow::array::ArrayRef> {
    let values = cells.filter_map(|cell| if let Expr::Literal(value, _) = cell.expr { Some(value) } else { None });
    super::kernel::relabel(ScalarValue::iter_to_array(values)?, ty)
}

fn width(values: &ast::Values) -> Result<usize> {
    match values.rows.first().map_or(0, |row| row.len()) {
        0 => Err(SqlState::SYNTAX_ERROR.error("a VALUES list must not be empty")),
        width if values.rows.iter().all(|row| row.len() == width) => Ok(width),
        _ => Err(SqlState::SYNTAX_ERROR.error("VALUES lists must all be the same length")),
    }
}

/// Only these take their types from the target cell by cell. With any clause, `VALUES` is a query like another.
fn bare_values(query: &ast::Query) -> Option<&ast::Values> {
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

fn is_default(cell: &ast::Expr) -> bool {
    matches!(cell, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}
