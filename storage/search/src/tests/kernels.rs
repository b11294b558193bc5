//! The integer kernels are exact, and the interval built on them holds the true distance.

use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cases::{any_recipe, plain_distance};
use super::seeded;
use crate::bound::Interval;
use crate::codes::CODE_BIAS;
use crate::products::{dot_rows, dot_tile};
use crate::sieve::{Sieve, Sink};
use crate::simd::{InstructionSet, Kernel, LINE, Simd, WORD};
use crate::{Codes, MAX_DIMENSIONS};

/// Compares both kernels with a plain loop.
struct CheckProducts {
    dimension: usize,
    /// Whether to use only the largest codes, which is where a sum would saturate.
    extreme: bool,
    seed: u64,
}

impl Kernel for CheckProducts {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let rng = &mut StdRng::seed_from_u64(self.seed);
        let padded = self.dimension.next_multiple_of(LINE);
        let mut draw = |max: i8| {
            let sign = if rng.random() { 1 } else { -1 };
            let mut codes: Vec<i8> = (0..self.dimension)
                .map(|_| if self.extreme { sign * max } else { rng.random_range(-max..=max) })
                .collect();
            codes.resize(padded, 0);
            codes
        };
        let rows = [draw(127), draw(127), draw(127)];
        let queries: Vec<_> = (0..2 * S::LANES).map(|_| draw(S::MAX_QUERY_CODE as i8)).collect();

        let stored =
            rows.each_ref().map(|row| row.iter().map(|&code| (code as u8).wrapping_add(CODE_BIAS)).collect::<Vec<_>>());
        let starts: Vec<i32> = queries
            .iter()
            .map(|query| -S::CODE_BIAS * query.iter().map(|&code| i32::from(code)).sum::<i32>())
            .collect();
        let mut interleaved: Vec<u8> = Vec::new();
        for group in queries.chunks(S::LANES) {
            for word in (0..padded).step_by(WORD) {
                interleaved.extend(group.iter().flat_map(|query| &query[word..word + WORD]).map(|&code| code as u8));
            }
        }
        let (stored, words) = (stored.each_ref().map(Vec::as_slice), self.dimension.div_ceil(WORD));
        let tile = dot_tile::<S, 2, 3>(simd, stored, &interleaved, &starts, words);

        for (y, row) in rows.iter().enumerate() {
            // SAFETY: `Ints` is laid out as `LANES` integers.
            let lanes = unsafe { std::slice::from_raw_parts(tile[y].as_ptr().cast::<i32>(), 2 * S::LANES) };
            for (x, query) in queries.iter().enumerate() {
                let expected: i32 = row.iter().zip(query).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
                assert_eq!(starts[x] + dot_rows(simd, stored, bytemuck::cast_slice(query), stored)[y], expected);
                assert_eq!(lanes[x], expected);
            }
        }
    }
}

/// Takes every row, with its interval.
#[derive(Default)]
struct Everything {
    offered: Vec<(usize, u32, Interval)>,
    abandoned: usize,
}

impl Sink for Everything {
    fn threshold(&self, _: usize) -> f64 {
        f64::INFINITY
    }

    fn offer(&mut self, query: usize, row: u32, interval: Interval) -> Option<f64> {
        self.offered.push((query, row, interval));
        Some(f64::INFINITY)
    }

    fn abandon(&mut self, _: usize) {
        self.abandoned += 1;
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn integer_products_equal_a_plain_loop(
        dimension in prop_oneof![9 => 1..400_usize, 1 => Just(MAX_DIMENSIONS)],
        extreme: bool,
        seed: u64,
    ) {
        for set in InstructionSet::available() {
            set.run(CheckProducts { dimension, extreme, seed });
        }
    }

    #[test]
    fn every_instruction_set_builds_the_same_codes(recipe in any_recipe(1..200_usize, 30)) {
        let case = recipe.build();
        let plain = case.codes(InstructionSet::Plain, 0);
        prop_assert_eq!(plain.size(), Codes::size_for(recipe.block_rows[0], recipe.dimension));
        for set in InstructionSet::available() {
            let codes = case.codes(set, 0);
            for row in 0..codes.len() as u32 {
                prop_assert_eq!((codes.row(row), codes.terms(row)), (plain.row(row), plain.terms(row)));
            }
        }
    }

    #[test]
    fn every_interval_holds_the_exact_distance(recipe in any_recipe(prop_oneof![1..4_usize, 1..200_usize], 100)) {
        let case = recipe.build();
        let block = &case.blocks[0];
        for set in InstructionSet::available() {
            let mut sink = Everything::default();
            Sieve::default().run(&case.search(set, 1, None), &case.codes(set, 0), crate::Rows::All, &mut sink);
            prop_assert_eq!(sink.offered.len(), (case.queries.len() - sink.abandoned) * block.present.len());
            for (query, row, interval) in sink.offered {
                let key = case.metric.key(plain_distance(case.metric, &case.queries[query], &block.values[row as usize]));
                let anything = interval.lower == f64::NEG_INFINITY && interval.upper == f64::INFINITY;
                prop_assert!(anything || (interval.lower..=interval.upper).contains(&key), "{set:?}: {key} {interval:?}");
            }
        }
    }
}
