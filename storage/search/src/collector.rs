//! One thread's share of a search: blocks go in, a shortlist for each query comes out.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::bound::Interval;
use crate::codes::Codes;
use crate::distance::Operand;
use crate::search::Search;
use crate::shortlist::{RowId, Shortlist};
use crate::sieve::{Sieve, Sink};
use crate::vectors::{CHUNK, Chunk, Rows, Vectors, zeroed};

/// Reading one row by itself costs about as much as scanning this many.
const SCANNED_ROWS_PER_READ: usize = 8;
/// So few candidates are never worth loading a block for.
const FEW_CANDIDATES: usize = 64;
/// Candidates that a collector may hold beyond a multiple of k: 32 MB shared by its queries, but enough for each.
const SPARE_CANDIDATES: usize = 1 << 21;
const MIN_SPARE_CANDIDATES: usize = 2048;
/// From this many queries and rows on, building codes for a single use is faster than scoring every pair.
const MIN_QUERIES_TO_ROUND: usize = 6;
const MIN_ROWS_TO_ROUND: usize = 128;
/// Widened rows that stay in the first-level cache while each query of a batch passes over them.
const WIDE_ROW_BYTES: usize = 24 << 10;

/// The outcome of [`Collector::scan_codes`].
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    Done,
    /// The bound kept too many rows. Call [`Collector::scan_raw`] **on the same collector** with the same block and
    /// rows, now or later. It scores only the queries that need it, so one zero vector does not slow a whole batch.
    BoundTooWeak,
}

/// Gathers the nearest rows of the blocks that it is shown. Each block is shown once, to one collector of a search.
pub struct Collector {
    search: Arc<Search>,
    shortlists: Vec<Shortlist>,
    sieve: Sieve,
    /// For each block whose bound was too weak, the queries that await its raw vectors.
    unfinished: BTreeMap<u32, Vec<usize>>,
}

impl Collector {
    pub fn new(search: Arc<Search>) -> Self {
        let shortlists = (0..search.query_count()).map(|query| Shortlist::new(search.clone(), query)).collect();
        Collector { search, shortlists, sieve: Sieve::default(), unfinished: BTreeMap::new() }
    }

    /// Notes which of `rows` may be among the nearest, judging by their codes.
    ///
    /// # Panics
    /// If the codes are for another metric or dimension, or lack one of the rows.
    pub fn scan_codes(&mut self, block: u32, codes: &Codes, rows: Rows) -> Scan {
        let search = &*self.search;
        assert_eq!((codes.metric(), codes.dimension()), (search.metric(), search.dimension()));
        if rows.count(codes.len()) == 0 {
            return Scan::Done;
        }
        let spare = (SPARE_CANDIDATES / search.query_count().max(1)).max(MIN_SPARE_CANDIDATES);
        let mut scan = BlockScan {
            block,
            shortlists: &mut self.shortlists,
            unpruned: vec![0; search.query_count()],
            block_allowance: codes.len() / SCANNED_ROWS_PER_READ + FEW_CANDIDATES,
            total_allowance: search.k().saturating_mul(4).saturating_add(spare),
            abandoned: Vec::new(),
        };
        self.sieve.run(search, codes, rows, &mut scan);
        let abandoned = scan.finish();
        if abandoned.is_empty() {
            return Scan::Done;
        }
        self.unfinished.insert(block, abandoned);
        Scan::BoundTooWeak
    }

    /// Finds the exact distance of those of `rows` that may be among the nearest. No row needs reading again.
    ///
    /// # Panics
    /// If the vectors have another dimension, or lack one of the rows.
    pub fn scan_raw(&mut self, block: u32, vectors: Vectors, rows: Rows) {
        assert_eq!(vectors.dimension(), self.search.dimension());
        let queries = match self.unfinished.remove(&block) {
            Some(queries) => queries,
            None if self.shortlists.len() >= MIN_QUERIES_TO_ROUND && rows.count(vectors.len()) >= MIN_ROWS_TO_ROUND => {
                self.scan_by_new_codes(block, vectors, rows)
            }
            None => (0..self.shortlists.len()).collect(),
        };
        if !queries.is_empty() {
            self.score_every_pair(block, vectors, rows, &queries);
        }
    }

    /// Returns the queries for which the bound was too weak.
    fn scan_by_new_codes(&mut self, block: u32, vectors: Vectors, rows: Rows) -> Vec<usize> {
        let codes = Codes::build_with(self.search.instruction_set, self.search.metric(), vectors, rows);
        let _ = self.scan_codes(block, &codes, rows);
        let mut wide = zeroed(vectors.dimension(), 1);
        for shortlist in &mut self.shortlists {
            shortlist.resolve_block(block, vectors, &mut wide);
        }
        self.unfinished.remove(&block).unwrap_or_default()
    }

    fn score_every_pair(&mut self, block: u32, vectors: Vectors, rows: Rows, queries: &[usize]) {
        let (search, shortlists) = (&*self.search, &mut self.shortlists);
        let (metric, count, chunks) = (search.metric(), rows.count(vectors.len()), search.dimension().div_ceil(CHUNK));
        let group = if queries.len() == 1 { 1 } else { WIDE_ROW_BYTES.div_ceil(chunks * size_of::<Chunk>()) };
        let (mut wide, mut norms) = (zeroed(search.dimension(), group), vec![0.0; group]);
        search.instruction_set.vectorize(
            #[inline(always)]
            || {
                for first in (0..count).step_by(group) {
                    let indexes = first..count.min(first + group);
                    for (slot, index) in indexes.clone().enumerate() {
                        let values = &mut wide[slot * chunks..][..chunks];
                        vectors.prefetch_after(rows, count, index);
                        vectors.widen(rows.get(index), values);
                        norms[slot] = metric.operand_norm(values);
                    }
                    for &query in queries {
                        for (slot, index) in indexes.clone().enumerate() {
                            let row = Operand { values: &wide[slot * chunks..][..chunks], norm: norms[slot] };
                            let distance = metric.distance(search.query(query), row);
                            shortlists[query].add_hit(RowId { block, row: rows.get(index) }, distance);
                        }
                    }
                }
            },
        );
    }

    /// The rows now held from [`Collector::scan_raw`], once for each query that holds them. Its other rows cannot win.
    pub fn hits(&self) -> impl Iterator<Item = RowId> {
        self.shortlists.iter().flat_map(Shortlist::hits)
    }

    /// Takes over what another collector of the same search has found, and the blocks that it has yet to finish.
    pub fn merge(&mut self, mut other: Collector) {
        assert!(Arc::ptr_eq(&self.search, &other.search), "the collectors belong to different searches");
        self.unfinished.append(&mut other.unfinished);
        for (shortlist, other) in self.shortlists.iter_mut().zip(other.shortlists) {
            shortlist.merge(other);
        }
    }

    /// One shortlist for each query, in order.
    ///
    /// # Panics
    /// If a block still awaits [`Collector::scan_raw`], as the answer could then lack rows.
    pub fn into_shortlists(self) -> Vec<Shortlist> {
        assert!(self.unfinished.is_empty(), "a block whose bound was too weak was not scanned raw");
        self.shortlists
    }
}

/// Takes the rows of one block that pass the sieve, and gives up on a query that keeps too many.
struct BlockScan<'a> {
    block: u32,
    shortlists: &'a mut [Shortlist],
    /// For each query, how many candidates this block may have: those counted at the last pruning, and all since.
    unpruned: Vec<usize>,
    /// With more candidates than this in one block, scanning it is faster than reading them.
    block_allowance: usize,
    /// Bounds the memory of one query's candidates over all blocks.
    total_allowance: usize,
    abandoned: Vec<usize>,
}

impl BlockScan<'_> {
    /// Prunes a query's candidates if they exceed `headroom` times an allowance. Returns whether the query goes on.
    fn enforce_allowances(&mut self, query: usize, headroom: usize) -> bool {
        let (shortlist, in_block) = (&mut self.shortlists[query], &mut self.unpruned[query]);
        let exceeds = |in_block: usize, total: usize, factor: usize| {
            in_block > self.block_allowance * factor || total > self.total_allowance.saturating_mul(factor)
        };
        if exceeds(*in_block, shortlist.candidate_count(), headroom) {
            *in_block = shortlist.prune(self.block);
            if exceeds(*in_block, shortlist.candidate_count(), 1) {
                self.abandon(query);
                return false;
            }
        }
        true
    }

    /// Returns the queries that were given up.
    fn finish(mut self) -> Vec<usize> {
        for query in 0..self.shortlists.len() {
            if self.unpruned[query] > 0 {
                self.enforce_allowances(query, 1);
            }
        }
        self.abandoned
    }
}

impl Sink for BlockScan<'_> {
    fn threshold(&self, query: usize) -> f64 {
        self.shortlists[query].threshold()
    }

    fn offer(&mut self, query: usize, row: u32, interval: Interval) -> Option<f64> {
        let kept = self.shortlists[query].add_candidate(RowId { block: self.block, row }, interval);
        self.unpruned[query] += usize::from(kept);
        // The headroom keeps pruning rare, even if every row is nearer than the one before.
        self.enforce_allowances(query, 2).then(|| self.threshold(query))
    }

    fn abandon(&mut self, query: usize) {
        self.shortlists[query].abandon(self.block);
        self.unpruned[query] = 0;
        self.abandoned.push(query);
    }
}
