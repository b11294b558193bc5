//! 4-bit codes, with which a single query rules out most rows while reading half the bytes.
//!
//! The bound is the same as for 8 bits, only looser. Each line holds two lines' worth of components: the first in the
//! low halves of its bytes, the second in the high halves.

use crate::bound::{QueryTerms, RowTerms, lower, round};
use crate::codes::CODE_BIAS;
use crate::distance::Metric;
use crate::products::dot_halves;
use crate::sieve::{STREAMS, rows_ahead};
use crate::simd::{LINE, Line, Plain, Simd, prefetch_line};
use crate::vectors::{Chunk, Rows};

/// Shorter rows would save too few cache lines.
pub(crate) const MIN_DIMENSION: usize = 256;
const MAX_CODE: u8 = 7;
const BIAS: u8 = 8;
/// Sifting stops paying once it keeps more than one row in this many, beyond a few.
const ROWS_PER_KEPT: usize = 4;
const FEW_KEPT: usize = 64;

pub(crate) struct Sketch {
    lines_per_row: usize,
    lines: Vec<Line>,
    terms: Vec<RowTerms>,
}

impl Sketch {
    /// A sketch whose rows are all absent, or `None` for a dimension that gains nothing from one.
    pub fn new(rows: usize, dimension: usize) -> Option<Sketch> {
        let lines_per_row = lines_per_row(dimension)?;
        let lines = bytemuck::zeroed_vec(rows * lines_per_row);
        Some(Sketch { lines_per_row, lines, terms: vec![RowTerms::ABSENT; rows] })
    }

    pub fn size_for(rows: usize, dimension: usize) -> usize {
        lines_per_row(dimension).map_or(0, |lines| rows * (lines * LINE + size_of::<RowTerms>()))
    }

    /// Rounds a centred row. `scratch` is only there to be reused.
    #[inline(always)]
    pub fn set(&mut self, row: u32, metric: Metric, residual: &[Chunk], scratch: &mut Vec<[Line; 2]>) {
        scratch.resize(self.lines_per_row, bytemuck::Zeroable::zeroed());
        let rounding = round(residual, MAX_CODE, BIAS, bytemuck::cast_slice_mut(scratch));
        self.terms[row as usize] = RowTerms::new(metric, rounding);
        for (line, [low, high]) in self.lines[row as usize * self.lines_per_row..].iter_mut().zip(scratch) {
            line.0 = std::array::from_fn(|index| low.0[index] | high.0[index] << 4);
        }
    }

    /// Marks a row that has no codes, so that it is always kept.
    pub fn set_unbounded(&mut self, row: u32) {
        self.terms[row as usize] = RowTerms::UNBOUNDED;
    }

    #[inline(always)]
    fn row(&self, row: u32) -> &[u8] {
        bytemuck::cast_slice(&self.lines[row as usize * self.lines_per_row..][..self.lines_per_row])
    }

    /// Those of `rows` whose lower bound is within `limit`, or `None` as soon as they prove too many.
    #[inline(always)]
    pub fn sift<S: Simd>(
        &self,
        simd: S,
        rows: Rows,
        query: &[u8],
        terms: &QueryTerms<f32>,
        limit: f32,
    ) -> Option<Vec<u32>> {
        let sum: i32 = query.iter().map(|code| i32::from(code.cast_signed())).sum();
        let start = (i32::from(CODE_BIAS) - S::CODE_BIAS - i32::from(BIAS)) * sum;
        let (count, ahead) = (rows.count(self.terms.len()), rows_ahead(self.lines_per_row));
        let step = count.div_ceil(STREAMS);
        let mut kept = Vec::new();
        for first in 0..step {
            let (mut current, mut codes, mut later_codes) = ([0; STREAMS], [&[][..]; STREAMS], [&[][..]; STREAMS]);
            for y in 0..STREAMS {
                current[y] = rows.get((first + y * step).min(count - 1));
                let later = rows.get((first + ahead + y * step).min(count - 1));
                (codes[y], later_codes[y]) = (self.row(current[y]), self.row(later));
                prefetch_line(&self.terms[later as usize]);
            }
            let products = dot_halves(simd, codes, query, later_codes);
            for y in 0..STREAMS {
                let lower = lower(Plain, &self.terms[current[y] as usize], terms, start + products[y]);
                if lower <= limit && first + y * step < count {
                    kept.push(current[y]);
                }
            }
            if kept.len() > FEW_KEPT + first * STREAMS / ROWS_PER_KEPT {
                return None;
            }
        }
        kept.sort_unstable();
        Some(kept)
    }
}

fn lines_per_row(dimension: usize) -> Option<usize> {
    (dimension >= MIN_DIMENSION).then(|| dimension.div_ceil(2 * LINE))
}
