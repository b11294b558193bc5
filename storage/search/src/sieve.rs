//! The hot loops: integer dot products of codes, each followed by the test of its bound.
//!
//! One query runs along each row, a register at a time, and waits on memory. A batch waits on arithmetic, so it is a
//! matrix product with the *queries* interleaved:
//!
//! ```text
//!   a register of queries    q0[0..4]  q1[0..4]  ...  q15[0..4]
//!   a row's word, repeated    x[0..4]   x[0..4]  ...    x[0..4]
//! ```
//!
//! Each lane then ends up with a whole dot product, and the bound is tested for all lanes at once.

use std::ops::Range;

use crate::bound::{Interval, QueryBound, QueryTerms, lower, prescale};
use crate::codes::Codes;
use crate::search::Search;
use crate::simd::{Kernel, LINE, Line, Plain, Simd, WORD, load, store};
use crate::vectors::{Chunk, Rows, zeroed};

/// The codes of this many bytes of queries and of rows are worked on together, and share the second-level cache.
const QUERY_BYTES: usize = 384 << 10;
const ROW_BYTES: usize = 192 << 10;
/// How far loading runs ahead of a single query: enough to cover the latency of memory.
const PREFETCH_BYTES: usize = 4 << 10;
/// The most queries in a tile. Their verdicts fill one `u64`.
const TILE_QUERIES: usize = 64;
/// The limit of a lane that has no query, or one that was given up. Nothing compares as at most NaN.
const CLOSED: f32 = f32::NAN;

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
            // A batch costs the same however few of a register's lanes it fills.
            let batch = slots > (S::LANES / 4).max(1);
            self.prefetch_first_rows();
            self.round_queries::<S>(first_query, slots, batch);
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

impl Pass<'_> {
    #[inline(always)]
    fn rows_ahead(&self) -> usize {
        (PREFETCH_BYTES / LINE).div_ceil(self.sieve.rounded.len())
    }

    /// A sparse filter leaves few rows in a block, so the wait for the first of them counts.
    #[inline(always)]
    fn prefetch_first_rows(&self) {
        for index in 0..self.rows_ahead().min(self.rows.count(self.codes.len())) {
            self.codes.prefetch(self.rows.get(index));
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

    #[inline(always)]
    fn scan_single<S: Simd>(&mut self, simd: S, slot: usize, indexes: Range<usize>) {
        let (codes, rows, ahead, lines) = (self.codes, self.rows, self.rows_ahead(), self.sieve.rounded.len());
        let (terms, start) = (self.sieve.bounds[slot].terms, self.sieve.starts[slot]);
        let (mut index, end) = (indexes.start, indexes.end);
        while index < end && !self.sieve.limits[slot].is_nan() {
            let query = bytemuck::cast_slice(&self.sieve.codes[slot * lines..][..lines]);
            let limit = self.sieve.limits[slot];
            while index < end {
                if index + ahead < end {
                    codes.prefetch(rows.get(index + ahead));
                }
                let row = rows.get(index);
                index += 1;
                let lower = lower(Plain, codes.terms(row), &terms, start + dot(simd, codes.row(row), query));
                if lower <= limit {
                    self.offer(slot, row, lower);
                    break;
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
        let mut lowers = [[0.0; TILE_QUERIES]; HEIGHT];
        for first in indexes.clone().step_by(HEIGHT) {
            // Later tiles find these rows in the cache.
            if first_slot == 0 {
                for index in first + 2 * HEIGHT..indexes.end.min(first + 3 * HEIGHT) {
                    codes.prefetch(self.rows.get(index));
                }
            }
            // A short last tile repeats its last row.
            let (mut rows, mut row_codes) = ([0; HEIGHT], [&[][..]; HEIGHT]);
            for y in 0..HEIGHT {
                rows[y] = self.rows.get((first + y).min(indexes.end - 1));
                row_codes[y] = codes.row(rows[y]);
            }
            let sieve = &*self.sieve;
            let queries = bytemuck::cast_slice(&sieve.codes[slots.start * lines..slots.end * lines]);
            let products = dot_tile::<S, WIDTH, HEIGHT>(simd, row_codes, queries, &sieve.starts[slots.clone()], words);

            let [scales, norms, errors, limits] =
                [&sieve.scales, &sieve.norms, &sieve.errors, &sieve.limits].map(|floats| &floats[slots.clone()]);
            let mut passed = [0_u64; HEIGHT];
            for (y, products) in products.into_iter().enumerate() {
                let row = codes.terms(rows[y]);
                for (x, products) in products.into_iter().enumerate() {
                    let lane = x * S::LANES;
                    let query = QueryTerms {
                        scale: load::<S>(&scales[lane..]),
                        norm: load::<S>(&norms[lane..]),
                        error: load::<S>(&errors[lane..]),
                    };
                    let lower = lower(simd, row, &query, products);
                    store::<S>(lower, &mut lowers[y][lane..]);
                    passed[y] |= simd.at_most(lower, load::<S>(&limits[lane..])) << lane;
                }
            }
            for (y, mut passed) in passed.into_iter().enumerate().take(indexes.end - first) {
                while passed != 0 {
                    let lane = passed.trailing_zeros() as usize;
                    passed &= passed - 1;
                    self.offer(first_slot + lane, rows[y], lowers[y][lane]);
                }
            }
        }
        slots.len()
    }
}

/// The dot product of a row's biased codes with a query's, which fill whole lines.
#[inline(always)]
pub(crate) fn dot<S: Simd>(simd: S, row: &[u8], query: &[u8]) -> i32 {
    let mut sums = simd.splat(0);
    for (row, query) in row.chunks_exact(S::LANES * WORD).zip(query.chunks_exact(S::LANES * WORD)) {
        // SAFETY: both chunks are one register long, and any bytes make valid `Ints`.
        let (row, query) = unsafe { (read::<S::Ints>(row.as_ptr()), read::<S::Ints>(query.as_ptr())) };
        sums = simd.dot(sums, row, query);
    }
    simd.total(sums)
}

/// The dot products, over the first `words`, of `HEIGHT` rows with `WIDTH` equal groups of interleaved queries.
#[inline(always)]
pub(crate) fn dot_tile<S: Simd, const WIDTH: usize, const HEIGHT: usize>(
    simd: S,
    rows: [&[u8]; HEIGHT],
    queries: &[u8],
    starts: &[i32],
    words: usize,
) -> [[S::Ints; WIDTH]; HEIGHT] {
    let (group, register) = (queries.len() / WIDTH, S::LANES * WORD);
    assert!(group >= words * register && starts.len() >= WIDTH * S::LANES);
    assert!(rows.iter().all(|row| row.len() >= words * WORD));
    // SAFETY: `starts` holds `WIDTH` registers, as just checked.
    let mut sums = [unsafe { read::<[S::Ints; WIDTH]>(starts.as_ptr().cast()) }; HEIGHT];
    for word in 0..words {
        let mut registers = [simd.splat(0); WIDTH];
        for (x, queries_word) in registers.iter_mut().enumerate() {
            // SAFETY: each of the `WIDTH` groups holds at least `words` registers.
            *queries_word = unsafe { read(queries.as_ptr().add(x * group + word * register)) };
        }
        for y in 0..HEIGHT {
            // SAFETY: each row holds at least `words` words.
            let row_word = simd.splat(unsafe { read(rows[y].as_ptr().add(word * WORD)) });
            for x in 0..WIDTH {
                sums[y][x] = simd.dot(sums[y][x], row_word, registers[x]);
            }
        }
    }
    sums
}

/// # Safety
/// `bytes` must point at enough readable bytes, which must make a valid `T`.
#[inline(always)]
unsafe fn read<T>(bytes: *const u8) -> T {
    // SAFETY: the caller's promise.
    unsafe { bytes.cast::<T>().read_unaligned() }
}
