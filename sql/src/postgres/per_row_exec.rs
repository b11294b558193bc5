//! Executes the node that `per_row` plans.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, collect,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::TryStreamExt;

use super::inspect::{any_expr, is_volatile};
use super::per_row::PerRow;

/// DataFusion's physical planner, taught our node.
#[derive(Debug)]
pub(super) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]).create_physical_plan(plan, session).await
    }
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(per_row) = node.as_any().downcast_ref::<PerRow>() else { return Ok(None) };
        let state = session.as_any().downcast_ref::<SessionState>();
        let arguments = (per_row.arguments.iter())
            .map(|argument| planner.create_physical_expr(argument, logical_inputs[0].schema(), session, context));
        let fields =
            inputs[0].schema().fields().iter().chain(node.schema().fields().last()).cloned().collect::<Vec<_>>();
        let runner = Runner {
            state: state.ok_or_else(|| internal_datafusion_err!("a subquery needs a session state"))?.clone(),
            subquery: per_row.subquery.clone(),
            volatile: any_expr(&per_row.subquery, is_volatile)?,
            references: per_row.references.clone(),
            arguments: arguments.collect::<Result<_>>()?,
            schema: Arc::new(Schema::new(fields)),
        };
        Ok(Some(PerRowExec::over(inputs[0].clone(), Arc::new(runner))?))
    }
}

#[derive(Debug)]
struct Runner {
    state: SessionState,
    subquery: Arc<LogicalPlan>,
    volatile: bool,
    references: Vec<Column>,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
}

impl Runner {
    async fn extend(self: Arc<Self>, batch: RecordBatch, context: Arc<TaskContext>) -> Result<RecordBatch> {
        if batch.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let arguments = self.arguments.iter().map(|argument| argument.evaluate(&batch)?.into_array(batch.num_rows()));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;

        let mut known = HashMap::<Vec<ScalarValue>, ScalarValue>::new();
        let mut values = Vec::new();
        for row in 0..batch.num_rows() {
            let key =
                arguments.iter().map(|array| ScalarValue::try_from_array(array, row)).collect::<Result<Vec<_>>>()?;
            if self.volatile || !known.contains_key(&key) {
                known.insert(key.clone(), self.run(&key, context.clone()).await?);
                // Planning never waits, and the statement must stay open to a cancel.
                tokio::task::yield_now().await;
            }
            values.push(known[&key].clone());
        }
        let columns = batch.columns().iter().cloned().chain([ScalarValue::iter_to_array(values)?]);
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }

    /// The binder has made sure that the subquery gives one row.
    async fn run(&self, values: &[ScalarValue], context: Arc<TaskContext>) -> Result<ScalarValue> {
        let position = |reference: &Expr| match reference {
            Expr::OuterReferenceColumn(_, column) => self.references.iter().position(|known| known == column),
            _ => None,
        };
        let replace = |mut part: Expr| {
            if let Expr::ScalarSubquery(subquery)
            | Expr::Exists(Exists { subquery, .. })
            | Expr::InSubquery(InSubquery { subquery, .. }) = &mut part
            {
                subquery.outer_ref_columns.retain(|reference| position(reference).is_none());
            }
            Ok(Transformed::yes(position(&part).map_or(part, |at| Expr::Literal(values[at].clone(), None))))
        };
        let plan = (self.subquery.as_ref().clone())
            .transform_up_with_subqueries(|node| node.map_expressions(|expr| expr.transform_up(replace)))?;
        let batches = collect(self.state.create_physical_plan(&plan.data).await?, context).await?;
        match batches.iter().find(|batch| batch.num_rows() > 0) {
            Some(batch) => ScalarValue::try_from_array(batch.column(0), 0),
            None => ScalarValue::try_from(plan.data.schema().field(0).data_type()),
        }
    }
}

#[derive(Debug)]
struct PerRowExec {
    input: Arc<dyn ExecutionPlan>,
    runner: Arc<Runner>,
    properties: Arc<PlanProperties>,
}

impl PerRowExec {
    fn over(input: Arc<dyn ExecutionPlan>, runner: Arc<Runner>) -> Result<Arc<dyn ExecutionPlan>> {
        let known = EquivalenceProperties::new(runner.schema.clone()).extend(input.equivalence_properties().clone())?;
        let partitions = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties =
            Arc::new(PlanProperties::new(known, partitions, input.pipeline_behavior(), input.boundedness()));
        Ok(Arc::new(Self { input, runner, properties }))
    }
}

impl DisplayAs for PerRowExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let references: Vec<_> = self.runner.references.iter().map(Column::flat_name).collect();
        write!(f, "PerRowExec: a subquery for each ({})", references.join(", "))
    }
}

impl ExecutionPlan for PerRowExec {
    fn name(&self) -> &str {
        "PerRowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.runner.arguments.iter().try_fold(TreeNodeRecursion::Continue, |go, next| go.visit_sibling(|| visit(next)))
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Self::over(inputs.remove(0), self.runner.clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (runner, input) = (self.runner.clone(), self.input.execute(partition, context.clone())?);
        let batches = input.and_then(move |batch| runner.clone().extend(batch, context.clone()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.runner.schema.clone(), batches)))
    }
}
