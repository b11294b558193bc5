//! Runs a search as a plan node.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DataFusionError;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakewire_search::{Hit, RowId};

use super::QUERY_VECTOR;
use super::corpus::{Corpus, Filtered, Found};
use super::options::Options;
use super::queries::{QueryGroup, QueryRows};
use super::vector_column::VectorColumn;
use crate::call::{Argument, about_argument};
use crate::plan::QueryPlan;
use crate::read::{Read, ReadNode, Run};
use crate::{Error, Result};

/// Hits fetched at once, which bounds memory however large k is.
const BATCH_ROWS: usize = 4096;

pub(super) struct Call {
    pub corpus: Corpus,
    pub queries: Queries,
    pub options: Vec<(&'static str, Argument)>,
    pub estimated_k: usize,
}

pub(super) enum Queries {
    One(Argument),
    Table { plan: Box<LogicalPlan>, column: VectorColumn, state: Arc<SessionState> },
}

/// Where an output column comes from. Numbers are places in the corpus or the query table.
#[derive(Clone, Copy)]
pub(super) enum Output {
    Corpus(usize),
    Query(usize),
    QueryIndex,
    Distance,
}

/// A call as a table of all its columns.
pub(super) struct SearchTable {
    pub call: Arc<Call>,
    pub outputs: Vec<Output>,
    pub schema: SchemaRef,
}

impl fmt::Debug for SearchTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "search of {}", self.call.corpus.name)
    }
}

#[async_trait]
impl TableProvider for SearchTable {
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
        let projection = projection.cloned().unwrap_or_else(|| (0..self.outputs.len()).collect());
        let outputs: Vec<Output> = projection.iter().map(|place| self.outputs[*place]).collect();
        let corpus_columns =
            outputs.iter().filter_map(|output| if let Output::Corpus(place) = output { Some(*place) } else { None });
        let query_columns =
            outputs.iter().filter_map(|output| if let Output::Query(place) = output { Some(*place) } else { None });
        let query_rows = match &self.call.queries {
            Queries::One(_) => None,
            Queries::Table { plan, column, state } => {
                let rows = LogicalPlanBuilder::from(LogicalPlan::clone(plan))
                    .select([column.place].into_iter().chain(query_columns))?;
                Some(QueryPlan::new(rows.build()?, state))
            }
        };
        let schema = Arc::new(self.schema.project(&projection)?);
        Ok(ReadNode::plan(SearchRead {
            call: self.call.clone(),
            corpus_columns: corpus_columns.collect(),
            outputs,
            query_rows,
            schema,
        }))
    }
}

/// A call with only the columns that its query uses.
struct SearchRead {
    call: Arc<Call>,
    outputs: Vec<Output>,
    corpus_columns: Vec<usize>,
    /// The query table's vector, and then its columns among the outputs.
    query_rows: Option<Arc<QueryPlan>>,
    schema: SchemaRef,
}

/// One run, from its arguments' values on.
struct Searching {
    read: Arc<SearchRead>,
    run: Arc<Run>,
    context: Arc<TaskContext>,
    options: Options,
    corpus: Filtered,
    single: Option<QueryGroup>,
    batch: Option<QueryRows>,
}

impl Searching {
    async fn start(read: Arc<SearchRead>, run: Arc<Run>, context: Arc<TaskContext>) -> Result<Self> {
        let (call, mut options) = (&*read.call, Options::default());
        for (name, argument) in &call.options {
            options.set(name, &argument.value(&run, &context).await.map_err(about_argument(name))?)?;
        }
        let (mut single, mut batch) = (None, None);
        match (&call.queries, &read.query_rows) {
            (Queries::One(vector), _) => {
                let vector = vector.value(&run, &context).await.map_err(about_argument(QUERY_VECTOR))?;
                single = Some(QueryGroup::single(&vector, &call.corpus.column, &options)?);
            }
            (Queries::Table { column, .. }, rows) => {
                let batches =
                    Box::pin(run.inner_query(rows.as_ref().expect("planned with the call"), &context)).await?;
                batch = Some(QueryRows { batches, column: column.clone(), left_over: None, next_index: 0 });
            }
        }
        let corpus = call.corpus.filtered(options.filter.as_deref(), &read.corpus_columns, &run, &context).await?;
        Ok(Self { read, run, context, options, corpus, single, batch })
    }

    /// The output for the next group of queries.
    async fn next(mut self) -> Result<Option<(BoxStream<'static, Result<RecordBatch>>, Self)>> {
        let corpus = &self.read.call.corpus;
        let group = match &mut self.batch {
            Some(rows) => rows.next_group(&corpus.column, &self.options).await?,
            None => self.single.take(),
        };
        let Some(group) = group else { return Ok(None) };
        let (hits, found) = corpus.search(&self.corpus, group.search.clone(), &self.run, &self.context).await?;
        let hits: Vec<(u32, Hit)> =
            (0..).zip(hits).flat_map(|(query, hits)| hits.into_iter().map(move |hit| (query, hit))).collect();
        let (read, starts) = (self.read.clone(), (0..hits.len()).step_by(BATCH_ROWS));
        let batches =
            starts.map(move |start| read.output(&hits[start..hits.len().min(start + BATCH_ROWS)], &found, &group));
        Ok(Some((stream::iter(batches).boxed(), self)))
    }
}

impl SearchRead {
    /// Each hit comes with its query's place in the group.
    fn output(&self, hits: &[(u32, Hit)], found: &Found, group: &QueryGroup) -> Result<RecordBatch> {
        let ids: Vec<RowId> = hits.iter().map(|(_, hit)| hit.id).collect();
        let mut from_corpus = found.fetch(&ids)?.into_iter();
        let mut from_queries = group.rows.iter().flat_map(|rows| &rows.columns()[1..]);
        let queries = || hits.iter().map(|(query, _)| *query);
        let column = |output: &Output| -> Result<ArrayRef> {
            Ok(match output {
                Output::Corpus(_) => from_corpus.next().expect("one was fetched for each"),
                Output::Query(_) => take(
                    from_queries.next().expect("one was read for each"),
                    &UInt32Array::from_iter_values(queries()),
                    None,
                )?,
                Output::QueryIndex => Arc::new(Int64Array::from_iter_values(
                    queries().map(|query| group.first_index as i64 + i64::from(query)),
                )),
                Output::Distance => Arc::new(Float64Array::from_iter_values(hits.iter().map(|(_, hit)| hit.distance))),
            })
        };
        let (columns, options) = (
            self.outputs.iter().map(column).collect::<Result<_>>()?,
            RecordBatchOptions::new().with_row_count(Some(hits.len())),
        );
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

impl fmt::Display for SearchRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (batch, corpus) = (if self.query_rows.is_some() { "Batch" } else { "" }, &self.call.corpus);
        write!(f, "HudiVectorSearch{batch} on {} ({})", corpus.name, corpus.column.name)
    }
}

impl Read for SearchRead {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        1
    }

    /// At most a batch, or DataFusion would deal the rows out to threads, and lose their order.
    fn estimated_rows(&self) -> usize {
        if self.query_rows.is_some() { BATCH_ROWS } else { self.call.estimated_k.min(BATCH_ROWS) }
    }

    fn ranks(&self) -> bool {
        true
    }

    fn stream(
        self: Arc<Self>,
        _: usize,
        run: Arc<Run>,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let groups = async move {
            Ok::<_, Error>(
                stream::try_unfold(Searching::start(self, run, context).await?, Searching::next).try_flatten(),
            )
        };
        stream::once(groups).try_flatten().boxed()
    }
}
