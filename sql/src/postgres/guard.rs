//! Protects the conditions of an AND or an OR from two habits of DataFusion.

use arrow::array::ArrayRef;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use lakewire_catalog::SqlType;

use super::inspect::{any_part, has_subquery, is_volatile};
use super::kernel::Kernel;
use super::typed::{Typed, join_all, lazy_case};

pub(super) fn join_guarded(conditions: Vec<Expr>, operator: Operator) -> Expr {
    join_all(keep_lists_apart(short_circuit(conditions, operator), operator), operator)
}

/// Keeps `b <> 0 AND a / b > 1` from dividing by zero. SQL promises no order among conditions, but PostgreSQL stops at
/// the first that decides and queries rely on it, while DataFusion computes each over a whole batch. So a condition
/// that is apt to fail skips the rows which earlier conditions on its columns have decided.
fn short_circuit(mut conditions: Vec<Expr>, operator: Operator) -> Vec<Expr> {
    for position in (1..conditions.len()).rev() {
        let (earlier, condition) = (&conditions[..position], &conditions[position]);
        if !is_apt_to_fail(condition) || has_subquery(condition) || is_join_key(condition) {
            continue;
        }
        let columns = condition.column_refs();
        let guards = earlier
            .iter()
            .filter(|guard| !guard.column_refs().is_disjoint(&columns) && !is_volatile(guard) && !has_subquery(guard));
        let guards: Vec<_> = guards.cloned().collect();
        if !guards.is_empty() {
            let guards = join_all(guards, operator);
            let undecided = if operator == Operator::And { guards.is_not_false() } else { guards.is_not_true() };
            let branch = (undecided, std::mem::take(&mut conditions[position]));
            conditions[position] = lazy_case([branch], None, SqlType::Boolean).expr;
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
    any_part(condition, test)
}

/// Hiding an equality between tables would cost the hash join.
fn is_join_key(condition: &Expr) -> bool {
    let Expr::BinaryExpr(equality) = condition else { return false };
    let relation = |side: &Expr| side.column_refs().into_iter().map(|column| column.relation.clone()).min();
    equality.op == Operator::Eq
        && matches!((relation(&equality.left), relation(&equality.right)), (Some(left), Some(right)) if left != right)
}

/// DataFusion makes `x IN (1, 2) AND x IN (3, 4)` false and the opposite true, also where `x` is NULL. So each further
/// list on the same value is hidden from it.
fn keep_lists_apart(mut conditions: Vec<Expr>, operator: Operator) -> Vec<Expr> {
    let mut seen = Vec::new();
    for condition in &mut conditions {
        let mut subjects = Vec::new();
        listed_values(condition, false, false, &mut subjects);
        // Lists that are joined by OR are united, which is right unless they are negated.
        subjects.retain(|(_, negated)| operator == Operator::And || *negated);
        if subjects.iter().any(|(subject, _)| seen.contains(subject)) {
            let hide = Kernel::new("apart", SqlType::Boolean, |arrays: &[ArrayRef]| Ok(arrays[0].clone()));
            *condition = hide.call([Typed::boolean(std::mem::take(condition))]).expr;
        }
        for (subject, _) in subjects {
            if !seen.contains(&subject) {
                seen.push(subject);
            }
        }
    }
    conditions
}

/// The values that a condition seeks in lists, or will once it is optimized, and whether each test is negated.
fn listed_values(condition: &Expr, negated: bool, nested: bool, found: &mut Vec<(Expr, bool)>) {
    match condition {
        Expr::InList(list) => found.push(((*list.expr).clone(), negated != list.negated)),
        Expr::ScalarFunction(call) if matches!(call.name(), "= any" | "!= all") => {
            found.push((call.args[0].clone(), negated != (call.name() == "!= all")));
        }
        Expr::Not(inner) => listed_values(inner, !negated, nested, found),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And | Operator::Or => {
                [left, right].into_iter().for_each(|side| listed_values(side, negated, true, found));
            }
            Operator::Eq | Operator::NotEq if nested && left.any_column_refs() != right.any_column_refs() => {
                found.push(((**if left.any_column_refs() { left } else { right }).clone(), negated));
            }
            _ => {}
        },
        _ => {}
    }
}
