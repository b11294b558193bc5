//! Splits one line of text or CSV into fields.

use lakewire_sql::{CopyFormat, Result};
use memchr::memchr2;

use super::bad_format;

#[derive(Clone, Copy)]
pub struct Quoting {
    pub quote: u8,
    pub escape: u8,
}

pub struct Dialect {
    delimiter: u8,
    null: String,
    pub has_header: bool,
    /// `None` in the text format, which has backslashes instead.
    pub quoting: Option<Quoting>,
}

pub struct Field<'line, 'value> {
    /// `None` for NULL.
    pub value: Option<&'value [u8]>,
    /// What follows the delimiter, if the field ends with one.
    pub rest: Option<&'line [u8]>,
}

impl Dialect {
    pub fn of(format: &CopyFormat) -> Option<Self> {
        let (delimiter, null, has_header, quoting) = match format.clone() {
            CopyFormat::Binary => return None,
            CopyFormat::Text { delimiter, null, header } => (delimiter, null, header, None),
            CopyFormat::Csv { delimiter, null, header, quote, escape } => {
                (delimiter, null, header, Some(Quoting { quote, escape }))
            }
        };
        Some(Self { delimiter, null, has_header, quoting })
    }

    /// Only a field with escapes or quotes is copied, into `scratch`.
    pub fn first_field<'line: 'value, 'value>(
        &self,
        line: &'line [u8],
        scratch: &'value mut Vec<u8>,
    ) -> Result<Field<'line, 'value>> {
        let special = self.quoting.map_or(b'\\', |quoting| quoting.quote);
        scratch.clear();
        let mut copied = 0;
        let end = loop {
            let rest = &line[copied..];
            let plain = memchr2(self.delimiter, special, rest).unwrap_or(rest.len());
            if rest.get(plain) != Some(&special) {
                break copied + plain;
            }
            scratch.extend_from_slice(&rest[..plain]);
            copied += plain + 1;
            copied += match self.quoting {
                Some(quoting) => unquote(&line[copied..], quoting, scratch)?,
                None => unescape(&line[copied..], scratch),
            };
        };
        // The NULL marker is matched as written, so that quoting or escaping it makes it a value.
        let value = if line[..end] == *self.null.as_bytes() {
            None
        } else if copied == 0 {
            Some(&line[..end])
        } else {
            scratch.extend_from_slice(&line[copied..end]);
            Some(&scratch[..])
        };
        Ok(Field { value, rest: line.get(end + 1..) })
    }
}

/// Reads what follows a backslash, and gives its length.
fn unescape(text: &[u8], out: &mut Vec<u8>) -> usize {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        digits.fold((0, 0), |(value, length), digit| ((u32::from(value) * radix + digit) as u8, length + 1))
    };
    let (byte, length) = match text {
        [] => return 0,
        [b'0'..=b'7', ..] => number(text, 8, 3),
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            let (byte, length) = number(&text[1..], 16, 2);
            (byte, 1 + length)
        }
        [b'b', ..] => (0x08, 1),
        [b'f', ..] => (0x0c, 1),
        [b'n', ..] => (b'\n', 1),
        [b'r', ..] => (b'\r', 1),
        [b't', ..] => (b'\t', 1),
        [b'v', ..] => (0x0b, 1),
        [itself, ..] => (*itself, 1),
    };
    out.push(byte);
    length
}

/// Reads what follows an opening quote, and gives its length with the closing quote.
fn unquote(text: &[u8], Quoting { quote, escape }: Quoting, out: &mut Vec<u8>) -> Result<usize> {
    let mut position = 0;
    loop {
        let rest = &text[position..];
        let plain = memchr2(quote, escape, rest).ok_or_else(|| bad_format("unterminated CSV quoted field"))?;
        out.extend_from_slice(&rest[..plain]);
        position += plain + 1;
        match rest[plain..] {
            [first, next, ..] if first == escape && (next == escape || next == quote) => {
                out.push(next);
                position += 1;
            }
            [first, ..] if first == quote => return Ok(position),
            _ => out.push(escape),
        }
    }
}
