//! Arithmetic on dates, times and intervals as Arrow holds them: days or microseconds since 1970.

use arrow::array::timezone::Tz;
use arrow::datatypes::IntervalMonthDayNano;
use chrono::{DateTime, Months, NaiveDateTime, Offset, TimeDelta, TimeZone};
use lakewire_catalog::SqlType;

use super::errors::out_of_range;
use crate::Result;

pub(super) type Span = IntervalMonthDayNano;

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// 24 November 4714 BC, where PostgreSQL's calendar begins.
const EARLIEST: i64 = -2_440_588 * DAY;

/// The date and time of day of a timestamp without time zone.
pub(super) fn civil(micros: Option<i64>) -> Result<NaiveDateTime> {
    let time = micros.filter(|micros| *micros >= EARLIEST).and_then(DateTime::from_timestamp_micros);
    time.map(|time| time.naive_utc()).ok_or_else(|| out_of_range(&SqlType::Timestamp))
}

pub(super) fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

pub(super) fn checked_timestamp(value: Option<i64>) -> Result<i64> {
    civil(value).map(micros)
}

pub(super) fn checked_date(days: i64) -> Result<i32> {
    civil(days.checked_mul(DAY)).map(|_| days as i32).map_err(|_| out_of_range(&SqlType::Date))
}

/// How far the zone's clocks are ahead of UTC at an instant, in microseconds.
pub(super) fn offset(instant: i64, zone: Tz) -> Result<i64> {
    Ok(i64::from(zone.offset_from_utc_datetime(&civil(Some(instant))?).fix().local_minus_utc()) * SECOND)
}

pub(super) fn to_local(instant: i64, zone: Tz) -> Result<i64> {
    Ok(instant + offset(instant, zone)?)
}

/// A reading that clocks show twice is the later instant; one that they skip takes the offset from before the change.
pub(super) fn to_instant(local: i64, zone: Tz) -> Result<i64> {
    let time = civil(Some(local))?;
    match zone.from_local_datetime(&time).latest() {
        Some(instant) => Ok(instant.timestamp_micros()),
        None => Ok(local - offset(micros(time - TimeDelta::days(1)), zone)?),
    }
}

pub(super) fn span(months: i64, days: i64, micros: i64) -> Result<Span> {
    let fit = || Some(Span::new(months.try_into().ok()?, days.try_into().ok()?, micros.checked_mul(1000)?));
    fit().ok_or_else(|| out_of_range(&SqlType::Interval))
}

/// Months, days and microseconds.
pub(super) fn parts(span: Span) -> (i64, i64, i64) {
    (span.months.into(), span.days.into(), span.nanoseconds / 1000)
}

/// The microseconds by which intervals are compared: a month counts 30 days, and a day 24 hours.
pub(super) fn length(span: Span) -> i128 {
    let (months, days, micros) = parts(span);
    i128::from(months * 30 + days) * i128::from(DAY) + i128::from(micros)
}

/// Months and days move the calendar, in `zone` if there is one; the rest is elapsed time.
pub(super) fn add(mut time: i64, span: Span, zone: Option<Tz>) -> Result<i64> {
    let (months, days, elapsed) = parts(span);
    let local = |time| zone.map_or(Ok(time), |zone| to_local(time, zone));
    let instant = |time| zone.map_or(Ok(time), |zone| to_instant(time, zone));
    if months != 0 {
        let (start, count) = (civil(Some(local(time)?))?, Months::new(span.months.unsigned_abs()));
        let moved = if months > 0 { start.checked_add_months(count) } else { start.checked_sub_months(count) };
        time = instant(checked_timestamp(moved.map(micros))?)?;
    }
    if days != 0 {
        let start = local(time)?;
        time = instant(checked_timestamp(days.checked_mul(DAY).and_then(|days| start.checked_add(days)))?)?;
    }
    checked_timestamp(time.checked_add(elapsed))
}

/// Applies `scale` to each part; fractions of months spill into days, and fractions of days into time.
pub(super) fn scale_span(value: Span, scale: impl Fn(f64) -> f64) -> Result<Span> {
    let (months, days, micros) = parts(value);
    let (months, days, micros) = (scale(months as f64), scale(days as f64), scale(micros as f64));
    if !(months + days + micros).is_finite() {
        return Err(out_of_range(&SqlType::Interval));
    }
    let six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let spilt_days = six_places(months.fract() * 30.0);
    let spilt_seconds = six_places((days.fract() + spilt_days.fract()) * 86_400.0);
    let whole_days = days.trunc() + spilt_days.trunc() + (spilt_seconds / 86_400.0).trunc();
    span(months as i64, whole_days as i64, (micros + spilt_seconds % 86_400.0 * 1e6).round_ties_even() as i64)
}
