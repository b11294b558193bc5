//! Questions about bound expressions and plans.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};

use super::size::check_copyable;
use crate::{Error, Result};

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) | Expr::Exists(Exists { subquery, .. }) => Some(subquery),
        Expr::InSubquery(InSubquery { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub(super) fn any_part(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).expect("the test cannot fail")
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    any_part(expr, |part| subquery_of(part).is_some())
}

pub(super) fn is_correlated_subquery(expr: &Expr) -> bool {
    any_part(expr, |part| subquery_of(part).is_some_and(|subquery| !subquery.outer_ref_columns.is_empty()))
}

pub(super) fn is_correlated(expr: &Expr) -> bool {
    expr.contains_outer() || is_correlated_subquery(expr)
}

/// Whether any expression of a plan or of its subqueries passes a test.
pub(super) fn any_expr(plan: &LogicalPlan, test: fn(&Expr) -> bool) -> Result<bool> {
    let stop_at = |expr: &Expr| Ok(if test(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_with_subqueries(|node| node.apply_expressions(stop_at))? == TreeNodeRecursion::Stop)
}

/// Whether computing it twice in one statement may give two values.
pub(super) fn is_volatile(expr: &Expr) -> bool {
    any_part(expr, |part| {
        part.is_volatile_node() && !matches!(part, Expr::ScalarFunction(call) if call.name() == "now")
    })
}

/// The outer references, at any depth, to columns from outside the plan.
pub(super) fn free_references(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut free = Vec::new();
    plan.apply(|node| {
        let from_input = |reference: &Expr| {
            matches!(reference, Expr::OuterReferenceColumn(_, column)
                if node.inputs().iter().any(|input| input.schema().has_column(column)))
        };
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                free.extend(matches!(part, Expr::OuterReferenceColumn(..)).then(|| part.clone()));
                let nested = subquery_of(part).into_iter().flat_map(|subquery| &subquery.outer_ref_columns);
                free.extend(nested.filter(|reference| !from_input(reference)).cloned());
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    let mut seen = HashSet::new();
    free.retain(|reference| seen.insert(reference.to_string()));
    Ok(free)
}

/// For an operand that `construct` computes more than once.
pub(super) fn check_repeatable(expr: &Expr, construct: &str) -> Result<()> {
    check_copyable(expr)?;
    match is_volatile(expr) {
        true => Err(Error::unsupported(format_args!("a volatile operand of {construct}"))),
        false => Ok(()),
    }
}
