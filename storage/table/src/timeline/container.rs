//! The timeline's files are Avro containers of one record.
//!
//! Parsing the schema in a container's header costs more than all the rest of a small commit. So ours have a fixed
//! header, which is written as it is and recognised when read.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::{Reader, Schema};
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Avro has no checksum, so our files carry one in the header, where other readers pass over it.
const CHECKSUM_KEY: &str = "lakewire.crc32";
/// What stands in the checksum's place while it is computed.
const BLANK_CHECKSUM: &str = "00000000";
/// Ends the header and each block. It serves to split large files, so it need not be random here.
const SYNC_MARKER: &[u8; 16] = b"lakewire.instant";

/// Avro's binary encoding. The caller follows the schema.
#[derive(Default)]
pub(super) struct Datum(Vec<u8>);

impl Datum {
    /// Also an int, a count, or the branch of a union.
    pub fn long(&mut self, value: u64) -> &mut Self {
        let mut rest = value << 1;
        while rest >= 0x80 {
            self.0.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.0.push(rest as u8);
        self
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.long(text.len() as u64).0.extend(text.as_bytes());
        self
    }

    pub fn boolean(&mut self, value: bool) -> &mut Self {
        self.0.push(value.into());
        self
    }

    /// The first branch of `["null", X]`.
    pub fn null(&mut self) -> &mut Self {
        self.long(0)
    }

    /// The second branch of `["null", X]`, whose value must follow.
    pub fn some(&mut self) -> &mut Self {
        self.long(1)
    }

    /// An array, or a map if each item starts with its key.
    pub fn items<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        write: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        if items.len() > 0 {
            self.long(items.len() as u64);
        }
        items.fold(self, write).long(0)
    }
}

/// One kind of file that we write.
pub(super) struct Container {
    schema: Schema,
    /// Up to the checksum.
    header: Vec<u8>,
}

impl Container {
    pub fn new(schema: &serde_json::Value) -> Self {
        let mut header = Datum(b"Obj\x01".into());
        header.long(3).string("avro.schema").string(&schema.to_string()).string("avro.codec").string("null");
        header.string(CHECKSUM_KEY).long(BLANK_CHECKSUM.len() as u64);
        Self { schema: Schema::parse(schema.clone()).expect("the schema is valid"), header: header.0 }
    }

    pub fn encode(&self, record: &Datum) -> Vec<u8> {
        let mut file = Datum([&self.header, BLANK_CHECKSUM.as_bytes(), &[0], SYNC_MARKER].concat());
        file.long(1).long(record.0.len() as u64);
        let mut bytes = [&file.0[..], &record.0, SYNC_MARKER].concat();
        let (place, checksum) = checksum(&bytes).expect("the header has the key");
        bytes[place].copy_from_slice(checksum.as_bytes());
        bytes
    }

    /// The record's bytes, if the file is of this kind.
    fn record<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let block = bytes.strip_prefix(&self.header[..])?.get(BLANK_CHECKSUM.len() + 1..)?.strip_prefix(SYNC_MARKER)?;
        let sized = block.strip_suffix(SYNC_MARKER)?.get(1..)?;
        sized.get(sized.iter().position(|byte| *byte < 0x80)? + 1..)
    }
}

/// Reads any writer's file, and those of the `known` kinds quickly.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], path: &str, known: &[&Container]) -> Result<T> {
    if checksum(bytes).is_some_and(|(place, checksum)| bytes[place] != *checksum.as_bytes()) {
        return Err(Error::damaged(path, "its checksum does not match"));
    }
    let decode = || -> Result<T, Box<dyn std::error::Error + Send + Sync>> {
        let record = match known.iter().find_map(|kind| Some((&kind.schema, kind.record(bytes)?))) {
            Some((schema, mut record)) => GenericDatumReader::builder(schema).build()?.read_value(&mut record)?,
            None => Reader::new(bytes)?.next().ok_or("it holds no record")??,
        };
        Ok(serde_json::from_value(record.try_into()?)?)
    };
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err("it is not Avro".into()))
        .map_err(|cause| Error::damaged(path, cause))
}

/// Where a file of ours keeps its checksum, and what that should be.
fn checksum(bytes: &[u8]) -> Option<(Range<usize>, String)> {
    // The length of the value, eight as Avro spells it, follows the key.
    let marker = [CHECKSUM_KEY.as_bytes(), &[16]].concat();
    let start =
        bytes.windows(marker.len()).position(|window| window[0] == marker[0] && window == marker)? + marker.len();
    let end = start + BLANK_CHECKSUM.len();
    let mut hasher = crc32fast::Hasher::new();
    [&bytes[..start], BLANK_CHECKSUM.as_bytes(), bytes.get(end..)?].into_iter().for_each(|part| hasher.update(part));
    Some((start..end, format!("{:08x}", hasher.finalize())))
}
