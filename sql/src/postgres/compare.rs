//! Comparisons. They stay DataFusion's own operators, on operands of one type, so that joins and pruning see them.

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use lakewire_catalog::SqlType::{self, *};

use super::Binder;
use super::calendar::{self, Span};
use super::cast::convert;
use super::coerce::{Coercion, common_type, is_integer, is_number, is_text, room_for_untyped, wider};
use super::functions::{compare_arrays, no_operator, quantified};
use super::kernel::{Kernel, strict};
use super::numeric;
use super::scope::Scope;
use super::size::{check_copyable, check_entries};
use super::type_names::array_of;
use super::typed::{Typed, binary, join_all};
use crate::{Error, Result, SqlState};

pub(super) fn comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::PGCustomBinaryOperator(path) if path.len() == 1 || path[0] == "pg_catalog" => {
            use BinaryOperator::*;
            let symbol = path.last()?;
            return [Eq, NotEq, Lt, LtEq, Gt, GtEq]
                .iter()
                .find(|plain| plain.to_string() == *symbol)
                .and_then(comparison);
        }
        _ => return None,
    })
}

impl Scope<'_> {
    /// Either two values or two rows.
    pub fn compare(&self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Expr> {
        use Operator::*;
        let (ast::Expr::Tuple(left), ast::Expr::Tuple(right)) = (left, right) else {
            return self.binder.compare(self.expr(left)?, operator, self.expr(right)?);
        };
        if left.len() != right.len() {
            return Err(SqlState::SYNTAX_ERROR.error("unequal number of entries in row expressions"));
        }
        check_entries("ROW expressions", left.len())?;
        let pair = |a, operator, b| self.compare(a, operator, b).and_then(copyable);
        let each = |operator| left.iter().zip(right).map(|(a, b)| pair(a, operator, b)).collect::<Result<Vec<_>>>();
        let strictly = match operator {
            Eq | IsNotDistinctFrom => return Ok(join_all(each(operator)?, And)),
            NotEq | IsDistinctFrom => return Ok(join_all(each(operator)?, Or)),
            Lt | LtEq => Lt,
            _ => Gt,
        };
        let mut decides = each(strictly)?;
        decides.pop();
        decides.extend(each(operator)?.pop());
        Ok(first_difference(&decides, &each(Eq)?))
    }

    pub fn in_list(&self, left: &ast::Expr, list: &[ast::Expr], negated: bool) -> Result<Expr> {
        if list.len() > 1 && !matches!(left, ast::Expr::Tuple(_)) {
            let (value, items) = (self.expr(left)?, self.exprs(list)?);
            check_copyable(&value.expr)?;
            if let Ok(ty) = common_type("IN", items.iter().chain([&value])) {
                return self.binder.in_list(value, items, &ty, negated);
            }
        }
        let (test, join) = if negated { (Operator::NotEq, Operator::And) } else { (Operator::Eq, Operator::Or) };
        Ok(join_all(
            list.iter().map(|item| self.compare(left, test, item).and_then(copyable)).collect::<Result<_>>()?,
            join,
        ))
    }
}

fn copyable(expr: Expr) -> Result<Expr> {
    check_copyable(&expr).map(|()| expr)
}

/// The first pair of two rows that does not tie decides. By halves, so that a wide row makes no deep tree.
fn first_difference(decides: &[Expr], ties: &[Expr]) -> Expr {
    let half = decides.len() / 2;
    if half == 0 {
        return decides.first().cloned().unwrap_or_default();
    }
    let rest = first_difference(&decides[half..], &ties[half..]);
    first_difference(&decides[..half], ties).or(join_all(ties[..half].to_vec(), Operator::And).and(rest))
}

impl Binder {
    pub(super) fn compare(&self, left: Typed, operator: Operator, right: Typed) -> Result<Expr> {
        let (left, right) = self.comparable(left, operator, right)?;
        let key = match operator {
            Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq if matches!(left.ty, Some(Array(_))) => {
                sort_key(left.clone())?;
                return Ok(compare_arrays(left, operator, right));
            }
            Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => sort_key,
            _ => equality_key,
        };
        let (left, right) = (key(left)?, key(right)?);
        // The column goes first: in a join's condition DataFusion takes `5 = x` and `x = 5` to contradict each other.
        Ok(match operator.swap() {
            Some(swapped) if !left.any_column_refs() && right.any_column_refs() => binary(right, swapped, left),
            _ => binary(left, operator, right),
        })
    }

    /// The operands as one type. A literal takes the other's where that changes no answer.
    pub(super) fn comparable(&self, left: Typed, operator: Operator, right: Typed) -> Result<(Typed, Typed)> {
        let ty = match (&left.ty, &right.ty) {
            (None, None) => Some(Text),
            (Some(ty), None) | (None, Some(ty)) if is_text(ty) => Some(Text),
            (Some(ty), None) | (None, Some(ty)) => Some(room_for_untyped(ty)),
            (Some(a), Some(b)) => operand_type(a, b),
        };
        let Some(ty) = ty.filter(|ty| *ty != Json) else {
            return Err(no_operator(&operator.to_string(), &[left, right]));
        };
        let left = self.beside(left, &right, &ty)?;
        let right = self.beside(right, &left, &ty)?;
        if let Some(narrow) = self.narrow(&right, &left, &ty) {
            Ok((left, narrow))
        } else if let Some(narrow) = self.narrow(&left, &right, &ty) {
            Ok((narrow, right))
        } else {
            Ok((self.implicit(left, &ty)?, self.implicit(right, &ty)?))
        }
    }

    /// Gives an untyped value the type `ty`. Beside a `character(n)`, its trailing blanks do not count.
    fn beside(&self, value: Typed, other: &Typed, ty: &SqlType) -> Result<Typed> {
        match (&value.ty, &other.ty) {
            (None | Some(Varchar(_)), Some(Char(_))) => {
                let trim = Kernel::new("rtrim", Text, strict!(|text: &str| text.trim_end_matches(' ')));
                Ok(trim.call([self.implicit(value, &Text)?]))
            }
            (None, _) => self.implicit(value, ty),
            _ => Ok(value),
        }
    }

    /// A literal as the type of `column`, if it compares with the column as it would were both a `common`.
    fn narrow(&self, literal: &Typed, column: &Typed, common: &SqlType) -> Option<Typed> {
        let (from, to) = (literal.sql_type(), column.sql_type());
        let value = literal.literal().filter(|_| column.literal().is_none() && to != common)?;
        let exact = |ty: &SqlType| is_integer(ty) || matches!(ty, Numeric(_));
        if !(exact(to) && exact(common) || matches!((to, common), (Real | Integer, Double) | (Date, Timestamp))) {
            return None;
        }
        let cast = |array, from, to| convert(array, from, to, self.zone(), Coercion::Assignment).ok();
        let value = value.to_array().ok()?;
        let wide = cast(&value, from, common)?;
        let narrow = cast(&wide, common, to)?;
        (*cast(&narrow, to, common)? == *wide).then(|| Typed::from_array(&narrow, to).ok())?
    }

    fn in_list(&self, value: Typed, items: Vec<Typed>, ty: &SqlType, negated: bool) -> Result<Expr> {
        let ty = if is_text(ty) { &Text } else { ty };
        let items = items.into_iter().map(|item| self.beside(item, &value, ty)).collect::<Result<Vec<_>>>()?;
        let (value, items) = match items.iter().map(|item| self.narrow(item, &value, ty)).collect::<Option<Vec<_>>>() {
            Some(narrow) => (value, narrow),
            None => {
                let items = items.into_iter().map(|item| self.implicit(item, ty));
                (self.implicit(value, ty)?, items.collect::<Result<_>>()?)
            }
        };
        Ok(is_in(equality_key(value)?, items.into_iter().map(equality_key).collect::<Result<_>>()?, negated))
    }

    /// `value operator ANY (array)`, or `ALL`.
    pub(super) fn compare_elements(&self, value: Typed, operator: Operator, all: bool, array: Typed) -> Result<Expr> {
        let element = match &array.ty {
            None if is_text(value.sql_type()) => Some(Text),
            None => Some(room_for_untyped(value.sql_type())),
            Some(Array(element)) => {
                value.ty.as_ref().map_or(Some(room_for_untyped(element)), |ty| operand_type(ty, element))
            }
            Some(_) => return Err(SqlState::WRONG_OBJECT_TYPE.error("op ANY/ALL (array) requires array on right side")),
        };
        let Some(element) = element else { return Err(no_operator(&operator.to_string(), &[value, array])) };
        let (value, array_type) = (self.implicit(value, &element)?, array_of(element)?);
        let array = self.implicit(array, &array_type)?;
        if matches!(operator, Operator::Eq | Operator::NotEq) {
            equality_key(array.clone())
        } else {
            sort_key(array.clone())
        }?;
        Ok(quantified(value, operator, all, array, false))
    }
}

/// `IN` or `NOT IN`. DataFusion's optimizer treats lists as sets, so only constants other than NULL go in one.
pub(super) fn is_in(value: Expr, items: Vec<Expr>, negated: bool) -> Expr {
    let listed = |item: &Expr| item.as_literal().map_or(matches!(item, Expr::Placeholder(_)), |item| !item.is_null());
    let (mut items, others): (Vec<_>, Vec<_>) = items.into_iter().partition(listed);
    // It looks floats up by their bits, and the two zeros are equal.
    let other_zero = |item: &Expr| match item.as_literal()? {
        ScalarValue::Float32(Some(zero @ 0.0)) => Some(Expr::Literal((-zero).into(), None)),
        ScalarValue::Float64(Some(zero @ 0.0)) => Some(Expr::Literal((-zero).into(), None)),
        _ => None,
    };
    items.extend(items.iter().find_map(other_zero));
    let (test, join) = if negated { (Operator::NotEq, Operator::And) } else { (Operator::Eq, Operator::Or) };
    let list = (!items.is_empty()).then(|| value.clone().in_list(items, negated));
    join_all(list.into_iter().chain(others.into_iter().map(|other| binary(value.clone(), test, other))).collect(), join)
}

/// The type in which an operator takes two typed operands. Unlike in a `UNION`, a `real` mixes into a double.
pub(super) fn operand_type(a: &SqlType, b: &SqlType) -> Option<SqlType> {
    match (a, b) {
        (Real, other) | (other, Real) if *other != Real && is_number(other) => Some(Double),
        _ if is_text(a) && is_text(b) => Some(Text),
        _ => match wider(a, b)? {
            Numeric(_) if a != b => Some(numeric::with_scale(numeric::scale(a).max(numeric::scale(b)))),
            ty => Some(ty),
        },
    }
}

pub(super) fn interval_length(value: Typed) -> Typed {
    Kernel::new("length", numeric::with_scale(0), strict!(|span: Span| calendar::length(span))).call([value])
}

pub(super) fn check_equality(ty: &SqlType) -> Result<()> {
    match ty {
        Json => Err(SqlState::UNDEFINED_FUNCTION.error("could not identify an equality operator for type json")),
        Array(element) if **element == Interval => Err(Error::unsupported("comparing arrays of intervals")),
        Array(element) => check_equality(element),
        _ => Ok(()),
    }
}

/// An expression whose Arrow values are equal where the SQL values are.
fn equality_key(value: Typed) -> Result<Expr> {
    check_equality(value.sql_type())?;
    Ok(if value.ty == Some(Interval) { interval_length(value) } else { value }.expr)
}

/// An expression whose Arrow values are ordered as the SQL values are.
pub(super) fn sort_key(value: Typed) -> Result<Expr> {
    if value.ty == Some(Jsonb) || value.ty == Some(SqlType::array_of(Jsonb)) {
        return Err(Error::unsupported("ordering jsonb values"));
    }
    equality_key(value)
}

/// An expression whose Arrow values have the same bits where the SQL values are equal, for sorts and hash tables.
pub(super) fn peer_key(value: Typed) -> Result<Expr> {
    match value.sql_type() {
        ty @ (Real | Double) => {
            let run = |arrays: &[ArrayRef]| Ok(normalize_float_zero(&arrays[0]));
            Ok(Kernel::new("one_zero", ty.clone(), run).call([value.clone()]).expr)
        }
        _ => equality_key(value),
    }
}
