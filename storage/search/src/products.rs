//! Integer dot products of rows' codes with queries' codes.
//!
//! One query runs along each row, a register at a time. A batch is a matrix product with the *queries* interleaved:
//!
//! ```text
//!   a register of queries    q0[0..4]  q1[0..4]  ...  q15[0..4]
//!   a row's word, repeated    x[0..4]   x[0..4]  ...    x[0..4]
//! ```
//!
//! Each lane then ends up with a whole dot product, and the rows need no special layout.

use crate::simd::{LINE, Simd, WORD, prefetch_line};

/// The dot products of some rows with one query, which fills whole lines. Meanwhile prefetches the rows in `later`,
/// a line for each line read, which keeps memory evenly busy.
#[inline(always)]
pub(crate) fn dot_rows<S: Simd, const HEIGHT: usize>(
    simd: S,
    rows: [&[u8]; HEIGHT],
    query: &[u8],
    later: [&[u8]; HEIGHT],
) -> [i32; HEIGHT] {
    assert!(rows.iter().all(|row| row.len() >= query.len()));
    let mut sums = [simd.splat(0); HEIGHT];
    for line in 0..query.len() / LINE {
        for later in later {
            prefetch_line(later.as_ptr().wrapping_add(line * LINE));
        }
        for register in 0..LINE / (S::LANES * WORD) {
            let offset = line * LINE + register * S::LANES * WORD;
            // SAFETY: the register lies within a whole line of the query.
            let query = unsafe { read(query.as_ptr().add(offset)) };
            for y in 0..HEIGHT {
                // SAFETY: no row is shorter than the query.
                sums[y] = simd.dot(sums[y], unsafe { read(rows[y].as_ptr().add(offset)) }, query);
            }
        }
    }
    let mut totals = [0; HEIGHT];
    for y in 0..HEIGHT {
        // A row that starts within a line reaches into one more.
        prefetch_line(later[y].as_ptr_range().end.wrapping_sub(1));
        totals[y] = simd.total(sums[y]);
    }
    totals
}

/// Like [`dot_rows`], for rows of whole lines whose bytes each hold two 4-bit codes.
#[inline(always)]
pub(crate) fn dot_halves<S: Simd, const HEIGHT: usize>(
    simd: S,
    rows: [&[u8]; HEIGHT],
    query: &[u8],
    later: [&[u8]; HEIGHT],
) -> [i32; HEIGHT] {
    let query_lines = query.len() / LINE;
    assert!(rows.iter().all(|row| row.len() >= query_lines.div_ceil(2) * LINE));
    let mut sums = [simd.splat(0); HEIGHT];
    for line in 0..query_lines.div_ceil(2) {
        for later in later {
            prefetch_line(later.as_ptr().wrapping_add(line * LINE));
        }
        for register in 0..LINE / (S::LANES * WORD) {
            let offset = register * S::LANES * WORD;
            let mut queries = [simd.splat(0); 2];
            for (half, register) in queries.iter_mut().enumerate() {
                if 2 * line + half < query_lines {
                    // SAFETY: the register lies within a whole line of the query.
                    *register = unsafe { read(query.as_ptr().add((2 * line + half) * LINE + offset)) };
                }
            }
            for y in 0..HEIGHT {
                // SAFETY: each row has this line.
                let [low, high] = simd.halves(unsafe { read(rows[y].as_ptr().add(line * LINE + offset)) });
                sums[y] = simd.dot(simd.dot(sums[y], low, queries[0]), high, queries[1]);
            }
        }
    }
    let mut totals = [0; HEIGHT];
    for y in 0..HEIGHT {
        totals[y] = simd.total(sums[y]);
    }
    totals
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
