//! SQL for lakewire: the dialect, sessions, planning, and the plan node that reads tables.
//!
//! An [`Engine`] gives [`Session`]s. A session parses text into statements, prepares each, and executes it.

mod call;
mod dialect;
mod engine;
mod error;
mod history;
mod memory;
mod plan;
pub mod postgres;
mod read;
mod search;
mod session;
mod storage_errors;
pub mod values;
mod write;

pub use dialect::{CopyFormat, Statement};
pub use engine::{Engine, EngineOptions};
pub use error::{Error, Result, SqlState};
pub use lakewire_catalog::Credential;
pub use session::{Canceller, Notice, Outcome, Prepared, Rows, Session, TransactionStatus};
pub use write::CopyIn;
