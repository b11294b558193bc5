//! Log files.
#![allow(unused)]
use crate::{HudiColumn, InstantTime, Result, Store};
use arrow::array::{ArrayRef, StringArray};
pub(crate) struct LogWriter;
impl LogWriter {
    pub fn create(_: &dyn Store, _: &str, _: &str, _: &[HudiColumn], _: InstantTime, _: Option<InstantTime>) -> Result<Self> { Err(crate::Error::Unsupported("writing a log file".into())) }
    pub fn write_rows(&mut self, _: &[ArrayRef], _: Option<&[u32]>) -> Result<()> { Ok(()) }
    pub fn write_deletes(&mut self, _: &str, _: &StringArray, _: Option<&[u32]>) -> Result<()> { Ok(()) }
    pub fn finish(self) -> Result<u64> { Ok(0) }
}
