//! Comparisons with arrays.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::sort;
use datafusion::common::ScalarValue;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Operator};
use lakewire_catalog::SqlType::Boolean;

use super::lists::{NULLS_LAST, comparator, lists, span};
use crate::postgres::compare::is_in;
use crate::postgres::kernel::{Kernel, each_row};
use crate::postgres::typed::Typed;

/// Unlike in DataFusion's operators, a NULL element is greater than any other.
pub(in crate::postgres) fn compare_arrays(left: Typed, operator: Operator, right: Typed) -> Expr {
    let run = move |arrays: &[ArrayRef]| {
        let order = comparator(&arrays[0], &arrays[1])?;
        each_row(arrays, |row| Ok(holds(operator, order(row, row))))
    };
    Kernel::new(operator.to_string(), Boolean, run).call([left, right]).expr
}

/// `value operator ANY (array)` or `ALL`, for elements of the value's type. A subquery gives NULL for no rows.
pub(in crate::postgres) fn quantified(
    value: Typed,
    operator: Operator,
    all: bool,
    array: Typed,
    null_is_empty: bool,
) -> Expr {
    // ALL holds unless the opposite holds for ANY.
    let sought = if all { operator.negate().unwrap_or(operator) } else { operator };
    let run = move |arrays: &[ArrayRef]| {
        let mut lists = arrays[1].as_list::<i32>().clone();
        let rows = if lists.len() == 1 { arrays[0].len() } else { lists.len() };
        let search = sought == Operator::Eq && lists.len() == 1 && rows > 1 && lists.is_valid(0);
        if search {
            let sorted = sort(&normalize_float_zero(&lists.value(0)), Some(NULLS_LAST))?;
            lists = self::lists(sorted.clone(), [Some(sorted.len())])?.as_list().clone();
        }
        let (elements, order) = (lists.values(), comparator(&arrays[0], lists.values())?);
        let results = (0..rows).map(|row| {
            let (value, list) = (row.min(arrays[0].len() - 1), row.min(lists.len() - 1));
            let mut range = span(&lists, list);
            if range.is_empty() || arrays[0].is_null(value) {
                return (range.is_empty() && (null_is_empty || lists.is_valid(list))).then_some(all);
            }
            let last = range.end - 1;
            while search && range.len() > 1 {
                let middle = range.start.midpoint(range.end);
                range = if order(value, middle).is_lt() { range.start..middle } else { middle..range.end };
            }
            let found = range.clone().any(|at| elements.is_valid(at) && holds(sought, order(value, at)));
            (found || !range.chain([last]).any(|at| elements.is_null(at))).then_some(found != all)
        });
        Ok(Arc::new(BooleanArray::from_iter(results)) as ArrayRef)
    };
    let name = format!("{operator} {}{}", if all { "all" } else { "any" }, if null_is_empty { " row" } else { "" });
    let mut kernel = Kernel::new(name, Boolean, run).sharing_constants();
    if sought == Operator::Eq {
        if let Some(test) = as_in_list(&[value.expr.clone(), array.expr.clone()], all) {
            return test;
        }
        let rewrite: fn(&[Expr], &SimplifyContext) -> _ =
            if all { |e, _| as_in_list(e, true) } else { |e, _| as_in_list(e, false) };
        kernel = kernel.rewriting(rewrite);
    }
    kernel.call([value, array]).expr
}

/// Pruning understands `IN`, so a search in a constant array becomes one.
fn as_in_list(arguments: &[Expr], negated: bool) -> Option<Expr> {
    let ScalarValue::List(list) = arguments[1].as_literal()? else { return None };
    let elements = list.iter().next()?.filter(|elements| !elements.is_empty())?;
    let items =
        (0..elements.len()).map(|at| Some(Expr::Literal(ScalarValue::try_from_array(&elements, at).ok()?, None)));
    Some(is_in(arguments[0].clone(), items.collect::<Option<_>>()?, negated))
}

fn holds(operator: Operator, order: Ordering) -> bool {
    match operator {
        Operator::Eq => order.is_eq(),
        Operator::Lt => order.is_lt(),
        Operator::LtEq => order.is_le(),
        Operator::Gt => order.is_gt(),
        Operator::GtEq => order.is_ge(),
        _ => order.is_ne(),
    }
}
