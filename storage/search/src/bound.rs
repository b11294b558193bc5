//! Rounding to 8 bits, and the interval that it leaves for a distance.
//!
//! # The bound
//!
//! A block has a centre `c`. For a row `x` let `r = x - c`. Under cosine, `x` and the query `q` are first scaled to
//! unit length, which makes the distance `|q - x|²/2`. Each metric's *key* (see [`Metric::key`]) is then
//!
//! ```text
//!                     key = A + b - p.r       p        A         b
//!   cosine, l2        |q - x|²/2              q - c    |p|²/2    |r|²/2
//!   dot product       -q.x                    q        -q.c      0
//! ```
//!
//! Round `r` to `s u` and `p` to `t v`, where `u` and `v` are vectors of 8-bit integers, leaving errors of norm `e`
//! and `f`. As `p.r - (t v).(s u) = p.(r - s u) + (p - t v).(s u)`, Cauchy-Schwarz gives, with `n = |r| + e ≥ |s u|`,
//!
//! ```text
//!   | key - (A + b - s t u.v) |  ≤  |p| e + f n
//! ```
//!
//! # In floating point
//!
//! The bound has to hold for the distance *as computed*. `u.v` is an exact integer. The rest is paid for by slack:
//!
//! 1. **Range.** Only vectors of norm at most 2^40 (under cosine also at least 2^-40) are bounded, and scales are at
//!    least 2^-60. So nothing overflows, even in 32 bits, `s t` is a normal number, and all underflow together is
//!    below 2^-100, which the margin includes. Any other row is always scored exactly, and any other query scans
//!    raw vectors. That covers NaN and infinity.
//! 2. **32-bit steps.** [`lower`] adds four terms whose sizes total at most `b + 4 |p| n`, because `e ≤ n` and
//!    `f ≤ |p|`. Each passes through at most 8 roundings of 2^-24, so the result is off by under
//!    `2^-21 b + 2^-19 |p| n`. We take 2^-18 `b` off `b` and add 2^-18 `|p|` to `f`: twice what is needed.
//! 3. **64-bit steps.** A sum of `d` products is off by at most `(d + 2) 2^-53` of the sum of their sizes, and a
//!    centred component by 2^-53 of *itself*, however far the data lies from the origin. Over centring, norms, the
//!    exact distance and its key this stays below `g = (d + 16) 2^-50` times `(|p| + |r|)²` for l2, that plus 1
//!    for cosine, and `|q| (|c| + |r|)` for the dot product. As `g < 2^-36`, the parts with `|r|` fit in what step 2
//!    left over. The others depend on the query alone and make up its margin.
//!
//! A row is dropped only if its lower bound is strictly above the threshold, so ties are kept.

use crate::distance::{Metric, dot, fold};
use crate::simd::Simd;
use crate::vectors::{CHUNK, Chunk};

const MAX_NORM: f64 = power_of_two(40);
const MIN_COSINE_NORM: f64 = power_of_two(-40);
const MIN_SCALE: f64 = power_of_two(-60);
const UNDERFLOW_SLACK: f64 = power_of_two(-100);
const SLACK_32: f64 = power_of_two(-18);
const SLACK_64: f64 = power_of_two(-50);

const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// What to multiply a vector of this norm by before it is centred, or `None` if the bound does not cover it.
#[inline(always)]
pub(crate) fn prescale(metric: Metric, norm: f64) -> Option<f64> {
    match metric {
        Metric::Cosine => (MIN_COSINE_NORM..=MAX_NORM).contains(&norm).then(|| 1.0 / norm),
        Metric::L2 | Metric::DotProduct => (norm <= MAX_NORM).then_some(1.0),
    }
}

/// Sets `residual` to `vector * prescale - centre`.
#[inline(always)]
pub(crate) fn centre_on(centre: &[Chunk], vector: &[Chunk], prescale: f64, residual: &mut [Chunk]) {
    let (centre, vector): (&[f64], &[f64]) = (bytemuck::cast_slice(centre), bytemuck::cast_slice(vector));
    for ((residual, value), centre) in bytemuck::cast_slice_mut::<_, f64>(residual).iter_mut().zip(vector).zip(centre) {
        *residual = value * prescale - centre;
    }
}

/// What [`round`] learned of a vector.
pub(crate) struct Rounding {
    /// The size of one step of the codes.
    scale: f64,
    norm: f64,
    /// The norm of what rounding lost.
    error: f64,
}

/// Rounds a finite vector to integers within `±max_code`, and writes each plus `bias`, wrapping, to `codes`.
#[inline(always)]
pub(crate) fn round(vector: &[Chunk], max_code: u8, bias: u8, codes: &mut [u8]) -> Rounding {
    // `f64::max` would pay for handling NaN.
    let larger = |a: f64, b: f64| if a > b { a } else { b };
    let (mut largest, mut squares) = ([0.0; CHUNK], [0.0; CHUNK]);
    for chunk in vector {
        for (lane, value) in chunk.0.iter().enumerate() {
            largest[lane] = larger(largest[lane], value.abs());
            squares[lane] += value * value;
        }
    }
    let scale = larger(fold(largest, larger) / f64::from(max_code), MIN_SCALE);
    let steps_per_unit = 1.0 / scale;

    // Floats near 1.5 * 2^52 are whole numbers, so adding it rounds, and leaves the integer in the lowest bits.
    let shift = 1.5 * power_of_two(52) + f64::from(bias);
    let mut errors = [0.0; CHUNK];
    for (chunk, codes) in vector.iter().zip(codes.as_chunks_mut::<CHUNK>().0) {
        let mut rounded = [0; CHUNK];
        for (lane, value) in chunk.0.iter().enumerate() {
            let steps = value * steps_per_unit;
            let shifted = steps + shift;
            let error = steps - (shifted - shift);
            errors[lane] += error * error;
            rounded[lane] = shifted.to_bits() as u8;
        }
        *codes = rounded;
    }
    Rounding { scale, norm: fold(squares, |a, b| a + b).sqrt(), error: scale * fold(errors, |a, b| a + b).sqrt() }
}

/// A row's share of the bound.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(16))]
pub(crate) struct RowTerms {
    /// `b`, less its slack.
    base: f32,
    /// `-s`. This and the next two are negated so that the bound is a chain of multiply-adds.
    scale: f32,
    /// `-e`.
    error: f32,
    /// `-n`.
    norm: f32,
}

impl RowTerms {
    /// A NULL slot: passes no limit.
    pub const ABSENT: Self = RowTerms { base: f32::INFINITY, scale: 0.0, error: 0.0, norm: 0.0 };
    /// A row outside the bound's range: passes every limit.
    pub const UNBOUNDED: Self = RowTerms { base: f32::NEG_INFINITY, ..Self::ABSENT };
    /// A row of norm 0 under cosine. It has no direction to round, but is at distance 1 from every bounded query.
    pub const DIRECTIONLESS: Self = RowTerms { norm: -1.0, ..Self::UNBOUNDED };

    #[inline(always)]
    pub fn new(metric: Metric, row: Rounding) -> Self {
        let base = if metric == Metric::DotProduct { 0.0 } else { row.norm * row.norm / 2.0 };
        RowTerms {
            base: (base * (1.0 - SLACK_32)) as f32,
            scale: -row.scale as f32,
            error: -row.error as f32,
            norm: -(row.norm + row.error) as f32,
        }
    }
}

/// The share of the bound that belongs to a query, or to one query in each lane.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueryTerms<Floats> {
    /// `t`.
    pub scale: Floats,
    /// `|p|`.
    pub norm: Floats,
    /// `f`, with its slack.
    pub error: Floats,
}

/// A lower bound on `key - A`, short of the query's margin, from the integer products `u.v`. Never NaN.
#[inline(always)]
pub(crate) fn lower<S: Simd>(simd: S, row: &RowTerms, query: &QueryTerms<S::Floats>, products: S::Ints) -> S::Floats {
    let bound = simd.mul_add(simd.splat_float(row.norm), query.error, simd.splat_float(row.base));
    let bound = simd.mul_add(simd.splat_float(row.error), query.norm, bound);
    simd.mul_add(simd.mul(simd.splat_float(row.scale), query.scale), simd.to_floats(products), bound)
}

/// The keys that a row may have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    pub lower: f64,
    /// Infinite if the distance may be anything, NaN included.
    pub upper: f64,
}

/// Turns the results of [`lower`] into keys and back, for one query on one block.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueryBound {
    pub terms: QueryTerms<f32>,
    /// `A`.
    base: f64,
    margin: f64,
}

impl QueryBound {
    /// Rounds a query for the block with this centre, writing signed `codes`. `scratch` is as long as the query.
    #[inline(always)]
    pub fn new(
        metric: Metric,
        query: &[Chunk],
        prescale: f64,
        centre: &Centre,
        max_code: u8,
        scratch: &mut [Chunk],
        codes: &mut [u8],
    ) -> Self {
        let centred = if metric == Metric::DotProduct {
            query
        } else {
            centre_on(&centre.values, query, prescale, scratch);
            scratch
        };
        let Rounding { scale, norm, error } = round(centred, max_code, 0, codes);
        let (base, size) = match metric {
            Metric::Cosine => (norm * norm / 2.0, norm * norm + 1.0),
            Metric::L2 => (norm * norm / 2.0, norm * norm),
            Metric::DotProduct => (-dot(query, &centre.values), norm * centre.norm),
        };
        QueryBound {
            terms: QueryTerms { scale: scale as f32, norm: norm as f32, error: (error + SLACK_32 * norm) as f32 },
            base,
            margin: ((query.len() + 1) * CHUNK) as f64 * SLACK_64 * size + UNDERFLOW_SLACK,
        }
    }

    /// A row whose [`lower`] exceeds this has a key above `threshold`. Finite, so that absent rows never pass.
    pub fn limit(&self, threshold: f64) -> f32 {
        ((threshold - self.base + self.margin) as f32).next_up().clamp(f32::MIN, f32::MAX)
    }

    pub fn interval(&self, row: &RowTerms, lower: f32) -> Interval {
        if lower == f32::NEG_INFINITY {
            let (lower, upper) =
                if *row == RowTerms::DIRECTIONLESS { (1.0, 1.0) } else { (f64::NEG_INFINITY, f64::INFINITY) };
            return Interval { lower, upper };
        }
        let radius = -f64::from(row.error * self.terms.norm + row.norm * self.terms.error);
        let width = 2.0 * (radius + SLACK_32 * f64::from(row.base));
        let lower = self.base + f64::from(lower);
        Interval { lower: lower - self.margin, upper: lower + width + self.margin }
    }
}

/// The point that a block's rows are measured from. Any point keeps the bound true; a central one makes it tight.
pub(crate) struct Centre {
    pub values: Vec<Chunk>,
    pub norm: f64,
}
