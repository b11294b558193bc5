//! `generate_series`, as the array of its values.

use arrow::array::{Array, ArrayRef};
use datafusion::logical_expr::Volatility;
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::lists::{MAX_ELEMENTS, lists, too_many_elements};
use super::operator::number_type;
use crate::Result;
use crate::postgres::calendar::{self, Span};
use crate::postgres::coerce::common_type;
use crate::postgres::errors::invalid_argument;
use crate::postgres::kernel::{Input, Kernel, Output, relabel};
use crate::postgres::typed::Typed;

pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    let (one, zone) = ([Typed::constant(1, Integer)], call.binder.zone());
    let plain_timestamp = (0..2).any(|position| call.ty(position) == Some(Timestamp));
    let kernel = if call.fits_with(&[Integer, Integer, Integer], &one) {
        series(Integer, |step: i32| step.signum(), |value: i32, step| value.checked_add(step))
    } else if call.fits_with(&[BigInt, BigInt, BigInt], &one) {
        series(BigInt, |step: i64| step.signum() as i32, |value: i64, step| value.checked_add(step))
    } else if number_type(call) == Some(Numeric(None))
        && call.fits_with(&[Numeric(None), Numeric(None), Numeric(None)], &one)
    {
        let ty = common_type("generate_series", &call.arguments)?;
        call.fits_exactly(&[ty.clone(), ty.clone(), ty.clone()]);
        series(ty, |step: i128| step.signum() as i32, |value: i128, step| value.checked_add(step))
    } else if plain_timestamp && call.fits(&[Timestamp, Timestamp, Interval]) {
        series(Timestamp, direction, |time, step| calendar::add(time, step, None).ok())
    } else if call.fits(&[TimestampTz, TimestampTz, Interval]) {
        series(TimestampTz, direction, move |time, step| calendar::add(time, step, Some(zone)).ok())
            .volatility(Volatility::Stable)
    } else {
        return Ok(None);
    };
    Ok(Some(kernel.call(call.take()?)))
}

fn direction(step: Span) -> i32 {
    calendar::length(step).signum() as i32
}

fn series<T, S>(ty: SqlType, sign: fn(S) -> i32, next: impl Fn(T, S) -> Option<T> + Send + Sync + 'static) -> Kernel
where
    T: for<'a> Input<'a> + Output + PartialOrd + Copy + 'static,
    S: for<'a> Input<'a> + Copy + 'static,
{
    Kernel::new("generate_series", SqlType::array_of(ty.clone()), move |arrays: &[ArrayRef]| {
        let (start, end, step) = (T::reader(&arrays[0]), T::reader(&arrays[1]), S::reader(&arrays[2]));
        let (mut values, mut lengths) = (Vec::new(), Vec::new());
        for row in 0..arrays[0].len() {
            let before = values.len();
            if arrays.iter().all(|array| array.is_valid(row)) {
                let (end, step) = (end(row), step(row));
                if sign(step) == 0 {
                    return Err(invalid_argument("step size cannot equal zero"));
                }
                let all = std::iter::successors(Some(start(row)), |value| next(*value, step));
                let within = all.take_while(|value| if sign(step) > 0 { *value <= end } else { *value >= end });
                // Counted first, so that a mistaken bound fails without filling the memory.
                if within.clone().nth(MAX_ELEMENTS - before).is_some() {
                    return Err(too_many_elements());
                }
                values.extend(within.map(Some));
            }
            lengths.push(Some(values.len() - before));
        }
        lists(relabel(T::array(values), &ty)?, lengths)
    })
}
