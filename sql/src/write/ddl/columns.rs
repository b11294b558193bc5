//! The types and defaults of columns, checked as they are declared.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, DataType};
use lakewire_catalog::{Column, Definition, SqlType};

use crate::dialect::{WrittenColumn, parse_expression};
use crate::plan::{Resolver, has_subquery};
use crate::postgres::{Spelling, sql_type};
use crate::{Result, SqlState};

pub(super) fn type_of(column: &str, written: &DataType, is_spark: bool) -> Result<SqlType> {
    let spelling = if is_spark { Spelling::Spark } else { Spelling::Postgres };
    sql_type(written, spelling).map_err(|error| error.about(format!("column \"{column}\"")))
}

pub(super) fn typed(written: &WrittenColumn, is_spark: bool) -> Result<Column> {
    let WrittenColumn { name, data_type, nullable, .. } = written;
    let untyped = || SqlState::SYNTAX_ERROR.error(format!("column \"{name}\" has no type"));
    let data_type = type_of(name, data_type.as_ref().ok_or_else(untyped)?, is_spark)?;
    Ok(Column { name: name.clone(), data_type, nullable: *nullable })
}

pub(super) fn place_of(definition: &Definition, column: &str, table: &str) -> Result<usize> {
    let missing = || format!("column \"{column}\" of relation \"{table}\" does not exist");
    definition.place_of(column).ok_or_else(|| SqlState::UNDEFINED_COLUMN.error(missing()))
}

/// A value for a column, computed from a row of `input` alone.
pub(super) fn value_for(
    resolver: &Resolver,
    written: &ast::Expr,
    input: &LogicalPlan,
    clause: &'static str,
    column: &Column,
) -> Result<Expr> {
    let binder = resolver.binder(&[]);
    let value = binder.column_value(written, input, clause, column)?;
    if has_subquery(&value) {
        return Err(SqlState::FEATURE_NOT_SUPPORTED.error(format!("cannot use a subquery in {clause}")));
    } else if !binder.parameter_types()?.is_empty() {
        return Err(SqlState::UNDEFINED_PARAMETER.error(format!("cannot use a parameter in {clause}")));
    }
    Ok(value)
}

pub(super) fn one_row() -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::empty(true).build()?)
}

pub(super) fn bind_default(resolver: &Resolver, sql: &str, column: &Column) -> Result<Expr> {
    let (written, _) = parse_expression(sql)?;
    value_for(resolver, &written, &one_row()?, "DEFAULT expressions", column).map_err(|error| match error.state {
        SqlState::UNDEFINED_COLUMN => {
            SqlState::FEATURE_NOT_SUPPORTED.error("cannot use a column in DEFAULT expressions")
        }
        _ => error,
    })
}

/// Returns the default's value. `DEFAULT NULL` is the same as none.
pub(super) fn set_default(
    resolver: &Resolver,
    definition: &mut Definition,
    place: usize,
    sql: Option<&str>,
) -> Result<Option<Expr>> {
    let value = sql.map(|sql| bind_default(resolver, sql, definition.column(place))).transpose()?;
    let value = value.filter(|value| !matches!(value, Expr::Literal(constant, _) if constant.is_null()));
    definition.set_default(place, sql.filter(|_| value.is_some()).map(String::from));
    Ok(value)
}
