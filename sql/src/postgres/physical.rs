//! DataFusion's physical optimizer, less two faults that change answers.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
    StatisticsArgs,
};

pub(super) fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // It matches columns by name, and so moves a filter on `a.id` to `b.id`. The logical optimizer has done its work.
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    rules.insert(0, Arc::new(MarkNullPadding));
    rules
}

/// DataFusion holds a column to be constant even after an outer join or a grouping set has put NULLs in it, and then
/// leaves it out of sorts. So such a node is covered by one that promises nothing about its rows.
#[derive(Debug)]
struct MarkNullPadding;

impl PhysicalOptimizerRule for MarkNullPadding {
    fn name(&self) -> &str {
        "mark_null_padding"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let mark = |node: Arc<dyn ExecutionPlan>| match pads_with_nulls(&*node) {
            true => Ok(Transformed::yes(NullPaddedExec::over(node))),
            false => Ok(Transformed::no(node)),
        };
        Ok(plan.transform_up(mark)?.data)
    }
}

fn pads_with_nulls(node: &dyn ExecutionPlan) -> bool {
    let join = (node.downcast_ref().map(|join: &HashJoinExec| *join.join_type()))
        .or_else(|| node.downcast_ref().map(|join: &NestedLoopJoinExec| *join.join_type()))
        .or_else(|| node.downcast_ref().map(SortMergeJoinExec::join_type));
    join.is_some_and(JoinType::is_outer)
        || node.downcast_ref().is_some_and(|groups: &AggregateExec| groups.group_expr().has_grouping_set())
}

#[derive(Debug)]
struct NullPaddedExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl NullPaddedExec {
    fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let partitions = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let nothing_known = EquivalenceProperties::new(input.schema());
        let properties = PlanProperties::new(nothing_known, partitions, input.pipeline_behavior(), input.boundedness());
        Arc::new(Self { input, properties: Arc::new(properties) })
    }
}

impl DisplayAs for NullPaddedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for NullPaddedExec {
    fn name(&self) -> &str {
        "NullPaddedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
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

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
