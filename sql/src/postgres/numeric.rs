//! `numeric` in 38 digits.
//!
//! PostgreSQL gives each value its own scale; an Arrow column has one. Sums and products take PostgreSQL's scale, which
//! follows from their operands'. Where it would vary by row, as in a quotient, the result is an unconstrained
//! `numeric`: rounded to 18 places, and printed without trailing zeros. What does not fit is an error.

use arrow::datatypes::i256;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator};
use lakewire_catalog::SqlType;

use super::errors::{division_by_zero, out_of_range};
use super::kernel::{Kernel, strict};
use super::typed::Typed;
use crate::{Error, Result};

pub(super) const MAX_DIGITS: u8 = 38;
const FREE_SCALE: u8 = SqlType::UNCONSTRAINED_NUMERIC.1;

/// The name of the call that stands for a literal which does not fit.
const WIDE_LITERAL: &str = "wide_numeric";

/// The type of a computed value with this many decimal places.
pub(super) fn with_scale(scale: u8) -> SqlType {
    SqlType::Numeric(Some((MAX_DIGITS, scale)))
}

/// The type of a value whose scale varies by row, but is at least `scale`.
pub(super) fn at_least(scale: u8) -> SqlType {
    if scale <= FREE_SCALE { SqlType::Numeric(None) } else { with_scale(scale) }
}

/// Precision and scale of a numeric or an integer.
pub(super) fn digits(ty: &SqlType) -> (u8, u8) {
    match ty {
        SqlType::Numeric(declared) => declared.unwrap_or(SqlType::UNCONSTRAINED_NUMERIC),
        _ => (19, 0),
    }
}

pub(super) fn scale(ty: &SqlType) -> u8 {
    digits(ty).1
}

/// A number as written. One that does not fit may still become a float, and is refused only if it stays numeric.
pub(super) fn literal(text: &str) -> Option<Typed> {
    let value: BigDecimal = text.parse().ok()?;
    let scale = value.fractional_digit_count().max(0);
    let magnitude = (value.digits() as i64).saturating_sub(value.fractional_digit_count()).max(0);
    if magnitude.saturating_add(scale) <= MAX_DIGITS.into() {
        let ty = with_scale(scale as u8);
        let unscaled = from_big(&value, &ty).ok()?;
        return Some(Typed::constant(ScalarValue::Decimal128(Some(unscaled), MAX_DIGITS, scale as i8), ty));
    }
    let refuse = |_: &[_]| Err(Error::unsupported(format_args!("numeric with more than {MAX_DIGITS} digits")));
    Some(Kernel::new(WIDE_LITERAL, SqlType::Numeric(None), refuse).call([Typed::text(text)]))
}

/// The text of a literal that does not fit.
pub(super) fn wide_literal(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == WIDE_LITERAL => call.args[0].as_literal()?.try_as_str()?,
        _ => None,
    }
}

/// Both operands are numeric.
pub(super) fn arithmetic(name: &str, left: Typed, operator: Operator, right: Typed) -> Typed {
    let (left_scale, right_scale) = (scale(left.sql_type()), scale(right.sql_type()));
    let free = [&left, &right].iter().any(|operand| *operand.sql_type() == SqlType::Numeric(None));
    let aligned = left_scale.max(right_scale);
    let ty = match operator {
        Operator::Divide => at_least(aligned),
        // More places than this would leave too few digits before the point.
        Operator::Multiply if free || left_scale + right_scale > 24 => at_least(aligned),
        Operator::Multiply => with_scale(left_scale + right_scale),
        _ if free => at_least(aligned),
        _ => with_scale(aligned),
    };
    let (to, places) = (ty.clone(), scale(&ty));
    let (left_factor, right_factor) = (power_of_ten(aligned - left_scale), power_of_ten(aligned - right_scale));
    let excess = power_of_ten((left_scale + right_scale).saturating_sub(places));
    let shift = power_of_ten(places + right_scale - left_scale);
    let limit = 10u128.pow(MAX_DIGITS.into());
    let compute = strict!(|left: i128, right: i128| {
        let (left, right) = (i256::from_i128(left), i256::from_i128(right));
        let exact = match operator {
            Operator::Plus => Some(left * left_factor + right * right_factor),
            Operator::Minus => Some(left * left_factor - right * right_factor),
            Operator::Multiply => Some(divide_rounding(left * right, excess)),
            _ if right == i256::ZERO => return Err(division_by_zero()),
            Operator::Divide => left.checked_mul(shift).map(|dividend| divide_rounding(dividend, right)),
            _ => Some((left * left_factor) % (right * right_factor)),
        };
        exact.and_then(i256::to_i128).filter(|value| value.unsigned_abs() < limit).ok_or_else(|| out_of_range(&to))?
    });
    Kernel::new(name, ty, compute).call([left, right])
}

/// Up to 10^76.
pub(super) fn power_of_ten(exponent: u8) -> i256 {
    i256::from_i128(10).wrapping_pow(exponent.into())
}

/// Halves go away from zero.
pub(super) fn divide_rounding(dividend: i256, divisor: i256) -> i256 {
    if divisor == i256::ONE {
        return dividend;
    }
    let quotient = dividend / divisor;
    let remainder = (dividend - quotient * divisor).wrapping_abs();
    if remainder >= divisor.wrapping_abs() - remainder {
        quotient + dividend.signum() * divisor.signum()
    } else {
        quotient
    }
}

/// Converts unscaled values with `from` places to the type `to`, rounding.
pub(super) fn rescaler(from: u8, to: &SqlType) -> impl Fn(i256) -> Result<i128> + use<> {
    let (to, (precision, scale)) = (to.clone(), digits(to));
    let (factor, limit) = (power_of_ten(scale.abs_diff(from)), 10u128.pow(precision.into()));
    move |value| {
        let exact = if scale >= from { value.checked_mul(factor) } else { Some(divide_rounding(value, factor)) };
        exact.and_then(i256::to_i128).filter(|value| value.unsigned_abs() < limit).ok_or_else(|| out_of_range(&to))
    }
}

/// The nearest float, which dividing by a power of ten gives only while both numbers are exact.
pub(super) fn to_double(unscaled: i128, scale: u8) -> f64 {
    if unscaled.unsigned_abs() < 1 << 53 && scale <= 22 {
        return unscaled as f64 / 10u128.pow(scale.into()) as f64;
    }
    format!("{unscaled}e-{scale}").parse().expect("digits and an exponent")
}

pub(super) fn to_big(unscaled: i128, scale: u8) -> BigDecimal {
    BigDecimal::new(unscaled.into(), scale.into())
}

pub(super) fn from_big(value: &BigDecimal, to: &SqlType) -> Result<i128> {
    let (precision, scale) = digits(to);
    let (unscaled, _) = value.with_scale_round(scale.into(), RoundingMode::HalfUp).into_bigint_and_scale();
    unscaled
        .to_i128()
        .filter(|value| value.unsigned_abs() < 10u128.pow(precision.into()))
        .ok_or_else(|| out_of_range(to))
}
