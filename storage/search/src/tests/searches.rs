//! Whole searches give what a plain 64-bit scan gives, bit for bit.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::cases::{Block, Case, METRICS, Path, Recipe, any_recipe, bits};
use super::seeded;
use crate::simd::InstructionSet;
use crate::sketch::MIN_DIMENSION;
use crate::{Element, MAX_DIMENSIONS, Metric};

/// `cutoff` picks the row whose distance becomes `max_distance`, so that the limit falls exactly on a tie.
fn assert_equals_plain_scan(case: &Case, k: usize, cutoff: Option<Index>) {
    let ranking = case.ranking();
    let nearest = &ranking[0][..ranking[0].len().min(30)];
    let max_distance = cutoff.filter(|_| !nearest.is_empty()).map(|cutoff| cutoff.get(nearest).distance);
    for set in InstructionSet::available() {
        for path in [Path::Codes, Path::Raw, Path::Alternating] {
            let outcome = case.run(case.search(set, k, max_distance), path);
            assert_eq!(outcome.hits.len(), ranking.len());
            for (query, (hits, ranking)) in outcome.hits.iter().zip(&ranking).enumerate() {
                let expected = ranking.iter().filter(|hit| max_distance.is_none_or(|max| hit.distance <= max)).take(k);
                assert_eq!(bits(hits), bits(expected), "query {query} by {path:?} on {set:?}");
            }
        }
    }
}

fn any_k() -> impl Strategy<Value = usize> {
    select(vec![0, 1, 1, 2, 3, 10, 10, 100, i32::MAX as usize])
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn a_search_equals_a_plain_scan(
        recipe in any_recipe(prop_oneof![1..6_usize, 1..140_usize], 300),
        k in any_k(),
        cutoff: Option<Index>,
    ) {
        assert_equals_plain_scan(&recipe.build(), k, cutoff);
    }
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn so_does_one_that_a_sketch_sifts(
        recipe in any_recipe(MIN_DIMENSION..MIN_DIMENSION + 200, 150),
        k in 1..4_usize,
        cutoff: Option<Index>,
    ) {
        let mut case = recipe.build();
        case.queries.truncate(1);
        assert_equals_plain_scan(&case, k, cutoff);
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn so_does_one_on_the_longest_vectors(
        recipe in any_recipe(select(vec![MAX_DIMENSIONS - 1, MAX_DIMENSIONS]), 20),
        k in 1..4_usize,
    ) {
        assert_equals_plain_scan(&recipe.build(), k, None);
    }
}

#[test]
fn so_does_a_batch_too_large_for_the_cache() {
    for metric in METRICS {
        assert_equals_plain_scan(&Recipe::ordinary(metric, 3000, vec![80], 131).build(), 2, None);
    }
}

#[test]
fn distances_are_hudis() {
    let rows = vec![vec![3.0, 4.0], vec![0.0, 0.0], vec![f64::NAN, 0.0], vec![-6.0, 0.0], vec![0.0, 1.0]];
    let expectations = [
        (Metric::Cosine, [(0, 0.4), (1, 1.0), (4, 1.0), (3, 2.0), (2, f64::NAN)]),
        (Metric::L2, [(0, 5.0), (1, 6.0), (4, 37_f64.sqrt()), (3, 12.0), (2, f64::NAN)]),
        (Metric::DotProduct, [(0, -18.0), (1, -0.0), (4, -0.0), (3, 36.0), (2, f64::NAN)]),
    ];
    for (metric, expected) in expectations {
        let blocks = vec![Block::new(Element::Float, rows.clone())];
        let case = Case { metric, element: Element::Float, dimension: 2, blocks, queries: vec![vec![6.0, 0.0]] };
        let hits = &case.run(case.search(InstructionSet::best(), 9, None), Path::Codes).hits[0];
        let found: Vec<_> = hits.iter().map(|hit| (hit.id.row, hit.distance.to_bits())).collect();
        assert_eq!(found, expected.map(|(row, distance)| (row, distance.to_bits())), "{metric:?}");
    }
}
