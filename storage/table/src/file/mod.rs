//! Base files: Parquet as Hudi lays it out, with our checksums.

mod checksums;
mod reader;
mod statistics;
mod vectors;
mod writer;

pub(crate) use reader::Footer;
pub(crate) use statistics::Bounds;
pub(crate) use vectors::{VectorChunk, VectorReader};
pub use vectors::{as_vectors, search_element};
pub(crate) use writer::{FileFormat, FileWriter};
