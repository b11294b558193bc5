//! A table in a query: every condition of an ordinary WHERE is handed to the storage layer.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, DataFusionError, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakewire_catalog::{TableColumns, TableState};
use lakewire_table::read::{Filter, Predicate, Scan, ScanRequest};

use super::constants::stored_values;
use super::estimate::looked_up_rows;
use super::join_keys::JoinKey;
use super::{Conditions, Read, ReadNode, Run};
use crate::history::Version;
use crate::plan::{Execution, NamedTable, has_subquery};
use crate::postgres::HIDDEN_KEY;
use crate::{Error, Result};

/// A table with fewer rows is read by one thread, in order.
const PARALLEL_ROWS: usize = 1 << 16;
/// A plan lasts while a small table grows, and must not make it a join's build side in place of a few keys.
const MIN_INDEXED_ROWS: usize = 1 << 10;
/// Larger batches are split, as sorts and joins must fit several in their share of memory.
const BATCH_BYTES: usize = 1 << 20;

/// The scan of all a table's columns.
pub(crate) fn scan(table: NamedTable, qualifier: &str, state: TableState) -> Result<LogicalPlan> {
    TableRead::new(table, state).plan(qualifier)
}

#[derive(Clone)]
pub(crate) struct TableRead {
    pub table: NamedTable,
    pub columns: Arc<TableColumns>,
    schema: SchemaRef,
    estimated_rows: usize,
    /// `None` for the table as the statement sees it.
    version: Option<Arc<Version>>,
}

impl TableRead {
    pub fn new(table: NamedTable, state: TableState) -> Self {
        let own = state.columns.own().len();
        let fields = state.columns.all.iter().enumerate().map(|(place, column)| {
            let mut field = column.field();
            field.metadata_mut().extend((place >= own).then(|| (HIDDEN_KEY.to_owned(), String::new())));
            field
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let least_rows = if state.columns.indexes.is_empty() { 0 } else { MIN_INDEXED_ROWS };
        let estimated_rows = least_rows.max(state.view.estimated_rows() as usize);
        Self { table, schema, columns: state.columns, estimated_rows, version: None }
    }

    pub fn with_version(self, version: Version) -> Self {
        Self { version: Some(Arc::new(version)), ..self }
    }

    pub fn plan(self, qualifier: &str) -> Result<LogicalPlan> {
        Ok(LogicalPlanBuilder::scan(TableReference::bare(qualifier), provider_as_source(Arc::new(self)), None)?
            .build()?)
    }

    /// Prunes the execution's snapshot, once in a run. The conditions apply in order.
    pub async fn start<'a>(
        &self,
        conditions: impl Iterator<Item = &'a Conditions>,
        run: &Run,
        context: &Arc<TaskContext>,
    ) -> Result<Arc<Scan>> {
        if let Some(started) = run.scan.get() {
            return started.clone();
        }
        let execution = Execution::of(context);
        let (view, mut filter) = match &self.version {
            Some(version) => Box::pin(version.view(self, run, context)).await?,
            None => (execution.state_of(&self.table.table)?.view, Filter::default()),
        };
        let start = || {
            conditions.into_iter().try_for_each(|conditions| conditions.add_to(&mut filter, &self.columns, context))?;
            run.join_keys.lock().iter().filter_map(|key| self.one_of(key)).for_each(|keys| filter.add_hint(keys));
            let cancel = execution.cancel.clone();
            Ok(Scan::new(ScanRequest {
                view,
                columns: self.columns.stored.clone(),
                filter,
                indexes: self.columns.indexes.clone(),
                counters: run.counters.clone(),
                is_cancelled: Box::new(move || cancel.is_cancelled()),
            })?)
        };
        run.scan.get_or_init(start).clone()
    }

    fn one_of(&self, key: &JoinKey) -> Option<Predicate> {
        let mut all = Vec::new();
        for values in key.values()? {
            stored_values(&self.columns, key.column, &values, |value| all.push(value))?;
        }
        Some(Predicate::one_of(key.column, all))
    }
}

/// A column's values as its SQL type.
pub(crate) fn from_stored(columns: &TableColumns, place: usize, stored: &ArrayRef) -> Result<ArrayRef> {
    let column = &columns.all[place];
    column
        .data_type
        .read_stored(stored)
        .map_err(|error| Error::from(error).about(format!("column \"{}\"", column.name)))
}

impl fmt::Debug for TableRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.name)
    }
}

#[async_trait]
impl TableProvider for TableRead {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>, DataFusionError> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| if has_subquery(filter) { Unsupported } else { Exact }).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let every_column: Vec<usize> = (0..self.schema.fields().len()).collect();
        let projection = projection.unwrap_or(&every_column).clone();
        let schema = Arc::new(DFSchema::try_from(self.schema.clone())?);
        let conditions =
            Conditions { exprs: unnormalize_cols(filters.iter().cloned()), schema, places: every_column.into() };
        let looked_up = looked_up_rows(&conditions, &self.columns, self.estimated_rows);
        let rows_to_read = looked_up.unwrap_or(self.estimated_rows);
        Ok(ReadNode::plan(TableScan {
            schema: Arc::new(self.schema.project(&projection)?),
            // Any other condition is taken to pass a third of the rows.
            estimated_rows: looked_up.unwrap_or(self.estimated_rows / 3usize.pow(filters.len().min(3) as u32)),
            conditions,
            partitions: session.config().target_partitions().min(rows_to_read / PARALLEL_ROWS + 1),
            source: self.clone(),
            projection,
        }))
    }
}

struct TableScan {
    source: TableRead,
    projection: Vec<usize>,
    schema: SchemaRef,
    conditions: Conditions,
    estimated_rows: usize,
    partitions: usize,
}

impl TableScan {
    fn read_block(&self, scan: &Scan, block: usize) -> Result<Vec<RecordBatch>> {
        let positions = scan.select(block)?;
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let read = |&place: &usize| from_stored(&self.source.columns, place, &scan.read(block, &positions, place)?);
        let (columns, rows) = (self.projection.iter().map(read).collect::<Result<_>>()?, positions.len());
        let batch = RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let pieces = batch.get_array_memory_size().div_ceil(BATCH_BYTES);
        if pieces <= 1 {
            return Ok(vec![batch]);
        }
        // Copies, since a slice would be charged for the whole.
        let size = rows.div_ceil(pieces);
        let piece = |start: usize| {
            take_record_batch(&batch, &UInt32Array::from_iter_values(start as u32..rows.min(start + size) as u32))
        };
        Ok((0..rows).step_by(size).map(piece).collect::<Result<_, _>>()?)
    }
}

impl fmt::Display for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HudiScan on {}", self.source.table.name)?;
        self.source.version.iter().try_for_each(|version| write!(f, " ({})", version.title()))?;
        self.conditions
            .exprs
            .iter()
            .enumerate()
            .try_for_each(|(place, expr)| write!(f, "{} {expr}", if place == 0 { " where" } else { " AND" }))
    }
}

impl Read for TableScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn estimated_rows(&self) -> usize {
        self.estimated_rows
    }

    fn table_column(&self, output: usize) -> Option<usize> {
        Some(self.projection[output])
    }

    fn ranks(&self) -> bool {
        false
    }

    fn stream(
        self: Arc<Self>,
        partition: usize,
        run: Arc<Run>,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let blocks = async move {
            let scan = self.source.start([&self.conditions].into_iter(), &run, &context).await?;
            let own_blocks = stream::iter((partition..scan.block_count()).step_by(self.partitions));
            let batches =
                own_blocks.map(move |block| Ok::<_, Error>(stream::iter(self.read_block(&scan, block)?).map(Ok)));
            Ok::<_, Error>(batches.try_flatten())
        };
        stream::once(blocks).try_flatten().boxed()
    }
}
