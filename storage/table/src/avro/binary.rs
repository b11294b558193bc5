//! The numbers and byte strings of Avro's binary encoding, and Java's big-endian integers around them.

/// What is wrong with some bytes. The caller knows their file.
pub(crate) type Fault = &'static str;

const CUT: Fault = "a value is cut short";

pub(crate) fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = (value << 1 ^ value >> 63) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// The bytes not yet read.
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..count).ok_or(CUT)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    pub fn java_int(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<i64, Fault> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(CUT)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("a number is too long")
    }

    pub fn int(&mut self) -> Result<i32, Fault> {
        self.long()?.try_into().map_err(|_| "an int is out of range")
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.long()?.try_into().map_err(|_| "a length is negative")?;
        self.take(length)
    }

    pub fn text(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8")
    }

    /// Reads the branch of a union of null and one other type.
    pub fn is_null(&mut self, null_branch: u8) -> Result<bool, Fault> {
        match self.long()? {
            branch @ (0 | 1) => Ok(branch == i64::from(null_branch)),
            _ => Err("a union has no such branch"),
        }
    }

    /// Reads each item of an array or a map. An item must take at least a byte.
    pub fn items(&mut self, mut read: impl FnMut(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                // The size of this run of items.
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| read(self))?;
        }
    }

    pub fn end(&self) -> Result<(), Fault> {
        if self.0.is_empty() { Ok(()) } else { Err("bytes are left over after a record") }
    }
}

/// A big-endian two's complement number of any length.
pub(crate) fn unscaled(bytes: &[u8]) -> Result<i128, Fault> {
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    let number = bytes.iter().try_fold(sign, |number, byte| Some(number.checked_mul(256)? + i128::from(*byte)));
    number.ok_or("a decimal is out of range")
}
