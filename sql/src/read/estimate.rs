//! Guesses how many rows a scan gives, for the order of joins and the number of threads.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use lakewire_catalog::TableColumns;
use lakewire_table::index::IndexSpec;

use super::Conditions;

/// The share of a table that one key of an index is taken to have, unless the index is unique.
const KEYS_PER_TABLE: usize = 1000;

/// `None` unless the conditions give every column of an index one value, or a list of them.
pub(super) fn looked_up_rows(conditions: &Conditions, columns: &TableColumns, table_rows: usize) -> Option<usize> {
    let choices = |name: &String| {
        let is_column =
            |expr: &Expr| conditions.compared_place(expr).is_some_and(|at| columns.stored[at].name == *name);
        conditions.exprs.iter().filter_map(|expr| count_choices(expr, &is_column)).min()
    };
    let rows = |index: &IndexSpec| {
        // A record key is seldom repeated.
        let is_key = index.is_unique || index.id == IndexSpec::UNDECLARED;
        let for_each_key = if is_key { 1 } else { table_rows.div_ceil(KEYS_PER_TABLE) };
        index.columns.iter().try_fold(for_each_key, |rows, name| Some(rows.saturating_mul(choices(name)?)))
    };
    Some(columns.indexes.iter().filter_map(rows).min()?.min(table_rows))
}

/// How many values a condition leaves a column.
fn count_choices(expr: &Expr, is_column: &impl Fn(&Expr) -> bool) -> Option<usize> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            (is_column(left) && !right.any_column_refs()).then_some(1)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(count_choices(left, is_column)? + count_choices(right, is_column)?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            count_choices(left, is_column).or_else(|| count_choices(right, is_column))
        }
        Expr::InList(list) => (!list.negated && is_column(&list.expr)).then_some(list.list.len()),
        _ => None,
    }
}
