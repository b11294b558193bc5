//! Hudi's log files: blocks of rows, of deleted keys and of commands, one after another.
//!
//! ```text
//! #HUDI#  length  version  type  headers  content length  content  footers  length + 6
//! ```
//!
//! The format has no checksum, and stock readers throw on a header that they do not know. So each block that we write
//! ends the Avro schema in its header with a property, the seal, which Avro passes over:
//!
//! ```text
//! {"type":"record", ... ,"lakewire.seal":"1 last 0badf00d"}
//! ```
//!
//! It has the seal's version; `last`, or `more` if another block follows, which shows a file cut between blocks; and
//! the CRC-32 of the whole block but for these eight digits, started from the low 32 bits of the block's offset.

mod block;
mod deletes;
mod reader;
mod schema;
mod seal;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

pub(crate) use block::{Block, Kind, OpenBlock};
pub(crate) use deletes::Ordinal;
pub(crate) use reader::read_blocks;
pub(crate) use writer::LogWriter;

const MAGIC: &[u8; 6] = b"#HUDI#";
const FORMAT_VERSION: u32 = 1;
/// Of the content of Avro and delete blocks.
const CONTENT_VERSION: u32 = 3;

mod block_type {
    pub const COMMAND: u32 = 0;
    pub const DELETE: u32 = 1;
    pub const AVRO: u32 = 3;
    pub const HFILE: u32 = 4;
    pub const PARQUET: u32 = 5;
    pub const CDC: u32 = 6;
}

mod header {
    pub const INSTANT: usize = 0;
    pub const TARGET_INSTANT: usize = 1;
    pub const SCHEMA: usize = 2;
    pub const COMMAND_TYPE: usize = 3;
    pub const COMPACTED_INSTANTS: usize = 4;
    pub const POSITIONS: usize = 5;
    pub const IS_PARTIAL: usize = 7;
    pub const BASE_INSTANT: usize = 8;
    pub const COUNT: usize = 9;
}
