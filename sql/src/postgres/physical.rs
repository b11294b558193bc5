//! DataFusion's physical optimizer, kept from the faults that change answers.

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
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
    StatisticsArgs,
};

pub(super) fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // It matches columns by name, and so moves a filter on `a.id` to `b.id`. The logical optimizer has done its work.
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    // After the rule that records the order which the result must have.
    rules.insert(1, Arc::new(AddFences));
    crate::read::add_join_rules(&mut rules);
    rules
}

#[derive(Debug)]
struct AddFences;

impl PhysicalOptimizerRule for AddFences {
    fn name(&self) -> &str {
        "add_fences"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let protect = |node: Arc<dyn ExecutionPlan>| {
            // A sort that proves needless is dropped together with its limit, so the limit gets a node of its own.
            if let Some(fetch) = node.downcast_ref().and_then(SortExec::fetch) {
                return Ok(Transformed::yes(Arc::new(GlobalLimitExec::new(node, 0, Some(fetch))) as _));
            }
            // A later sort would be moved below an offset, which then skips other rows.
            let skips = node.downcast_ref().is_some_and(|limit: &GlobalLimitExec| limit.skip() > 0);
            Ok(if skips || pads_with_nulls(&*node) {
                Transformed::yes(FenceExec::over(node))
            } else {
                Transformed::no(node)
            })
        };
        Ok(plan.transform_up(protect)?.data)
    }
}

/// A column is held to be constant even after such a node has put NULLs in it, and is then left out of sorts.
fn pads_with_nulls(node: &dyn ExecutionPlan) -> bool {
    let join = (node.downcast_ref().map(|join: &HashJoinExec| *join.join_type()))
        .or_else(|| node.downcast_ref().map(|join: &NestedLoopJoinExec| *join.join_type()))
        .or_else(|| node.downcast_ref().map(SortMergeJoinExec::join_type));
    join.is_some_and(JoinType::is_outer)
        || node.downcast_ref().is_some_and(|groups: &AggregateExec| groups.group_expr().has_grouping_set())
}

/// Passes rows on, but no knowledge about them.
#[derive(Debug)]
struct FenceExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl FenceExec {
    fn over(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let partitions = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let nothing_known = EquivalenceProperties::new(input.schema());
        let properties = PlanProperties::new(nothing_known, partitions, input.pipeline_behavior(), input.boundedness());
        Arc::new(Self { input, properties: Arc::new(properties) })
    }
}

impl DisplayAs for FenceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for FenceExec {
    fn name(&self) -> &str {
        "FenceExec"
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
