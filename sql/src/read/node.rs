//! What scans and searches have in common as a DataFusion plan node.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakewire_table::read::{Counter, Counters, Scan};
use parking_lot::Mutex;

use super::join_keys::JoinKey;
use crate::Result;
use crate::plan::{Execution, QueryPlan};

/// A scan or a search, with its output columns chosen. Shared by all runs of its plan.
pub(crate) trait Read: fmt::Display + Send + Sync {
    fn schema(&self) -> SchemaRef;
    fn partitions(&self) -> usize;
    fn estimated_rows(&self) -> usize;
    fn ranks(&self) -> bool;
    /// The table's column that an output column is, if a join may have rows left out by its values.
    fn table_column(&self, _output: usize) -> Option<usize> {
        None
    }
    fn stream(
        self: Arc<Self>,
        partition: usize,
        run: Arc<Run>,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>>;
}

/// The state of one run of one node.
#[derive(Default)]
pub(crate) struct Run {
    pub counters: Arc<Counters>,
    /// Pruned once, for all partitions.
    pub scan: OnceLock<Result<Arc<Scan>>>,
    /// What the joins above will match.
    pub(super) join_keys: Mutex<Vec<Arc<JoinKey>>>,
    /// The queries that the node ran for itself.
    inner_plans: Mutex<Vec<Arc<dyn ExecutionPlan>>>,
}

impl Run {
    pub async fn inner_query(
        &self,
        query: &QueryPlan,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        /// More than EXPLAIN should show: a long batch runs its corpus again and again.
        const MAX_KEPT: usize = 8;
        let physical = query.physical(&Execution::of(context)).await?;
        let mut kept = self.inner_plans.lock();
        if kept.len() < MAX_KEPT {
            kept.push(physical.clone());
        }
        QueryPlan::run(physical, context.clone())
    }
}

pub(crate) struct ReadNode {
    pub(super) read: Arc<dyn Read>,
    properties: Arc<PlanProperties>,
    pub(super) run: Arc<Run>,
}

impl ReadNode {
    pub fn plan(read: impl Read + 'static) -> Arc<dyn ExecutionPlan> {
        let (columns, partitions) =
            (EquivalenceProperties::new(read.schema()), Partitioning::UnknownPartitioning(read.partitions()));
        let properties = PlanProperties::new(columns, partitions, EmissionType::Incremental, Boundedness::Bounded);
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Arc::new(Self { read: Arc::new(read), properties, run: Arc::default() })
    }

    /// The lines for `EXPLAIN ANALYZE`.
    pub fn report(&self) -> Vec<String> {
        use Counter::*;
        let line = |title: &str, counters: &[(&str, Counter)]| {
            counters.iter().fold(format!("{title}:"), |line, (name, counter)| {
                format!("{line} {name}={}", self.run.counters.get(*counter))
            })
        };
        let mut lines = Vec::new();
        if self.run.scan.get().is_some() {
            let pruned =
                [("pruned_by_partition", FilesPrunedByPartition), ("pruned_by_statistics", FilesPrunedByStatistics)];
            let files = [("total", Files), pruned[0], pruned[1], ("pruned_by_index", FilesPrunedByIndex)];
            let row_groups = [
                ("total", RowGroups),
                ("pruned_by_statistics", RowGroupsPruned),
                ("pruned_by_index", RowGroupsPrunedByIndex),
            ];
            let hidden = usize::from(self.run.counters.get(Lookups) == 0);
            lines.push(line("Files", &files[..files.len() - hidden]));
            lines.push(line("Row groups", &row_groups[..row_groups.len() - hidden]));
        }
        let rows = [("selected", RowsSelected), ("scored", RowsScored), ("reranked", RowsReranked)];
        lines.push(line("Rows", if self.read.ranks() { &rows } else { &rows[..1] }));
        lines
    }

    pub fn inner_plans(&self) -> Vec<Arc<dyn ExecutionPlan>> {
        self.run.inner_plans.lock().clone()
    }
}

impl fmt::Debug for ReadNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.read.fmt(f)
    }
}

impl DisplayAs for ReadNode {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.read.fmt(f)
    }
}

impl ExecutionPlan for ReadNode {
    fn name(&self) -> &str {
        "HudiRead"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion, DataFusionError>,
    ) -> Result<TreeNodeRecursion, DataFusionError> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        Ok(Arc::new(Self { read: self.read.clone(), properties: self.properties.clone(), run: Arc::default() }))
    }

    /// Never exact, or DataFusion would answer `count(*)` from it, once and for all runs.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>, DataFusionError> {
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.read.estimated_rows())),
        ))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream, DataFusionError> {
        let batches = self.read.clone().stream(partition, self.run.clone(), context).map_err(DataFusionError::from);
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}
