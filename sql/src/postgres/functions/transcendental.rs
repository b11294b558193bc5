//! Roots, powers and logarithms of numerics. A float has too few digits for them, so they are summed as series.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use lakewire_catalog::SqlType;

use super::call::Call;
use crate::postgres::errors::{division_by_zero, out_of_range};
use crate::postgres::kernel::{Kernel, strict};
use crate::postgres::numeric::{at_least, from_big, scale, to_big, to_double};
use crate::postgres::typed::Typed;
use crate::{Result, SqlState};

/// Working precision: a result's 38 digits, and room for the errors that squaring and large exponents multiply.
const PLACES: i64 = 80;

/// The logarithm of a number beyond 10^38.
const LARGEST_EXPONENT: f64 = 90.0;

pub(super) fn unary(call: &mut Call) -> Result<Typed> {
    let [value] = call.take_exactly()?;
    let (name, from) = (call.name().to_owned(), scale(value.sql_type()));
    let run = strict!(|value: i128| {
        let (x, rough) = (to_big(value, from), to_double(value, from));
        let result = match name.as_str() {
            "sqrt" => check_root(rough).map(|()| x.sqrt().unwrap_or_default()),
            "exp" => exp(&x),
            "ln" => ln(&x),
            _ => Ok(ln(&x)? / ln(&10.into())?),
        };
        from_big(&result?, &at_least(from))?
    });
    Ok(Kernel::new(call.name(), at_least(from), run).call([value]))
}

/// `power(base, x)` and `log(base, x)`.
pub(super) fn binary(call: &mut Call) -> Result<Typed> {
    let [base, x] = call.take_exactly()?;
    let (is_log, base_scale, x_scale) = (call.name() == "log", scale(base.sql_type()), scale(x.sql_type()));
    let places = base_scale.max(x_scale);
    let run = strict!(|base: i128, x: i128| {
        let (base, x) = (to_big(base, base_scale), to_big(x, x_scale));
        let result = if is_log { logarithm(&base, &x) } else { power(&base, &x) };
        // Rounding twice, so that an exact half which the series just missed still goes up.
        from_big(&result?.with_scale_round(PLACES - 30, RoundingMode::HalfUp), &at_least(places))?
    });
    Ok(Kernel::new(call.name(), at_least(places), run).call([base, x]))
}

fn logarithm(base: &BigDecimal, x: &BigDecimal) -> Result<BigDecimal> {
    let (dividend, divisor) = (ln(x)?, ln(base)?);
    if divisor.is_zero() { Err(division_by_zero()) } else { Ok(dividend / divisor) }
}

fn power(base: &BigDecimal, exponent: &BigDecimal) -> Result<BigDecimal> {
    check_power(
        rough(base),
        if exponent.is_integer() { rough(exponent).round() } else { rough(exponent).signum() / 2.0 },
    )?;
    if base.is_zero() {
        return Ok(i32::from(exponent.is_zero()).into());
    }
    let magnitude = exp(&trim(ln(&base.abs())? * exponent))?;
    Ok(if rough(base) < 0.0 && !exponent.half().is_integer() { -magnitude } else { magnitude })
}

fn exp(x: &BigDecimal) -> Result<BigDecimal> {
    const HALVINGS: usize = 10;
    if rough(x).abs() > LARGEST_EXPONENT {
        return if rough(x) < 0.0 { Ok(BigDecimal::zero()) } else { Err(out_of_range(&SqlType::Numeric(None))) };
    }
    let small = (0..HALVINGS).fold(x.clone(), |x, _| x.half());
    let (mut sum, mut term, mut n) = (BigDecimal::zero(), BigDecimal::from(1), 0);
    while !term.is_zero() {
        sum += &term;
        n += 1;
        term = divide(term * &small, n);
    }
    Ok((0..HALVINGS).fold(sum, |sum, _| trim(sum.square())))
}

/// Corrects a float's logarithm `y` by the series for `ln(1 + d)`, where `1 + d = x / exp(y)`.
fn ln(x: &BigDecimal) -> Result<BigDecimal> {
    check_logarithm(rough(x))?;
    let mut sum = trim(BigDecimal::try_from(rough(x).ln()).unwrap_or_default());
    let error = trim(x * exp(&-&sum)?) - BigDecimal::from(1);
    let (mut power, mut n) = (error.clone(), 1);
    while !power.is_zero() {
        sum += divide(power.clone(), n);
        (power, n) = (trim(-power * &error), n + 1);
    }
    Ok(sum)
}

fn divide(dividend: BigDecimal, divisor: i32) -> BigDecimal {
    BigDecimal::new(trim(dividend).into_bigint_and_scale().0 / divisor, PLACES)
}

fn trim(value: BigDecimal) -> BigDecimal {
    value.with_scale(PLACES)
}

fn rough(value: &BigDecimal) -> f64 {
    value.to_f64().unwrap_or_default()
}

pub(super) fn check_root(x: f64) -> Result<()> {
    match x {
        ..0.0 => Err(SqlState::INVALID_ARGUMENT_FOR_POWER.error("cannot take square root of a negative number")),
        _ => Ok(()),
    }
}

pub(super) fn check_logarithm(x: f64) -> Result<()> {
    match x {
        0.0 => Err(SqlState::INVALID_ARGUMENT_FOR_LOGARITHM.error("cannot take logarithm of zero")),
        ..0.0 => Err(SqlState::INVALID_ARGUMENT_FOR_LOGARITHM.error("cannot take logarithm of a negative number")),
        _ => Ok(()),
    }
}

pub(super) fn check_power(base: f64, exponent: f64) -> Result<()> {
    let message = match base {
        0.0 if exponent < 0.0 => "zero raised to a negative power is undefined",
        ..0.0 if exponent.floor() < exponent => {
            "a negative number raised to a non-integer power yields a complex result"
        }
        _ => return Ok(()),
    };
    Err(SqlState::INVALID_ARGUMENT_FOR_POWER.error(message))
}
