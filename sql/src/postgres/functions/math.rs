//! Mathematical functions. An integer argument goes to the `double precision` form where there is one.

use std::f64::consts::PI;

use arrow::array::ArrayRef;
use arrow::compute::kernels::{cmp::gt, numeric::neg, zip::zip};
use arrow::datatypes::i256;
use datafusion::common::ScalarValue;
use datafusion::functions::math;
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::operator::{arithmetic, number_type, one_nan};
use super::transcendental::{self, check_logarithm, check_power, check_root};
use crate::postgres::coerce::{Coercion, is_integer};
use crate::postgres::errors::{division_by_zero, out_of_range, underflow};
use crate::postgres::kernel::{Kernel, strict};
use crate::postgres::numeric::{self, MAX_DIGITS, divide_rounding, power_of_ten};
use crate::postgres::typed::Typed;
use crate::{Result, SqlState};

const EXACT: SqlType = Numeric(None);

pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    let any_numeric = (0..2).any(|position| call.is(position, |ty| matches!(ty, Numeric(_))));
    let zero = || Typed::constant(0, Integer);
    match call.name() {
        "pi" if call.fits(&[]) => Ok(Typed::constant(PI, Double)),
        "random" if call.fits(&[]) => call.native(math::random(), Double),
        "mod" => return arithmetic(call),
        "abs"
            if let Some(ty) = number_type(call)
                && call.fits(&[ty]) =>
        {
            let [value] = call.take_exactly()?;
            let (ty, returns) = (value.sql_type().clone(), value.sql_type().clone());
            let run = move |arrays: &[ArrayRef]| match &ty {
                Real => strict!(|value: f32| value.abs())(arrays),
                Double => strict!(|value: f64| value.abs())(arrays),
                _ => {
                    let negated = neg(&arrays[0]).map_err(|_| out_of_range(&ty))?;
                    Ok(zip(&gt(&negated, &arrays[0])?, &negated, &arrays[0])?)
                }
            };
            Ok(Kernel::new("abs", returns, run).call([value]))
        }
        "abs" if call.fits(&[Double]) => call.native(math::abs(), Double),
        "round" | "trunc"
            if (any_numeric || call.arguments.len() == 2) && call.fits_with(&[EXACT, Integer], &[zero()]) =>
        {
            round(call)
        }
        "ceil" | "ceiling" | "floor" | "sign" if any_numeric && call.fits(&[EXACT]) => {
            let [value] = call.take_exactly()?;
            let one = 10i128.pow(numeric::scale(value.sql_type()).into());
            let whole: fn(i128, i128) -> i128 = match call.name() {
                "sign" => |value, _| value.signum(),
                "floor" => i128::div_euclid,
                _ => |value, one| -(-value).div_euclid(one),
            };
            Ok(Kernel::new(call.name(), numeric::with_scale(0), strict!(|value: i128| whole(value, one))).call([value]))
        }
        "sqrt" | "exp" | "ln" | "log" | "log10" if any_numeric && call.fits(&[EXACT]) => transcendental::unary(call),
        "power" | "pow" if any_numeric && call.fits(&[EXACT, EXACT]) => transcendental::binary(call),
        "log" if call.fits(&[EXACT, EXACT]) => transcendental::binary(call),
        "power" | "pow" if call.fits(&[Double, Double]) => call.kernel(
            Double,
            strict!(|base: f64, exponent: f64| {
                check_power(base, exponent)?;
                in_range(base.powf(exponent), base.is_finite() && exponent.is_finite(), base != 0.0)?
            }),
        ),
        "atan2" if call.fits(&[Double, Double]) => call.kernel(Double, strict!(|y: f64, x: f64| y.atan2(x))),
        "div" if call.fits(&[EXACT, EXACT]) => {
            let [left, right] = call.take_exactly()?;
            let [a, b] = [&right, &left].map(|side| power_of_ten(numeric::scale(side.sql_type())));
            let fit = numeric::rescaler(0, &numeric::with_scale(0));
            let run = strict!(|left: i128, right: i128| {
                fit((i256::from_i128(left) * a)
                    .checked_div(i256::from_i128(right) * b)
                    .ok_or_else(division_by_zero)?)?
            });
            Ok(Kernel::new("div", numeric::with_scale(0), run).call([left, right]))
        }
        "gcd" | "lcm"
            if let Some(ty) = number_type(call).filter(is_integer)
                && call.fits(&[BigInt, BigInt]) =>
        {
            let multiple = call.name() == "lcm";
            let result = call.kernel(
                BigInt,
                strict!(|a: i64, b: i64| {
                    let (mut divisor, mut rest) = (i128::from(a).abs(), i128::from(b).abs());
                    let product = divisor * rest;
                    while rest != 0 {
                        (divisor, rest) = (rest, divisor % rest);
                    }
                    i64::try_from(if multiple { product / divisor.max(1) } else { divisor })
                        .map_err(|_| out_of_range(&BigInt))?
                }),
            )?;
            call.binder.cast(result, if ty == BigInt { &BigInt } else { &Integer }, Coercion::Assignment, None)
        }
        "width_bucket" if call.fits(&[Double, Double, Double, Integer]) => call.kernel(
            Integer,
            strict!(|value: f64, low: f64, high: f64, count: i32| width_bucket(value, low, high, count)?),
        ),
        name if let Some(function) = on_double(name)
            && call.fits(&[Double]) =>
        {
            call.kernel(Double, strict!(|value: f64| one_nan(function(value)?)))
        }
        _ => return Ok(None),
    }
    .map(Some)
}

fn on_double(name: &str) -> Option<fn(f64) -> Result<f64>> {
    Some(match name {
        "round" => |x| Ok(x.round_ties_even()),
        "trunc" => |x| Ok(x.trunc()),
        "ceil" | "ceiling" => |x| Ok(x.ceil()),
        "floor" => |x| Ok(x.floor()),
        "sign" => |x| Ok(f64::from(i8::from(x > 0.0) - i8::from(x < 0.0))),
        "sqrt" => |x| check_root(x).map(|()| x.sqrt()),
        "cbrt" => |x| Ok(x.cbrt()),
        "exp" => |x| in_range(x.exp(), x.is_finite(), true),
        "ln" => |x| check_logarithm(x).map(|()| x.ln()),
        "log" | "log10" => |x| check_logarithm(x).map(|()| x.log10()),
        "degrees" => |x| in_range(x / (PI / 180.0), x.is_finite(), x != 0.0),
        "radians" => |x| in_range(x * (PI / 180.0), x.is_finite(), x != 0.0),
        "sin" => |x| in_domain(x, x.sin()),
        "cos" => |x| in_domain(x, x.cos()),
        "tan" => |x| in_domain(x, x.tan()),
        "cot" => |x| in_domain(x, 1.0 / x.tan()),
        "asin" => |x| in_domain(x, x.asin()),
        "acos" => |x| in_domain(x, x.acos()),
        "atan" => |x| Ok(x.atan()),
        "sinh" => |x| Ok(x.sinh()),
        "cosh" => |x| Ok(x.cosh()),
        "tanh" => |x| Ok(x.tanh()),
        "asinh" => |x| Ok(x.asinh()),
        "acosh" => |x| in_domain(x, x.acosh()),
        "atanh" => |x| in_domain(x, x.atanh()),
        _ => return None,
    })
}

fn in_range(result: f64, finite_input: bool, nonzero: bool) -> Result<f64> {
    match result {
        _ if finite_input && result.is_infinite() => Err(out_of_range(&Double)),
        0.0 if finite_input && nonzero => Err(underflow()),
        _ => Ok(one_nan(result)),
    }
}

fn in_domain(input: f64, result: f64) -> Result<f64> {
    match result.is_nan() && !input.is_nan() {
        true => Err(SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error("input is out of range")),
        false => Ok(result),
    }
}

/// `round` and `trunc` of a numeric, to a number of places that may be negative.
fn round(call: &mut Call) -> Result<Typed> {
    let [value, places] = call.take_exactly()?;
    let (from, truncate) = (numeric::scale(value.sql_type()), call.name() == "trunc");
    let ty = match places.literal() {
        Some(ScalarValue::Int32(Some(places))) => numeric::with_scale((*places).clamp(0, MAX_DIGITS.into()) as u8),
        _ => numeric::at_least(from),
    };
    let fit = numeric::rescaler(from, &ty);
    let run = strict!(|value: i128, places: i32| {
        let unit = power_of_ten(i32::from(from).saturating_sub(places).clamp(0, i32::from(MAX_DIGITS) + 1) as u8);
        let value = i256::from_i128(value);
        fit(if truncate { value / unit } else { divide_rounding(value, unit) } * unit)?
    });
    Ok(Kernel::new(call.name(), ty, run).call([value, places]))
}

fn width_bucket(value: f64, low: f64, high: f64, count: i32) -> Result<i32> {
    if count <= 0 || low == high || value.is_nan() || !low.is_finite() || !high.is_finite() {
        let message = "width_bucket needs a positive count, two different finite bounds and a value that is not NaN";
        return Err(SqlState::INVALID_ARGUMENT_FOR_WIDTH_BUCKET.error(message));
    }
    match (value - low) / (high - low) {
        ..0.0 => Ok(0),
        1.0.. => count.checked_add(1).ok_or_else(|| out_of_range(&Integer)),
        share => Ok(((f64::from(count) * share) as i32).min(count - 1) + 1),
    }
}
