//! A query's logical plan, and its physical plan where one can serve every run.
//!
//! Our own plan node reads its parameters when it runs, so a search or a filtered scan is planned once. DataFusion's
//! nodes need constants, so a query with a parameter or `now()` anywhere else is optimised again for each run.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::Execution;
use super::interrupt::interruptible;
use crate::{Error, Result};

/// The plans that a statement has run, for `EXPLAIN ANALYZE`.
pub(crate) type PlanLog = Arc<Mutex<Vec<Arc<dyn ExecutionPlan>>>>;

pub(crate) struct QueryPlan {
    logical: LogicalPlan,
    state: Arc<SessionState>,
    /// Decided at the first run.
    reusable: OnceLock<Option<Arc<dyn ExecutionPlan>>>,
}

impl QueryPlan {
    pub fn new(logical: LogicalPlan, state: &Arc<SessionState>) -> Arc<Self> {
        Arc::new(Self { logical, state: state.clone(), reusable: OnceLock::new() })
    }

    /// Nothing happens until the stream is read.
    pub fn stream(self: &Arc<Self>, context: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
        self.logged_stream(context, None)
    }

    pub fn logged_stream(
        self: &Arc<Self>,
        context: Arc<TaskContext>,
        log: Option<PlanLog>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let plan = self.clone();
        let start = async move {
            let physical = plan.physical(&Execution::of(&context)).await?;
            log.inspect(|log| log.lock().push(physical.clone()));
            Self::run(physical, context)
        };
        start.try_flatten_stream().boxed()
    }

    pub fn run(
        physical: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        crate::read::connect_joins(&physical);
        Ok(execute_stream(physical, context)?.map_err(Error::from).boxed())
    }

    /// A plan for one run.
    pub async fn physical(&self, execution: &Execution) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(interruptible(self.optimized(execution).await?, &execution.cancel)?)
    }

    async fn optimized(&self, execution: &Execution) -> Result<Arc<dyn ExecutionPlan>> {
        if self.reusable.get().is_none() {
            // Planning fails if a parameter is left in one of DataFusion's nodes. Any other fault shows again below.
            let generic =
                if self.may_be_reused()? { self.state.create_physical_plan(&self.logical).await.ok() } else { None };
            self.reusable.get_or_init(|| generic);
        }
        if let Some(Some(reusable)) = self.reusable.get() {
            return Ok(reset_plan_states(reusable.clone())?);
        }
        let bound = self.logical.clone().transform_up_with_subqueries(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(execution.bind(expr)?.update_data(|expr| name.restore(expr)))
            })
        })?;
        if !any_expr(&bound.data, is_stable)? {
            return Ok(self.state.create_physical_plan(&bound.data).await?);
        }
        let mut state = SessionState::clone(&self.state);
        state.execution_props_mut().query_execution_start_time = Some(execution.started);
        Ok(state.create_physical_plan(&bound.data).await?)
    }

    /// Runs of subqueries and recursive queries would share state through their plan.
    fn may_be_reused(&self) -> Result<bool> {
        let is_recursive = self.logical.exists(|node| Ok(matches!(node, LogicalPlan::RecursiveQuery(_))))?;
        Ok(!is_recursive && !any_expr(&self.logical, |expr| is_stable(expr) || is_subquery(expr))?)
    }
}

/// Constant within a statement, like `now()`.
pub(super) fn is_stable(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable)
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_)
            | Expr::OuterReferenceColumn(..)
    )
}

/// Whether an expression needs more than the row at hand.
pub(crate) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_subquery(part))).unwrap_or(true)
}

/// Whether any part of any expression in a plan passes the test.
fn any_expr(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let stop_if = |found| if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    let search = |node: &LogicalPlan| node.apply_expressions(|expr| expr.exists(|part| Ok(test(part))).map(stop_if));
    Ok(plan.apply_with_subqueries(search)? == TreeNodeRecursion::Stop)
}
