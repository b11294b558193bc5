//! The result of a query whose last projection is still to be made, and the plan nodes that clauses share.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Projection, Sort, SortExpr, SubqueryAlias,
    Window, cast, lit,
};
use lakewire_catalog::{Column, SqlType, TYPE_KEY};

use super::compare::{check_equality, peer_key};
use super::inspect::is_correlated_subquery;
use super::scope::{Lifted, Named, SHOWN, Source};
use super::size::check_plan;
use super::typed::{Typed, column};
use super::{Binder, BoundQuery, HIDDEN_KEY};
use crate::Result;

#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub value: Typed,
}

/// Putting off the projection lets `UNION` and `INSERT` give a type to `SELECT NULL`, and sorts carry fewer columns.
#[derive(Clone)]
pub(super) struct Rows {
    pub plan: LogicalPlan,
    /// Expressions over `plan`.
    pub outputs: Vec<Output>,
    /// The columns of `plan` by which it is sorted.
    pub order: Vec<SortExpr>,
}

impl Rows {
    /// Names and types for the columns of a plan, by position.
    pub fn of(plan: LogicalPlan, columns: impl IntoIterator<Item = (String, SqlType)>) -> Self {
        let outputs = (columns.into_iter().zip(plan.schema().columns()))
            .map(|((name, ty), column)| Output { name, value: Typed::new(Expr::Column(column), ty) })
            .collect();
        Self { plan, outputs, order: Vec::new() }
    }

    pub fn columns(&self) -> Vec<(String, SqlType)> {
        self.outputs.iter().map(|output| (output.name.clone(), output.value.sql_type().clone())).collect()
    }

    /// A plan of just the outputs as the given types, under names that no other plan has.
    pub fn project_as(self, binder: &Binder, types: &[SqlType]) -> Result<LogicalPlan> {
        let values = self
            .outputs
            .into_iter()
            .zip(types)
            .map(|(output, ty)| Ok(binder.implicit(output.value, ty)?.expr.alias(binder.fresh_name(&output.name))));
        project(self.plan, values.collect::<Result<_>>()?)
    }

    pub fn into_source(mut self, binder: &Binder, relation: &str) -> Result<Source> {
        self = self.keep_order(binder)?;
        let (mut taken, columns) = (HashSet::new(), self.columns());
        let mut values = Vec::new();
        for output in self.outputs {
            values.push(binder.settle(output.value)?.expr.alias(unique(&output.name, &mut taken)));
        }
        values.extend(self.order.iter().map(|key| key.expr.clone().alias(unique("order", &mut taken))));
        let plan = qualify(project(self.plan, values)?, binder.fresh_qualifier(relation))?;
        let mut fields = plan.schema().columns().into_iter();
        let columns = columns
            .into_iter()
            .zip(fields.by_ref())
            .map(|((name, ty), column)| Named::new(Some(relation), &name, column, ty));
        let columns = columns.collect();
        let order = self.order.iter().zip(fields).map(|(key, column)| key.with_expr(Expr::Column(column))).collect();
        Ok(Source { plan, columns, order })
    }

    /// A plan whose fields alone give each column's type, and its name unless that repeats.
    pub fn finish(mut self, binder: &Binder) -> Result<BoundQuery> {
        self = self.keep_order(binder)?;
        let schema = self.plan.schema().clone();
        let (mut taken, mut columns, mut values) = (HashSet::new(), Vec::new(), Vec::new());
        for output in self.outputs {
            let value = binder.settle(output.value)?;
            let (name, ty) = (unique(&output.name, &mut taken), value.sql_type().clone());
            let is_as_wanted = |field: &arrow::datatypes::Field| {
                *field.name() == name
                    && SqlType::from_field(field).as_ref() == Some(&ty)
                    && !field.metadata().contains_key(HIDDEN_KEY)
            };
            values.push(match &value.expr {
                Expr::Column(own) if schema.qualified_field_from_column(own).is_ok_and(|(_, f)| is_as_wanted(f)) => {
                    value.expr
                }
                _ => {
                    let tag = serde_json::to_string(&ty).expect("a type is plain data");
                    let tags = BTreeMap::from([(TYPE_KEY.to_owned(), tag), (HIDDEN_KEY.to_owned(), SHOWN.to_owned())]);
                    value.expr.alias_with_metadata(name, Some(FieldMetadata::new(tags)))
                }
            });
            columns.push(Column::new(output.name, ty));
        }
        let unchanged = values.iter().map(Expr::try_as_col).eq(schema.columns().iter().map(Some));
        let plan = if unchanged { self.plan } else { project(self.plan, values)? };
        check_plan(&plan)?;
        Ok(BoundQuery { plan: binder.resolve(plan)?, columns })
    }

    /// A correlated subquery among the outputs may become a join, so it is computed and the rows are sorted again.
    fn keep_order(mut self, binder: &Binder) -> Result<Self> {
        if self.order.is_empty() || !self.outputs.iter().any(|output| is_correlated_subquery(&output.value.expr)) {
            return Ok(self);
        }
        let values = self.outputs.iter_mut().map(|output| &mut output.value.expr);
        self.plan = compute(binder, self.plan, values.filter(|value| is_correlated_subquery(value)))?.0;
        let order = std::mem::take(&mut self.order);
        self.sort(binder, order)
    }

    /// Sorts by expressions over the plan. Each is computed once, also if it is an output.
    pub fn sort(mut self, binder: &Binder, mut keys: Vec<SortExpr>) -> Result<Self> {
        keys.retain(|key| !matches!(key.expr, Expr::Literal(..) | Expr::Placeholder(_)));
        if keys.is_empty() {
            return Ok(self);
        }
        self = self.compute(binder, keys.iter_mut().map(|key| &mut key.expr))?;
        // Arrow sorts -0 before 0, which shows only if a later key should break the tie.
        for key in keys.iter_mut().rev().skip(1) {
            if let Some(ty @ (SqlType::Real | SqlType::Double)) =
                SqlType::from_arrow(&key.expr.get_type(self.plan.schema())?)
            {
                key.expr = peer_key(Typed::new(std::mem::take(&mut key.expr), ty))?;
                self.plan = compute(binder, self.plan, [&mut key.expr])?.0;
            }
        }
        let plan = LogicalPlan::Sort(Sort { expr: keys.clone(), input: Arc::new(self.plan), fetch: None });
        Ok(Self { plan, outputs: self.outputs, order: keys })
    }

    /// Makes columns of `keys`, and lets the outputs that equal one use it.
    pub fn compute<'e>(mut self, binder: &Binder, keys: impl IntoIterator<Item = &'e mut Expr>) -> Result<Self> {
        let computed;
        (self.plan, computed) = compute(binder, self.plan, keys)?;
        for output in self.outputs.iter_mut().filter(|output| output.value.ty.is_some()) {
            if let Some((_, name)) = computed.iter().find(|(key, _)| *key == output.value.expr) {
                output.value.expr = column(name);
            }
        }
        Ok(self)
    }
}

fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut candidate = name.to_owned();
    while !taken.insert(candidate.clone()) {
        candidate = format!("{candidate}:{}", taken.len());
    }
    candidate
}

pub(super) fn one_row() -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::empty(true).build()?)
}

pub(super) fn project(plan: LogicalPlan, values: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(values, Arc::new(plan))?))
}

pub(super) fn filter(plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan))?))
}

pub(super) fn qualify(plan: LogicalPlan, qualifier: String) -> Result<LogicalPlan> {
    let qualifier = datafusion::common::TableReference::bare(qualifier);
    Ok(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(plan), qualifier)?))
}

pub(super) fn all_columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// Adds named columns to those that a plan has.
pub(super) fn extend(plan: LogicalPlan, more: &[(Expr, String)]) -> Result<LogicalPlan> {
    if more.is_empty() {
        return Ok(plan);
    }
    let mut values = all_columns(&plan);
    values.extend(more.iter().map(|(value, name)| value.clone().alias(name)));
    project(plan, values)
}

/// Replaces each key that is not a column by a new column of the plan, and returns what those hold.
pub(super) fn compute<'e>(
    binder: &Binder,
    plan: LogicalPlan,
    keys: impl IntoIterator<Item = &'e mut Expr>,
) -> Result<(LogicalPlan, Vec<(Expr, String)>)> {
    let lifted = Lifted::default();
    for key in keys.into_iter().filter(|key| !matches!(key, Expr::Column(_))) {
        *key = lifted.add(binder, "key", std::mem::take(key));
    }
    let computed = lifted.take();
    Ok((extend(plan, &computed)?, computed))
}

/// Uses computed columns in place of the expressions that they hold.
pub(super) fn substitute(expr: &mut Expr, computed: &[(Expr, String)]) -> Result<()> {
    // A literal inside an expression is not the key that happens to equal it, and some functions need it constant.
    let whole = expr.as_literal().is_some();
    let replaced = std::mem::take(expr).transform_down(|part| {
        Ok(match computed.iter().find(|(key, _)| *key == part) {
            Some((_, name)) if whole || part.as_literal().is_none() => {
                Transformed::new(column(name), true, TreeNodeRecursion::Jump)
            }
            _ => Transformed::no(part),
        })
    });
    *expr = replaced?.data;
    Ok(())
}

/// Numbers the rows of each partition from 1, in a new `bigint` column.
pub(super) fn number_rows(
    binder: &Binder,
    plan: LogicalPlan,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
) -> Result<(LogicalPlan, Expr)> {
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    (call.params.partition_by, call.params.order_by) = (partition_by, order_by);
    let name = binder.fresh_name("number");
    let plan = LogicalPlan::Window(Window::try_new(vec![Expr::from(call).alias(&name)], Arc::new(plan))?);
    Ok((plan, cast(column(&name), SqlType::BigInt.arrow())))
}

/// Keeps one of each set of equal rows. The plan's columns have the given types.
pub(super) fn deduplicate(binder: &Binder, plan: LogicalPlan, types: &[SqlType]) -> Result<LogicalPlan> {
    types.iter().try_for_each(check_equality)?;
    if !types.contains(&SqlType::Interval) {
        return Ok(LogicalPlan::Distinct(Distinct::All(Arc::new(plan))));
    }
    // `1 day` equals `24 hours`, so the rows are not their own keys.
    let (columns, keys) = (all_columns(&plan), peer_keys(&plan, types)?);
    let (plan, number) = number_rows(binder, plan, keys, Vec::new())?;
    project(filter(plan, number.eq(lit(1i64)))?, columns)
}

/// What tells apart the rows of a plan whose first columns have the given types.
pub(super) fn peer_keys(plan: &LogicalPlan, types: &[SqlType]) -> Result<Vec<Expr>> {
    all_columns(plan).into_iter().zip(types).map(|(column, ty)| peer_key(Typed::new(column, ty.clone()))).collect()
}
