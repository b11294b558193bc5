//! The binary format: a header, rows of a field count and length-prefixed values, and a count of -1.

use std::mem;

use lakewire_sql::Result;

use super::{BATCH_BYTES, CopyReader, Sink, Target, bad_format, check_row_size};
use crate::encoding::{Decoder, Reader, decoder};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
const HEADER_BYTES: usize = SIGNATURE.len() + 8;
const TRAILER: i16 = -1;

#[derive(PartialEq)]
enum Stage {
    Header,
    Rows,
    Ended,
}

pub struct BinaryReader {
    target: Target,
    stage: Stage,
    /// The start of a header or row whose end has not arrived.
    partial: Vec<u8>,
    decoders: Vec<Box<dyn Decoder>>,
    /// Rows in earlier batches.
    rows_before: u64,
    rows: usize,
    bytes: usize,
    batch_rows: usize,
}

impl BinaryReader {
    pub fn new(target: Target) -> Self {
        let batch_rows = target.batch_rows();
        let (stage, partial, decoders) = (Stage::Header, Vec::new(), Vec::new());
        Self { target, stage, partial, decoders, rows_before: 0, rows: 0, bytes: 0, batch_rows }
    }

    fn line(&self) -> u64 {
        self.rows_before + self.rows as u64 + 1
    }

    /// The length of the header or row that `bytes` begins with. If it is cut short, a length beyond `bytes` that it
    /// has at least.
    fn measure(&self, bytes: &[u8]) -> Result<usize> {
        let length = match self.stage {
            Stage::Header => measure_header(bytes),
            Stage::Rows => measure_row(bytes, self.target.columns.len()),
            Stage::Ended => Err(bad_format("received copy data after EOF marker")),
        };
        length.map_err(|error| self.target.at_line(self.line(), error))
    }

    /// Takes a whole header or row.
    fn consume(&mut self, bytes: &[u8], sink: &mut Sink) -> Result<()> {
        if self.stage == Stage::Header {
            self.stage = Stage::Rows;
            return Ok(());
        }
        if bytes == TRAILER.to_be_bytes() {
            self.stage = Stage::Ended;
            return Ok(());
        }
        if self.rows == 0 {
            let columns = self.target.columns.iter();
            self.decoders =
                columns.map(|column| decoder(&column.data_type, self.batch_rows, self.target.zone)).collect();
        }
        let line = self.line();
        let mut fields = Reader::of_value(&bytes[2..]);
        for (column, decoder) in self.decoders.iter_mut().enumerate() {
            decoder.push_option(fields.value()?).map_err(|error| self.target.at_column(line, column, error))?;
        }
        self.rows += 1;
        self.bytes += bytes.len();
        if self.rows == self.batch_rows || self.bytes >= BATCH_BYTES { self.flush(sink) } else { Ok(()) }
    }

    fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let columns = self.decoders.drain(..).map(Decoder::finish);
        let batch = self.target.batch(columns, |row| self.rows_before + row as u64 + 1)?;
        self.rows_before += mem::take(&mut self.rows) as u64;
        self.bytes = 0;
        sink(batch)
    }
}

impl CopyReader for BinaryReader {
    fn read(&mut self, mut piece: &[u8], sink: &mut Sink) -> Result<()> {
        while !self.partial.is_empty() {
            let missing = self.measure(&self.partial)? - self.partial.len();
            if missing == 0 {
                let whole = mem::take(&mut self.partial);
                self.consume(&whole, sink)?;
            } else if let Some(more) = piece.split_off(..missing) {
                self.partial.extend_from_slice(more);
            } else {
                break;
            }
        }
        while self.partial.is_empty()
            && !piece.is_empty()
            && let Some(whole) = piece.split_off(..self.measure(piece)?)
        {
            self.consume(whole, sink)?;
        }
        self.partial.extend_from_slice(piece);
        Ok(())
    }

    fn finish(&mut self, sink: &mut Sink) -> Result<()> {
        // PostgreSQL does not insist on the trailer.
        let fault = match self.stage {
            Stage::Header => "COPY file signature not recognized",
            _ if !self.partial.is_empty() => "unexpected EOF in COPY data",
            _ => return self.flush(sink),
        };
        Err(self.target.at_line(self.line(), bad_format(fault)))
    }
}

fn measure_header(bytes: &[u8]) -> Result<usize> {
    let Some(header) = bytes.get(..HEADER_BYTES) else { return Ok(HEADER_BYTES) };
    let fields = header.strip_prefix(SIGNATURE).ok_or_else(|| bad_format("COPY file signature not recognized"))?;
    let mut fields = Reader::of_value(fields);
    let (flags, extension) = (fields.u32()?, fields.u32()? as usize);
    if flags >> 16 != 0 {
        return Err(bad_format("unrecognized critical flags in COPY file header"));
    }
    check_row_size(extension).map_err(|_| bad_format("invalid COPY file header (wrong length)"))?;
    Ok(HEADER_BYTES + extension)
}

fn measure_row(bytes: &[u8], columns: usize) -> Result<usize> {
    let mut end = 2;
    let count = match bytes.first_chunk().map(|count| i16::from_be_bytes(*count)) {
        None | Some(TRAILER) => return Ok(end),
        Some(count) => count,
    };
    if count as usize != columns {
        return Err(bad_format(format!("row field count is {count}, expected {columns}")));
    }
    for _ in 0..columns {
        let Some(length) = bytes.get(end..).and_then(<[u8]>::first_chunk) else { return Ok(end + 4) };
        end += 4 + match i32::from_be_bytes(*length) {
            -1 => 0,
            length => usize::try_from(length).map_err(|_| bad_format("invalid field size"))?,
        };
        check_row_size(end)?;
    }
    Ok(end)
}
