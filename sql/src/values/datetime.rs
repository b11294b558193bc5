//! Dates, times and timestamps. Output is PostgreSQL's ISO style; input is its common forms, month before day.

use std::fmt::Write;
use std::ops::RangeInclusive;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};

use super::is_space;
use super::number::split_sign;
use crate::{Error, Result, SqlState};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * HOUR;

/// Days since 1970, from PostgreSQL's first day in 4714 BC to about the year 260,000, where `chrono` ends.
pub const DAY_RANGE: RangeInclusive<i64> = -2_440_588..=94_000_000;

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// Abbreviations name fixed offsets, in hours, whatever the date.
const ABBREVIATIONS: [(&str, i64); 20] = [
    ("z", 0),
    ("zulu", 0),
    ("utc", 0),
    ("gmt", 0),
    ("bst", 1),
    ("cet", 1),
    ("cest", 2),
    ("eet", 2),
    ("eest", 3),
    ("jst", 9),
    ("aest", 10),
    ("aedt", 11),
    ("edt", -4),
    ("est", -5),
    ("cdt", -5),
    ("cst", -6),
    ("mdt", -6),
    ("mst", -7),
    ("pdt", -7),
    ("pst", -8),
];

enum Fault {
    Syntax,
    FieldRange,
    Range,
    OffsetRange,
    Unsupported,
    UnknownZone(String),
}

type Reading<T> = std::result::Result<T, Fault>;

impl Fault {
    fn error(self, ty: &str, text: &str) -> Error {
        match self {
            Self::Syntax => {
                SqlState::INVALID_DATETIME_FORMAT.error(format!("invalid input syntax for type {ty}: \"{text}\""))
            }
            Self::FieldRange => {
                SqlState::DATETIME_FIELD_OVERFLOW.error(format!("date/time field value out of range: \"{text}\""))
            }
            Self::Range => SqlState::DATETIME_FIELD_OVERFLOW.error(format!("{ty} out of range: \"{text}\"")),
            Self::OffsetRange => SqlState::INVALID_TIME_ZONE_DISPLACEMENT
                .error(format!("time zone displacement out of range: \"{text}\"")),
            Self::Unsupported => Error::unsupported(format_args!("the {ty} value \"{text}\"")),
            Self::UnknownZone(name) => {
                SqlState::INVALID_PARAMETER_VALUE.error(format!("time zone \"{name}\" not recognized"))
            }
        }
    }
}

enum Zone {
    /// Microseconds east of UTC.
    Fixed(i64),
    Named(Tz),
}

/// What a text says, in whatever order it says it.
#[derive(Default)]
struct Fields<'a> {
    /// The numbers of the date, as written: their lengths tell a year from a month.
    numbers: Vec<&'a str>,
    named_month: Option<u32>,
    time: Option<i64>,
    is_afternoon: Option<bool>,
    zone: Option<Zone>,
    is_bc: bool,
}

impl<'a> Fields<'a> {
    fn read(text: &'a str) -> Reading<Self> {
        let mut fields = Self::default();
        for word in text.split(|c| is_space(c) || c == ',').filter(|word| !word.is_empty()) {
            fields.read_word(word)?;
        }
        Ok(fields)
    }

    fn read_word(&mut self, word: &'a str) -> Reading<()> {
        let unsigned = split_sign(word).1;
        if ["infinity", "now", "today", "tomorrow", "yesterday"].iter().any(|name| unsigned.eq_ignore_ascii_case(name))
        {
            return Err(Fault::Unsupported);
        }
        if unsigned.len() < word.len() {
            return set_once(&mut self.zone, Zone::Fixed(read_offset(word)?));
        }
        if !word.starts_with(|c: char| c.is_ascii_digit()) {
            return self.read_name(word);
        }
        let is_separator = |pair: &[u8]| pair[0].is_ascii_digit() && pair[1].eq_ignore_ascii_case(&b't');
        if let Some(last_digit) = word.as_bytes().windows(2).position(is_separator) {
            self.read_date(&word[..=last_digit])?;
            return self.read_time(&word[last_digit + 2..]);
        }
        match word.contains(':') || self.numbers.len() + usize::from(self.named_month.is_some()) == 3 {
            true => self.read_time(word),
            false => self.read_date(word),
        }
    }

    fn read_name(&mut self, word: &'a str) -> Reading<()> {
        let name = word.to_ascii_lowercase();
        match name.as_str() {
            "bc" | "ad" => self.is_bc = name == "bc",
            "am" | "pm" => set_once(&mut self.is_afternoon, name == "pm")?,
            "epoch" => ["1970-01-01", "00:00", "utc"].into_iter().try_for_each(|word| self.read_word(word))?,
            _ if position_in(WEEKDAYS, word).is_some() => {}
            _ if position_in(MONTHS, word.split('-').next().unwrap_or(word)).is_some() => self.read_date(word)?,
            _ => {
                let zone = match ABBREVIATIONS.iter().find(|(abbreviation, _)| *abbreviation == name) {
                    Some((_, hours)) => Zone::Fixed(hours * HOUR),
                    None if word.contains('/') => Zone::Named(word.parse().map_err(|_| Fault::UnknownZone(name))?),
                    None => return Err(Fault::Syntax),
                };
                set_once(&mut self.zone, zone)?;
            }
        }
        Ok(())
    }

    fn read_date(&mut self, word: &'a str) -> Reading<()> {
        if word.len() == 8 && is_digits(word) {
            self.numbers.extend([&word[..4], &word[4..6], &word[6..]]);
            return Ok(());
        }
        for part in word.split(['-', '/', '.']) {
            match is_digits(part) {
                true => self.numbers.push(part),
                false => set_once(&mut self.named_month, position_in(MONTHS, part).ok_or(Fault::Syntax)? as u32 + 1)?,
            }
        }
        Ok(())
    }

    fn read_time(&mut self, word: &'a str) -> Reading<()> {
        let end = word.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(word.len());
        let (clock, suffix) = word.split_at(end);
        let (whole, fraction) = clock.split_once('.').unwrap_or((clock, ""));
        let [hours, minutes, seconds] = match whole.matches(':').count() {
            1 if !fraction.is_empty() => read_sexagesimal(&format!("0:{whole}"))?,
            0 if whole.len() < 4 => return Err(Fault::Syntax),
            _ => read_sexagesimal(whole)?,
        };
        let time = hours * HOUR + minutes * MINUTE + seconds * SECOND + read_fraction(fraction).ok_or(Fault::Syntax)?;
        if minutes > 59 || seconds > 60 || time > MICROS_PER_DAY {
            return Err(Fault::FieldRange);
        }
        set_once(&mut self.time, time)?;
        if suffix.is_empty() { Ok(()) } else { self.read_word(suffix) }
    }

    fn date(&self) -> Reading<NaiveDate> {
        let number = |digits: &str| digits.parse::<u32>().map_err(|_| Fault::FieldRange);
        let (year, month, day) = match (self.numbers.as_slice(), self.named_month) {
            ([year, month, day], None) if year.len() > 2 => (year, number(month)?, day),
            ([month, day, year], None) => (year, number(month)?, day),
            ([year, day], Some(month)) if year.len() > 2 => (year, month, day),
            ([day, year], Some(month)) => (year, month, day),
            _ => return Err(Fault::Syntax),
        };
        let year = match i64::from(number(year)?) {
            short if year.len() <= 2 && !self.is_bc => short + if short < 70 { 2000 } else { 1900 },
            0 => return Err(Fault::FieldRange),
            year if self.is_bc => 1 - year,
            year => year,
        };
        if !(NaiveDate::MIN.year().into()..=NaiveDate::MAX.year().into()).contains(&year) {
            return Err(Fault::Range);
        }
        let date = NaiveDate::from_ymd_opt(year as i32, month, number(day)?).ok_or(Fault::FieldRange)?;
        DAY_RANGE.contains(&date.to_epoch_days().into()).then_some(date).ok_or(Fault::Range)
    }

    fn time(&self) -> Reading<Option<i64>> {
        match (self.time, self.is_afternoon) {
            (time, None) => Ok(time),
            (None, Some(_)) => Err(Fault::Syntax),
            (Some(time), Some(_)) if time >= 13 * HOUR => Err(Fault::FieldRange),
            (Some(time), Some(is_afternoon)) => Ok(Some(time % (12 * HOUR) + i64::from(is_afternoon) * 12 * HOUR)),
        }
    }

    /// A type with no zone passes `None`, and ignores a zone in the text as PostgreSQL does.
    fn timestamp(&self, default_zone: Option<Tz>) -> Reading<i64> {
        let local = i64::from(self.date()?.to_epoch_days()) * MICROS_PER_DAY + self.time()?.unwrap_or(0);
        let offset = match (default_zone, &self.zone) {
            (None, _) => 0,
            (_, Some(Zone::Fixed(offset))) => *offset,
            (_, &Some(Zone::Named(zone))) | (Some(zone), None) => local_offset(naive(local).ok_or(Fault::Range)?, zone),
        };
        let instant = local - offset;
        DAY_RANGE.contains(&instant.div_euclid(MICROS_PER_DAY)).then_some(instant).ok_or(Fault::Range)
    }
}

fn set_once<T>(field: &mut Option<T>, value: T) -> Reading<()> {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Finds a name given in full or by its first three letters.
fn position_in(names: &str, word: &str) -> Option<usize> {
    names.split(' ').position(|name| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word))
}

/// `h[:m[:s]]`, or the same with no colons and two digits for minutes and seconds.
fn read_sexagesimal(text: &str) -> Reading<[i64; 3]> {
    let parts = match text.len() {
        3 | 4 if is_digits(text) => vec![&text[..text.len() - 2], &text[text.len() - 2..]],
        6 if is_digits(text) => vec![&text[..2], &text[2..4], &text[4..]],
        _ => text.split(':').collect(),
    };
    if parts.len() > 3 || !parts.iter().all(|part| is_digits(part)) {
        return Err(Fault::Syntax);
    }
    let mut values = [0; 3];
    for (value, part) in values.iter_mut().zip(parts) {
        *value = part.parse::<u16>().map_err(|_| Fault::FieldRange)?.into();
    }
    Ok(values)
}

/// The digits after a second's point, as microseconds.
pub fn read_fraction(digits: &str) -> Option<i64> {
    if digits.is_empty() {
        return Some(0);
    }
    let fraction: f64 = is_digits(digits).then(|| format!(".{digits}").parse().ok())??;
    Some((fraction * SECOND as f64).round_ties_even() as i64)
}

fn read_offset(word: &str) -> Reading<i64> {
    let (negative, digits) = split_sign(word);
    let [hours, minutes, seconds] = read_sexagesimal(digits)?;
    if hours > 15 || minutes > 59 || seconds > 59 {
        return Err(Fault::OffsetRange);
    }
    Ok((hours * HOUR + minutes * MINUTE + seconds * SECOND) * if negative { -1 } else { 1 })
}

fn naive(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|instant| instant.naive_utc())
}

/// A reading that occurs twice takes the later offset, and one that was skipped the earlier, as in PostgreSQL.
fn local_offset(local: NaiveDateTime, zone: Tz) -> i64 {
    let offset = zone.offset_from_local_datetime(&local).latest();
    let offset = offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&(local - TimeDelta::days(1))));
    i64::from(offset.fix().local_minus_utc()) * SECOND
}

pub fn parse_date(text: &str) -> Result<i32> {
    let date = Fields::read(text).and_then(|fields| fields.date());
    date.map(|date| date.to_epoch_days()).map_err(|fault| fault.error("date", text))
}

pub fn parse_time(text: &str) -> Result<i64> {
    let read = |fields: Fields| {
        if !fields.numbers.is_empty() {
            fields.date()?;
        }
        fields.time()?.ok_or(Fault::Syntax)
    };
    // Bare digits, which elsewhere are a date.
    let mut compact = Fields::default();
    let fields = if is_digits(text) { compact.read_time(text).map(|()| compact) } else { Fields::read(text) };
    fields.and_then(read).map_err(|fault| fault.error("time", text))
}

pub fn parse_timestamp(text: &str, zone: Option<Tz>) -> Result<i64> {
    let ty = if zone.is_some() { "timestamp with time zone" } else { "timestamp" };
    Fields::read(text).and_then(|fields| fields.timestamp(zone)).map_err(|fault| fault.error(ty, text))
}

/// Writes the date, whatever `rest` adds, and then the era.
fn format_day(days: i64, out: &mut String, rest: impl FnOnce(&mut String)) -> Result<()> {
    let date = i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days);
    let date = date.ok_or_else(|| SqlState::DATETIME_FIELD_OVERFLOW.error("date out of range"))?;
    let (is_ad, year) = date.year_ce();
    let _ = write!(out, "{year:04}-{:02}-{:02}", date.month(), date.day());
    rest(out);
    out.push_str(if is_ad { "" } else { " BC" });
    Ok(())
}

pub fn format_date(days: i32, out: &mut String) -> Result<()> {
    format_day(days.into(), out, |_| ())
}

/// Hours may exceed 24, as they do in an interval.
pub fn format_time(micros: i64, out: &mut String) {
    let _ = write!(out, "{:02}:{:02}:{:02}", micros / HOUR, micros / MINUTE % 60, micros / SECOND % 60);
    if micros % SECOND != 0 {
        let _ = write!(out, ".{:06}", micros % SECOND);
        out.truncate(out.trim_end_matches('0').len());
    }
}

pub fn format_timestamp(micros: i64, zone: Option<Tz>, out: &mut String) -> Result<()> {
    let instant = naive(micros).ok_or_else(|| SqlState::DATETIME_FIELD_OVERFLOW.error("timestamp out of range"))?;
    let offset = zone.map(|zone| i64::from(zone.offset_from_utc_datetime(&instant).fix().local_minus_utc()));
    let local = micros + offset.unwrap_or(0) * SECOND;
    format_day(local.div_euclid(MICROS_PER_DAY), out, |out| {
        out.push(' ');
        format_time(local.rem_euclid(MICROS_PER_DAY), out);
        if let Some(offset) = offset {
            out.push(if offset < 0 { '-' } else { '+' });
            format_time(offset.abs() * SECOND, out);
            out.truncate(out.len() - [60, 3600].iter().filter(|&unit| offset % unit == 0).count() * ":00".len());
        }
    })
}
