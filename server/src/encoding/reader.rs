//! Reads big-endian fields from bytes that a client sent, and so may end anywhere.

use lakewire_sql::{Error, Result, SqlState};

use super::utf8;

pub struct Reader<'a> {
    rest: &'a [u8],
    malformed: fn() -> Error,
}

impl<'a> Reader<'a> {
    pub fn of_message(body: &'a [u8]) -> Self {
        Self { rest: body, malformed: || SqlState::PROTOCOL_VIOLATION.error("invalid message format") }
    }

    pub fn of_value(value: &'a [u8]) -> Self {
        Self { rest: value, malformed: malformed_value }
    }

    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(self.malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("the length was just checked"))
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// Text that ends with a NUL.
    pub fn string(&mut self) -> Result<&'a str> {
        let length = memchr::memchr(0, self.rest).ok_or_else(self.malformed)?;
        utf8(&self.bytes(length + 1)?[..length])
    }

    /// Bytes after their length, which is -1 for NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.i32()? {
            -1 => Ok(None),
            length => self.bytes(length as u32 as usize).map(Some),
        }
    }

    /// Items after their 16-bit count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    pub fn end(self) -> Result<()> {
        self.rest.is_empty().then_some(()).ok_or_else(self.malformed)
    }
}

pub fn malformed_value() -> Error {
    SqlState::INVALID_BINARY_REPRESENTATION.error("incorrect binary data format")
}
