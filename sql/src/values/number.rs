//! Booleans, integers and floats.

use std::fmt::{LowerExp, Write};
use std::ops::Range;
use std::str::FromStr;

use lakewire_catalog::SqlType;

use super::{invalid_syntax, trim};
use crate::{Result, SqlState};

pub fn parse_boolean(text: &str) -> Result<bool> {
    // Any prefix that is not ambiguous will do, as in PostgreSQL.
    const WORDS: [(&str, usize, bool); 8] = [
        ("true", 1, true),
        ("false", 1, false),
        ("yes", 1, true),
        ("no", 1, false),
        ("on", 2, true),
        ("off", 2, false),
        ("1", 1, true),
        ("0", 1, false),
    ];
    let given = trim(text);
    let begins = |word: &str| word.get(..given.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(given));
    let found = WORDS.iter().find(|(word, shortest, _)| given.len() >= *shortest && begins(word));
    found.map(|(_, _, value)| *value).ok_or_else(|| invalid_syntax("boolean", text))
}

pub fn parse_integer<T: FromStr + TryFrom<i128>>(text: &str, ty: &SqlType) -> Result<T> {
    if let Ok(value) = text.parse() {
        return Ok(value);
    }
    let (negative, unsigned) = split_sign(trim(text));
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        _ => (10, unsigned),
    };
    if !digits.split('_').all(|group| !group.is_empty() && group.chars().all(|digit| digit.is_digit(radix))) {
        return Err(invalid_syntax(ty, text));
    }
    let magnitude = i128::from_str_radix(&digits.replace('_', ""), radix).ok();
    magnitude.and_then(|magnitude| T::try_from(if negative { -magnitude } else { magnitude }).ok()).ok_or_else(|| {
        SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error(format!("value \"{text}\" is out of range for type {ty}"))
    })
}

/// Whether the text is negative, and what follows its sign.
pub fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

pub trait Float: ryu::Float + FromStr + LowerExp + Into<f64> + Copy {
    /// The magnitudes that PostgreSQL prints without an exponent.
    const PLAIN: Range<f64>;
}

impl Float for f32 {
    const PLAIN: Range<f64> = 1e-4_f32 as f64..1e6;
}

impl Float for f64 {
    const PLAIN: Range<f64> = 1e-4..1e15;
}

pub fn parse_float<T: Float>(text: &str, ty: &SqlType) -> Result<T> {
    let number = trim(text);
    let value: T = number.parse().map_err(|_| invalid_syntax(ty, text))?;
    let wide: f64 = value.into();
    let mantissa_is_not_zero =
        || number.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'));
    if (wide == 0.0 || wide.is_infinite()) && mantissa_is_not_zero() {
        return Err(SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error(format!("\"{number}\" is out of range for type {ty}")));
    }
    Ok(value)
}

/// The fewest digits that read back as the same value.
pub fn format_float<T: Float>(value: T, out: &mut String) {
    let wide: f64 = value.into();
    if wide == 0.0 || T::PLAIN.contains(&wide.abs()) {
        let mut buffer = ryu::Buffer::new();
        let digits = buffer.format_finite(value);
        out.push_str(digits.strip_suffix(".0").unwrap_or(digits));
    } else if wide.is_nan() {
        out.push_str("NaN");
    } else if wide.is_infinite() {
        out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    } else {
        let scientific = format!("{value:e}");
        let (mantissa, exponent) = scientific.split_once('e').expect("the format has an exponent");
        let (negative, exponent) = split_sign(exponent);
        let _ = write!(out, "{mantissa}e{}{exponent:0>2}", if negative { '-' } else { '+' });
    }
}

pub fn format_integer(value: impl itoa::Integer, out: &mut String) {
    out.push_str(itoa::Buffer::new().format(value));
}
