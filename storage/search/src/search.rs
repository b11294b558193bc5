//! What is being looked for.

use crate::distance::{Metric, Operand, norm};
use crate::simd::InstructionSet;
use crate::vectors::{CHUNK, Chunk, MAX_DIMENSIONS, zeroed};

/// One or more queries that share a metric, a `k` and a greatest distance. Shared by all threads of a search.
#[derive(Debug)]
pub struct Search {
    pub(crate) instruction_set: InstructionSet,
    metric: Metric,
    dimension: usize,
    queries: Vec<Chunk>,
    norms: Vec<f64>,
    k: usize,
    max_distance: Option<f64>,
}

impl Search {
    /// `queries` holds the query vectors one after another. Each finds its `k` nearest rows among those at a distance
    /// of at most `max_distance`. Nothing is allocated in proportion to `k`.
    ///
    /// # Panics
    /// Unless `dimension` is in `1..=MAX_DIMENSIONS` and `queries` holds a whole number of vectors.
    pub fn new(metric: Metric, dimension: usize, queries: Vec<f64>, k: usize, max_distance: Option<f64>) -> Search {
        assert!((1..=MAX_DIMENSIONS).contains(&dimension), "a vector cannot have {dimension} dimensions");
        assert!(queries.len().is_multiple_of(dimension), "the last query is cut short");
        let mut padded = zeroed(dimension, queries.len() / dimension);
        let norms = padded
            .chunks_exact_mut(dimension.div_ceil(CHUNK))
            .zip(queries.chunks_exact(dimension))
            .map(|(padded, query)| {
                bytemuck::cast_slice_mut(padded)[..dimension].copy_from_slice(query);
                norm(padded)
            })
            .collect();
        Search { instruction_set: InstructionSet::best(), metric, dimension, queries: padded, norms, k, max_distance }
    }

    pub fn query_count(&self) -> usize {
        self.norms.len()
    }

    pub fn metric(&self) -> Metric {
        self.metric
    }

    pub fn dimension(&self) -> usize {
        self.dimension
    }

    pub fn k(&self) -> usize {
        self.k
    }

    pub fn max_distance(&self) -> Option<f64> {
        self.max_distance
    }

    #[inline(always)]
    pub(crate) fn query(&self, query: usize) -> Operand<'_> {
        let chunks = self.dimension.div_ceil(CHUNK);
        Operand { values: &self.queries[query * chunks..][..chunks], norm: self.norms[query] }
    }
}
