//! The exact distance: Hudi's formulas, in 64-bit floats.
//!
//! Every sum runs in one fixed order (component `i` goes to lane `i % 16`, then the lanes are folded in halves) and
//! nothing is fused, so each instruction set gives the same bits.

use crate::vectors::{CHUNK, Chunk};

/// What "near" means. Smaller is nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// `1 - a.b / (|a| |b|)`, clamped to `[0, 2]`; 1 if the product of the norms is 0.
    Cosine,
    /// `|a - b|`.
    L2,
    /// `-(a.b)`.
    DotProduct,
}

/// A widened vector with its norm, which only [`Metric::Cosine`] reads.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub values: &'a [Chunk],
    pub norm: f64,
}

impl Metric {
    /// The norm to put in an [`Operand`], if this metric needs one.
    #[inline(always)]
    pub(crate) fn operand_norm(self, values: &[Chunk]) -> f64 {
        if self == Metric::Cosine { norm(values) } else { 0.0 }
    }

    #[inline(always)]
    pub(crate) fn distance(self, a: Operand, b: Operand) -> f64 {
        let distance = match self {
            Metric::Cosine => {
                let norms = a.norm * b.norm;
                if norms == 0.0 { 1.0 } else { (1.0 - dot(a.values, b.values) / norms).clamp(0.0, 2.0) }
            }
            Metric::L2 => sum(a.values, b.values, |a, b| (a - b) * (a - b)).sqrt(),
            Metric::DotProduct => -dot(a.values, b.values),
        };
        // Processors disagree on the sign and payload of a NaN.
        if distance.is_nan() { f64::NAN } else { distance }
    }

    /// Maps a distance, keeping order, to the scale on which bounds are stated.
    pub(crate) fn key(self, distance: f64) -> f64 {
        match self {
            Metric::L2 => distance * distance.abs() / 2.0,
            Metric::Cosine | Metric::DotProduct => distance,
        }
    }
}

#[inline(always)]
pub(crate) fn dot(a: &[Chunk], b: &[Chunk]) -> f64 {
    sum(a, b, |a, b| a * b)
}

#[inline(always)]
pub(crate) fn norm(values: &[Chunk]) -> f64 {
    dot(values, values).sqrt()
}

#[inline(always)]
fn sum(a: &[Chunk], b: &[Chunk], term: impl Fn(f64, f64) -> f64) -> f64 {
    let mut lanes = [0.0; CHUNK];
    for (a, b) in a.iter().zip(b) {
        for (lane, sum) in lanes.iter_mut().enumerate() {
            *sum += term(a.0[lane], b.0[lane]);
        }
    }
    fold(lanes, |a, b| a + b)
}

/// Combines the lanes in halves.
#[inline(always)]
pub(crate) fn fold(lanes: [f64; CHUNK], combine: impl Fn(f64, f64) -> f64) -> f64 {
    // Left to see through this, the vectoriser shapes the caller's loop after the narrow last steps.
    let lanes = std::hint::black_box(Chunk(lanes)).0;
    let eight: [f64; 8] = std::array::from_fn(|lane| combine(lanes[lane], lanes[lane + 8]));
    let four: [f64; 4] = std::array::from_fn(|lane| combine(eight[lane], eight[lane + 4]));
    combine(combine(four[0], four[2]), combine(four[1], four[3]))
}
