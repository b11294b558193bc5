//! A plan node for the functions whose rows are not a table's own.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakewire_table::Snapshot;

use crate::plan::{Execution, NamedTable};
use crate::read::{Read, ReadNode, Run};
use crate::{Error, Result};

/// Less than a batch, or DataFusion would deal the rows out to threads, and lose their order.
const ESTIMATED_ROWS: usize = 1000;

/// Each item has all the listing's columns.
pub(super) type Batches = BoxStream<'static, Result<Vec<ArrayRef>>>;

#[async_trait]
pub(super) trait Lister: Send + Sync {
    async fn rows(&self, snapshot: Arc<Snapshot>, run: &Run, context: &Arc<TaskContext>) -> Result<Batches>;
}

#[derive(Clone)]
struct Listing {
    function: &'static str,
    table: NamedTable,
    lister: Arc<dyn Lister>,
    all_columns: SchemaRef,
    projection: Vec<usize>,
}

pub(super) fn plan(
    function: &'static str,
    table: NamedTable,
    fields: Vec<Field>,
    lister: impl Lister + 'static,
) -> Result<LogicalPlan> {
    let (projection, all_columns) = ((0..fields.len()).collect(), Arc::new(Schema::new(fields)));
    let listing = Listing { function, table, lister: Arc::new(lister), all_columns, projection };
    Ok(LogicalPlanBuilder::scan(TableReference::bare(function), provider_as_source(Arc::new(listing)), None)?
        .build()?)
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HudiHistory on {} ({})", self.table.name, self.function)
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl TableProvider for Listing {
    fn schema(&self) -> SchemaRef {
        self.all_columns.clone()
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
        Ok(ReadNode::plan(Self { projection: projection.unwrap_or(&self.projection).clone(), ..self.clone() }))
    }
}

impl Read for Listing {
    fn schema(&self) -> SchemaRef {
        Arc::new(self.all_columns.project(&self.projection).expect("the planner chose among these columns"))
    }

    fn partitions(&self) -> usize {
        1
    }

    fn estimated_rows(&self) -> usize {
        ESTIMATED_ROWS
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
        let batches = async move {
            let execution = Execution::of(&context);
            let rows =
                self.lister.rows(execution.state_of(&self.table.table)?.view.snapshot.clone(), &run, &context).await?;
            Ok::<_, Error>(rows.map(move |columns| {
                if execution.cancel.is_cancelled() {
                    return Err(Error::cancelled());
                }
                let batch = RecordBatch::try_new(self.all_columns.clone(), columns?)?;
                run.counters.add(lakewire_table::read::Counter::RowsSelected, batch.num_rows());
                Ok(batch.project(&self.projection)?)
            }))
        };
        stream::once(batches).try_flatten().boxed()
    }
}
