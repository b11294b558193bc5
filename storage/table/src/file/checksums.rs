//! A CRC-32 for each 4 KiB of a base file, so that a damaged byte is an error rather than another number.
//!
//! Parquet's page checksums would make us read a whole page to check one vector. Ours stand just before the footer,
//! where no Parquet reader looks. All numbers are little-endian.
//!
//! ```text
//! covered bytes | u32 for each block | u64 covered length | u32 tail CRC | u32 format | magic | Parquet footer
//! ```
//!
//! The tail CRC is of the blocks' CRCs, the covered length and the footer, with its own length and magic.

use std::io::{self, Write};
use std::ops::Range;

use crate::store::{Object, Upload};
use crate::{Error, Result};

const BLOCK: u64 = 4096;
const FORMAT: u32 = 1;
const MAGIC: &[u8; 8] = b"LWCRC32B";
const TRAILER: u64 = 24;
/// Parquet ends in the footer's length and `PAR1`.
const PARQUET_END: u64 = 8;
/// Small enough to stay in the processor's cache between the checksum and the write.
const WRITE_SIZE: usize = 512 << 10;

/// Passes a file's bytes to the store and sums them.
pub(super) struct ChecksumSink {
    upload: Box<dyn Upload>,
    buffer: Vec<u8>,
    sums: Vec<u8>,
    covered: u64,
    holding: bool,
    /// What the store said; Parquet's writer would pass on only its text.
    pub failure: Option<Error>,
}

impl ChecksumSink {
    pub fn new(upload: Box<dyn Upload>) -> Self {
        Self { upload, buffer: Vec::new(), sums: Vec::new(), covered: 0, holding: false, failure: None }
    }

    /// Keeps back all that follows, which must include the whole footer.
    pub fn hold(&mut self) {
        self.holding = true;
    }

    fn send(&mut self, length: usize) -> Result<()> {
        if length == 0 {
            return Ok(());
        }
        let bytes = &self.buffer[..length];
        self.sums.extend(bytes.chunks(BLOCK as usize).flat_map(|block| crc32fast::hash(block).to_le_bytes()));
        self.upload.append(bytes)?;
        self.covered += length as u64;
        self.buffer.drain(..length);
        Ok(())
    }

    fn send_whole_blocks(&mut self) -> Result<()> {
        self.send(self.buffer.len() - self.buffer.len() % BLOCK as usize)
    }

    /// Frees the buffer, as the next row group may be a long time coming.
    pub fn rest(&mut self) -> Result<()> {
        self.send_whole_blocks().map(|()| self.buffer.shrink_to_fit())
    }

    /// Makes the file durable and returns its size.
    pub fn finish(&mut self) -> Result<u64> {
        let footer_length = footer_length(&self.buffer[self.buffer.len() - PARQUET_END as usize..]);
        self.send(self.buffer.len() - footer_length as usize)?;
        let mut tail = std::mem::take(&mut self.sums);
        tail.extend(self.covered.to_le_bytes());
        let tail_sum = tail_sum(&tail, &self.buffer);
        tail.extend([&tail_sum.to_le_bytes()[..], &FORMAT.to_le_bytes(), MAGIC, &self.buffer].concat());
        self.upload.append(&tail)?;
        self.upload.finish()?;
        Ok(self.covered + tail.len() as u64)
    }
}

impl Write for ChecksumSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= WRITE_SIZE
            && !self.holding
            && let Err(failure) = self.send_whole_blocks()
        {
            self.failure = Some(failure);
            return Err(io::Error::other("the store failed"));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn footer_length(parquet_end: &[u8]) -> u64 {
    u64::from(u32_at(parquet_end, 0)) + PARQUET_END
}

fn u32_at(bytes: &[u8], start: usize) -> u32 {
    u32::from_le_bytes(bytes[start..start + 4].try_into().expect("four bytes"))
}

fn tail_sum(sums_and_length: &[u8], footer: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(sums_and_length);
    hasher.update(footer);
    hasher.finalize()
}

/// A file's checksums. Another engine's file has none, and nothing of it is covered.
pub(super) struct Checksums {
    sums: Vec<u32>,
    covered: u64,
    pub file_size: u64,
}

impl Checksums {
    /// Also checks the footer.
    pub fn load(object: &dyn Object, path: &str) -> Result<Self> {
        let file_size = object.size()?;
        let read_before = |end: u64, length: u64| {
            let start =
                end.checked_sub(length).ok_or_else(|| Error::damaged(path, "it has no whole Parquet footer"))?;
            let mut bytes = Vec::new();
            object.read(start..end, &mut bytes).map(|()| bytes)
        };
        let parquet_end = read_before(file_size, PARQUET_END)?;
        if !parquet_end.ends_with(b"PAR1") {
            return Err(Error::damaged(path, "it does not end as a Parquet file does"));
        }
        let footer = read_before(file_size, footer_length(&parquet_end))?;
        let footer_start = file_size - footer.len() as u64;
        let trailer = read_before(footer_start, TRAILER.min(footer_start))?;
        if trailer.len() < TRAILER as usize || !trailer.ends_with(MAGIC) {
            return Ok(Self { sums: Vec::new(), covered: 0, file_size });
        }
        if u32_at(&trailer, 12) != FORMAT {
            return Err(Error::Unsupported(format!("checksum format {} of file \"{path}\"", u32_at(&trailer, 12))));
        }
        let covered = u64::from_le_bytes(trailer[..8].try_into().expect("eight bytes"));
        let sums_length = covered.div_ceil(BLOCK) * 4;
        let summed = read_before(footer_start - TRAILER + 8, sums_length + 8)?;
        if tail_sum(&summed, &footer) != u32_at(&trailer, 8) || covered + sums_length + TRAILER != footer_start {
            return Err(Error::damaged(path, "the checksum of its footer does not match"));
        }
        let sums = (0..sums_length as usize).step_by(4).map(|start| u32_at(&summed, start)).collect();
        Ok(Self { sums, covered, file_size })
    }

    pub fn is_empty(&self) -> bool {
        self.sums.is_empty()
    }

    pub fn size(&self) -> usize {
        size_of_val(self.sums.as_slice())
    }

    /// Reads and checks the blocks that hold `range`. Returns where in the buffer the range is.
    pub fn read(
        &self,
        object: &dyn Object,
        path: &str,
        range: Range<u64>,
        buffer: &mut Vec<u8>,
    ) -> Result<Range<usize>> {
        if range.start > range.end || range.end > self.file_size {
            return Err(Error::damaged(path, "its footer points outside it"));
        }
        if range.end > self.covered {
            return object.read(range, buffer).map(|()| 0..buffer.len());
        }
        let start = range.start - range.start % BLOCK;
        object.read(start..range.end.next_multiple_of(BLOCK).min(self.covered), buffer)?;
        let mut blocks = buffer.chunks(BLOCK as usize).zip(&self.sums[(start / BLOCK) as usize..]);
        match blocks.position(|(block, sum)| crc32fast::hash(block) != *sum) {
            Some(bad) => {
                let offset = start + bad as u64 * BLOCK;
                Err(Error::damaged(path, format!("the checksum of the block at byte {offset} does not match")))
            }
            None => Ok((range.start - start) as usize..(range.end - start) as usize),
        }
    }
}
