//! The table that a statement changes: its scan, its columns by name, and the values assigned to them.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast;
use lakewire_catalog::{Column, TableColumns};

use crate::dialect::{Name, PartitionSpec, SetItem, SetValues, parse_expression};
use crate::plan::{Formula, check_distinct};
use crate::postgres::coerce::Coercion;
use crate::postgres::errors::refuse;
use crate::postgres::inspect::{any_expr, has_subquery, is_volatile};
use crate::postgres::scope::{Named, Scope, Source};
use crate::postgres::typed::Typed;
use crate::{Error, Result, SqlState};

/// Values by the places of their columns, each of its column's type.
pub(super) type Assignments = Vec<(usize, Expr)>;

pub(super) struct Target<'a> {
    /// Has the statement's `WITH` queries.
    pub scope: Scope<'a>,
    pub table: &'a Name,
    /// What the statement calls it.
    pub relation: &'a str,
    pub columns: &'a TableColumns,
}

impl<'a> Target<'a> {
    pub fn new(scope: Scope<'a>, table: &'a Name, alias: Option<&'a str>, columns: &'a TableColumns) -> Self {
        Self { scope, table, relation: alias.unwrap_or(table.table()), columns }
    }

    /// Has all of [`TableColumns::all`], in order. A `WITH` query of the table's name does not hide it.
    pub fn scan(&self) -> Result<Source> {
        let binder = self.scope.binder;
        self.scope.adopt(binder.relations.table(binder, self.table)?, self.relation)
    }

    pub fn place(&self, name: &str) -> Result<usize> {
        self.columns.definition.place_of(name).ok_or_else(|| {
            let table = self.table.table();
            SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" of relation \"{table}\" does not exist"))
        })
    }

    /// Spark lets the table's name stand before a column that is assigned to.
    pub fn plain_name<'n>(&self, dotted: &'n [String]) -> Result<&'n String> {
        match dotted {
            [name] => Ok(name),
            [relation, name] if relation == self.relation => Ok(name),
            _ => {
                self.place(&dotted[0])?;
                Err(Error::unsupported("assigning to a field of a column"))
            }
        }
    }

    /// With no names, every column.
    pub fn places(&self, names: &[String]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Ok((0..self.columns.own().len()).collect());
        }
        check_distinct(names.iter())?;
        names.iter().map(|name| self.place(name)).collect()
    }

    pub fn assign(&self, value: Typed, place: usize) -> Result<Expr> {
        let Column { name, data_type, .. } = &self.columns.all[place];
        Ok(self.scope.binder.cast(value, data_type, Coercion::Assignment, Some(name))?.expr)
    }

    /// An expression, or `DEFAULT`, as a column's value.
    pub fn assigned(&self, scope: &Scope, value: &ast::Expr, place: usize) -> Result<Expr> {
        let Column { name, data_type, .. } = &self.columns.all[place];
        match value {
            ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") => {
                self.default(place)
            }
            ast::Expr::Array(_) => {
                let array = scope.expr_for(value, data_type, Coercion::Assignment);
                self.assign(array.map_err(|error| error.about(format_args!("column \"{name}\"")))?, place)
            }
            _ => self.assign(scope.expr(value)?, place),
        }
    }

    fn default(&self, place: usize) -> Result<Expr> {
        let Some(text) = self.columns.definition.default_of(place) else {
            return Ok(Typed::null(&self.columns.all[place].data_type)?.expr);
        };
        let scope = Scope::root(self.scope.binder, &[], "DEFAULT expressions");
        let value = match parse_expression(text)?.0 {
            array @ ast::Expr::Array(_) => self.assigned(&scope, &array, place)?,
            other => self.assign(scope.expr(&other)?, place)?,
        };
        refuse(&[(has_subquery(&value), "a subquery in a column's default")]).map(|()| value)
    }

    pub fn set(&self, scope: &Scope, items: &[SetItem]) -> Result<Assignments> {
        let mut assignments = Assignments::new();
        for SetItem { columns, values } in items {
            let check_width = |width| match width == columns.len() {
                true => Ok(()),
                false => Err(SqlState::SYNTAX_ERROR.error("number of columns does not match number of values")),
            };
            for (position, dotted) in columns.iter().enumerate() {
                let name = self.plain_name(dotted)?;
                let place = self.place(name)?;
                if assignments.iter().any(|(earlier, _)| *earlier == place) {
                    let fault = format!("multiple assignments to same column \"{name}\"");
                    return Err(SqlState::SYNTAX_ERROR.error(fault));
                }
                let value = match values {
                    SetValues::List(values) => {
                        check_width(values.len())?;
                        self.assigned(scope, &values[position], place)?
                    }
                    // Each column runs the query for itself.
                    SetValues::Query(query) => {
                        let mut rows = scope.query(query)?;
                        check_width(rows.outputs.len())?;
                        let varies = columns.len() > 1 && any_expr(&rows.plan, is_volatile)?;
                        refuse(&[(varies, "assigning several columns from a query that calls a volatile function")])?;
                        let value = scope.binder.settle(rows.outputs.swap_remove(position).value)?;
                        self.assign(scope.scalar_of(rows, value)?, place)?
                    }
                };
                assignments.push((place, value));
            }
        }
        Ok(assignments)
    }

    /// A whole row. Its other columns have the values of the `old` row, or with none, their defaults.
    pub fn row(&self, assignments: Assignments, old: Option<&[Named]>) -> Result<Vec<Expr>> {
        let mut values = vec![None; self.columns.own().len()];
        assignments.into_iter().for_each(|(place, value)| values[place] = Some(value));
        let complete = |(place, value): (usize, Option<Expr>)| match (value, old) {
            (Some(value), _) => Ok(value),
            (None, Some(old)) => Ok(old[place].value().expr),
            (None, None) => self.default(place),
        };
        values.into_iter().enumerate().map(complete).collect()
    }

    pub fn partition_values(&self, partition: &PartitionSpec) -> Result<Assignments> {
        check_distinct(partition.iter().map(|(name, _)| name))?;
        let (scope, mut values) = (self.scope.inner(&[], "PARTITION"), Assignments::new());
        for (name, value) in partition {
            let place = self.place(name)?;
            value.iter().try_for_each(|value| scope.binder.check_partition_value(value, &self.columns.all[place]))?;
            if !self.columns.partitioned_by.contains(&place) {
                let fault = format!("\"{name}\" is not a partition column of \"{}\"", self.table.table());
                return Err(SqlState::INVALID_COLUMN_REFERENCE.error(fault));
            }
            if let Some(value) = value {
                let value = self.assigned(&scope, value, place)?;
                refuse(&[(has_subquery(&value) || is_volatile(&value), "a partition value that is not constant")])?;
                values.push((place, value));
            }
        }
        Ok(values)
    }

    /// For a value that reads no column and has no subquery.
    pub fn constant(&self, value: Expr) -> Result<Formula> {
        Formula::new(value, &Arc::new(DFSchema::empty()), self.scope.binder.state.config_options())
    }

    pub fn constants(&self, values: Assignments) -> Result<Vec<(usize, Formula)>> {
        values.into_iter().map(|(place, value)| Ok((place, self.constant(value)?))).collect()
    }

    /// The columns whose values say which of two rows with one key is the later.
    pub fn ordering(&self) -> &'a [usize] {
        if self.columns.event_time_ordering { &self.columns.ordering } else { &[] }
    }

    /// Whether these ordering values are at least those of the `stored` row. NULL is the lowest.
    pub fn is_current(&self, incoming: Vec<Expr>, stored: &[Named]) -> Result<Option<Expr>> {
        let mut rest = None;
        for (value, place) in incoming.into_iter().zip(self.ordering()).rev() {
            let (new, old) = (Typed::new(value, stored[*place].ty.clone()), stored[*place].value());
            let compare = |operator| self.scope.binder.compare(new.clone(), operator, old.clone());
            let is_first = new.expr.clone().is_not_null().and(old.expr.clone().is_null());
            let is_higher = compare(Operator::Gt)?.is_true().or(is_first);
            rest = Some(is_higher.or(compare(Operator::IsNotDistinctFrom)?.and(rest.unwrap_or(lit(true)))));
        }
        Ok(rest)
    }
}
