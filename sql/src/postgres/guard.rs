//! Keeps `b <> 0 AND a / b > 1` from dividing by zero.
//!
//! SQL promises no order among conditions, but PostgreSQL stops at the first that decides and queries rely on it.
//! DataFusion computes each over a whole batch.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Operator};

use super::subquery::has_subquery;
use super::typed::{case, join_all};

/// Makes each condition that is apt to fail skip the rows which earlier conditions on its columns have decided.
pub(super) fn guard(mut conditions: Vec<Expr>, operator: Operator) -> Vec<Expr> {
    for position in (1..conditions.len()).rev() {
        let (earlier, condition) = (&conditions[..position], &conditions[position]);
        if !is_apt_to_fail(condition) || has_subquery(condition) || is_join_key(condition) {
            continue;
        }
        let columns = condition.column_refs();
        let guards = earlier
            .iter()
            .filter(|guard| !guard.column_refs().is_disjoint(&columns) && !guard.is_volatile() && !has_subquery(guard));
        let guards: Vec<_> = guards.cloned().collect();
        if !guards.is_empty() {
            let guards = join_all(guards, operator);
            let undecided = if operator == Operator::And { guards.is_not_false() } else { guards.is_not_true() };
            conditions[position] = case([(undecided, std::mem::take(&mut conditions[position]))], None);
        }
    }
    conditions
}

/// A division by a variable, a cast, or a function with a narrow domain.
fn is_apt_to_fail(condition: &Expr) -> bool {
    let test = |part: &Expr| match part {
        Expr::ScalarFunction(call) if matches!(call.name(), "divide" | "modulo") => call.args[1].any_column_refs(),
        Expr::ScalarFunction(call)
            if call.name().starts_with("cast_") || matches!(call.name(), "sqrt" | "ln" | "log") =>
        {
            part.any_column_refs()
        }
        _ => false,
    };
    condition.exists(|part| Ok(test(part))).expect("the test cannot fail")
}

/// Hiding an equality between tables would cost the hash join.
fn is_join_key(condition: &Expr) -> bool {
    let Expr::BinaryExpr(equality) = condition else { return false };
    let relation = |side: &Expr| side.column_refs().into_iter().map(|column| column.relation.clone()).min();
    equality.op == Operator::Eq
        && matches!((relation(&equality.left), relation(&equality.right)), (Some(left), Some(right)) if left != right)
}
