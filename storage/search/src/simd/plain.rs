//! One lane in ordinary arithmetic: what the others must equal, and the fallback on any processor.

use super::Simd;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plain;

// SAFETY: `i32` and `f32` are one lane of 32 bits.
unsafe impl Simd for Plain {
    const LANES: usize = 1;

    type Ints = i32;
    type Floats = f32;

    #[inline(always)]
    fn splat(self, value: i32) -> i32 {
        value
    }

    #[inline(always)]
    fn dot(self, sums: i32, row: i32, query: i32) -> i32 {
        let pairs = row.to_ne_bytes().into_iter().zip(query.to_ne_bytes());
        pairs.fold(sums, |sum, (row, query)| sum + i32::from(row) * i32::from(query.cast_signed()))
    }

    #[inline(always)]
    fn halves(self, bytes: i32) -> [i32; 2] {
        [bytes & 0x0f0f_0f0f, (bytes >> 4) & 0x0f0f_0f0f]
    }

    #[inline(always)]
    fn total(self, sums: i32) -> i32 {
        sums
    }

    #[inline(always)]
    fn splat_float(self, value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn to_floats(self, values: i32) -> f32 {
        values as f32
    }

    #[inline(always)]
    fn mul(self, a: f32, b: f32) -> f32 {
        a * b
    }

    #[inline(always)]
    fn mul_add(self, a: f32, b: f32, c: f32) -> f32 {
        a * b + c
    }

    #[inline(always)]
    fn at_most(self, a: f32, b: f32) -> u64 {
        (a <= b).into()
    }
}
