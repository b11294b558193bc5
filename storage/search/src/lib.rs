//! Exact nearest-neighbour search that reads a quarter of the bytes.
//!
//! A scan of raw vectors is bound by memory bandwidth. So each *block* of vectors gets 8-bit [`Codes`], and an
//! integer dot product over them gives every row a proven lower bound on its distance. Only rows whose bound can
//! reach the k-th best are read in full.
//!
//! ```text
//! Vectors --build--> Codes --scan_codes--> Collector --> Shortlist --resolve--> Hits
//!    |                                      ^ (one a thread)            ^
//!    +--------------scan_raw----------------+            a few raw rows-+
//! ```
//!
//! The answer is the same, bit for bit, by either path and on every instruction set. The crate starts no threads
//! and does no I/O: the caller hands it blocks.

mod bound;
mod codes;
mod collector;
mod distance;
mod products;
mod search;
mod shortlist;
mod sieve;
mod simd;
mod sketch;
#[cfg(test)]
mod tests;
mod vectors;

pub use codes::Codes;
pub use collector::{Collector, Scan};
pub use distance::Metric;
pub use search::Search;
pub use shortlist::{Hit, RowId, Shortlist};
pub use vectors::{Element, MAX_DIMENSIONS, Rows, Vectors};
