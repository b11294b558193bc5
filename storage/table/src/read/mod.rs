//! The one way that rows are read. Every row is a position in an immutable file:
//!
//! ```text
//! snapshot -> prune    drop partitions, files and row groups that cannot match    Scan::new
//!          -> select   the positions that pass the filter                         Scan::select
//!          -> rank     the nearest k among those positions                        Scan::rank
//!          -> fetch    the wanted columns of the winners, last                    Scan::fetch, Scan::read
//! ```

mod counters;
mod fetch;
mod filter;
mod parallel;
mod positions;
mod predicate;
mod rank;
mod scan;

pub use counters::{Counter, Counters};
pub use filter::{Filter, RowTest};
pub use positions::Positions;
pub use predicate::{Comparison, Predicate, Value};
pub use scan::{Scan, ScanRequest};
