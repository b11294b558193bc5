//! The binary `numeric`: digits in base 10,000. It is turned to and from text, where rounding and limits are decided.

use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use lakewire_sql::Result;

use super::reader::{Reader, malformed_value};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;

pub fn to_text(bytes: &[u8]) -> Result<String> {
    let mut reader = Reader::of_value(bytes);
    let (count, weight, sign, _scale) = (reader.u16()?, reader.u16()? as i16, reader.u16()?, reader.u16()?);
    let mut text = String::from(match sign {
        POSITIVE => "0",
        NEGATIVE => "-0",
        NAN => return Ok("NaN".into()),
        INFINITY => return Ok("Infinity".into()),
        NEGATIVE_INFINITY => return Ok("-Infinity".into()),
        _ => return Err(malformed_value()),
    });
    for _ in 0..count {
        let digit = Some(reader.u16()?).filter(|digit| *digit < 10_000).ok_or_else(malformed_value)?;
        let _ = write!(text, "{digit:04}");
    }
    reader.end()?;
    let _ = write!(text, "e{}", 4 * (i32::from(weight) + 1 - i32::from(count)));
    Ok(text)
}

/// `text` is a numeric as we print it.
pub fn from_text(text: &str, out: &mut BytesMut) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let number = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    let mut digits: Vec<u16> = whole.as_bytes().rchunks(4).rev().map(number).collect();
    let whole_digits = digits.len();
    digits.extend(fraction.as_bytes().chunks(4).map(|chunk| number(chunk) * 10_u16.pow(4 - chunk.len() as u32)));

    let first = digits.iter().position(|&digit| digit != 0).unwrap_or(0);
    let end = digits.iter().rposition(|&digit| digit != 0).map_or(0, |last| last + 1);
    out.put_u16((end - first) as u16);
    out.put_i16(whole_digits as i16 - 1 - first as i16);
    out.put_u16(if unsigned.len() < text.len() { NEGATIVE } else { POSITIVE });
    out.put_u16(fraction.len() as u16);
    digits[first..end].iter().for_each(|&digit| out.put_u16(digit));
}
