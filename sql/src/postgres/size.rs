//! Limits on what a statement becomes. DataFusion walks plans by recursion, and cannot be cancelled while it plans.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::errors::too_complex;
use super::inspect::subquery_of;
use crate::{Result, SqlState};

/// PostgreSQL's limit.
const MAX_WIDTH: usize = 1664;
const MAX_FROM_ITEMS: usize = 100;
/// Nodes on top of each other, and the levels of their expressions, which the optimizer may put inside each other.
const MAX_PLAN_LEVELS: usize = 1000;
/// A subquery may become a join and a projection under its node.
const SUBQUERY_LEVELS: usize = 8;
/// The optimizer's work doubles with each subquery in a subquery's expression.
const MAX_NESTED_SUBQUERIES: usize = 12;
/// A view or a `WITH` query counts each time that it is used.
const MAX_PLAN_NODES: usize = 10_000;
const MAX_REPEATED_PARTS: usize = 10_000;

pub(super) fn check_entries(construct: &str, entries: usize) -> Result<()> {
    match entries <= MAX_WIDTH {
        true => Ok(()),
        false => Err(SqlState::TOO_MANY_COLUMNS.error(format!("{construct} can have at most {MAX_WIDTH} entries"))),
    }
}

pub(super) fn check_from_items(items: usize) -> Result<()> {
    match items <= MAX_FROM_ITEMS {
        true => Ok(()),
        false => Err(SqlState::PROGRAM_LIMIT_EXCEEDED.error(format!("FROM can join at most {MAX_FROM_ITEMS} tables"))),
    }
}

/// For an expression that is about to be copied. Nesting what copies it would double it each time.
pub(super) fn check_copyable(expr: &Expr) -> Result<()> {
    let mut parts = 0;
    let too_large = expr.exists(|part| {
        parts += if subquery_of(part).is_some() { MAX_REPEATED_PARTS / 100 } else { 1 };
        Ok(parts > MAX_REPEATED_PARTS)
    });
    if too_large? { Err(too_complex()) } else { Ok(()) }
}

pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    check_below(plan, 0, 0, &mut 0)
}

fn check_below(plan: &LogicalPlan, above: usize, nesting: usize, nodes: &mut usize) -> Result<()> {
    let mut waiting = vec![(plan, above)];
    while let Some((node, above)) = waiting.pop() {
        let (mut tallest, mut subqueries, mut joined) = (0, Vec::new(), 0);
        node.apply_expressions(|expr| {
            let mut parts = vec![(expr, 1)];
            while let Some((part, level)) = parts.pop() {
                tallest = tallest.max(level);
                if let Some(subquery) = subquery_of(part) {
                    let runs_alone = matches!(part, Expr::ScalarSubquery(_)) && subquery.outer_ref_columns.is_empty();
                    joined += usize::from(!runs_alone);
                    subqueries.push(subquery.subquery.clone());
                }
                part.apply_children(|child| {
                    parts.push((child, level + 1));
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let levels = above + 1 + tallest + joined * SUBQUERY_LEVELS;
        *nodes += 1;
        if levels > MAX_PLAN_LEVELS || *nodes > MAX_PLAN_NODES || nesting > MAX_NESTED_SUBQUERIES {
            return Err(too_complex());
        }
        subqueries.iter().try_for_each(|subquery| check_below(subquery, levels, nesting + 1, nodes))?;
        waiting.extend(node.inputs().into_iter().map(|input| (input, levels)));
    }
    Ok(())
}
