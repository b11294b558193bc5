//! What is searched.
//!
//! A table's VECTOR column takes the tuned path, also through views that only choose rows and columns. Anything else
//! (a join, a plain array, a filter with a subquery) is run as a query, and its rows are scored as they stream by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take_record_batch};
use datafusion::datasource::source_as_provider;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use lakewire_search::{Collector, Hit, RowId, Search};
use lakewire_table::read::{Counter, Positions, Scan};
use lakewire_table::{as_vectors, search_element};

use super::vector_column::VectorColumn;
use crate::call::about_argument;
use crate::dialect::parse_expression;
use crate::plan::{Detached, Execution, QueryPlan, Resolver, has_subquery};
use crate::read::{Conditions, Run, TableRead, from_stored};
use crate::{Error, Result, SqlState};

pub(super) struct Corpus {
    pub name: String,
    pub plan: LogicalPlan,
    pub column: VectorColumn,
    table: Option<Arc<TableBehind>>,
    resolver: Detached,
}

/// The table whose rows and columns a plan merely chooses from.
pub(super) struct TableBehind {
    read: TableRead,
    /// The table's column behind each of the plan's.
    places: Arc<[usize]>,
    conditions: Vec<Conditions>,
}

impl TableBehind {
    fn of(plan: &LogicalPlan) -> Option<Self> {
        match plan {
            LogicalPlan::TableScan(scan) if scan.projection.is_none() && scan.filters.is_empty() => {
                let read = source_as_provider(&scan.source).ok()?.downcast_ref::<TableRead>()?.clone();
                Some(Self { places: (0..read.columns.all.len()).collect(), read, conditions: Vec::new() })
            }
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            LogicalPlan::Filter(filter) if !has_subquery(&filter.predicate) => {
                let mut table = Self::of(&filter.input)?;
                table.conditions.push(table.condition(filter.predicate.clone(), &filter.input));
                Some(table)
            }
            LogicalPlan::Projection(projection) => {
                let table = Self::of(&projection.input)?;
                let place = |mut expr: &Expr| {
                    while let Expr::Alias(alias) = expr {
                        expr = &alias.expr;
                    }
                    let index = projection.input.schema().maybe_index_of_column(expr.try_as_col()?)?;
                    Some(table.places[index])
                };
                Some(Self { places: projection.expr.iter().map(place).collect::<Option<_>>()?, ..table })
            }
            _ => None,
        }
    }

    fn condition(&self, expr: Expr, on: &LogicalPlan) -> Conditions {
        Conditions { exprs: vec![expr], schema: on.schema().clone(), places: self.places.clone() }
    }
}

/// The corpus with one run's filter, and the columns that the run wants.
pub(super) enum Filtered {
    Table {
        scan: Arc<Scan>,
        table: Arc<TableBehind>,
        searched: usize,
        wanted: Vec<usize>,
    },
    /// Its columns are the searched one and then the wanted ones.
    Query(Arc<QueryPlan>),
}

/// Where the rows of some hits are.
pub(super) enum Found {
    Table {
        scan: Arc<Scan>,
        table: Arc<TableBehind>,
        wanted: Vec<usize>,
    },
    /// For each batch of the stream, the rows that were among the best when it passed.
    Kept(BTreeMap<u32, (Vec<u32>, RecordBatch)>),
}

impl Corpus {
    pub fn new(name: &str, plan: LogicalPlan, column: &str, resolver: &Resolver) -> Result<Self> {
        let column = VectorColumn::find(plan.schema(), column, name)?;
        let table = TableBehind::of(&plan).filter(|_| column.dimension.is_some()).map(Arc::new);
        Ok(Self { name: name.into(), plan, column, table, resolver: resolver.detached() })
    }

    pub fn bind_filter(&self, text: &str, resolver: &Resolver) -> Result<Expr> {
        let bind = || {
            let (written, lifted_vectors) = parse_expression(text)?;
            let binder = resolver.nested(lifted_vectors)?.binder(&[]);
            let condition = binder.predicate(written, &self.plan)?;
            match binder.parameter_types()?.is_empty() {
                true => Ok(condition),
                false => {
                    Err(SqlState::UNDEFINED_PARAMETER.error("it cannot hold parameters; pass its whole text as one"))
                }
            }
        };
        bind().map_err(about_argument("filter"))
    }

    pub async fn filtered(
        &self,
        filter: Option<&str>,
        wanted: &[usize],
        run: &Run,
        context: &Arc<TaskContext>,
    ) -> Result<Filtered> {
        let filter = filter
            .map(|text| self.bind_filter(text, &self.resolver.attach(&Execution::of(context).catalog)))
            .transpose()?;
        if let Some(table) = self.table.clone().filter(|_| !filter.as_ref().is_some_and(has_subquery)) {
            let own = filter.map(|filter| table.condition(filter, &self.plan));
            let scan = table.read.start(table.conditions.iter().chain(&own), run, context).await?;
            let (searched, wanted) =
                (table.places[self.column.place], wanted.iter().map(|place| table.places[*place]).collect());
            return Ok(Filtered::Table { scan, table, searched, wanted });
        }
        let mut rows = LogicalPlanBuilder::from(self.plan.clone());
        if let Some(filter) = filter {
            rows = rows.filter(filter)?;
        }
        let rows = rows.select([self.column.place].into_iter().chain(wanted.iter().copied()))?.build()?;
        Ok(Filtered::Query(QueryPlan::new(rows, self.resolver.environment.serial_state())))
    }

    /// The hits of each query.
    pub async fn search(
        &self,
        rows: &Filtered,
        search: Arc<Search>,
        run: &Run,
        context: &Arc<TaskContext>,
    ) -> Result<(Vec<Vec<Hit>>, Found)> {
        match rows {
            Filtered::Table { scan, table, searched, wanted } => Ok((
                scan.rank(*searched, search)?,
                Found::Table { scan: scan.clone(), table: table.clone(), wanted: wanted.clone() },
            )),
            Filtered::Query(query) => Box::pin(self.search_stream(query, search, run, context)).await,
        }
    }

    async fn search_stream(
        &self,
        query: &QueryPlan,
        search: Arc<Search>,
        run: &Run,
        context: &Arc<TaskContext>,
    ) -> Result<(Vec<Vec<Hit>>, Found)> {
        let mut batches = run.inner_query(query, context).await?;
        let (mut collector, mut kept, mut block) = (Collector::new(search.clone()), BTreeMap::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let vectors = self.column.fixed(batch.column(0), search.dimension())?;
            let present = Positions::non_null(&vectors);
            run.counters.add(Counter::RowsSelected, vectors.len());
            run.counters.add(Counter::RowsScored, present.len() * search.query_count());
            as_vectors(&vectors, |vectors| collector.scan_raw(block, vectors, present.rows()));

            let best: BTreeSet<RowId> = collector.hits().collect();
            let best_of =
                |block: u32| best.range(RowId { block, row: 0 }..=RowId { block, row: u32::MAX }).map(|id| id.row);
            let rows: Vec<u32> = best_of(block).collect();
            kept.insert(block, (rows.clone(), take_record_batch(&batch, &UInt32Array::from(rows))?));
            kept.retain(|block, _| best_of(*block).next().is_some());
            block += 1;
        }
        // Every row was scored from its raw vector, so none is left to read.
        let unread = |_, _: &mut _| Err::<(), Error>(SqlState::INTERNAL_ERROR.error("a streamed row was not scored"));
        let resolve =
            |shortlist: lakewire_search::Shortlist| shortlist.resolve(search_element(self.column.element), unread);
        Ok((collector.into_shortlists().into_iter().map(resolve).collect::<Result<_>>()?, Found::Kept(kept)))
    }
}

impl Found {
    /// The wanted columns of one or more hits.
    pub fn fetch(&self, ids: &[RowId]) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Table { scan, table, wanted } => {
                let stored = scan.fetch(ids, wanted)?;
                wanted
                    .iter()
                    .zip(&stored)
                    .map(|(place, values)| from_stored(&table.read.columns, *place, values))
                    .collect()
            }
            Self::Kept(kept) => {
                let (blocks, batches): (Vec<u32>, Vec<&RecordBatch>) =
                    kept.iter().map(|(block, (_, batch))| (*block, batch)).unzip();
                let locate = |id: &RowId| {
                    (
                        blocks.partition_point(|block| *block < id.block),
                        kept[&id.block].0.partition_point(|row| *row < id.row),
                    )
                };
                let indices: Vec<_> = ids.iter().map(locate).collect();
                let column = |place: usize| {
                    let sources: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(place).as_ref()).collect();
                    Ok(interleave(&sources, &indices)?)
                };
                (1..batches[0].num_columns()).map(column).collect()
            }
        }
    }
}
