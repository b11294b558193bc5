//! Data files: Parquet as Hudi lays it out, with our checksums, and rows that are read as if they were such a file.

mod checksums;
mod data_file;
mod declared;
mod footer;
mod parquet;
mod statistics;
mod vectors;
mod writer;

pub use data_file::DataFile;
pub(crate) use footer::Footer;
pub(crate) use parquet::decode_parquet;
pub(crate) use statistics::Bounds;
pub(crate) use vectors::{VectorChunk, VectorReader, to_bytes as vector_bytes};
pub use vectors::{as_vectors, search_element};
pub(crate) use writer::{FileFormat, FileWriter};
