//! Hands the keys of a hash join's small build side to the scan on its probe side, which then reads only their rows.
//!
//! ```text
//! HashJoinExec
//!   JoinKeysExec  ---- keys ----+
//!     a few rows                |
//!   HudiScan  <-----------------+
//! ```
//!
//! A join reads all its build side before it asks for the other, so the scan need not wait. The two are connected for
//! one run only, and a scan that gets no keys reads every row.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

/// The values of one key on one join's build side, for a scan whose column must have one of them.
pub(super) struct JoinKey {
    /// A place among the table's columns.
    pub column: usize,
    key: Arc<dyn PhysicalExpr>,
    /// With more rows than this the scan has no use for them.
    max_rows: usize,
    gathered: Mutex<Gathered>,
}

struct Gathered {
    /// `None` once there are too many.
    values: Option<Vec<ArrayRef>>,
    rows: usize,
    unfinished_partitions: usize,
}

impl JoinKey {
    /// `None` unless all of them are known.
    pub fn values(&self) -> Option<Vec<ArrayRef>> {
        let gathered = self.gathered.lock();
        gathered.values.clone().filter(|_| gathered.unfinished_partitions == 0)
    }

    fn add(&self, batch: &RecordBatch) -> Result<()> {
        let mut gathered = self.gathered.lock();
        gathered.rows += batch.num_rows();
        if gathered.rows > self.max_rows {
            gathered.values = None;
        } else if let Some(values) = &mut gathered.values {
            values.push(self.key.evaluate(batch)?.into_array(batch.num_rows())?);
        }
        Ok(())
    }
}

/// Passes the build side's rows on, and notes their keys.
pub(super) struct JoinKeysExec {
    input: Arc<dyn ExecutionPlan>,
    keys: Mutex<Vec<Arc<JoinKey>>>,
}

impl JoinKeysExec {
    pub fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { input, keys: Mutex::default() })
    }

    /// Must be called before the node runs.
    pub fn gather(&self, key: Arc<dyn PhysicalExpr>, column: usize, max_rows: usize) -> Arc<JoinKey> {
        let unfinished_partitions = self.input.output_partitioning().partition_count();
        let gathered = Mutex::new(Gathered { values: Some(Vec::new()), rows: 0, unfinished_partitions });
        let key = Arc::new(JoinKey { column, key, max_rows, gathered });
        self.keys.lock().push(key.clone());
        key
    }
}

impl fmt::Debug for JoinKeysExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for JoinKeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for JoinKeysExec {
    fn name(&self) -> &str {
        "JoinKeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(inputs.remove(0)))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::over(self.input.clone()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let keys = self.keys.lock().clone();
        let finished = keys.clone();
        let note = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            keys.iter().try_for_each(|key| key.add(&batch)).map(|()| batch)
        };
        let finish = stream::poll_fn(move |_| {
            finished.iter().for_each(|key| key.gathered.lock().unfinished_partitions -= 1);
            Poll::Ready(None)
        });
        let batches = self.input.execute(partition, context)?.map(note).chain(finish).fuse();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
