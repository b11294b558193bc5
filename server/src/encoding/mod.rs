//! Values on the wire. The binary formats are here; the text formats are those of [`lakewire_sql::values`].

mod decode;
mod encode;
mod numeric;
mod reader;
#[cfg(test)]
pub mod tests;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, StringArray, new_null_array};
use lakewire_catalog::SqlType;
use lakewire_sql::values::{MICROS_PER_DAY, parse_column};
use lakewire_sql::{Error, Result, SqlState};

pub use self::decode::{Decoder, decoder};
pub use self::encode::Encoder;
pub use self::reader::Reader;

/// PostgreSQL counts from the year 2000 and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;

const JSONB_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

/// The first value of a column that could not be read.
#[derive(Debug)]
pub struct BadRow {
    pub row: usize,
    pub error: Error,
}

/// A one-row array of type `ty.arrow()`.
pub fn decode_value(value: Option<&[u8]>, format: Format, ty: &SqlType, zone: Tz) -> Result<ArrayRef> {
    match (value, format) {
        (None, _) => Ok(new_null_array(&ty.arrow(), 1)),
        (Some(text), Format::Text) => parse_column(&StringArray::from_iter_values([utf8(text)?]), ty, zone),
        (Some(bytes), Format::Binary) => {
            let mut decoder = decoder(ty, 1, zone);
            decoder.push(bytes)?;
            decoder.finish().map_err(|bad| bad.error)
        }
    }
}

/// Parses a whole column at once, and looks for the row at fault only if that fails.
pub fn parse_texts(texts: &StringArray, ty: &SqlType, zone: Tz) -> Result<ArrayRef, BadRow> {
    parse_column(texts, ty, zone).map_err(|error| {
        let check = |row| parse_column(&texts.slice(row, 1), ty, zone).err().map(|error| BadRow { row, error });
        (0..texts.len()).find_map(check).unwrap_or(BadRow { row: 0, error })
    })
}

/// Text from a client must be UTF-8 with no NUL.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let bad_byte = match str::from_utf8(bytes) {
        Ok(text) if memchr::memchr(0, bytes).is_none() => return Ok(text),
        Ok(_) => 0,
        Err(error) => bytes[error.valid_up_to()],
    };
    let message = format!("invalid byte sequence for encoding \"UTF8\": 0x{bad_byte:02x}");
    Err(SqlState::CHARACTER_NOT_IN_REPERTOIRE.error(message))
}
