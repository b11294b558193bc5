//! Rows that a statement has in hand, as a table for one of its own queries. Each run brings its own.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lakewire_table::read::Counter;

use super::{Read, ReadNode, Run};
use crate::Result;
use crate::plan::Execution;

/// The scan of [`Execution::given_rows`], whose columns must have the types of these fields.
pub(crate) fn given_rows(qualifier: &str, fields: Vec<Field>) -> Result<LogicalPlan> {
    let given = Given { projection: (0..fields.len()).collect(), schema: Arc::new(Schema::new(fields)) };
    Ok(LogicalPlanBuilder::scan(TableReference::bare(qualifier), provider_as_source(Arc::new(given)), None)?.build()?)
}

#[derive(Debug)]
struct Given {
    schema: SchemaRef,
    projection: Vec<usize>,
}

#[async_trait]
impl TableProvider for Given {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let projection = projection.unwrap_or(&self.projection).clone();
        Ok(ReadNode::plan(Self { schema: Arc::new(self.schema.project(&projection)?), projection }))
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GivenRows")
    }
}

impl Read for Given {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        1
    }

    /// They are in memory already, so they should be the side that a join builds on.
    fn estimated_rows(&self) -> usize {
        1
    }

    fn ranks(&self) -> bool {
        false
    }

    fn stream(
        self: Arc<Self>,
        _: usize,
        run: Arc<Run>,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let project = move |batch: RecordBatch| {
            run.counters.add(Counter::RowsSelected, batch.num_rows());
            let columns = self.projection.iter().map(|place| batch.column(*place).clone()).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
        };
        stream::iter(Execution::of(&context).given_rows.clone()).map(project).boxed()
    }
}
