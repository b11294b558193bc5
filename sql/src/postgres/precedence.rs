//! Regroups what the parser groups otherwise than PostgreSQL. Written parentheses are nodes, so this can be seen.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

/// `None` if the top of the expression is grouped rightly.
pub(super) fn regroup(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: power } if is_power(power) => Some(negate_base(power)),
        Expr::BinaryOp { op: BinaryOperator::Plus | BinaryOperator::Minus, .. } => {
            let (op, sum) = without_prefix(expr)?;
            Some(Expr::UnaryOp { op, expr: Box::new(sum) })
        }
        _ if swallows_logic(expr) => {
            let join = |op: BinaryOperator| move |left, right| binary(left, op.clone(), right);
            let terms = terms(expr).into_iter().filter_map(|term| term.into_iter().reduce(join(BinaryOperator::And)));
            terms.reduce(join(BinaryOperator::Or))
        }
        _ => None,
    }
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn is_power(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryOp { op: BinaryOperator::PGExp, .. })
}

/// A sign binds tighter than `^`: `-2 ^ 2` is 4.
fn negate_base(expr: &Expr) -> Expr {
    match expr {
        Expr::BinaryOp { left, op, right } if is_power(expr) => {
            binary(negate_base(left), op.clone(), (**right).clone())
        }
        base => Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(base.clone()) },
    }
}

/// Other prefix operators take a whole sum: `@ a - b` is the absolute value of the difference.
fn without_prefix(sum: &Expr) -> Option<(UnaryOperator, Expr)> {
    use UnaryOperator::*;
    let (mut first, mut rest) = (sum, Vec::new());
    while let Expr::BinaryOp { left, op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right } = first {
        rest.push((op, &**right));
        first = left;
    }
    let Expr::UnaryOp { op: prefix @ (BitwiseNot | PGAbs | PGSquareRoot | PGCubeRoot), expr } = first else {
        return None;
    };
    let add = |sum, (op, right): (&BinaryOperator, &Expr)| binary(sum, op.clone(), right.clone());
    Some((*prefix, rest.into_iter().rev().fold((**expr).clone(), add)))
}

/// The parser gives `IS DISTINCT FROM` everything after it, as in `a IS DISTINCT FROM (b AND c)`.
fn swallows_logic(expr: &Expr) -> bool {
    use BinaryOperator::{And, Or};
    match expr {
        Expr::BinaryOp { op: And | Or, right, .. } | Expr::UnaryOp { op: UnaryOperator::Not, expr: right } => {
            swallows_logic(right)
        }
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => {
            matches!(**right, Expr::BinaryOp { op: And | Or, .. })
        }
        _ => false,
    }
}

/// The conditions in the order written: lists to be joined by OR, of conditions to be joined by AND.
fn terms(expr: &Expr) -> Vec<Vec<Expr>> {
    let with_first = |rest: &Expr, wrap: &dyn Fn(Box<Expr>) -> Expr| {
        let mut terms = terms(rest);
        terms[0][0] = wrap(Box::new(terms[0][0].clone()));
        terms
    };
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Or, right } => [terms(left), terms(right)].concat(),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            let (mut before, mut after) = (terms(left), terms(right));
            after[0].splice(..0, before.pop().unwrap_or_default());
            [before, after].concat()
        }
        Expr::UnaryOp { op: op @ UnaryOperator::Not, expr } => {
            with_first(expr, &|expr| Expr::UnaryOp { op: *op, expr })
        }
        Expr::IsDistinctFrom(left, right) => with_first(right, &|right| Expr::IsDistinctFrom(left.clone(), right)),
        Expr::IsNotDistinctFrom(left, right) => {
            with_first(right, &|right| Expr::IsNotDistinctFrom(left.clone(), right))
        }
        other => vec![vec![other.clone()]],
    }
}
