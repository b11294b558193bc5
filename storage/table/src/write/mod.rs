//! A transaction stages its changes privately, and takes its instant only when it commits: readers sort log files by
//! instant, so an early one would lose updates.
//!
//! ```text
//! stage     new rows -> memory, or private files if many | old rows -> positions to mask      Stager
//! prepare   lock | recheck against the latest snapshot | take an instant | write the net files   TableLock::prepare
//! publish   the completed instant's file appears | unlock                                     Prepared::publish
//! ```
//!
//! Only a load that is a transaction by itself streams straight into base files, under a pending instant. Its file
//! groups are new, so their order does not matter. Whatever is dropped before it is published removes its files.

mod buffers;
mod commit;
mod files;
mod keyed_scan;
mod net;
mod pending;
mod rows;
mod spill;
mod stager;
mod tidy;

pub use commit::{Prepared, finish_stashed};
pub(crate) use pending::is_abandoned;
pub(crate) use spill::Streamed;
pub use stager::Stager;
