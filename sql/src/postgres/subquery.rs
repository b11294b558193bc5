//! Subqueries in expressions.
//!
//! `EXISTS` and `IN` among the conditions of a filter become joins. Every other form is reduced to a scalar subquery
//! that gathers its rows in an array. Where that is correlated by equalities alone, DataFusion makes a join of it too;
//! any other runs once for each outer row (see `per_row`).

use std::sync::Arc;

use datafusion::common::Spans;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::expr_fn::bool_or;
use datafusion::logical_expr::expr::{AggregateFunction, Exists, InSubquery};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, Subquery, lit,
};
use datafusion::sql::sqlparser::ast;
use lakewire_catalog::SqlType;

use super::Binder;
use super::compare::{interval_length, sort_key};
use super::errors::refuse;
use super::functions::{array_of_values, only_element, quantified};
use super::inspect::{free_references, has_subquery, is_correlated, is_correlated_subquery, is_volatile};
use super::rows::{Rows, compute, filter, project};
use super::scope::Scope;
use super::size::check_plan;
use super::type_names::array_of;
use super::typed::{Typed, case, join_all};
use crate::{Result, SqlState};

impl Scope<'_> {
    pub fn scalar_subquery(&self, query: &ast::Query) -> Result<Typed> {
        let (rows, value) = self.single_column(query)?;
        self.scalar_of(rows, value)
    }

    /// A value of the only one of some rows.
    pub fn scalar_of(&self, rows: Rows, value: Typed) -> Result<Typed> {
        let ty = value.sql_type().clone();
        let plan = project(rows.plan.clone(), vec![value.expr.clone().alias(self.binder.fresh_name("value"))])?;
        check_plan(&plan)?;
        if free_references(&plan)?.is_empty() || is_joinable_aggregate(&plan)? {
            return Ok(Typed::new(scalar(plan)?, ty));
        }
        Ok(only_element(self.binder.collect(rows.plan, value.expr, Vec::new())?, ty))
    }

    /// `ARRAY(SELECT ...)`.
    pub fn array_subquery(&self, query: &ast::Query) -> Result<Typed> {
        let (rows, value) = self.single_column(query)?;
        let (element, ty) = (value.sql_type().clone(), array_of(value.sql_type().clone())?);
        let array = Typed::new(self.binder.collect(rows.plan, value.expr, rows.order)?, ty);
        self.scalar("array_cat", vec![array, array_of_values(Vec::new(), element)?])
    }

    /// `filtering` says that only rows for which the result is true are kept.
    pub fn exists(&self, query: &ast::Query, negated: bool, filtering: bool) -> Result<Expr> {
        self.any_row(self.query(query)?.plan, negated, filtering)
    }

    fn any_row(&self, mut plan: LogicalPlan, negated: bool, filtering: bool) -> Result<Expr> {
        let correlated = !free_references(&plan)?.is_empty();
        if filtering && correlated && is_joinable(&plan, |_| true)? {
            return Ok(Expr::Exists(Exists::new(subquery(plan)?, negated)));
        }
        if !correlated || !is_joinable(&plan, is_key_equality)? {
            plan = LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build()?;
        }
        let found = self.binder.aggregate_subquery(plan, bool_or(lit(true)))?;
        Ok(if negated { found.is_null() } else { found.is_not_null() })
    }

    /// `left operator ANY (query)`, or `ALL`.
    pub fn quantified_subquery(
        &self,
        left: &ast::Expr,
        operator: Operator,
        all: bool,
        query: &ast::Query,
        filtering: bool,
    ) -> Result<Expr> {
        let is_membership = operator == if all { Operator::NotEq } else { Operator::Eq };
        if let ast::Expr::Tuple(fields) = left {
            refuse(&[(!is_membership, "comparing a row with ANY or ALL, other than as IN does,")])?;
            return self.row_in_subquery(fields, query, all, filtering);
        }
        let (rows, right) = self.single_column(query)?;
        let (left, right) = self.binder.comparable(self.expr(left)?, operator, right)?;
        let (left, right) = match left.sql_type() {
            SqlType::Interval => (interval_length(left), interval_length(right)),
            _ => (left, right),
        };
        if !is_membership {
            sort_key(left.clone())?;
        }
        let plan = project(rows.plan.clone(), vec![right.expr.clone().alias(self.binder.fresh_name("value"))])?;
        // DataFusion's NOT IN heeds NULLs only if it is an uncorrelated join on a column.
        let joinable = match all {
            true => free_references(&plan)?.is_empty() && matches!(left.expr, Expr::Column(_)),
            false => is_joinable(&plan, |_| true)? && left.expr.any_column_refs() && !has_subquery(&left.expr),
        };
        if filtering && is_membership && joinable && !left.expr.contains_outer() {
            return Ok(Expr::InSubquery(InSubquery::new(Box::new(left.expr), subquery(plan)?, all)));
        }
        let element = right.sql_type().clone();
        let array = Typed::new(self.binder.collect(rows.plan, right.expr, Vec::new())?, SqlType::array_of(element));
        Ok(quantified(left, operator, all, array, true))
    }

    fn row_in_subquery(
        &self,
        fields: &[ast::Expr],
        query: &ast::Query,
        negated: bool,
        filtering: bool,
    ) -> Result<Expr> {
        let source = self.query(query)?.into_source(self.binder, "subquery")?;
        if source.columns.len() != fields.len() {
            let which = if source.columns.len() > fields.len() { "many" } else { "few" };
            return Err(SqlState::SYNTAX_ERROR.error(format!("subquery has too {which} columns")));
        }
        let inside = self.inner(&[], "a row before IN (SELECT ...)");
        let equalities = (fields.iter().zip(&source.columns))
            .map(|(field, named)| self.binder.compare(named.value(), Operator::Eq, inside.expr(field)?));
        let equal = join_all(equalities.collect::<Result<_>>()?, Operator::And);
        let any = |condition, negated| self.any_row(filter(source.plan.clone(), condition)?, negated, filtering);
        if filtering {
            return any(if negated { equal.is_not_false() } else { equal }, negated);
        }
        let (found, impossible) = (any(equal.clone(), false)?, any(equal.is_null(), true)?);
        Ok(case([(found, lit(!negated)), (impossible, lit(negated))], None))
    }

    fn single_column(&self, query: &ast::Query) -> Result<(Rows, Typed)> {
        let mut rows = self.query(query)?;
        match (rows.outputs.pop(), rows.outputs.is_empty()) {
            (Some(output), true) => Ok((rows, self.binder.settle(output.value)?)),
            _ => Err(SqlState::SYNTAX_ERROR.error("subquery must return only one column")),
        }
    }
}

impl Binder {
    /// A subquery for the array of `value` over the rows of a plan, which is NULL if there are none.
    pub(super) fn collect(&self, plan: LogicalPlan, mut value: Expr, order: Vec<SortExpr>) -> Result<Expr> {
        let (plan, _) = compute(self, plan, [&mut value])?;
        let call = AggregateFunction::new_udf(array_agg_udaf(), vec![value], false, None, order, None);
        self.aggregate_subquery(plan, Expr::AggregateFunction(call))
    }

    fn aggregate_subquery(&self, plan: LogicalPlan, call: Expr) -> Result<Expr> {
        let call = call.alias(self.fresh_name("value"));
        scalar(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), Vec::new(), vec![call])?))
    }
}

fn scalar(plan: LogicalPlan) -> Result<Expr> {
    let subquery = subquery(plan)?;
    let per_row = !subquery.outer_ref_columns.is_empty() && !is_joinable_aggregate(&subquery.subquery)?;
    Ok(super::per_row::wrap(subquery, per_row))
}

fn subquery(plan: LogicalPlan) -> Result<Subquery> {
    Ok(Subquery { outer_ref_columns: free_references(&plan)?, subquery: Arc::new(plan), spans: Spans::new() })
}

/// Whether a plan is one aggregate row over something that can be joined by its keys.
fn is_joinable_aggregate(plan: &LogicalPlan) -> Result<bool> {
    let plain = plan.expressions().iter().all(|expr| !expr.contains_outer() && !has_subquery(expr));
    Ok(match plan {
        LogicalPlan::Projection(projection) => plain && is_joinable_aggregate(&projection.input)?,
        LogicalPlan::Aggregate(all) => plain && all.group_expr.is_empty() && is_joinable(&all.input, is_key_equality)?,
        _ => false,
    })
}

/// Whether all outer references are in `allowed` conditions that would mean the same on top of the plan.
fn is_joinable(plan: &LogicalPlan, allowed: fn(&Expr) -> bool) -> Result<bool> {
    if free_references(plan)?.is_empty() {
        return Ok(true);
    }
    let own = match plan {
        LogicalPlan::Filter(filter) => split_conjunction(&filter.predicate).into_iter().all(|condition| {
            !is_correlated_subquery(condition)
                && (!condition.contains_outer() || allowed(condition) && !has_subquery(condition))
                && !is_volatile(condition)
        }),
        LogicalPlan::Join(join) if join.join_type != JoinType::Inner => false,
        LogicalPlan::Projection(_) | LogicalPlan::Join(_) => {
            plan.expressions().iter().all(|expr| !is_correlated(expr) && !is_volatile(expr))
        }
        _ => false,
    };
    plan.inputs().into_iter().try_fold(own, |so_far, input| Ok(so_far && is_joinable(input, allowed)?))
}

fn is_key_equality(condition: &Expr) -> bool {
    let pair = |inner: &Expr, outer: &Expr| matches!(inner, Expr::Column(_)) && !outer.any_column_refs();
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return false };
    pair(left, right) || pair(right, left)
}
