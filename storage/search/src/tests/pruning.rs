//! The bound saves work where it can, and gives way where it cannot.

use super::cases::{Block, Case, METRICS, Path, Recipe, Shape, bits};
use crate::simd::InstructionSet;
use crate::{Collector, Element, Metric, RowId, Rows, Scan};

fn assert_reads_few_rows(case: &Case) {
    for set in InstructionSet::available() {
        let outcome = case.run(case.search(set, 10, None), Path::Codes);
        assert_eq!(outcome.weak_blocks, 0, "{:?} on {set:?}", case.metric);
        assert!(outcome.reads <= 25 * case.queries.len(), "{} reads for {:?} on {set:?}", outcome.reads, case.metric);
    }
}

#[test]
fn ordinary_data_needs_few_reads() {
    for metric in METRICS {
        for query_count in [1, 20] {
            assert_reads_few_rows(&Recipe::ordinary(metric, 100, vec![2000; 3], query_count).build());
        }
    }
}

#[test]
fn so_does_data_far_from_the_origin() {
    for metric in [Metric::Cosine, Metric::L2] {
        let (row_shape, query_shape) = (Shape::Offset(1e4), Shape::Offset(1e4));
        assert_reads_few_rows(
            &Recipe { row_shape, query_shape, ..Recipe::ordinary(metric, 100, vec![4000], 1) }.build(),
        );
    }
}

#[test]
fn so_do_rows_that_come_farthest_first() {
    let mut case = Recipe::ordinary(Metric::L2, 20, vec![5000], 1).build();
    let rows = case.ranking()[0].iter().rev().map(|hit| case.blocks[0].values[hit.id.row as usize].clone()).collect();
    case.blocks[0] = Block::new(case.element, rows);
    assert_reads_few_rows(&case);
}

#[test]
fn zero_vectors_and_the_bytes_of_null_slots_cost_nothing() {
    for (metric, filler, null) in [(Metric::Cosine, 0.0, false), (Metric::L2, 1e9, true)] {
        let mut case = Recipe::ordinary(metric, 20, vec![4000], 1).build();
        let mut rows = case.blocks[0].values.clone();
        rows[2000..].fill(vec![filler; 20]);
        case.blocks[0] = Block::new(case.element, rows);
        if null {
            case.blocks[0].present.truncate(2000);
            case.blocks[0].selected.truncate(2000);
        }
        assert_reads_few_rows(&case);
    }
}

#[test]
fn max_distance_prunes_by_the_bound() {
    let case = Recipe::ordinary(Metric::L2, 50, vec![3000], 1).build();
    let max_distance = case.ranking()[0][4].distance;
    let outcome = case.run(case.search(InstructionSet::best(), usize::MAX, Some(max_distance)), Path::Codes);
    assert_eq!((outcome.hits[0].len(), outcome.weak_blocks), (5, 0));
    assert!(outcome.reads < 15, "{} reads", outcome.reads);
}

#[test]
fn duplicates_are_scanned_raw_and_the_first_win() {
    let blocks = vec![Block::new(Element::Int8, vec![vec![1.0, 2.0]; 1000])];
    let case = Case { metric: Metric::L2, element: Element::Int8, dimension: 2, blocks, queries: vec![vec![0.0; 2]] };
    let outcome = case.run(case.search(InstructionSet::best(), 2, None), Path::Codes);
    assert_eq!((outcome.weak_blocks, outcome.reads), (1, 0));
    assert_eq!(outcome.hits[0].iter().map(|hit| hit.id.row).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn candidates_do_not_pile_up_over_many_small_blocks() {
    let blocks = (0..60).map(|_| Block::new(Element::Int8, vec![vec![1.0]; 50])).collect();
    let case =
        Case { metric: Metric::L2, element: Element::Int8, dimension: 1, blocks, queries: vec![vec![0.0]; 1024] };
    let outcome = case.run(case.search(InstructionSet::best(), 1, None), Path::Codes);
    assert!(outcome.weak_blocks > 0 && outcome.reads <= 1024 * 2100, "{} reads", outcome.reads);
}

#[test]
fn one_zero_query_sends_only_itself_to_the_raw_vectors() {
    let mut case = Recipe::ordinary(Metric::Cosine, 30, vec![1000], 20).build();
    case.queries[7].fill(0.0);
    let search = case.search(InstructionSet::best(), 3, None);
    let mut collector = Collector::new(search.clone());
    assert_eq!(collector.scan_codes(0, &case.codes(search.instruction_set, 0), Rows::All), Scan::BoundTooWeak);
    collector.scan_raw(0, case.vectors(0), Rows::All);
    let mut held: Vec<_> = collector.hits().collect();
    held.sort();
    assert_eq!(held, [0, 1, 2].map(|row| RowId { block: 0, row }));
    for (hits, ranking) in case.run(search, Path::Codes).hits.iter().zip(case.ranking()) {
        assert_eq!(bits(hits), bits(&ranking[..3]));
    }
}

#[test]
fn a_raw_scan_leaves_nothing_to_read() {
    for query_count in [1, 40] {
        let case = Recipe::ordinary(Metric::Cosine, 30, vec![1000; 2], query_count).build();
        assert_eq!(case.run(case.search(InstructionSet::best(), 10, None), Path::Raw).reads, 0);
    }
}

#[test]
fn a_failed_read_fails_the_search() {
    let case = Recipe::ordinary(Metric::L2, 8, vec![10], 1).build();
    let search = case.search(InstructionSet::best(), 1, None);
    let mut collector = Collector::new(search.clone());
    assert_eq!(collector.scan_codes(0, &case.codes(search.instruction_set, 0), Rows::All), Scan::Done);
    assert_eq!(collector.into_shortlists().remove(0).resolve(case.element, |_, _| Err("damaged")), Err("damaged"));
}
