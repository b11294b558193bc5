//! The 8-bit codes of one block.
//!
//! Codes are stored row after row, so that a filtered scan touches only its own rows' cache lines.

use crate::bound::{Centre, RowTerms, centre_on, prescale, round};
use crate::distance::{Metric, norm};
use crate::simd::{InstructionSet, LINE, Line, prefetch, prefetch_line};
use crate::sketch::Sketch;
use crate::vectors::{CHUNK, Chunk, Rows, Vectors, zeroed};

/// A row's codes lie within `±MAX_CODE`.
const MAX_CODE: u8 = 127;
/// Added to every stored code, because x86 multiplies unsigned bytes by signed ones.
pub(crate) const CODE_BIAS: u8 = 128;
/// Rows averaged for the centre. More would tighten the bound by under 0.2%.
const CENTRE_SAMPLE: usize = 256;

/// A block of vectors rounded to 8 bits for one metric, with what is needed to bound each row's distance.
pub struct Codes {
    metric: Metric,
    dimension: usize,
    stride: usize,
    centre: Centre,
    /// Ends in a spare line, so that a kernel may read any row in whole registers.
    lines: Vec<Line>,
    terms: Vec<RowTerms>,
    sketch: Option<Sketch>,
}

impl Codes {
    /// Rounds the rows in `present`. The others are NULL slots: their bytes are not read and no scan finds them.
    pub fn build(metric: Metric, vectors: Vectors, present: Rows) -> Codes {
        Codes::build_with(InstructionSet::best(), metric, vectors, present)
    }

    pub(crate) fn build_with(set: InstructionSet, metric: Metric, vectors: Vectors, present: Rows) -> Codes {
        let (dimension, count) = (vectors.dimension(), present.count(vectors.len()));
        let stride = stride(dimension);
        let mut lines = bytemuck::zeroed_vec(line_count(vectors.len(), dimension));
        let mut terms = vec![RowTerms::ABSENT; vectors.len()];
        let (mut wide, mut residual) = (zeroed(dimension, 1), zeroed(dimension, 1));
        let (mut sketch, mut scratch) = (Sketch::new(vectors.len(), dimension), Vec::new());
        let centre = set.vectorize(
            #[inline(always)]
            || {
                let centre = sample_centre(metric, vectors, present, &mut wide);
                let codes: &mut [u8] = bytemuck::cast_slice_mut(&mut lines);
                for index in 0..count {
                    vectors.prefetch_after(present, count, index);
                    let row = present.get(index);
                    vectors.widen(row, &mut wide);
                    let norm = norm(&wide);
                    let prescale = prescale(metric, norm);
                    terms[row as usize] = match prescale {
                        Some(prescale) => {
                            centre_on(&centre.values, &wide, prescale, &mut residual);
                            let codes = &mut codes[row as usize * stride..][..stride];
                            RowTerms::new(metric, round(&residual, MAX_CODE, CODE_BIAS, codes))
                        }
                        None if norm == 0.0 => RowTerms::DIRECTIONLESS,
                        None => RowTerms::UNBOUNDED,
                    };
                    match &mut sketch {
                        Some(sketch) if prescale.is_some() => sketch.set(row, metric, &residual, &mut scratch),
                        Some(sketch) => sketch.set_unbounded(row),
                        None => {}
                    }
                }
                centre
            },
        );
        Codes { metric, dimension, stride, centre, lines, terms, sketch }
    }

    /// The bytes of memory that the codes of such a block take.
    pub fn size_for(rows: usize, dimension: usize) -> usize {
        size_of::<Codes>()
            + dimension.div_ceil(CHUNK) * size_of::<Chunk>()
            + line_count(rows, dimension) * LINE
            + rows * size_of::<RowTerms>()
            + Sketch::size_for(rows, dimension)
    }

    pub fn size(&self) -> usize {
        Codes::size_for(self.len(), self.dimension)
    }

    /// The number of rows, NULL slots included.
    pub fn len(&self) -> usize {
        self.terms.len()
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn metric(&self) -> Metric {
        self.metric
    }

    pub fn dimension(&self) -> usize {
        self.dimension
    }

    pub(crate) fn centre(&self) -> &Centre {
        &self.centre
    }

    pub(crate) fn sketch(&self) -> Option<&Sketch> {
        self.sketch.as_ref()
    }

    #[inline(always)]
    pub(crate) fn terms(&self, row: u32) -> &RowTerms {
        &self.terms[row as usize]
    }

    /// A row's codes, then arbitrary bytes up to a whole number of lines.
    #[inline(always)]
    pub(crate) fn row(&self, row: u32) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[row as usize * self.stride..][..self.stride.next_multiple_of(LINE)]
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, row: u32) {
        prefetch(self.row(row));
        prefetch_line(self.terms(row));
    }
}

/// Bytes from one row to the next: whole cache lines where that wastes little.
fn stride(dimension: usize) -> usize {
    let (packed, aligned) = (dimension.next_multiple_of(CHUNK), dimension.next_multiple_of(LINE));
    if aligned - packed <= packed / 32 { aligned } else { packed }
}

fn line_count(rows: usize, dimension: usize) -> usize {
    (rows * stride(dimension)).div_ceil(LINE) + 1
}

/// The mean of evenly spaced rows, leaving out those that the bound does not cover.
#[inline(always)]
fn sample_centre(metric: Metric, vectors: Vectors, present: Rows, wide: &mut [Chunk]) -> Centre {
    let count = present.count(vectors.len());
    let mut values = zeroed(vectors.dimension(), 1);
    let sums: &mut [f64] = bytemuck::cast_slice_mut(&mut values);
    let mut sampled = 0.0_f64;
    for index in (0..count).step_by(count.div_ceil(CENTRE_SAMPLE).max(1)) {
        vectors.widen(present.get(index), wide);
        if let Some(prescale) = prescale(metric, norm(wide)) {
            for (sum, value) in sums.iter_mut().zip(bytemuck::cast_slice::<_, f64>(wide)) {
                *sum += value * prescale;
            }
            sampled += 1.0;
        }
    }
    for sum in sums {
        *sum /= sampled.max(1.0);
    }
    Centre { norm: norm(&values), values }
}
