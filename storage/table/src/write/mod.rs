//! Every write is a transaction: a snapshot, plus rows staged in files under a pending instant.
//!
//! ```text
//! begin    lock | take an instant, later than all others | unlock
//! insert   rows -> a buffer for each partition -> row groups of new base files
//! commit   sync the files | lock | still pending, same schema? | publish | unlock
//! ```
//!
//! Readers see nothing until the completed instant's file appears. A transaction that is dropped removes its files.

mod buffers;
mod files;
mod transaction;

pub use transaction::Transaction;
