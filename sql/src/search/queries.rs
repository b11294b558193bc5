//! A search's query vectors, in groups that are searched together.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, is_not_null};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::QUERY_VECTOR;
use super::options::Options;
use super::vector_column::VectorColumn;
use crate::Result;
use crate::call::{about_argument, invalid};
use lakewire_search::Search;

/// More queries gain nothing from sharing a pass over the corpus, and delay a cancel.
const MAX_GROUP: usize = 2048;
/// Bounds the hits, and the query elements, that a group holds at once.
const MAX_GROUP_ITEMS: usize = 1 << 20;

pub(super) struct QueryGroup {
    pub search: Arc<Search>,
    /// A batch's row of the query table for each query, with the vector first.
    pub rows: Option<RecordBatch>,
    /// The `_hudi_query_index` of the first.
    pub first_index: usize,
}

impl QueryGroup {
    fn new(
        (vectors, dimension): (Vec<f64>, usize),
        options: &Options,
        rows: Option<RecordBatch>,
        first_index: usize,
    ) -> Self {
        let search = Search::new(options.metric, dimension, vectors, options.k, options.max_distance);
        Self { search: Arc::new(search), rows, first_index }
    }

    pub fn single(vector: &ArrayRef, searched: &VectorColumn, options: &Options) -> Result<Self> {
        let vector =
            if vector.logical_null_count() > 0 { Err(invalid("it cannot be NULL")) } else { searched.queries(vector) };
        Ok(Self::new(vector.map_err(about_argument(QUERY_VECTOR))?, options, None, 0))
    }
}

/// The rows of a batch's query table.
pub(super) struct QueryRows {
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    pub column: VectorColumn,
    pub left_over: Option<RecordBatch>,
    pub next_index: usize,
}

impl QueryRows {
    pub async fn next_group(&mut self, searched: &VectorColumn, options: &Options) -> Result<Option<QueryGroup>> {
        let size = (MAX_GROUP_ITEMS / options.k.max(searched.dimension.unwrap_or(0) as usize)).clamp(1, MAX_GROUP);
        let mut parts = Vec::from_iter(self.left_over.take());
        while parts.iter().map(RecordBatch::num_rows).sum::<usize>() < size
            && let Some(batch) = self.batches.try_next().await?
        {
            // A NULL query has no hits.
            let batch = filter_record_batch(&batch, &is_not_null(batch.column(0))?)?;
            parts.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        }
        let Some(first) = parts.first() else { return Ok(None) };
        let all = concat_batches(first.schema_ref(), &parts)?;
        let count = size.min(all.num_rows());
        self.left_over = (count < all.num_rows()).then(|| all.slice(count, all.num_rows() - count));
        let rows = all.slice(0, count);
        let vectors = searched
            .queries(rows.column(0))
            .map_err(|error| error.about(format_args!("query column \"{}\"", self.column.name)))?;
        self.next_index += count;
        Ok(Some(QueryGroup::new(vectors, options, Some(rows), self.next_index - count)))
    }
}
