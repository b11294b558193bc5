//! Hudi's timestamp key generator: a row's partition is a time, read from one column and printed in a pattern.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, FixedOffset, TimeZone};

use crate::{Error, Result};

/// What the names of the generator's settings start with.
pub const TIMESTAMP_KEY_PREFIX: &str = "hoodie.keygen.timebased.";

const SETTINGS: [&str; 7] = [
    "timestamp.type",
    "timestamp.scalar.time.unit",
    "input.dateformat",
    "input.timezone",
    "output.dateformat",
    "output.timezone",
    "timezone",
];

/// Java's time units, in nanoseconds.
const UNITS: [(&str, i128); 7] = [
    ("NANOSECONDS", 1),
    ("MICROSECONDS", 1_000),
    ("MILLISECONDS", 1_000_000),
    ("SECONDS", 1_000_000_000),
    ("MINUTES", 60_000_000_000),
    ("HOURS", 3_600_000_000_000),
    ("DAYS", 86_400_000_000_000),
];

enum Input {
    /// Numbers of so many nanoseconds since 1970.
    Count(i128),
    /// Text in any of these patterns.
    Text(Vec<String>),
}

/// A zone that is not set is UTC, where Hudi would take that of the writer's machine.
pub(crate) struct TimestampPaths {
    input: Input,
    input_zone: Option<Tz>,
    output: String,
    output_zone: Option<Tz>,
}

impl TimestampPaths {
    /// The settings are named without their prefix.
    pub fn new(settings: &BTreeMap<String, String>) -> Result<Self> {
        let get = |name: &str| settings.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        let need = |name: &str| {
            get(name).ok_or_else(|| Error::Invalid(format!("timestamp keys need {TIMESTAMP_KEY_PREFIX}{name}")))
        };
        let refusal = |name: &str| Error::Unsupported(format!("{TIMESTAMP_KEY_PREFIX}{name} = '{}'", settings[name]));
        let is_plain = |value: &str| value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        if let Some((name, _)) = settings.iter().find(|(name, value)| !SETTINGS.contains(&&***name) || !is_plain(value))
        {
            return Err(refusal(name));
        }
        let zone = |own: &str| {
            let found = ["timezone", own].into_iter().find_map(|name| Some((name, get(name)?)));
            found.map(|(name, zone)| parse_zone(zone).ok_or_else(|| refusal(name))).transpose()
        };
        let count = |unit: &str| {
            let found = UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
            found.map(|(_, nanos)| Input::Count(nanos)).ok_or_else(|| refusal("timestamp.scalar.time.unit"))
        };
        let input = match need("timestamp.type")? {
            "UNIX_TIMESTAMP" => count("SECONDS")?,
            "EPOCHMILLISECONDS" => count("MILLISECONDS")?,
            "EPOCHMICROSECONDS" => count("MICROSECONDS")?,
            "SCALAR" => count(get("timestamp.scalar.time.unit").unwrap_or("SECONDS"))?,
            "DATE_STRING" => {
                let patterns = need("input.dateformat")?.split(',').map(|pattern| strftime(pattern.trim(), "%#z"));
                Input::Text(patterns.collect::<Option<_>>().ok_or_else(|| refusal("input.dateformat"))?)
            }
            _ => return Err(refusal("timestamp.type")),
        };
        let output = strftime(need("output.dateformat")?, "").ok_or_else(|| refusal("output.dateformat"))?;
        Ok(Self { input, input_zone: zone("input.timezone")?, output, output_zone: zone("output.timezone")? })
    }

    /// As in Hudi, NULL counts as the start of 1970.
    pub fn spell(&self, field: &str, values: &ArrayRef) -> Result<StringArray> {
        let print = |time: Option<DateTime<FixedOffset>>, value: &dyn std::fmt::Display| {
            let misfit = || Error::Invalid(format!("partition column \"{field}\" cannot take \"{value}\" as a time"));
            let time = time.ok_or_else(misfit)?;
            let local = self.output_zone.map_or(time.naive_local(), |zone| time.with_timezone(&zone).naive_local());
            Ok(Some(local.format(&self.output).to_string()))
        };
        let nanos = match (values.data_type(), &self.input) {
            (DataType::Utf8 | DataType::Date32, Input::Text(patterns)) => {
                let parse = |text| patterns.iter().find_map(|pattern| self.parse(text, pattern));
                let spell = |text| print(Option::map_or(text, at(0), parse), &text.unwrap_or_default());
                return cast(values, &DataType::Utf8)?.as_string::<i32>().iter().map(spell).collect();
            }
            (DataType::Timestamp(..), _) => UNITS[1].1,
            (DataType::Date32, _) => UNITS[6].1,
            (DataType::Int32 | DataType::Int64, Input::Count(nanos)) => *nanos,
            _ => return Err(Error::Unsupported(format!("this timestamp.type of key generator on \"{field}\""))),
        };
        let spell = |count: Option<i64>| print(at(i128::from(count.unwrap_or(0)) * nanos), &count.unwrap_or(0));
        cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().iter().map(spell).collect()
    }

    fn parse(&self, text: &str, pattern: &str) -> Option<DateTime<FixedOffset>> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
        // Each of these fails, and changes nothing, if the text has set the field otherwise.
        let _ = (parsed.set_ampm(false), parsed.set_hour12(12), parsed.set_minute(0));
        if parsed.ordinal().is_none() {
            let _ = (parsed.set_month(1), parsed.set_day(1));
        }
        let local = parsed.to_naive_date().ok()?.and_time(parsed.to_naive_time().ok()?);
        match (parsed.to_fixed_offset().ok(), self.input_zone) {
            (Some(offset), zone) => {
                let time = offset.from_local_datetime(&local).single()?;
                Some(zone.map_or(time, |zone| time.with_timezone(&zone).fixed_offset()))
            }
            (None, Some(zone)) => Some(zone.from_local_datetime(&local).earliest()?.fixed_offset()),
            (None, None) => Some(local.and_utc().fixed_offset()),
        }
    }
}

/// Years past 9999 are mistakes of unit, and leave room for any zone's offset.
fn at(nanos: i128) -> Option<DateTime<FixedOffset>> {
    const YEARS_1_TO_9999: std::ops::Range<i128> = -62_135_596_800_000..253_402_300_800_000;
    let millis = Some(nanos / 1_000_000).filter(|millis| YEARS_1_TO_9999.contains(millis))?;
    Some(DateTime::from_timestamp_millis(millis as i64)?.fixed_offset())
}

/// A name, or Java's `GMT+8:00`.
fn parse_zone(zone: &str) -> Option<Tz> {
    match zone.strip_prefix("GMT").and_then(|offset| offset.split_at_checked(1)) {
        Some((sign @ ("+" | "-"), offset)) => {
            let (hours, minutes) = offset.split_once(':').unwrap_or((offset, "00"));
            format!("{sign}{hours:0>2}:{minutes}").parse().ok()
        }
        _ => zone.parse().ok(),
    }
}

/// Translates one of Joda-Time's patterns. `offset` stands for its `Z`, which is refused if that is empty.
fn strftime(pattern: &str, offset: &str) -> Option<String> {
    let (mut translated, mut is_quoted) = (String::new(), false);
    for run in pattern.as_bytes().chunk_by(u8::eq) {
        let run = str::from_utf8(run).ok()?;
        if run.starts_with('\'') {
            translated.push_str(&run[..run.len() / 2]);
            is_quoted ^= run.len() % 2 == 1;
        } else if is_quoted || !run.starts_with(|first: char| first.is_ascii_alphabetic()) {
            translated.push_str(&run.replace('%', "%%"));
        } else {
            translated.push_str(match run {
                "yyyy" | "YYYY" => "%Y",
                "yy" => "%y",
                "MMM" => "%b",
                "MM" => "%m",
                "M" => "%-m",
                "DDD" => "%j",
                "dd" => "%d",
                "d" => "%-d",
                "HH" => "%H",
                "H" => "%-H",
                "hh" => "%I",
                "a" => "%p",
                "mm" => "%M",
                "ss" => "%S",
                "SSS" => "%3f",
                "Z" | "ZZ" if !offset.is_empty() => offset,
                _ => return None,
            });
        }
    }
    Some(translated)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    fn spell(settings: &[(&str, &str)], values: ArrayRef) -> Result<Vec<String>> {
        let settings = settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Ok(TimestampPaths::new(&settings)?.spell("t", &values)?.iter().flatten().map(String::from).collect())
    }

    #[test]
    fn text_is_read_in_any_of_the_patterns_and_keeps_its_offset() {
        let settings = [
            ("timestamp.type", "DATE_STRING"),
            ("input.dateformat", "yyyy-MM-dd'T'HH:mm:ss.SSSZ, yyyyMMdd"),
            ("output.dateformat", "yyyy/MM/dd/HH"),
        ];
        let texts = [Some("2024-01-15T13:30:00.000Z"), Some("2024-01-15T23:30:00.500-0500"), Some("20240229"), None];
        let paths = spell(&settings, Arc::new(StringArray::from_iter(texts))).unwrap();
        assert_eq!(paths, ["2024/01/15/13", "2024/01/15/23", "2024/02/29/00", "1970/01/01/00"]);
        assert!(matches!(spell(&settings, Arc::new(StringArray::from(vec!["soon"]))), Err(Error::Invalid(_))));
    }

    #[test]
    fn numbers_are_printed_in_the_zone() {
        let mut settings =
            [("timestamp.type", "EPOCHMILLISECONDS"), ("timezone", "GMT+8:00"), ("output.dateformat", "yyyy-MM-dd hh")];
        let numbers = |number: i64| Arc::new(Int64Array::from(vec![number]));
        assert_eq!(spell(&settings, numbers(1_578_283_932_000)).unwrap(), ["2020-01-06 12"]);
        assert!(matches!(spell(&settings, numbers(i64::MAX)), Err(Error::Invalid(_))));
        settings[2].1 = "xxxx-ww";
        assert!(matches!(spell(&settings, numbers(0)), Err(Error::Unsupported(_))));
    }
}
