//! `to_char` for timestamps.

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDateTime, Timelike};

use crate::postgres::calendar::{self, HOUR, MINUTE, civil};
use crate::{Error, Result};

/// Every pattern that PostgreSQL knows, each before those that start it.
const PATTERNS: &str = "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID IW \
    IYYY IYY IY I J MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TM TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y";

/// `None` for an empty template, as in PostgreSQL.
pub(super) fn to_char(time: i64, zone: Option<Tz>, template: &str) -> Result<Option<String>> {
    let offset = zone.map_or(Ok(0), |zone| calendar::offset(time, zone))?;
    let (time, mut text, mut rest) = (civil(Some(time + offset))?, String::new(), template);
    while let Some(first) = rest.chars().next() {
        let compact = rest.strip_prefix("FM").or(rest.strip_prefix("fm"));
        rest = compact.unwrap_or(rest);
        let written = |pattern: &str| {
            let start = rest.get(..pattern.len()).filter(|start| start.eq_ignore_ascii_case(pattern))?;
            (start == pattern || !start.contains(char::is_uppercase) || ["Day", "Dy", "Month", "Mon"].contains(&start))
                .then_some(start)
        };
        if let Some((pattern, written)) =
            PATTERNS.split_whitespace().find_map(|pattern| Some((pattern, written(pattern)?)))
        {
            rest = &rest[pattern.len()..];
            let value = field(pattern, time, offset, compact.is_some());
            let value = value.ok_or_else(|| Error::unsupported(format_args!("the to_char pattern {written}")))?;
            text += &match written {
                _ if written == pattern => value.to_uppercase(),
                _ if written.starts_with(char::is_lowercase) => value.to_lowercase(),
                _ => value,
            };
            if let Some(suffix @ ("TH" | "th")) = rest.get(..2) {
                let ending = ordinal_ending(&text);
                text += &if suffix == "TH" { ending.to_uppercase() } else { ending.to_owned() };
                rest = &rest[2..];
            }
        } else if let Some(quoted) = rest.strip_prefix('"') {
            let (literal, after) = quoted.split_once('"').unwrap_or((quoted, ""));
            if literal.contains('\\') {
                return Err(Error::unsupported("a backslash in a to_char template"));
            }
            text += literal;
            rest = after;
        } else if let Some(after) = rest.strip_prefix("\\\"") {
            text.push('"');
            rest = after;
        } else if compact.is_none() {
            text.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    Ok((!template.is_empty()).then_some(text))
}

fn field(pattern: &str, time: NaiveDateTime, offset: i64, compact: bool) -> Option<String> {
    let number = |value: u32, width: usize| format!("{value:0width$}", width = if compact { 0 } else { width });
    let name = |format: &str, width: usize| {
        format!("{:width$}", time.format(format).to_string(), width = if compact { 0 } else { width })
    };
    let fraction = |digits: usize| format!("{:09}", time.nanosecond())[..digits].to_owned();
    let (common_era, year) = time.year_ce();
    let hours = format!("{}{}", if offset < 0 { '-' } else { '+' }, number((offset.abs() / HOUR) as u32, 2));
    let minutes = offset.abs() % HOUR / MINUTE;
    Some(match pattern {
        "YYYY" => number(year, 4),
        "YYY" | "YY" | "Y" => number(year % 10u32.pow(pattern.len() as u32), pattern.len()),
        "IYYY" if common_era => number(time.iso_week().year().unsigned_abs(), 4),
        "AD" | "BC" => if common_era { "AD" } else { "BC" }.to_owned(),
        "Q" => number(time.quarter(), 1),
        "MM" => number(time.month(), 2),
        "MONTH" => name("%B", 9),
        "MON" => name("%b", 3),
        "WW" => number(time.ordinal0() / 7 + 1, 2),
        "W" => number(time.day0() / 7 + 1, 1),
        "IW" => number(time.iso_week().week(), 2),
        "DDD" => number(time.ordinal(), 3),
        "DD" => number(time.day(), 2),
        "D" => number(time.weekday().number_from_sunday(), 1),
        "ID" => number(time.weekday().number_from_monday(), 1),
        "DAY" => name("%A", 9),
        "DY" => name("%a", 3),
        "AM" | "PM" => name("%p", 2),
        "HH24" => number(time.hour(), 2),
        "HH12" | "HH" => number(time.hour12().1, 2),
        "MI" => number(time.minute(), 2),
        "SS" => number(time.second(), 2),
        "SSSS" | "SSSSS" => number(time.num_seconds_from_midnight(), 1),
        "MS" => fraction(3),
        "US" => fraction(6),
        "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => fraction(pattern[2..].parse().ok()?),
        "TZH" => hours,
        "TZM" => format!("{minutes:02}"),
        "OF" if minutes == 0 => hours,
        "OF" => format!("{hours}:{minutes:02}"),
        _ => return None,
    })
}

/// For the number that a text ends in.
fn ordinal_ending(text: &str) -> &'static str {
    match text.as_bytes() {
        [.., b'1', b'0'..=b'9'] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        [.., b'0'..=b'9'] => "th",
        _ => "",
    }
}
