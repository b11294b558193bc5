//! `json` is kept as written. `jsonb` is kept as PostgreSQL prints it, so that equal text means equal values.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::numeric::{Written, format_digits};
use crate::{Error, Result, SqlState};

/// Each level is a stack frame and one more pass over its text.
const MAX_DEPTH: usize = 256;

/// The digits that PostgreSQL's `numeric` holds before and after the point.
const MAX_DIGITS: (i64, i64) = (131_072, 16_383);

pub fn check(text: &str) -> Result<&str> {
    serde_json::from_str::<&RawValue>(text).map_err(invalid)?;
    Ok(text)
}

pub fn normalise(text: &str) -> Result<String> {
    let mut out = String::with_capacity(text.len());
    write_value(serde_json::from_str(text).map_err(invalid)?, 0, &mut out)?;
    Ok(out)
}

fn invalid(cause: serde_json::Error) -> Error {
    SqlState::INVALID_TEXT_REPRESENTATION.error("invalid input syntax for type json").with_hint(cause.to_string())
}

/// Works on raw text, because `serde_json::Value` would round numbers to 64 bits.
fn write_value(value: &RawValue, depth: usize, out: &mut String) -> Result<()> {
    if depth > MAX_DEPTH {
        let message = format!("jsonb value is nested more than {MAX_DEPTH} levels deep");
        return Err(SqlState::STATEMENT_TOO_COMPLEX.error(message));
    }
    let text = value.get();
    match text.as_bytes()[0] {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(invalid)?;
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(key, _)| key.len());
            out.push('{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_string(&key, out)?;
                out.push_str(": ");
                write_value(member, depth + 1, out)?;
            }
            out.push('}');
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            out.push('[');
            for (index, item) in items.into_iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_value(item, depth + 1, out)?;
            }
            out.push(']');
        }
        b'"' => write_string(&serde_json::from_str::<String>(text).map_err(invalid)?, out)?,
        b't' | b'f' | b'n' => out.push_str(text),
        _ => write_number(text, out)?,
    }
    Ok(())
}

fn write_string(text: &str, out: &mut String) -> Result<()> {
    if text.contains('\0') {
        return Err(SqlState::UNTRANSLATABLE_CHARACTER
            .error("unsupported Unicode escape sequence")
            .with_hint("\\u0000 cannot be converted to text."));
    }
    out.push_str(&serde_json::to_string(text).map_err(invalid)?);
    Ok(())
}

fn write_number(text: &str, out: &mut String) -> Result<()> {
    let fits = |number: &Written| {
        number.digits.len() as i64 + number.exponent <= MAX_DIGITS.0 && -number.exponent <= MAX_DIGITS.1
    };
    let number = Written::read(text).filter(fits);
    let number = number.ok_or_else(|| SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error("value overflows numeric format"))?;
    let is_zero = number.digits.is_empty();
    format_digits(number.negative && !is_zero, &number.digits, (-number.exponent).max(0) as usize, out);
    if !is_zero {
        out.extend(std::iter::repeat_n('0', number.exponent.max(0) as usize));
    }
    Ok(())
}
