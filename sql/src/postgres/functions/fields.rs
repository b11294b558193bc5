//! The fields of dates, times and intervals: `extract`, `date_part` and `date_trunc`.

use arrow::array::ArrayRef;
use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDate};
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use crate::postgres::calendar::{self, DAY, HOUR, MINUTE, SECOND, Span, checked_timestamp, civil, parts};
use crate::postgres::errors::invalid_argument;
use crate::postgres::kernel::strict;
use crate::postgres::numeric;
use crate::postgres::typed::Typed;
use crate::{Error, Result};

/// Each unit, then its other spellings.
const UNITS: [&str; 22] = [
    "microseconds microsecond us usec usecs",
    "milliseconds millisecond ms msec msecs",
    "second seconds s sec secs",
    "minute minutes m min mins",
    "hour hours h hr hrs",
    "day days d",
    "week weeks w",
    "month months mon mons",
    "quarter qtr",
    "year years y yr yrs",
    "decade decades dec decs",
    "century centuries c cent",
    "millennium millennia mil mils",
    "epoch",
    "dow",
    "isodow",
    "doy",
    "isoyear",
    "julian",
    "timezone",
    "timezone_hour",
    "timezone_minute",
];

fn unit(name: &str) -> Result<&'static str> {
    let spellings = UNITS.iter().find(|spellings| spellings.split(' ').any(|known| known.eq_ignore_ascii_case(name)));
    spellings
        .and_then(|spellings| spellings.split(' ').next())
        .ok_or_else(|| invalid_argument(format!("unit \"{name}\" not recognized")))
}

fn not_for(unit: &str, ty: &SqlType) -> Error {
    Error::unsupported(format_args!("unit \"{unit}\" for type {ty}"))
}

pub(super) fn extract(call: &mut Call) -> Result<Option<Typed>> {
    let (exact, zone) = (call.name() == "extract", call.binder.zone());
    let ty = match call.ty(1).unwrap_or(TimestampTz) {
        Date if !exact => Timestamp,
        ty => ty,
    };
    if !matches!(ty, Date | Time | Timestamp | TimestampTz | Interval) || !call.fits(&[Text, ty.clone()]) {
        return Ok(None);
    }
    let name = call.arguments[0].literal_text();
    let name =
        name.ok_or_else(|| Error::unsupported(format_args!("{} with a unit that is not a literal", call.name())))?;
    let unit = unit(name)?;
    let scale = match unit {
        "epoch" if ty == Date => 0,
        "second" | "epoch" => 6,
        "milliseconds" => 3,
        _ => 0,
    };
    let unscaled = move |arrays: &[ArrayRef]| {
        let ty = &ty;
        let known = |field: Option<i64>| field.map(i128::from).ok_or_else(|| not_for(unit, ty));
        match ty {
            Date if unit == "epoch" => strict!(|days: i32| i128::from(days) * 86_400)(&arrays[1..]),
            Date => strict!(|days: i32| known(of_date(unit, civil(i64::from(days).checked_mul(DAY))?.date()))?)(
                &arrays[1..],
            ),
            Time => {
                strict!(|time: i64| known(of_time(unit, time).or((unit == "epoch").then_some(time)))?)(&arrays[1..])
            }
            Interval if unit == "epoch" => strict!(|span: Span| {
                // A year counts 365.25 days.
                calendar::length(span) + i128::from(span.months / 12) * i128::from(5 * DAY + 6 * HOUR)
            })(&arrays[1..]),
            Interval => strict!(|span: Span| known(of_interval(unit, span))?)(&arrays[1..]),
            _ => strict!(|time: i64| known(of_timestamp(unit, time, (*ty == TimestampTz).then_some(zone))?)?)(
                &arrays[1..],
            ),
        }
    };
    if exact {
        return call.zoned_kernel(numeric::with_scale(scale), unscaled).map(Some);
    }
    let as_double = strict!(|value: i128| numeric::to_double(value, scale));
    call.zoned_kernel(Double, move |arrays: &[ArrayRef]| as_double(&[unscaled(arrays)?])).map(Some)
}

fn of_timestamp(unit: &str, time: i64, zone: Option<Tz>) -> Result<Option<i64>> {
    let offset = zone.map(|zone| calendar::offset(time, zone)).transpose()?;
    let local = time + offset.unwrap_or(0);
    Ok(match unit {
        "epoch" => Some(time),
        "timezone" => offset.map(|offset| offset / SECOND),
        "timezone_hour" => offset.map(|offset| offset / HOUR),
        "timezone_minute" => offset.map(|offset| offset % HOUR / MINUTE),
        "julian" => None,
        _ => of_time(unit, local.rem_euclid(DAY)).or(of_date(unit, civil(Some(local))?.date())),
    })
}

/// Seconds and their parts are in microseconds.
fn of_time(unit: &str, micros: i64) -> Option<i64> {
    match unit {
        "hour" => Some(micros / HOUR),
        "minute" => Some(micros % HOUR / MINUTE),
        "second" | "milliseconds" | "microseconds" => Some(micros % MINUTE),
        _ => None,
    }
}

fn of_date(unit: &str, date: NaiveDate) -> Option<i64> {
    // There is no year 0, nor such a century.
    let count_from_one = |year: i32, length: i32| i64::from((year - 1).div_euclid(length) + i32::from(year > 0));
    Some(match unit {
        "day" => date.day().into(),
        "week" => date.iso_week().week().into(),
        "month" => date.month().into(),
        "quarter" => date.quarter().into(),
        "year" => count_from_one(date.year(), 1),
        "decade" => date.year().div_euclid(10).into(),
        "century" => count_from_one(date.year(), 100),
        "millennium" => count_from_one(date.year(), 1000),
        "dow" => date.weekday().num_days_from_sunday().into(),
        "isodow" => date.weekday().number_from_monday().into(),
        "doy" => date.ordinal().into(),
        "isoyear" => count_from_one(date.iso_week().year(), 1),
        "julian" => i64::from(date.to_epoch_days()) + 2_440_588,
        _ => return None,
    })
}

fn of_interval(unit: &str, span: Span) -> Option<i64> {
    let (months, days, micros) = parts(span);
    match unit {
        "day" => Some(days),
        "week" => Some(days / 7),
        "month" => Some(months % 12),
        "quarter" => Some(months % 12 / 3 + if months < 0 { -1 } else { 1 }),
        "year" => Some(months / 12),
        "decade" => Some(months / 120),
        "century" => Some(months / 1200),
        "millennium" => Some(months / 12_000),
        _ => of_time(unit, micros),
    }
}

pub(super) fn truncate(name: &str, time: i64, zone: Option<Tz>) -> Result<i64> {
    let local = zone.map_or(Ok(time), |zone| calendar::to_local(time, zone))?;
    let date = civil(Some(local))?.date();
    let first_of = |year, month| NaiveDate::from_ymd_opt(year, month, 1);
    let below = |length: i64| Ok(time - local.rem_euclid(length));
    let start = match unit(name)? {
        "microseconds" => return below(1),
        "milliseconds" => return below(1000),
        "second" => return below(SECOND),
        "minute" => return below(MINUTE),
        "hour" => return below(HOUR),
        "day" => Some(date),
        "week" => date.week(chrono::Weekday::Mon).checked_first_day(),
        "month" => first_of(date.year(), date.month()),
        "quarter" => first_of(date.year(), date.quarter() * 3 - 2),
        "year" => first_of(date.year(), 1),
        "decade" => first_of(date.year().div_euclid(10) * 10, 1),
        "century" => first_of((date.year() - 1).div_euclid(100) * 100 + 1, 1),
        "millennium" => first_of((date.year() - 1).div_euclid(1000) * 1000 + 1, 1),
        other => return Err(not_for(other, &Timestamp)),
    };
    let start = checked_timestamp(start.map(|date| i64::from(date.to_epoch_days()) * DAY))?;
    zone.map_or(Ok(start), |zone| calendar::to_instant(start, zone))
}
