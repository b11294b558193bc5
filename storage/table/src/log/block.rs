//! One block of rows or deletes, whose content is read when it is asked for.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use roaring::RoaringTreemap;

use super::CONTENT_VERSION;
use super::deletes::{self, Deletes};
use super::schema::ReadSchema;
use super::seal::Seal;
use crate::avro::RowDecoder;
use crate::avro::binary::{Fault, Input};
use crate::cache::Item;
use crate::file::{DataFile, decode_parquet};
use crate::timeline::InstantTime;
use crate::{Error, Result, Storage, Store};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Avro,
    Parquet,
    Deletes,
}

/// The way to a block's bytes. Its ranges but the first are inside the block.
#[derive(Clone)]
pub(super) struct Place {
    pub path: Arc<str>,
    pub in_file: Range<u64>,
    pub schema: Range<usize>,
    pub content: Range<usize>,
    pub seal: Option<Seal>,
}

impl Place {
    /// The whole block, checked. `at_hand` saves the read.
    pub fn read(&self, store: &dyn Store, at_hand: Option<&Bytes>) -> Result<Bytes> {
        let bytes = match at_hand {
            Some(bytes) => bytes.clone(),
            None => {
                let (object, mut bytes) = (store.open(&self.path)?, Vec::new());
                if object.size()? < self.in_file.end {
                    return Err(Error::damaged(&self.path, "it has been cut short"));
                }
                object.read(self.in_file.clone(), &mut bytes)?;
                bytes.into()
            }
        };
        if self.seal.is_some_and(|seal| !seal.holds(&bytes, self.in_file.start)) {
            let cause = format!("the block at byte {} fails its checksum", self.in_file.start);
            return Err(Error::damaged(&self.path, cause));
        }
        Ok(bytes)
    }

    fn rows(&self, kind: Kind, block: &Bytes) -> Result<RecordBatch> {
        if kind == Kind::Parquet {
            return decode_parquet(&self.path, block.slice(self.content.clone()));
        }
        let schema = ReadSchema::of(&block[self.schema.clone()], &self.path)?;
        let mut decoder = RowDecoder::new(&schema.fields);
        let rows = read_records(Input(&block[self.content.clone()]), &mut decoder);
        let rows =
            RecordBatchOptions::new().with_row_count(Some(rows.map_err(|fault| Error::damaged(&self.path, fault))?));
        let columns = decoder.finish(schema.arrow.fields());
        let batch = columns.and_then(|columns| RecordBatch::try_new_with_options(schema.arrow.clone(), columns, &rows));
        batch.map_err(|cause| Error::damaged(&self.path, cause))
    }
}

fn read_records(mut content: Input, decoder: &mut RowDecoder) -> Result<usize, Fault> {
    if !(1..=CONTENT_VERSION).contains(&content.java_int()?) {
        return Err("an Avro block has an unknown version");
    }
    let count = content.java_int()?;
    for _ in 0..count {
        let length = content.java_int()?;
        decoder.read(content.take(length as usize)?)?;
    }
    content.end().map(|()| count as usize)
}

pub(crate) struct Block {
    pub kind: Kind,
    pub instant: InstantTime,
    /// Its rows have only the columns that changed.
    pub is_partial: bool,
    /// The instant of a base file, and where in the block its records' positions in that file are.
    pub(super) positions: Option<(InstantTime, Range<usize>)>,
    pub(super) place: Place,
    /// Of a small file, which was read whole.
    pub(super) bytes: Option<Bytes>,
}

impl Block {
    /// Means this block for ever.
    pub fn name(&self) -> String {
        format!("{}#{}", self.place.path, self.place.in_file.start)
    }

    pub fn path(&self) -> &str {
        &self.place.path
    }

    pub fn open(&self, store: &dyn Store) -> Result<OpenBlock<'_>> {
        Ok(OpenBlock { block: self, bytes: self.place.read(store, self.bytes.as_ref())? })
    }
}

/// A block in memory.
pub(crate) struct OpenBlock<'a> {
    block: &'a Block,
    bytes: Bytes,
}

impl OpenBlock<'_> {
    /// The rows, as a file that goes back to the log when the cache has let go of them.
    pub fn data_file(&self, storage: &Storage) -> Result<DataFile> {
        let (place, kind, name) = (self.block.place.clone(), self.block.kind, Arc::from(self.block.name()));
        let rows = storage.cache.get_or_make(&name, Item::Decoded, || place.rows(kind, &self.bytes))?.num_rows();
        let decoder = move |storage: &Storage| place.rows(kind, &place.read(&*storage.store, None)?);
        Ok(DataFile::encoded(&name, self.block.instant, Some(rows as u64), Arc::new(decoder)))
    }

    pub fn deletes(&self) -> Result<Deletes> {
        deletes::decode(&self.bytes[self.block.place.content.clone()], self.block.path())
    }

    /// Each record's position in the base file of that instant, if the block tells them all.
    pub fn positions_in(&self, base: InstantTime, records: usize) -> Result<Option<Vec<u32>>> {
        let Some((_, text)) = self.block.positions.clone().filter(|(instant, _)| *instant == base) else {
            return Ok(None);
        };
        let damaged = || Error::damaged(self.block.path(), "a block's record positions are not a bitmap of rows");
        let bytes = BASE64_STANDARD.decode(&self.bytes[text]).map_err(|_| damaged())?;
        let bitmap = RoaringTreemap::deserialize_from(bytes.as_slice()).map_err(|_| damaged())?;
        if bitmap.len() != records as u64 {
            return Ok(None);
        }
        bitmap.iter().map(|position| position.try_into().map_err(|_| damaged())).collect::<Result<_>>().map(Some)
    }
}
