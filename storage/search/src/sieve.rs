//! The hot loop: each pair of a query and a row gets an integer dot product, then the test of its bound.
//!
//! A few queries wait on memory, and are run one by one with prefetching. A batch waits on arithmetic, and is run in
//! tiles of rows by queries that fill the registers, with the bound tested for a register of queries at once.

use std::ops::Range;

use crate::bound::{Interval, QueryBound, QueryTerms, RowTerms, lower, prescale};
use crate::codes::Codes;
use crate::products::{dot_rows, dot_tile};
use crate::search::Search;
use crate::simd::{Kernel, LINE, Line, Plain, Simd, WORD, load, prefetch_line, store};
use crate::vectors::{Chunk, Rows, zeroed};

/// The codes of this many bytes of queries and of rows are worked on together, and share the second-level cache.
const QUERY_BYTES: usize = 384 << 10;
const ROW_BYTES: usize = 192 << 10;
/// How far loading runs ahead of a single query: enough to cover the latency of memory.
const PREFETCH_BYTES: usize = 8 << 10;
/// A single query reads this many distant stretches of the rows side by side, which draws more from memory than one.
pub(crate) const STREAMS: usize = 4;
/// A tile costs the same however few of its lanes are used, so fewer queries than this run faster one by one.
const MIN_BATCH: usize = 4;
/// The most queries in a tile. Their verdicts fill one `u64`.
const TILE_QUERIES: usize = 64;
/// The limit of a lane that has no query, or one that was given up. Nothing compares as at most NaN.
const CLOSED: f32 = f32::NAN;

/// How many rows of so many lines each stream is loaded ahead.
#[inline(always)]
pub(crate) fn rows_ahead(lines: usize) -> usize {
    (PREFETCH_BYTES / STREAMS / LINE).div_ceil(lines)
}

/// Where the rows that pass the bound go.
pub(crate) trait Sink {
    /// Rows whose key is certainly above this are of no interest.
    fn threshold(&self, query: usize) -> f64;
    /// Returns the query's new threshold, or `None` if it wants no more rows of this block.
    fn offer(&mut self, query: usize, row: u32, interval: Interval) -> Option<f64>;
    /// The bound does not cover this query, so no row will be offered for it.
    fn abandon(&mut self, query: usize);
}

/// A run of queries rounded for one block, each in a *slot*. Kept between blocks only to reuse the memory.
#[derive(Default)]
pub(crate) struct Sieve {
    /// The query in slot 0.
    first: usize,
    bounds: Vec<QueryBound>,
    /// Signed codes, padded with zeros to whole lines: query after query, or interleaved for a batch.
    codes: Vec<Line>,
    /// Where each dot product starts, to cancel the bias of the rows' codes.
    starts: Vec<i32>,
    limits: Vec<f32>,
    // The terms of `bounds` again, laid out for loading into registers.
    scales: Vec<f32>,
    norms: Vec<f32>,
    errors: Vec<f32>,
    centred: Vec<Chunk>,
    rounded: Vec<Line>,
}

impl Sieve {
    /// Offers `sink` every pair of a query and one of `rows` whose lower bound is within the query's threshold.
    pub fn run(&mut self, search: &Search, codes: &Codes, rows: Rows, sink: &mut dyn Sink) {
        if self.centred.is_empty() {
            self.centred = zeroed(search.dimension(), 1);
            self.rounded = bytemuck::zeroed_vec(search.dimension().div_ceil(LINE));
        }
        search.instruction_set.run(Pass { sieve: self, search, codes, rows, sink });
    }
}

struct Pass<'a> {
    sieve: &'a mut Sieve,
    search: &'a Search,
    codes: &'a Codes,
    rows: Rows<'a>,
    sink: &'a mut dyn Sink,
}

impl Kernel for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (query_count, row_count) = (self.search.query_count(), self.rows.count(self.codes.len()));
        let bytes = self.sieve.rounded.len() * LINE;
        let query_run = (QUERY_BYTES / bytes).next_multiple_of(TILE_QUERIES);
        // Whole tiles of either height.
        let row_run = if query_count == 1 { row_count.max(1) } else { (ROW_BYTES / bytes).next_multiple_of(12) };
        for first_query in (0..query_count).step_by(query_run) {
            let slots = query_run.min(query_count - first_query);
            let batch = slots >= MIN_BATCH;
            self.prefetch_first_rows();
            self.round_queries::<S>(first_query, slots, batch);
            if query_count == 1
                && let Some(kept) = self.sift(simd)
            {
                let mut pass = Pass { rows: Rows::Only(&kept), sink: &mut *self.sink, ..self };
                pass.prefetch_first_rows();
                return pass.scan_single(simd, 0, 0..kept.len());
            }
            for first_row in (0..row_count).step_by(row_run) {
                let indexes = first_row..row_count.min(first_row + row_run);
                if !batch {
                    for slot in 0..slots {
                        self.scan_single(simd, slot, indexes.clone());
                    }
                } else if S::WIDE_TILES {
                    self.scan_batch::<S, 4, 6>(simd, indexes);
                } else {
                    self.scan_batch::<S, 2, 4>(simd, indexes);
                }
            }
        }
    }
}

impl<'a> Pass<'a> {
    /// The rows that the sketch leaves for the query in slot 0, where it has a limit and the rows lie close together.
    #[inline(always)]
    fn sift<S: Simd>(&self, simd: S) -> Option<Vec<u32>> {
        let (sieve, is_dense) = (&*self.sieve, 2 * self.rows.count(self.codes.len()) >= self.codes.len());
        let sketch = self.codes.sketch().filter(|_| is_dense && sieve.limits[0] < f32::MAX)?;
        sketch.sift(simd, self.rows, bytemuck::cast_slice(&sieve.codes), &sieve.bounds[0].terms, sieve.limits[0])
    }

    /// A sparse filter leaves few rows in a block, so the wait for the first of them counts.
    #[inline(always)]
    fn prefetch_first_rows(&self) {
        let count = self.rows.count(self.codes.len());
        for first in (0..count).step_by(count.div_ceil(STREAMS).max(1)) {
            for index in first..count.min(first + rows_ahead(self.sieve.rounded.len())) {
                self.codes.prefetch(self.rows.get(index));
            }
        }
    }

    #[inline(always)]
    fn round_queries<S: Simd>(&mut self, first: usize, count: usize, interleave: bool) {
        let (sieve, metric) = (&mut *self.sieve, self.search.metric());
        let slots = if interleave { count.next_multiple_of(S::LANES) } else { count };
        let lines = sieve.rounded.len();
        sieve.first = first;
        sieve.codes.resize(slots * lines, Line([0; LINE]));
        sieve.bounds.resize(slots, QueryBound::default());
        sieve.starts.resize(slots, 0);
        for floats in [&mut sieve.limits, &mut sieve.scales, &mut sieve.norms, &mut sieve.errors] {
            floats.resize(slots, 0.0);
        }
        sieve.limits.fill(CLOSED);

        for slot in 0..count {
            let query = self.search.query(first + slot);
            let Some(prescale) = prescale(metric, query.norm) else {
                self.sink.abandon(first + slot);
                continue;
            };
            let (centre, rounded) = (self.codes.centre(), bytemuck::cast_slice_mut(&mut sieve.rounded));
            let bound =
                QueryBound::new(metric, query.values, prescale, centre, S::MAX_QUERY_CODE, &mut sieve.centred, rounded);
            let sum = rounded.iter().fold(0_i32, |sum, code| sum.wrapping_add(code.cast_signed().into()));
            sieve.starts[slot] = -S::CODE_BIAS * sum;
            sieve.limits[slot] = bound.limit(self.sink.threshold(first + slot));
            sieve.scales[slot] = bound.terms.scale;
            sieve.norms[slot] = bound.terms.norm;
            sieve.errors[slot] = bound.terms.error;
            sieve.bounds[slot] = bound;
            if interleave {
                let lane = slot % S::LANES;
                let group: &mut [i32] = bytemuck::cast_slice_mut(&mut sieve.codes[(slot - lane) * lines..]);
                for (register, word) in group.chunks_exact_mut(S::LANES).zip(bytemuck::cast_slice(&sieve.rounded)) {
                    register[lane] = *word;
                }
            } else {
                sieve.codes[slot * lines..][..lines].copy_from_slice(&sieve.rounded);
            }
        }
    }

    /// Hands on a row that passed its limit, and tightens the limit.
    #[inline(never)]
    fn offer(&mut self, slot: usize, row: u32, lower: f32) {
        // The limit may have moved since a tile was tested.
        if lower <= self.sieve.limits[slot] {
            let bound = &self.sieve.bounds[slot];
            let threshold = self.sink.offer(self.sieve.first + slot, row, bound.interval(self.codes.terms(row), lower));
            self.sieve.limits[slot] = threshold.map_or(CLOSED, |threshold| bound.limit(threshold));
        }
    }

    /// The rows at positions `first`, `first + step` and so on. Past `end` the last one is repeated.
    #[inline(always)]
    fn rows_from<const HEIGHT: usize>(
        &self,
        first: usize,
        step: usize,
        end: usize,
    ) -> ([u32; HEIGHT], [&'a [u8]; HEIGHT]) {
        let (mut rows, mut codes) = ([0; HEIGHT], [&[][..]; HEIGHT]);
        for y in 0..HEIGHT {
            rows[y] = self.rows.get((first + y * step).min(end - 1));
            codes[y] = self.codes.row(rows[y]);
        }
        (rows, codes)
    }

    #[inline(always)]
    fn scan_single<S: Simd>(&mut self, simd: S, slot: usize, indexes: Range<usize>) {
        let lines = self.sieve.rounded.len();
        let ahead = rows_ahead(lines);
        let (terms, start) = (self.sieve.bounds[slot].terms, self.sieve.starts[slot]);
        let step = indexes.len().div_ceil(STREAMS);
        for first in indexes.start..indexes.start + step {
            let limit = self.sieve.limits[slot];
            if limit.is_nan() {
                return;
            }
            let (rows, codes) = self.rows_from::<STREAMS>(first, step, indexes.end);
            let (later_rows, later_codes) = self.rows_from::<STREAMS>(first + ahead, step, indexes.end);
            for row in later_rows {
                prefetch_line(self.codes.terms(row));
            }
            let query = bytemuck::cast_slice(&self.sieve.codes[slot * lines..][..lines]);
            let products = dot_rows(simd, codes, query, later_codes);
            for y in 0..STREAMS {
                let lower = lower(Plain, self.codes.terms(rows[y]), &terms, start + products[y]);
                if lower <= limit && first + y * step < indexes.end {
                    self.offer(slot, rows[y], lower);
                }
            }
        }
    }

    /// Covers the slots with tiles of `WIDTH` registers of queries by `HEIGHT` rows, and narrower ones at the end.
    #[inline(always)]
    fn scan_batch<S: Simd, const WIDTH: usize, const HEIGHT: usize>(&mut self, simd: S, indexes: Range<usize>) {
        let mut slot = 0;
        while slot < self.sieve.limits.len() {
            slot += match (self.sieve.limits.len() - slot) / S::LANES {
                1 => self.scan_tiles::<S, 1, HEIGHT>(simd, slot, indexes.clone()),
                left if left < WIDTH => self.scan_tiles::<S, 2, HEIGHT>(simd, slot, indexes.clone()),
                _ => self.scan_tiles::<S, WIDTH, HEIGHT>(simd, slot, indexes.clone()),
            };
        }
    }

    /// Runs the queries of one tile down the rows. Returns how many slots that covered.
    #[inline(always)]
    fn scan_tiles<S: Simd, const WIDTH: usize, const HEIGHT: usize>(
        &mut self,
        simd: S,
        first_slot: usize,
        indexes: Range<usize>,
    ) -> usize {
        let slots = first_slot..first_slot + WIDTH * S::LANES;
        if self.sieve.limits[slots.clone()].iter().all(|limit| limit.is_nan()) {
            return slots.len();
        }
        let (codes, lines, words) = (self.codes, self.sieve.rounded.len(), self.codes.dimension().div_ceil(WORD));
        let zero = simd.splat_float(0.0);
        let mut terms = [QueryTerms { scale: zero, norm: zero, error: zero }; WIDTH];
        for (x, terms) in terms.iter_mut().enumerate() {
            let (sieve, slot) = (&*self.sieve, first_slot + x * S::LANES);
            terms.scale = load::<S>(&sieve.scales[slot..]);
            terms.norm = load::<S>(&sieve.norms[slot..]);
            terms.error = load::<S>(&sieve.errors[slot..]);
        }
        let mut lowers = [[0.0; TILE_QUERIES]; HEIGHT];
        for first in indexes.clone().step_by(HEIGHT) {
            // Later tiles find these rows in the cache.
            if first_slot == 0 {
                for index in first + 2 * HEIGHT..indexes.end.min(first + 3 * HEIGHT) {
                    codes.prefetch(self.rows.get(index));
                }
            }
            let (rows, row_codes) = self.rows_from::<HEIGHT>(first, 1, indexes.end);
            let mut row_terms = [&RowTerms::ABSENT; HEIGHT];
            for y in 0..HEIGHT.min(indexes.end - first) {
                row_terms[y] = codes.terms(rows[y]);
            }
            let sieve = &*self.sieve;
            let limits = &sieve.limits[first_slot..][..WIDTH * S::LANES];
            let queries = bytemuck::cast_slice(&sieve.codes[slots.start * lines..slots.end * lines]);
            let products = dot_tile::<S, WIDTH, HEIGHT>(simd, row_codes, queries, &sieve.starts[slots.clone()], words);

            let mut passed = [0_u64; HEIGHT];
            for y in 0..HEIGHT {
                for x in 0..WIDTH {
                    let (lane, lower) = (x * S::LANES, lower(simd, row_terms[y], &terms[x], products[y][x]));
                    store::<S>(lower, &mut lowers[y][lane..]);
                    passed[y] |= simd.at_most(lower, load::<S>(&limits[lane..])) << lane;
                }
            }
            if passed != [0; HEIGHT] {
                for y in 0..HEIGHT {
                    while passed[y] != 0 {
                        let lane = passed[y].trailing_zeros() as usize;
                        passed[y] &= passed[y] - 1;
                        self.offer(first_slot + lane, rows[y], lowers[y][lane]);
                    }
                }
            }
        }
        slots.len()
    }
}
