//! Operators and functions of dates, times and intervals.

use arrow::array::ArrayRef;
use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDate, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Volatility};
use lakewire_catalog::SqlType::*;

use super::call::Call;
use super::{fields, operator::negate, to_char::to_char};
use crate::postgres::Binder;
use crate::postgres::calendar::{
    self, DAY, HOUR, MINUTE, SECOND, Span, checked_date, checked_timestamp, civil, parts, span,
};
use crate::postgres::coerce::Coercion;
use crate::postgres::errors::{division_by_zero, invalid_argument};
use crate::postgres::kernel::{Kernel, each_row, strict};
use crate::postgres::typed::Typed;
use crate::{Error, Result, SqlState};

/// The names of `make_interval`'s arguments.
pub(super) const INTERVAL_FIELDS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

pub(super) fn operator(call: &mut Call) -> Result<Option<Typed>> {
    // A sum or product is matched with its more telling operand first.
    let weight = |position| {
        [Interval, Time, Date, Timestamp, TimestampTz].iter().position(|ty| call.ty(position).as_ref() == Some(ty))
    };
    if weight(0).or(weight(1)).is_none() {
        return Ok(None);
    }
    let swapped = matches!(call.name(), "+" | "*") && weight(1) > weight(0);
    if swapped {
        call.arguments.swap(0, 1);
    }
    let (zone, sign, first) = (call.binder.zone(), if call.name() == "-" { -1 } else { 1 }, call.ty(0));
    let signed = move |value: Span| {
        let (months, days, micros) = parts(value);
        span(sign * months, sign * days, sign * micros)
    };
    match call.name() {
        "-" if call.fits(&[Interval]) => Ok(negate(call.take()?.remove(0))),
        "-" if call.fits(&[Date, Date]) => call.kernel(Integer, strict!(|a: i32, b: i32| a - b)),
        "-" if call.fits(&[Time, Time]) => call.kernel(Interval, strict!(|a: i64, b: i64| span(0, 0, a - b)?)),
        "-" if call.fits(&[Timestamp, Timestamp]) || call.fits(&[TimestampTz, TimestampTz]) => {
            call.kernel(Interval, strict!(|a: i64, b: i64| span(0, (a - b) / DAY, (a - b) % DAY)?))
        }
        "+" | "-" if first == Some(Date) && call.fits(&[Date, Integer]) => {
            call.kernel(Date, strict!(|date: i32, days: i32| checked_date(i64::from(date) + sign * i64::from(days))?))
        }
        "+" | "-" if first == Some(Time) && call.fits(&[Time, Interval]) => {
            call.kernel(Time, strict!(|time: i64, by: Span| (time + sign * parts(by).2).rem_euclid(DAY)))
        }
        "+" | "-" if call.fits(&[Interval, Interval]) => call.kernel(
            Interval,
            strict!(|a: Span, b: Span| {
                let (a, b) = (parts(a), parts(b));
                span(a.0 + sign * b.0, a.1 + sign * b.1, a.2 + sign * b.2)?
            }),
        ),
        "+" | "-" if call.fits(&[Timestamp, Interval]) => {
            call.kernel(Timestamp, strict!(|time: i64, by: Span| calendar::add(time, signed(by)?, None)?))
        }
        "+" | "-" if call.fits(&[TimestampTz, Interval]) => {
            call.zoned_kernel(TimestampTz, strict!(|time: i64, by: Span| calendar::add(time, signed(by)?, Some(zone))?))
        }
        "*" if call.fits(&[Interval, Double]) => call
            .kernel(Interval, strict!(|value: Span, factor: f64| calendar::scale_span(value, |part| part * factor)?)),
        "/" if call.fits(&[Interval, Double]) => call.kernel(
            Interval,
            strict!(|value: Span, divisor: f64| match divisor {
                0.0 => return Err(division_by_zero()),
                _ => calendar::scale_span(value, |part| part / divisor)?,
            }),
        ),
        _ => {
            call.arguments.rotate_left(swapped.into());
            return Ok(None);
        }
    }
    .map(Some)
}

pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    let (binder, zone) = (call.binder, call.binder.zone());
    let as_type = |ty| binder.cast(now(), &ty, Coercion::Explicit, None);
    let zeros = || vec![Typed::constant(0, Integer); INTERVAL_FIELDS.len()];
    // A date goes to the zoned form of a function, as that is PostgreSQL's preferred type.
    let plain = (0..3).any(|position| call.ty(position) == Some(Timestamp));
    match call.name() {
        "now" | "current_timestamp" | "transaction_timestamp" | "statement_timestamp" if call.fits(&[]) => Ok(now()),
        "clock_timestamp" if call.fits(&[]) => Ok(clock("clock_timestamp").call([])),
        "current_date" if call.fits(&[]) => as_type(Date),
        "localtimestamp" if call.fits(&[]) => as_type(Timestamp),
        "localtime" if call.fits(&[]) => as_type(Time),
        "current_timestamp" | "localtimestamp" | "localtime" => {
            Err(Error::unsupported(format_args!("{} with a precision", call.name())))
        }
        "extract" | "date_part" => return fields::extract(call),
        "date_trunc" if call.is(1, |ty| matches!(ty, Interval | Time)) => {
            Err(Error::unsupported("date_trunc of an interval"))
        }
        "date_trunc" if plain && call.fits(&[Text, Timestamp]) => {
            call.kernel(Timestamp, strict!(|unit: &str, time: i64| fields::truncate(unit, time, None)?))
        }
        "date_trunc" if call.fits(&[Text, TimestampTz]) => {
            call.zoned_kernel(TimestampTz, strict!(|unit: &str, time: i64| fields::truncate(unit, time, Some(zone))?))
        }
        "date_trunc" if call.fits(&[Text, TimestampTz, Text]) => call.kernel(
            TimestampTz,
            strict!(|unit: &str, time: i64, zone: &str| fields::truncate(unit, time, Some(named_zone(zone)?))?),
        ),
        "date_bin"
            if let Some(ty) = [Timestamp, TimestampTz]
                .into_iter()
                .skip((!plain).into())
                .find(|ty| call.fits(&[Interval, ty.clone(), ty.clone()])) =>
        {
            call.kernel(
                ty,
                strict!(|stride: Span, time: i64, origin: i64| match i64::try_from(calendar::length(stride)) {
                    _ if stride.months != 0 => return Err(Error::unsupported("a stride of months or years")),
                    Ok(stride @ 1..) => checked_timestamp(time.checked_sub((time - origin).rem_euclid(stride)))?,
                    _ => return Err(SqlState::DATETIME_FIELD_OVERFLOW.error("stride must be greater than zero")),
                }),
            )
        }
        "timezone" if plain && call.fits(&[Text, Timestamp]) => {
            call.kernel(TimestampTz, strict!(|zone: &str, time: i64| calendar::to_instant(time, named_zone(zone)?)?))
        }
        "timezone" if call.fits(&[Text, TimestampTz]) => {
            call.kernel(Timestamp, strict!(|zone: &str, time: i64| calendar::to_local(time, named_zone(zone)?)?))
        }
        "age" if call.arguments.len() == 1 => {
            call.arguments.insert(0, as_type(Date)?);
            return bind(call);
        }
        "age" if call.fits(&[Timestamp, Timestamp]) => call.kernel(Interval, strict!(|a: i64, b: i64| age(a, b)?)),
        "age" if call.fits(&[TimestampTz, TimestampTz]) => call.zoned_kernel(
            Interval,
            strict!(|a: i64, b: i64| age(calendar::to_local(a, zone)?, calendar::to_local(b, zone)?)?),
        ),
        "justify_hours" | "justify_days" | "justify_interval" if call.fits(&[Interval]) => {
            let (hours, days) = (call.name() != "justify_days", call.name() != "justify_hours");
            call.kernel(Interval, strict!(|value: Span| justify(value, hours, days)?))
        }
        "make_date" if call.fits(&[Integer, Integer, Integer]) => {
            call.kernel(Date, strict!(|year: i32, month: i32, day: i32| checked_date(make_date(year, month, day)?)?))
        }
        "make_time" if call.fits(&[Integer, Integer, Double]) => {
            call.kernel(Time, strict!(|hour: i32, minute: i32, second: f64| make_time(hour, minute, second)?))
        }
        "make_timestamp" if call.fits(&[Integer, Integer, Integer, Integer, Integer, Double]) => call.kernel(
            Timestamp,
            strict!(|year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64| {
                checked_timestamp(Some(make_date(year, month, day)? * DAY + make_time(hour, minute, second)?))?
            }),
        ),
        "make_interval"
            if call.fits_with(&[Integer, Integer, Integer, Integer, Integer, Integer, Double], &zeros()) =>
        {
            call.kernel(
                Interval,
                strict!(|years: i32, months: i32, weeks: i32, days: i32, hours: i32, minutes: i32, seconds: f64| {
                    let [years, months, weeks, days, hours, minutes] =
                        [years, months, weeks, days, hours, minutes].map(i64::from);
                    let seconds = if seconds.is_nan() { i64::MAX } else { (seconds * 1e6).round_ties_even() as i64 };
                    span(
                        years * 12 + months,
                        weeks * 7 + days,
                        (hours * HOUR + minutes * MINUTE).saturating_add(seconds),
                    )?
                }),
            )
        }
        "to_timestamp" if call.fits(&[Double]) => call.kernel(
            TimestampTz,
            strict!(|seconds: f64| {
                // PostgreSQL rounds after it has moved to its own epoch, the year 2000.
                const EPOCH: i64 = 946_684_800;
                let micros =
                    Some(((seconds - EPOCH as f64) * 1e6).round_ties_even()).filter(|micros| micros.is_finite());
                checked_timestamp(micros.and_then(|micros| (micros as i64).checked_add(EPOCH * SECOND)))?
            }),
        ),
        "to_char" if plain && call.fits(&[Timestamp, Text]) => {
            call.kernel(Text, strict!(|time: i64, template: &str| to_char(time, None, template)?))
        }
        "to_char" if call.ty(0).is_some() && call.fits(&[TimestampTz, Text]) => {
            call.zoned_kernel(Text, strict!(|time: i64, template: &str| to_char(time, Some(zone), template)?))
        }
        _ => return Ok(None),
    }
    .map(Some)
}

impl Binder {
    /// What the words that PostgreSQL reads as a time stand for.
    pub(in crate::postgres) fn moment(&self, word: &str) -> Option<Result<Typed>> {
        let is = |known: &&str| word.trim().eq_ignore_ascii_case(known);
        let Some(position) = ["yesterday", "today", "tomorrow"].iter().position(is) else {
            return is(&"now").then(|| Ok(now()));
        };
        let today = self.cast(now(), &Date, Coercion::Explicit, None);
        Some(today.and_then(|today| self.operator("+", vec![today, Typed::constant(position as i32 - 1, Integer)])))
    }
}

fn clock(name: &str) -> Kernel {
    Kernel::new(name, TimestampTz, |arrays: &[_]| each_row(arrays, |_| Ok(Utc::now().timestamp_micros())))
        .volatility(Volatility::Volatile)
}

/// The optimizer makes it the statement's start. An expression that is run without it reads the clock.
/// The volatile argument keeps the optimizer from taking it for a constant first, and reading the clock for each call.
fn now() -> Typed {
    let kernel = Kernel::new("now", TimestampTz, |arrays: &[ArrayRef]| Ok(arrays[0].clone()));
    let kernel = kernel.volatility(Volatility::Stable).rewriting(|_, context| {
        let start = context.query_execution_start_time()?.timestamp_micros();
        Some(Expr::Literal(ScalarValue::TimestampMicrosecond(Some(start), Some(lakewire_table::UTC.into())), None))
    });
    kernel.call([clock("now").call([])])
}

fn named_zone(name: &str) -> Result<Tz> {
    // PostgreSQL reads a bare offset as POSIX does, with west positive, and an abbreviation as a fixed offset.
    let universal = ["utc", "gmt", "z"].iter().any(|known| name.eq_ignore_ascii_case(known));
    if !universal && !name.contains('/') {
        return Err(Error::unsupported(format_args!("time zone \"{name}\""))
            .with_hint("Use UTC or a name such as Europe/Paris."));
    }
    let zone = if universal { lakewire_table::UTC } else { name }.parse();
    zone.map_err(|_| invalid_argument(format!("time zone \"{name}\" not recognized")))
}

fn make_date(year: i32, month: i32, day: i32) -> Result<i64> {
    let date = NaiveDate::from_ymd_opt(year + i32::from(year < 0), month as u32, day as u32).filter(|_| year != 0);
    let message = || format!("date field value out of range: {year}-{month:02}-{day:02}");
    Ok(date.ok_or_else(|| SqlState::DATETIME_FIELD_OVERFLOW.error(message()))?.to_epoch_days().into())
}

fn make_time(hour: i32, minute: i32, second: f64) -> Result<i64> {
    let valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let time = || i64::from(hour) * HOUR + i64::from(minute) * MINUTE + (second * 1e6).round_ties_even() as i64;
    let message = || format!("time field value out of range: {hour}:{minute:02}:{second:02}");
    valid.then(time).filter(|time| *time <= DAY).ok_or_else(|| SqlState::DATETIME_FIELD_OVERFLOW.error(message()))
}

/// Subtracts field by field, borrowing days from the earlier date's month.
fn age(a: i64, b: i64) -> Result<Span> {
    let (late, early, sign) = (civil(Some(a.max(b)))?, civil(Some(a.min(b)))?, if a < b { -1 } else { 1 });
    let micros = a.max(b).rem_euclid(DAY) - a.min(b).rem_euclid(DAY);
    let days = i64::from(late.day()) - i64::from(early.day()) - i64::from(micros < 0);
    let months = i64::from(late.year() - early.year()) * 12 + i64::from(late.month()) - i64::from(early.month());
    let borrowed = if days < 0 { early.num_days_in_month().into() } else { 0 };
    span(sign * (months - i64::from(days < 0)), sign * (days + borrowed), sign * micros.rem_euclid(DAY))
}

/// Carries whole days out of the time, or whole months out of the days, or both.
fn justify(value: Span, carry_hours: bool, carry_days: bool) -> Result<Span> {
    let (months, days, micros) = parts(value);
    let day = i128::from(DAY);
    let total =
        i128::from(days + if carry_days { months * 30 } else { 0 }) * day + if carry_hours { micros.into() } else { 0 };
    let (days, micros) = ((total / day) as i64, if carry_hours { (total % day) as i64 } else { micros });
    if carry_days { span(days / 30, days % 30, micros) } else { span(months, days, micros) }
}
