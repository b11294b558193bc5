//! Literals and array constructors.

use arrow::array::ListArray;
use arrow::datatypes::Float64Type;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, DateTimeField, Value};
use lakewire_catalog::SqlType;

use super::coerce::{Coercion, common_type};
use super::functions::array_of_values;
use super::numeric;
use super::scope::Scope;
use super::type_names::array_of;
use super::typed::Typed;
use crate::dialect::{packed_numbers, unpacked};
use crate::{Error, Result, SqlState};

impl Scope<'_> {
    pub fn literal(&self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(text, false) => number(text),
            Value::Boolean(value) => Ok(Typed::constant(*value, SqlType::Boolean)),
            Value::Null => Ok(Typed::untyped(None)),
            Value::Placeholder(id) => self.binder.parameter(id),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text)
            | Value::NationalStringLiteral(text)
            | Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => Ok(Typed::untyped(Some(text))),
            other => Err(Error::unsupported(format_args!("the literal {other}"))),
        }
    }

    pub fn interval(&self, interval: &ast::Interval) -> Result<Typed> {
        use DateTimeField::*;
        let refused = || Error::unsupported(interval);
        let text = match (&*interval.value, signed_number(&interval.value)) {
            (_, Some(number)) => number,
            (ast::Expr::Value(literal), _) => literal.value.clone().into_string().ok_or_else(refused)?,
            _ => return Err(refused()),
        };
        if interval.leading_precision.or(interval.fractional_seconds_precision).is_some()
            || interval.last_field.is_some()
        {
            return Err(refused());
        }
        // After any other text a unit would cut off the smaller fields.
        let text = match &interval.leading_field {
            None => text,
            Some(unit @ (Second | Seconds)) if text.trim().parse::<f64>().is_ok() => format!("{text} {unit}"),
            Some(unit) if text.trim().parse::<i64>().is_ok() => format!("{text} {unit}"),
            Some(_) => return Err(refused()),
        };
        self.binder.implicit(Typed::untyped(Some(&text)), &SqlType::Interval)
    }

    pub fn array(&self, elements: &[ast::Expr]) -> Result<Typed> {
        if let Some(elements) = unpacked(elements) {
            return self.array(&elements);
        }
        if elements.is_empty() {
            return Err(SqlState::INDETERMINATE_DATATYPE
                .error("cannot determine type of empty array")
                .with_hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
        }
        let values = self.exprs(elements)?;
        let ty = common_type("ARRAY", &values)?;
        let convert = |ty: &SqlType| -> Result<Vec<_>> {
            values.iter().map(|value| self.binder.implicit(value.clone(), ty)).collect()
        };
        let converted = convert(&ty)?;
        // A printed embedding may hold both 12.5 and 1.4e-45, which no one scale of 38 digits does.
        let written_out = || elements.iter().all(|element| signed_number(element).is_some());
        if converted.iter().any(|value| value.literal().is_none()) && written_out() {
            return array_of_values(convert(&SqlType::Double)?, SqlType::Double);
        }
        array_of_values(converted, ty)
    }

    /// An expression that is about to become a `target`. An array's elements go straight to the target's.
    pub fn expr_for(&self, expr: &ast::Expr, target: &SqlType, how: Coercion) -> Result<Typed> {
        let (elements, ty) = match (expr, target) {
            (ast::Expr::Array(array), SqlType::Array(element)) => (&array.elem, (**element).clone()),
            (ast::Expr::Array(array), SqlType::Vector(_)) => (&array.elem, SqlType::Double),
            _ => return self.expr(expr),
        };
        // Most of a large INSERT is the numbers of vectors, which need not be numerics on the way.
        if ty == SqlType::Double
            && let Some(numbers) = finite_numbers(elements)
        {
            let list = ListArray::from_iter_primitive::<Float64Type, _, _>([Some(numbers.into_iter().map(Some))]);
            return Ok(Typed::constant(ScalarValue::List(list.into()), SqlType::array_of(ty)));
        }
        let unpacked = unpacked(elements);
        let values = unpacked.as_ref().unwrap_or(elements).iter().map(|element| {
            let value = self.expr(element)?;
            array_of(value.sql_type().clone())?;
            self.binder.cast(value, &ty, how, None)
        });
        array_of_values(values.collect::<Result<_>>()?, ty.clone())
    }
}

/// The narrowest of `integer`, `bigint` and `numeric` that holds it.
pub(super) fn number(text: &str) -> Result<Typed> {
    let text = if text.contains('_') { &text.replace('_', "") } else { text };
    if let Ok(value) = text.parse::<i32>() {
        Ok(Typed::constant(value, SqlType::Integer))
    } else if let Ok(value) = text.parse::<i64>() {
        Ok(Typed::constant(value, SqlType::BigInt))
    } else {
        numeric::literal(text).ok_or_else(|| SqlState::SYNTAX_ERROR.error(format!("invalid number \"{text}\"")))
    }
}

/// A minus sign is part of the number that it stands before: `-2147483648` is an `integer`.
pub(super) fn signed_number(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => digits(expr).map(|digits| format!("-{digits}")),
        _ => digits(expr).map(str::to_owned),
    }
}

fn digits(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, false), .. }) => Some(digits),
        _ => None,
    }
}

fn finite_numbers(elements: &[ast::Expr]) -> Option<Vec<f64>> {
    let signed = |text: &str| match text.strip_prefix('-') {
        Some(digits) => Some(0.0 - finite(digits)?),
        None => finite(text),
    };
    match packed_numbers(elements) {
        Some(numbers) => numbers.map(signed).collect(),
        None => elements.iter().map(finite_number).collect(),
    }
}

fn finite(digits: &str) -> Option<f64> {
    digits.parse().ok().filter(|value: &f64| value.is_finite())
}

fn finite_number(expr: &ast::Expr) -> Option<f64> {
    match expr {
        // A numeric has no negative zero.
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => Some(0.0 - finite_number(expr)?),
        _ => finite(digits(expr)?),
    }
}
