//! What running a statement gives the protocol layer.

use std::future::poll_fn;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Canceller;
use crate::write::CopyIn;
use crate::{Error, Result};

pub enum Outcome {
    /// With the whole command tag, such as `INSERT 0 3`.
    Done(String),
    Rows(Rows),
    CopyIn(Box<CopyIn>),
    /// `DEALLOCATE`, of all with `None`: prepared statements belong to the protocol layer.
    Deallocate(Option<String>),
}

pub enum Notice {
    Notice(Error),
    Warning(Error),
}

/// A result, computed as it is read.
pub struct Rows {
    pub(super) batches: BoxStream<'static, Result<RecordBatch>>,
    /// `None` for `SELECT n`.
    pub(super) tag: Option<String>,
    compute: Handle,
    cancel: CancellationToken,
    /// `None` for the rows that a statement reads for itself.
    pub(super) canceller: Option<Canceller>,
}

impl Rows {
    pub(crate) fn new(
        batches: BoxStream<'static, Result<RecordBatch>>,
        compute: Handle,
        cancel: CancellationToken,
    ) -> Self {
        Self { batches, tag: None, compute, cancel, canceller: None }
    }

    /// Each column has the Arrow type of its SQL type in `Prepared::columns`.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        // Other statements may have run while this one's portal was suspended.
        if let Some(canceller) = &self.canceller {
            canceller.aim_at(&self.cancel);
        }
        let next = poll_fn(|context| {
            // The work runs here, on the session's thread. Only what DataFusion spawns goes to the shared threads.
            let _spawn_on = self.compute.enter();
            self.batches.poll_next_unpin(context)
        });
        self.cancel.run_until_cancelled(next).await.ok_or_else(Error::cancelled)?.transpose()
    }

    /// The command tag after `sent` rows.
    pub fn tag(&self, sent: usize) -> String {
        self.tag.clone().unwrap_or_else(|| format!("SELECT {sent}"))
    }
}

pub(crate) fn text_rows(lines: Vec<String>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("text", Arc::new(StringArray::from(lines)) as ArrayRef)])?)
}
