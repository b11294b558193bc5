//! The rows that may still be among one query's k nearest.
//!
//! A row is held either as a *hit*, whose distance is known, or as a *candidate*, known only to lie in an interval.
//! The *threshold* is a key that the k-th nearest row cannot exceed. Hits and upper bounds each give one, and are
//! never counted together, since a row may have been seen both ways.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::bound::Interval;
use crate::distance::Operand;
use crate::search::Search;
use crate::vectors::{Chunk, Element, Vectors, zeroed};

/// A row of a block. Of two rows at the same distance, the smaller wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    pub block: u32,
    pub row: u32,
}

/// A row and its exact distance from a query.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit {
    pub id: RowId,
    pub distance: f64,
}

/// A float in the order of results: zeros tie and NaN is last.
#[derive(Clone, Copy)]
struct Ranked(f64);

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.partial_cmp(&other.0).unwrap_or_else(|| self.0.is_nan().cmp(&other.0.is_nan()))
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked {}

/// The `k` smallest items offered.
struct Smallest<T> {
    k: usize,
    heap: BinaryHeap<T>,
}

impl<T: Ord> Smallest<T> {
    fn new(k: usize) -> Self {
        Smallest { k, heap: BinaryHeap::new() }
    }

    fn offer(&mut self, item: T) {
        if self.heap.len() < self.k {
            self.heap.push(item);
        } else if let Some(mut largest) = self.heap.peek_mut()
            && item < *largest
        {
            *largest = item;
        }
    }

    fn kth(&self) -> Option<&T> {
        self.heap.peek().filter(|_| self.heap.len() == self.k)
    }
}

struct Candidate {
    lower: f64,
    id: RowId,
}

/// What a scan has found for one query.
pub struct Shortlist {
    search: Arc<Search>,
    query: usize,
    threshold: f64,
    hits: Smallest<(Ranked, RowId)>,
    upper_bounds: Smallest<Ranked>,
    /// In order of arrival, so those of the block being scanned come last.
    candidates: Vec<Candidate>,
}

impl Shortlist {
    pub(crate) fn new(search: Arc<Search>, query: usize) -> Self {
        let threshold = search.max_distance().map_or(f64::INFINITY, |distance| search.metric().key(distance));
        Shortlist {
            threshold: if search.k() == 0 || threshold.is_nan() { f64::NEG_INFINITY } else { threshold },
            hits: Smallest::new(search.k()),
            upper_bounds: Smallest::new(search.k()),
            candidates: Vec::new(),
            search,
            query,
        }
    }

    /// Scores the candidates, most promising first, until none can still win. `read` replaces the contents of the
    /// buffer with a row's stored bytes. Returns at most k hits, ascending by distance and then id, with NaN last.
    ///
    /// # Panics
    /// If `read` gives anything but one vector of the search's dimension.
    pub fn resolve<E>(
        mut self,
        element: Element,
        mut read: impl FnMut(RowId, &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<Vec<Hit>, E> {
        let dimension = self.search.dimension();
        let (mut bytes, mut wide) = (Vec::new(), zeroed(dimension, 1));
        for candidate in self.take_best_first(0) {
            if candidate.lower > self.threshold {
                break;
            }
            read(candidate.id, &mut bytes)?;
            assert_eq!(bytes.len(), dimension * element.width(), "{:?} is not one vector", candidate.id);
            self.score(candidate.id, Vectors::new(element, dimension, &bytes), 0, &mut wide);
        }
        let hits = self.hits.heap.into_sorted_vec();
        Ok(hits.into_iter().map(|(distance, id)| Hit { id, distance: distance.0 }).collect())
    }

    /// Turns the candidates of the block scanned last into hits, while its vectors are at hand.
    pub(crate) fn resolve_block(&mut self, block: u32, vectors: Vectors, wide: &mut [Chunk]) {
        for candidate in self.take_best_first(self.start_of(block)) {
            if candidate.lower > self.threshold {
                break;
            }
            self.score(candidate.id, vectors, candidate.id.row, wide);
        }
    }

    fn take_best_first(&mut self, start: usize) -> Vec<Candidate> {
        let mut taken: Vec<_> = self.candidates.drain(start..).filter(|row| row.lower <= self.threshold).collect();
        taken.sort_unstable_by(|a, b| a.lower.total_cmp(&b.lower));
        taken
    }

    fn score(&mut self, id: RowId, vectors: Vectors, row: u32, wide: &mut [Chunk]) {
        let (metric, query) = (self.search.metric(), self.search.query(self.query));
        let distance = self.search.instruction_set.vectorize(
            #[inline(always)]
            || {
                vectors.widen(row, wide);
                metric.distance(query, Operand { values: wide, norm: metric.operand_norm(wide) })
            },
        );
        self.add_hit(id, distance);
    }

    pub(crate) fn threshold(&self) -> f64 {
        self.threshold
    }

    pub(crate) fn hits(&self) -> impl Iterator<Item = RowId> {
        self.hits.heap.iter().map(|&(_, id)| id)
    }

    #[inline]
    pub(crate) fn add_hit(&mut self, id: RowId, distance: f64) {
        let beaten = self.hits.kth().is_some_and(|(kth, _)| distance > kth.0);
        if !beaten && self.search.max_distance().is_none_or(|max_distance| distance <= max_distance) {
            self.hits.offer((Ranked(distance), id));
            if let Some((kth, _)) = self.hits.kth() {
                // `min` ignores a NaN.
                self.threshold = self.threshold.min(self.search.metric().key(kth.0));
            }
        }
    }

    /// Returns whether the row was kept.
    pub(crate) fn add_candidate(&mut self, id: RowId, interval: Interval) -> bool {
        let kept = interval.lower <= self.threshold;
        if kept {
            self.candidates.push(Candidate { lower: interval.lower, id });
            self.add_upper_bound(interval.upper);
        }
        kept
    }

    fn add_upper_bound(&mut self, upper: f64) {
        if upper < self.threshold {
            self.upper_bounds.offer(Ranked(upper));
            if let Some(kth) = self.upper_bounds.kth() {
                self.threshold = self.threshold.min(kth.0);
            }
        }
    }

    pub(crate) fn candidate_count(&self) -> usize {
        self.candidates.len()
    }

    /// Drops the candidates that the threshold has passed, and counts those left of the block scanned last.
    pub(crate) fn prune(&mut self, block: u32) -> usize {
        self.candidates.retain(|candidate| candidate.lower <= self.threshold);
        self.candidates.len() - self.start_of(block)
    }

    /// Drops the candidates of the block scanned last. Their upper bounds stay true, so the threshold stands.
    pub(crate) fn abandon(&mut self, block: u32) {
        self.candidates.truncate(self.start_of(block));
    }

    fn start_of(&self, block: u32) -> usize {
        self.candidates.iter().rposition(|candidate| candidate.id.block != block).map_or(0, |last| last + 1)
    }

    pub(crate) fn merge(&mut self, other: Shortlist) {
        for (distance, id) in other.hits.heap {
            self.add_hit(id, distance.0);
        }
        for upper in other.upper_bounds.heap {
            self.add_upper_bound(upper.0);
        }
        self.candidates.extend(other.candidates.into_iter().filter(|candidate| candidate.lower <= self.threshold));
    }
}
