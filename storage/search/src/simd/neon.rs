//! Baseline NEON. The `dotprod` intrinsics are not yet stable in Rust.

use std::arch::aarch64::*;

use super::Simd;
use crate::codes::CODE_BIAS;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Neon(()))
    }
}

// SAFETY: both registers are 4 lanes of 32 bits.
unsafe impl Simd for Neon {
    const LANES: usize = 4;
    /// NEON multiplies signed by signed, so `dot` removes the bias itself. Two products, 2 * 128 * 127, fit 16 bits.
    const CODE_BIAS: i32 = 0;

    type Ints = int32x4_t;
    type Floats = float32x4_t;

    #[inline(always)]
    fn splat(self, value: i32) -> int32x4_t {
        // SAFETY: `self` proves the features.
        unsafe { vdupq_n_s32(value) }
    }

    #[inline(always)]
    fn dot(self, sums: int32x4_t, row: int32x4_t, query: int32x4_t) -> int32x4_t {
        // SAFETY: `self` proves the features.
        unsafe {
            let row = vreinterpretq_s8_u8(vsubq_u8(vreinterpretq_u8_s32(row), vdupq_n_u8(CODE_BIAS)));
            let query = vreinterpretq_s8_s32(query);
            let low = vmull_s8(vget_low_s8(row), vget_low_s8(query));
            vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(row, query)))
        }
    }

    #[inline(always)]
    fn halves(self, bytes: int32x4_t) -> [int32x4_t; 2] {
        // SAFETY: `self` proves the features.
        unsafe {
            let mask = vdupq_n_s32(0x0f0f_0f0f);
            [vandq_s32(bytes, mask), vandq_s32(vshrq_n_s32::<4>(bytes), mask)]
        }
    }

    #[inline(always)]
    fn total(self, sums: int32x4_t) -> i32 {
        // SAFETY: `self` proves the features.
        unsafe { vaddvq_s32(sums) }
    }

    #[inline(always)]
    fn splat_float(self, value: f32) -> float32x4_t {
        // SAFETY: `self` proves the features.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    fn to_floats(self, values: int32x4_t) -> float32x4_t {
        // SAFETY: `self` proves the features.
        unsafe { vcvtq_f32_s32(values) }
    }

    #[inline(always)]
    fn mul(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: `self` proves the features.
        unsafe { vmulq_f32(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        // SAFETY: `self` proves the features.
        unsafe { vfmaq_f32(c, a, b) }
    }

    #[inline(always)]
    fn at_most(self, a: float32x4_t, b: float32x4_t) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe { vaddvq_u32(vandq_u32(vcleq_f32(a, b), vld1q_u32([1, 2, 4, 8].as_ptr()))).into() }
    }
}
