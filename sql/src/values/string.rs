//! Character strings, `bytea` and `uuid`.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use lakewire_catalog::SqlType;

use super::{invalid_syntax, is_space};
use crate::{Result, SqlState};

pub fn parse_column(texts: &StringArray, ty: &SqlType) -> Result<ArrayRef> {
    let has_nul = |bytes: &[u8]| memchr::memchr(0, bytes).is_some();
    // The buffer may also hold bytes of no row, so a hit has to be confirmed.
    if has_nul(texts.value_data()) && texts.iter().flatten().any(|text| has_nul(text.as_bytes())) {
        return Err(SqlState::CHARACTER_NOT_IN_REPERTOIRE.error("invalid byte sequence for encoding \"UTF8\": 0x00"));
    }
    let (SqlType::Varchar(Some(length)) | SqlType::Char(length)) = ty else {
        return Ok(Arc::new(texts.clone()));
    };
    let fitted = texts.iter().map(|text| text.map(|text| fit(text, *length, ty)).transpose());
    Ok(Arc::new(fitted.collect::<Result<StringArray>>()?))
}

/// Only blanks may be cut off.
fn fit<'a>(text: &'a str, length: u32, ty: &SqlType) -> Result<&'a str> {
    let end = text.char_indices().nth(length as usize).map_or(text.len(), |(offset, _)| offset);
    let (kept, excess) = text.split_at(end);
    if excess.bytes().any(|byte| byte != b' ') {
        return Err(SqlState::STRING_DATA_RIGHT_TRUNCATION.error(format!("value too long for type {ty}")));
    }
    Ok(if matches!(ty, SqlType::Char(_)) { kept.trim_end_matches(' ') } else { kept })
}

pub fn format_padded(text: &str, length: u32, out: &mut String) {
    out.push_str(text);
    out.extend(std::iter::repeat_n(' ', (length as usize).saturating_sub(text.chars().count())));
}

pub fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return parse_hexadecimal(digits);
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let (byte, tail) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', tail @ ..] => (b'\\', tail),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', tail @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), tail)
            }
            [b'\\', ..] => {
                return Err(SqlState::INVALID_TEXT_REPRESENTATION.error("invalid input syntax for type bytea"));
            }
            [byte, tail @ ..] => (*byte, tail),
        };
        bytes.push(byte);
        rest = tail;
    }
}

fn parse_hexadecimal(digits: &str) -> Result<Vec<u8>> {
    let invalid = |message: String| SqlState::INVALID_PARAMETER_VALUE.error(message);
    let nibble =
        |digit: char| digit.to_digit(16).ok_or_else(|| invalid(format!("invalid hexadecimal digit: \"{digit}\"")));
    let mut bytes = Vec::with_capacity(digits.len() / 2);
    let mut digits = digits.chars();
    while let Some(high) = digits.find(|&digit| !is_space(digit)) {
        let high = nibble(high)?;
        let low = digits.next().ok_or_else(|| invalid("invalid hexadecimal data: odd number of digits".into()))?;
        bytes.push((high << 4 | nibble(low)?) as u8);
    }
    Ok(bytes)
}

pub fn format_bytea(bytes: &[u8], out: &mut String) {
    out.push_str("\\x");
    out.push_str(&hex::encode(bytes));
}

/// PostgreSQL allows braces, and a hyphen after any group of four digits.
pub fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    let digits = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let mut bytes = [0; 16];
    let is_grouped = digits.split('-').all(|group| !group.is_empty() && group.len().is_multiple_of(4));
    match is_grouped && hex::decode_to_slice(digits.replace('-', ""), &mut bytes).is_ok() {
        true => Ok(bytes),
        false => Err(invalid_syntax("uuid", text)),
    }
}

pub fn format_uuid(bytes: &[u8], out: &mut String) {
    let uuid = uuid::Uuid::from_slice(bytes).expect("a uuid column is 16 bytes wide");
    out.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
}
