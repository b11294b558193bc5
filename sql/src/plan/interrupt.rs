//! Lets a cancel request stop a join. A plan stops where it yields, which it does only as it reads batches, and a
//! join can pair one batch with millions of rows.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use tokio_util::sync::CancellationToken;

use crate::Error;

type Plan = Arc<dyn ExecutionPlan>;

/// A join's condition checks the token, and a join of every pair of rows yields between the batches that it gives.
pub(super) fn interruptible(plan: Plan, cancel: &CancellationToken) -> Result<Plan> {
    let checked = |filter: &JoinFilter| {
        let condition = Arc::new(Checked { condition: filter.expression().clone(), cancel: cancel.clone() });
        JoinFilter::new(condition, filter.column_indices().to_vec(), filter.schema().clone())
    };
    let yielding = |join: Plan| Arc::new(CooperativeExec::new(join)) as Plan;
    let change = |node: Plan| {
        Ok(Transformed::yes(if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            yielding(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(join.filter().map(checked)).build()?))
        } else if let Some(join) = node.downcast_ref::<HashJoinExec>()
            && let Some(filter) = join.filter()
        {
            join.builder().with_filter(Some(checked(filter))).build_exec()?
        } else if node.is::<CrossJoinExec>() {
            yielding(node)
        } else {
            return Ok(Transformed::no(node));
        }))
    };
    Ok(plan.transform_up(change)?.data)
}

#[derive(Debug)]
struct Checked {
    condition: Arc<dyn PhysicalExpr>,
    cancel: CancellationToken,
}

impl PartialEq for Checked {
    fn eq(&self, other: &Self) -> bool {
        self.condition.eq(&other.condition)
    }
}

impl Eq for Checked {}

impl Hash for Checked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.condition.hash(state);
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.condition.fmt(f)
    }
}

impl PhysicalExpr for Checked {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.condition.return_field(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        if self.cancel.is_cancelled() { Err(Error::cancelled().into()) } else { self.condition.evaluate(batch) }
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.condition]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { condition: children.remove(0), cancel: self.cancel.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.condition.fmt_sql(f)
    }
}
