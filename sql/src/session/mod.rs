//! One client's conversation: its settings, its transaction block and the statements that it runs.

mod block;
mod environment;
mod functions;
mod outcome;
mod run;
mod settings;
mod state;

pub use block::TransactionStatus;
pub(crate) use block::{isolation_name, parse_isolation};
pub(crate) use environment::Environment;
pub(crate) use outcome::text_rows;
pub use outcome::{Notice, Outcome, Rows};
pub(crate) use settings::{Settings, is_hudi_tuning, is_utf8};
pub use state::{Canceller, Prepared, Session};
