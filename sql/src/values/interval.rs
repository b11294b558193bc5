//! Intervals: `1 year 2 mons 3 days 04:05:06`, `@ 2 hours ago`, `1-2` and ISO 8601's `P1DT2H`.

use std::fmt::Write;

use arrow::datatypes::IntervalMonthDayNano;

use super::datetime::{HOUR, MICROS_PER_DAY, MINUTE, SECOND, format_time, is_digits, read_fraction};
use super::number::split_sign;
use super::{is_space, trim};
use crate::{Result, SqlState};

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Years(i64),
    Month,
    Days(i64),
    Micros(i64),
}

impl Unit {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "millennium" | "millenniums" | "millennia" | "mil" | "mils" => Self::Years(1000),
            "century" | "centuries" | "cent" | "c" => Self::Years(100),
            "decade" | "decades" | "dec" | "decs" => Self::Years(10),
            "year" | "years" | "yr" | "yrs" | "y" => Self::Years(1),
            "month" | "months" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "w" => Self::Days(7),
            "day" | "days" | "d" => Self::Days(1),
            "hour" | "hours" | "hr" | "hrs" | "h" => Self::Micros(HOUR),
            "minute" | "minutes" | "min" | "mins" | "m" => Self::Micros(MINUTE),
            "second" | "seconds" | "sec" | "secs" | "s" => Self::Micros(SECOND),
            "millisecond" | "milliseconds" | "msec" | "msecs" | "ms" => Self::Micros(1000),
            "microsecond" | "microseconds" | "usec" | "usecs" | "us" => Self::Micros(1),
            _ => return None,
        })
    }
}

/// Wide enough that only the total needs a range check.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    seen: Vec<Unit>,
}

impl Sum {
    /// A fraction spills into the smaller fields, at 30 days a month and 24 hours a day.
    fn add(&mut self, number: &str, unit: Unit) -> Option<()> {
        let (negative, unsigned) = split_sign(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if !is_digits(&format!("{whole}{fraction}")) || self.seen.contains(&unit) {
            return None;
        }
        self.seen.push(unit);
        let sign = if negative { -1 } else { 1 };
        let whole = i128::from(format!("0{whole}").parse::<u64>().unwrap_or(u64::MAX)) * sign;
        let fraction = format!("0.{fraction}").parse::<f64>().ok()? * sign as f64;
        let rounded = |size: i64| whole * i128::from(size) + (fraction * size as f64).round_ties_even() as i128;
        match unit {
            Unit::Years(years) => self.months += rounded(12 * years),
            Unit::Micros(micros) => self.micros += rounded(micros),
            Unit::Month => {
                self.months += whole;
                self.add_days(fraction * 30.0);
            }
            Unit::Days(days) => {
                self.days += whole * i128::from(days);
                self.add_days(fraction * days as f64);
            }
        }
        Some(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days.trunc() as i128;
        self.micros += (days.fract() * MICROS_PER_DAY as f64).round_ties_even() as i128;
    }

    fn add_clock(&mut self, clock: &str) -> Option<()> {
        let (negative, unsigned) = split_sign(clock);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (hours, minutes, seconds) = match whole.split(':').collect::<Vec<_>>()[..] {
            [hours, minutes] if fraction.is_empty() => (hours, minutes, "0"),
            [minutes, seconds] => ("0", minutes, seconds),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return None,
        };
        if minutes.parse::<u8>().ok()? > 59 || seconds.parse::<u8>().ok()? > 60 {
            return None;
        }
        let sign = if negative { "-" } else { "+" };
        for (number, size) in [(hours, HOUR), (minutes, MINUTE), (seconds, SECOND)] {
            self.add(&format!("{sign}{number}"), Unit::Micros(size))?;
        }
        self.add(&format!("{sign}{}", read_fraction(fraction)?), Unit::Micros(1))
    }

    fn read_words(&mut self, text: &str) -> Option<()> {
        let (text, is_past) = text.strip_suffix("ago").map_or((text, false), |rest| (rest, true));
        let mut tokens = tokens(text.strip_prefix('@').unwrap_or(text)).peekable();
        while let Some(number) = tokens.next() {
            let (negative, unsigned) = split_sign(number);
            if number.contains(':') {
                self.add_clock(number)?;
            } else if let Some((years, months)) = unsigned.split_once('-') {
                let sign = if negative { "-" } else { "+" };
                months.parse::<u8>().ok().filter(|months| *months < 12)?;
                self.add(&format!("{sign}{years}"), Unit::Years(1))?;
                self.add(&format!("{sign}{months}"), Unit::Month)?;
            } else {
                let unit = match tokens.peek() {
                    None => Unit::Micros(SECOND),
                    Some(next) if next.contains(':') => Unit::Days(1),
                    Some(_) => Unit::named(tokens.next()?)?,
                };
                self.add(number, unit)?;
            }
        }
        if is_past {
            (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
        }
        Some(())
    }

    fn read_iso(&mut self, text: &str) -> Option<()> {
        let (date, time) = text.split_once('t').unwrap_or((text, ""));
        for (part, names) in [(date, "ymwd"), (time, "hms")] {
            let mut tokens = tokens(part);
            while let Some(number) = tokens.next() {
                let name = tokens.next().filter(|name| name.len() == 1 && names.contains(name))?;
                self.add(number, if name == "m" && names == "ymwd" { Unit::Month } else { Unit::named(name)? })?;
            }
        }
        Some(())
    }
}

/// Runs of letters, and runs of anything else but blanks.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let is_gap = |c| is_space(c) || c == ',';
        text = text.trim_start_matches(is_gap);
        let is_word = text.chars().next()?.is_ascii_alphabetic();
        let token;
        (token, text) =
            text.split_at(text.find(|c| is_gap(c) || c.is_ascii_alphabetic() != is_word).unwrap_or(text.len()));
        Some(token)
    })
}

pub fn parse(text: &str) -> Result<IntervalMonthDayNano> {
    let lower = trim(text).to_ascii_lowercase();
    if split_sign(&lower).1 == "infinity" {
        return Err(crate::Error::unsupported("an infinite interval"));
    }
    let mut sum = Sum::default();
    let read = match lower.strip_prefix('p') {
        Some(iso) => sum.read_iso(iso),
        None => sum.read_words(&lower),
    };
    if read.is_none() || sum.seen.is_empty() {
        let message = format!("invalid input syntax for type interval: \"{text}\"");
        return Err(SqlState::INVALID_DATETIME_FORMAT.error(message));
    }
    match (sum.months.try_into(), sum.days.try_into(), (sum.micros * 1000).try_into()) {
        (Ok(months), Ok(days), Ok(nanos)) => Ok(IntervalMonthDayNano::new(months, days, nanos)),
        _ => Err(SqlState::DATETIME_FIELD_OVERFLOW.error(format!("interval out of range: \"{text}\""))),
    }
}

pub fn format(interval: IntervalMonthDayNano, out: &mut String) {
    // After a negative field, a positive one shows its sign.
    let mut previous: Option<i32> = None;
    let lead = |previous: Option<i32>, is_positive: bool| match previous {
        None => "",
        Some(previous) if previous < 0 && is_positive => " +",
        Some(_) => " ",
    };
    for (value, name) in [(interval.months / 12, "year"), (interval.months % 12, "mon"), (interval.days, "day")] {
        if value != 0 {
            let _ = write!(out, "{}{value} {name}{}", lead(previous, value > 0), if value == 1 { "" } else { "s" });
            previous = Some(value);
        }
    }
    let micros = interval.nanoseconds / 1000;
    if micros != 0 || previous.is_none() {
        out.push_str(lead(previous, micros > 0));
        out.push_str(if micros < 0 { "-" } else { "" });
        format_time(micros.abs(), out);
    }
}
