//! Finds the hash joins whose keys a scan can use, and puts their small side first.

use std::sync::Arc;

use arrow::array::Array;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};

use super::ReadNode;
use super::constants::widens_integer;
use super::join_keys::JoinKeysExec;

type Plan = Arc<dyn ExecutionPlan>;

/// A build side with more rows is not small.
const MAX_KEYS: usize = 100_000;
/// So few keys are worth looking up in a table of any size.
const FEW_KEYS: usize = 1024;

pub(crate) fn add_join_rules(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    let selection = rules.iter().position(|rule| rule.name() == "join_selection").expect("DataFusion has this rule");
    rules.insert(selection + 1, Arc::new(JoinRule("build_from_arrays", build_from_array)));
    rules.push(Arc::new(JoinRule("gather_join_keys", gather_keys)));
}

/// A name, and what to put in a hash join's place.
#[derive(Debug)]
struct JoinRule(&'static str, fn(&HashJoinExec) -> Result<Option<Plan>>);

impl PhysicalOptimizerRule for JoinRule {
    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let change = |node: Plan| {
            let changed = node.downcast_ref().map_or(Ok(None), self.1)?;
            Ok(changed.map_or_else(|| Transformed::no(node), Transformed::yes))
        };
        Ok(plan.transform_up(change)?.data)
    }
}

/// DataFusion has no estimate for `unnest` and `generate_series`, and would build from a table beside them.
fn build_from_array(join: &HashJoinExec) -> Result<Option<Plan>> {
    let is_small_beside = |side: &Plan, other: &Plan| -> Result<bool> {
        let Some(rows) = array_rows(side).filter(|rows| *rows <= MAX_KEYS) else { return Ok(false) };
        let statistics = StatisticsContext::new().compute(&**other, &StatisticsArgs::new())?;
        Ok(statistics.num_rows.get_value().is_some_and(|other_rows| rows < *other_rows))
    };
    if !join.null_aware && join.join_type().supports_swap() && is_small_beside(join.right(), join.left())? {
        join.swap_inputs(PartitionMode::CollectLeft).map(Some)
    } else if is_small_beside(join.left(), join.right())? {
        join.builder().with_partition_mode(PartitionMode::CollectLeft).build_exec().map(Some)
    } else {
        Ok(None)
    }
}

/// At most how many rows a plan gives, if they come from constant arrays.
fn array_rows(plan: &Plan) -> Option<usize> {
    let [input] = plan.children()[..] else { return None };
    if !plan.is::<UnnestExec>() {
        return array_rows(input);
    }
    let projection = input.downcast_ref::<ProjectionExec>().filter(|one| one.input().is::<PlaceholderRowExec>())?;
    let length = |expr: &Arc<dyn PhysicalExpr>| match expr.downcast_ref::<Literal>()?.value() {
        ScalarValue::List(list) => Some(list.value(0).len()),
        _ => Some(0),
    };
    projection.expr().iter().try_fold(0, |most, column| Some(length(&column.expr)?.max(most)))
}

fn gather_keys(join: &HashJoinExec) -> Result<Option<Plan>> {
    use JoinType::*;
    // In the others, a probe row without a partner still counts.
    let needs_partner = matches!(join.join_type(), Inner | Left | LeftSemi | RightSemi | LeftAnti | LeftMark)
        && join.null_equality() == NullEquality::NullEqualsNothing
        && !join.null_aware;
    if !needs_partner || join.on().iter().all(|(_, key)| source(join.right(), key).is_none()) {
        return Ok(None);
    }
    // Below a repartition, which ends no output before all its inputs have ended.
    let build = match join.left().downcast_ref::<RepartitionExec>() {
        Some(repartition) => {
            let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
            join.left().clone().replace_children(vec![JoinKeysExec::over(repartition.input().clone())], options)?
        }
        None => JoinKeysExec::over(join.left().clone()),
    };
    join.builder().with_new_children(vec![build, join.right().clone()])?.build_exec().map(Some)
}

/// Connects the joins of a plan that is about to run to their scans.
pub(crate) fn connect_joins(plan: &Plan) {
    plan.children().into_iter().for_each(connect_joins);
    let Some(join) = plan.downcast_ref::<HashJoinExec>() else { return };
    let build = join.left().downcast_ref().map_or(join.left(), RepartitionExec::input);
    let Some(gatherer) = build.downcast_ref::<JoinKeysExec>() else { return };
    for (build_key, probe_key) in join.on() {
        if let Some((scan, column)) = source(join.right(), probe_key) {
            // With keys for much of a table, reading it all is faster than looking each up.
            let max_rows = (scan.read.estimated_rows() / 4).clamp(FEW_KEYS, MAX_KEYS);
            scan.run.join_keys.lock().push(gatherer.gather(build_key.clone(), column, max_rows));
        }
    }
}

/// The scan, and the column of its table, whose values an expression on a plan's rows just repeats. Leaving rows out
/// of that scan removes only the plan's rows with their values, and adds none but with NULL there.
fn source<'a>(plan: &'a Plan, expr: &Arc<dyn PhysicalExpr>) -> Option<(&'a ReadNode, usize)> {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) if widens_integer(&cast.expr().data_type(&plan.schema()).ok()?, cast.cast_type()) => {
            source(plan, cast.expr())
        }
        _ => column_source(plan, expr.downcast_ref::<Column>()?.index()),
    }
}

fn column_source(plan: &Plan, column: usize) -> Option<(&ReadNode, usize)> {
    let before = |projection: Option<&[usize]>| projection.map_or(column, |projection| projection[column]);
    if plan.fetch().is_some() {
        None
    } else if let Some(scan) = plan.downcast_ref::<ReadNode>() {
        Some((scan, scan.read.table_column(column)?))
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        source(projection.input(), &projection.expr()[column].expr)
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        column_source(filter.input(), before(filter.projection().as_deref()))
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let (column, left_columns) = (before(join.projection.as_deref()), join.left().schema().fields().len());
        match join.join_type() {
            JoinType::LeftMark | JoinType::RightMark => None,
            JoinType::RightSemi | JoinType::RightAnti => column_source(join.right(), column),
            _ if column < left_columns => column_source(join.left(), column),
            _ => column_source(join.right(), column - left_columns),
        }
    } else if matches!(plan.name(), "RepartitionExec" | "CooperativeExec" | "FenceExec" | "JoinKeysExec") {
        column_source(plan.children()[0], column)
    } else {
        None
    }
}
