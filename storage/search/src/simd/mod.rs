//! The few operations that differ between processors, and the choice among them at run time.
//!
//! Everything built on them is written once, is `#[inline(always)]`, and so is compiled again inside each instruction
//! set's entry point.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod plain;

pub(crate) use plain::Plain;

/// Bytes in a cache line, and in the widest register.
pub(crate) const LINE: usize = 64;
/// Codes in one 32-bit lane.
pub(crate) const WORD: usize = 4;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [u8; LINE]);

/// Registers of 32-bit lanes. A value of the implementing type proves that the processor has the instructions.
///
/// # Safety
/// `Ints` and `Floats` must be laid out as `[i32; LANES]` and `[f32; LANES]`, alignment aside.
pub(crate) unsafe trait Simd: Copy {
    const LANES: usize;
    /// [`Simd::dot`] is exact for query codes within plus or minus this.
    const MAX_QUERY_CODE: u8 = 127;
    /// How much too large [`Simd::dot`] takes each of a row's codes to be.
    const CODE_BIAS: i32 = crate::codes::CODE_BIAS as i32;
    /// Whether 24 sums fit in registers beside their operands.
    const WIDE_TILES: bool = false;

    type Ints: Copy;
    type Floats: Copy;

    fn splat(self, value: i32) -> Self::Ints;
    /// Adds to each lane of `sums` the four products of that lane's stored row codes and signed query codes.
    fn dot(self, sums: Self::Ints, row: Self::Ints, query: Self::Ints) -> Self::Ints;
    /// The low and the high four bits of each byte, each as a byte.
    fn halves(self, bytes: Self::Ints) -> [Self::Ints; 2];
    /// The sum of the lanes.
    fn total(self, sums: Self::Ints) -> i32;

    fn splat_float(self, value: f32) -> Self::Floats;
    fn to_floats(self, values: Self::Ints) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, fused or not.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// A bit for each lane where `a <= b`.
    fn at_most(self, a: Self::Floats, b: Self::Floats) -> u64;
}

/// The first register of `values`.
#[inline(always)]
pub(crate) fn load<S: Simd>(values: &[f32]) -> S::Floats {
    // SAFETY: the slice has `LANES` floats, which is the layout of `Floats`.
    unsafe { values[..S::LANES].as_ptr().cast::<S::Floats>().read_unaligned() }
}

#[inline(always)]
pub(crate) fn store<S: Simd>(register: S::Floats, values: &mut [f32]) {
    // SAFETY: the slice has `LANES` floats, which is the layout of `Floats`.
    unsafe { values[..S::LANES].as_mut_ptr().cast::<S::Floats>().write_unaligned(register) }
}

/// Asks for `values` to be brought into the cache.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T]) {
    let start = values.as_ptr().cast::<u8>();
    let (mut line, end) = (start.wrapping_sub(start.addr() % LINE), start.wrapping_add(size_of_val(values)));
    while line < end {
        prefetch_line(line);
        line = line.wrapping_add(LINE);
    }
}

/// Asks for the line that holds `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_line<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes nothing.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Work that is generic over the instruction set: a closure, were closures able to be generic.
pub(crate) trait Kernel {
    type Output;

    /// Must be `#[inline(always)]`, as must whatever it calls with `simd`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Plain,
}

impl InstructionSet {
    /// Fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::Neon),
            Some(Self::Plain),
        ]
        .into_iter()
        .flatten()
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::Plain)
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `simd` exists only if its features were detected.
            Self::Avx512(simd) => unsafe { simd.run(kernel) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Self::Avx2(simd) => unsafe { simd.run(kernel) },
            #[cfg(target_arch = "aarch64")]
            Self::Neon(simd) => kernel.run(simd),
            Self::Plain => kernel.run(Plain),
        }
    }

    /// Runs ordinary code, which must be `#[inline(always)]`, with the compiler free to use this instruction set.
    pub fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        struct Ordinary<F>(F);

        impl<T, F: FnOnce() -> T> Kernel for Ordinary<F> {
            type Output = T;

            #[inline(always)]
            fn run<S: Simd>(self, _: S) -> T {
                self.0()
            }
        }

        self.run(Ordinary(work))
    }
}
