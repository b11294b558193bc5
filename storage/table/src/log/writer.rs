//! Writes one log file, a block at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use base64::prelude::{BASE64_STANDARD, Engine};
use roaring::RoaringTreemap;

use super::schema::WriteSchema;
use super::seal::Seal;
use super::{CONTENT_VERSION, FORMAT_VERSION, MAGIC, block_type, deletes, header};
use crate::avro::RowEncoder;
use crate::store::Upload;
use crate::timeline::InstantTime;
use crate::{Error, HudiColumn, Result, Store};

pub(crate) struct LogWriter {
    upload: Box<dyn Upload>,
    schema: Arc<WriteSchema>,
    instant: InstantTime,
    base_instant: Option<InstantTime>,
    /// The newest block and the end of its schema. It cannot be sealed until we know whether it is the last.
    held: Option<(Vec<u8>, usize)>,
    written: u64,
}

impl LogWriter {
    /// `base_instant` is that of the base file to which positions refer.
    pub fn create(
        store: &dyn Store,
        path: &str,
        table_name: &str,
        own_columns: &[HudiColumn],
        instant: InstantTime,
        base_instant: Option<InstantTime>,
    ) -> Result<Self> {
        let schema = WriteSchema::of(table_name, own_columns, path)?;
        Ok(Self { upload: store.upload(path)?, schema, instant, base_instant, held: None, written: 0 })
    }

    /// `columns` are Hudi's meta columns and then the table's own. `base_positions` ascend, one for each row.
    pub fn write_rows(&mut self, columns: &[ArrayRef], base_positions: Option<&[u32]>) -> Result<()> {
        let schema = self.schema.clone();
        let (encoder, rows) = (RowEncoder::new(&schema.fields, columns)?, columns[0].len());
        self.write_block(block_type::AVRO, rows, base_positions, |out| {
            out.extend((rows as u32).to_be_bytes());
            (0..rows).for_each(|row| with_length::<4>(out, |out| encoder.put(row, out)));
        })
    }

    /// The deletes take effect whatever the rows' ordering values.
    pub fn write_deletes(&mut self, partition: &str, keys: &StringArray, base_positions: Option<&[u32]>) -> Result<()> {
        if keys.null_count() > 0 {
            return Err(Error::Invalid("a row with no record key cannot be deleted by a log file".into()));
        }
        self.write_block(block_type::DELETE, keys.len(), base_positions, |out| {
            with_length::<4>(out, |out| deletes::encode(partition, keys, out));
        })
    }

    /// Makes the file durable. Returns its size.
    pub fn finish(mut self) -> Result<u64> {
        if self.held.is_none() {
            // A file with no block could not be told from one that was cut.
            self.write_deletes("", &StringArray::new_null(0), None)?;
        }
        self.release(true)?;
        self.upload.finish()?;
        Ok(self.written)
    }

    fn write_block(
        &mut self,
        block_type: u32,
        records: usize,
        base_positions: Option<&[u32]>,
        put_content: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let mut headers = vec![(header::INSTANT, self.instant.to_string())];
        if let Some((positions, base_instant)) = base_positions.zip(self.base_instant).filter(|_| records > 0) {
            headers.push((header::POSITIONS, encode_positions(positions, records)?));
            headers.push((header::BASE_INSTANT, base_instant.to_string()));
        }
        self.release(false)?;
        let (mut block, mut schema_end) = (Vec::with_capacity(self.schema.text.len() + 1024), 0);
        block.extend(MAGIC);
        with_length::<8>(&mut block, |out| {
            out.extend([FORMAT_VERSION, block_type, headers.len() as u32 + 1].map(u32::to_be_bytes).as_flattened());
            for (key, value) in
                headers.iter().map(|(key, value)| (*key, value)).chain([(header::SCHEMA, &self.schema.text)])
            {
                out.extend((key as u32).to_be_bytes());
                with_length::<4>(out, |out| out.extend_from_slice(value.as_bytes()));
            }
            schema_end = out.len();
            with_length::<8>(out, |out| {
                out.extend(CONTENT_VERSION.to_be_bytes());
                put_content(out);
            });
            let footers = 0u32;
            out.extend(footers.to_be_bytes());
            out.extend((out.len() as u64).to_be_bytes());
        });
        if i32::try_from(block.len()).is_err() {
            return Err(Error::Invalid("a block of a log file cannot pass 2 GB".into()));
        }
        self.held = Some((block, schema_end));
        Ok(())
    }

    fn release(&mut self, is_last: bool) -> Result<()> {
        let Some((mut block, end)) = self.held.take() else { return Ok(()) };
        Seal { end, is_last }.fill(&mut block, self.written);
        self.written += block.len() as u64;
        self.upload.append(&block)
    }
}

/// Puts the length of what `put` adds before it, in `N` bytes.
fn with_length<const N: usize>(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + N;
    out.resize(start, 0);
    put(out);
    let length = ((out.len() - start) as u64).to_be_bytes();
    out[start - N..start].copy_from_slice(&length[8 - N..]);
}

fn encode_positions(positions: &[u32], records: usize) -> Result<String> {
    let bitmap = RoaringTreemap::from_sorted_iter(positions.iter().copied().map(u64::from)).ok();
    let bitmap = bitmap.filter(|_| positions.len() == records);
    let bitmap =
        bitmap.ok_or_else(|| Error::Invalid("a log block needs one position for each row, ascending".into()))?;
    let mut bytes = Vec::with_capacity(bitmap.serialized_size());
    bitmap.serialize_into(&mut bytes).expect("a vector takes any bytes");
    Ok(BASE64_STANDARD.encode(bytes))
}
