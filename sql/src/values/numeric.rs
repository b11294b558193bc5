//! Exact decimals, held as 128-bit integers with a fixed scale.

use lakewire_catalog::SqlType;

use super::number::split_sign;
use super::{invalid_syntax, trim};
use crate::{Error, Result, SqlState};

/// A number as written: `digits` times ten to the power `exponent`.
pub struct Written {
    pub negative: bool,
    /// ASCII, without leading zeros, and so empty for zero.
    pub digits: String,
    pub exponent: i64,
}

impl Written {
    pub fn read(text: &str) -> Option<Self> {
        let (negative, unsigned) = split_sign(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let is_group = |group: &str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
        let is_digits = |part: &str| part.is_empty() || part.split('_').all(is_group);
        if whole.len() + fraction.len() == 0 || !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let digits = whole.chars().chain(fraction.chars()).filter(|&c| c != '_').skip_while(|&c| c == '0').collect();
        let places = fraction.bytes().filter(u8::is_ascii_digit).count();
        Some(Self { negative, digits, exponent: i64::from(exponent) - places as i64 })
    }
}

/// A declared scale rounds, half away from zero. With none declared, a digit that does not fit is an error.
pub fn parse(text: &str, declared: Option<(u8, u8)>) -> Result<i128> {
    let number = trim(text);
    let Some(written) = Written::read(number) else {
        let is_special = ["nan", "inf", "infinity"].iter().any(|word| split_sign(number).1.eq_ignore_ascii_case(word));
        return Err(match is_special {
            true => Error::unsupported(format_args!("the numeric value \"{number}\"")),
            false => invalid_syntax("numeric", text),
        });
    };
    if written.digits.is_empty() {
        return Ok(0);
    }
    let (precision, scale) = declared.unwrap_or(SqlType::UNCONSTRAINED_NUMERIC);
    let overflow = || {
        SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error("numeric field overflow").with_hint(format!(
            "A field with precision {precision}, scale {scale} must round to an absolute value less than 10^{}.",
            precision.saturating_sub(scale)
        ))
    };
    let length = written.digits.len() as i64 + written.exponent + i64::from(scale);
    if length > i64::from(precision) {
        return Err(overflow());
    }
    let (kept, dropped) = written.digits.as_bytes().split_at(length.clamp(0, written.digits.len() as i64) as usize);
    if declared.is_none() && dropped.iter().any(|&digit| digit != b'0') {
        let message = format!("numeric value \"{number}\" has more than {scale} digits after the decimal point");
        return Err(SqlState::NUMERIC_VALUE_OUT_OF_RANGE
            .error(message)
            .with_hint("Declare a scale, as in numeric(38,30), or use double precision."));
    }
    let padding = (length - kept.len() as i64).max(0) as u32;
    let truncated = kept.iter().fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0')) * 10_i128.pow(padding);
    let magnitude = truncated + i128::from(length >= 0 && dropped.first().is_some_and(|&digit| digit >= b'5'));
    if magnitude >= 10_i128.pow(precision.into()) {
        return Err(overflow());
    }
    Ok(if written.negative { -magnitude } else { magnitude })
}

pub fn format(value: i128, declared: Option<(u8, u8)>, out: &mut String) {
    let (_, scale) = declared.unwrap_or(SqlType::UNCONSTRAINED_NUMERIC);
    format_digits(value < 0, itoa::Buffer::new().format(value.unsigned_abs()), scale.into(), out);
    if declared.is_none() {
        out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
    }
}

/// Writes `digits` with the decimal point before the last `scale` of them.
pub fn format_digits(negative: bool, digits: &str, scale: usize, out: &mut String) {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    if negative {
        out.push('-');
    }
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
}
