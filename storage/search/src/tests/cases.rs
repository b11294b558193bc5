//! Awkward data, and the ways to search it.

use std::convert::Infallible;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::simd::InstructionSet;
use crate::{Codes, Collector, Element, Hit, Metric, RowId, Rows, Scan, Search, Vectors};

pub const METRICS: [Metric; 3] = [Metric::Cosine, Metric::L2, Metric::DotProduct];

/// How components are drawn.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Uniform within plus or minus this.
    Around(f64),
    /// Within 1 of a point this far out along every axis.
    Offset(f64),
    /// Whole numbers, so that many distances tie.
    Lattice(i32),
    /// Only plus and minus 127: the codes lose nothing, so only the slack protects the bound.
    Corners,
    /// Each vector has its own magnitude, from denormal to nearly infinite.
    AnyMagnitude,
    /// One component dwarfs the others.
    Spiked,
}

impl Shape {
    fn draw(self, dimension: usize, rng: &mut StdRng) -> Vec<f64> {
        let magnitude =
            10_f64.powf(if rng.random() { rng.random_range(-320.0..308.0) } else { rng.random_range(-20.0..20.0) });
        let component = |index| match self {
            Shape::Around(size) => size * rng.random_range(-1.0..1.0),
            Shape::Offset(offset) => offset + rng.random_range(-1.0..1.0),
            Shape::Lattice(size) => rng.random_range(-size..=size).into(),
            Shape::Corners => [-127.0, 127.0][rng.random_range(0..2)],
            Shape::AnyMagnitude => magnitude * rng.random_range(-1.0..1.0),
            Shape::Spiked => rng.random_range(-1.0..1.0) * if index == 0 { 1e4 } else { 1.0 },
        };
        (0..dimension).map(component).collect()
    }
}

fn any_shape() -> impl Strategy<Value = Shape> {
    let sizes = vec![1e-320, 1e-300, 1e-160, 1e-42, 1e-20, 1e-12, 1e-6, 1e6, 1e11, 1e19, 1e38, 1e154, 1e300];
    prop_oneof![
        select(vec![1.0, 128.0]).prop_map(Shape::Around),
        select(sizes).prop_map(Shape::Around),
        select(vec![100.0, 1e4, 1e7, 1e10]).prop_map(Shape::Offset),
        select(vec![0, 1, 3]).prop_map(Shape::Lattice),
        select(vec![Shape::Corners, Shape::AnyMagnitude, Shape::Spiked]),
    ]
}

/// The description of some data and queries, small enough to print when a test fails.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub metric: Metric,
    pub element: Element,
    pub dimension: usize,
    pub block_rows: Vec<usize>,
    pub query_count: usize,
    pub row_shape: Shape,
    pub query_shape: Shape,
    /// The share of vectors that are duplicates, zero or not finite.
    pub oddities: f64,
    pub nulls: f64,
    /// The share of rows that the filter keeps.
    pub selected: f64,
    pub seed: u64,
}

pub fn any_recipe(dimensions: impl Strategy<Value = usize>, max_rows: usize) -> impl Strategy<Value = Recipe> {
    let kinds = (select(&METRICS[..]), select(vec![Element::Float, Element::Double, Element::Int8]));
    let query_counts = prop_oneof![Just(1), 2..20_usize, 20..120_usize];
    let sizes = (dimensions, prop::collection::vec(0..max_rows, 1..4), query_counts);
    let shapes = (any_shape(), prop::option::weighted(0.25, any_shape()));
    let shares = (select(vec![0.0, 0.02, 0.5]), select(vec![0.0, 0.0, 0.2]), select(vec![1.0, 1.0, 0.5, 0.03]));
    (kinds, sizes, shapes, shares, any::<u64>()).prop_map(|(kinds, sizes, shapes, shares, seed)| Recipe {
        metric: kinds.0,
        element: kinds.1,
        dimension: sizes.0,
        block_rows: sizes.1,
        query_count: sizes.2,
        row_shape: shapes.0,
        query_shape: shapes.1.unwrap_or(shapes.0),
        oddities: shares.0,
        nulls: shares.1,
        selected: shares.2,
        seed,
    })
}

impl Recipe {
    /// Ordinary data, on which the bound should do well.
    pub fn ordinary(metric: Metric, dimension: usize, block_rows: Vec<usize>, query_count: usize) -> Recipe {
        Recipe {
            metric,
            element: Element::Float,
            dimension,
            block_rows,
            query_count,
            row_shape: Shape::Around(1.0),
            query_shape: Shape::Around(1.0),
            oddities: 0.0,
            nulls: 0.0,
            selected: 1.0,
            seed: 7,
        }
    }

    pub fn build(&self) -> Case {
        let rng = &mut StdRng::seed_from_u64(self.seed);
        let mut drawn: Vec<Vec<f64>> = Vec::new();
        let mut draw = |shape: Shape, rng: &mut StdRng| {
            let mut vector = shape.draw(self.dimension, rng);
            if rng.random_bool(self.oddities) {
                match rng.random_range(0..8) {
                    0 => vector.fill(0.0),
                    1 => vector[0] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][rng.random_range(0..3)],
                    _ if drawn.is_empty() => {}
                    _ => vector = drawn[rng.random_range(0..drawn.len().min(4))].clone(),
                }
            }
            drawn.push(vector.clone());
            vector
        };
        let mut blocks = Vec::new();
        for &rows in &self.block_rows {
            let mut block = Block::new(self.element, (0..rows).map(|_| draw(self.row_shape, rng)).collect());
            block.present.retain(|_| !rng.random_bool(self.nulls));
            block.selected = block.present.iter().copied().filter(|_| rng.random_bool(self.selected)).collect();
            blocks.push(block);
        }
        let queries = (0..self.query_count).map(|_| draw(self.query_shape, rng)).collect();
        Case { metric: self.metric, element: self.element, dimension: self.dimension, blocks, queries }
    }
}

pub struct Block {
    /// The rows as they are after storing.
    pub values: Vec<Vec<f64>>,
    /// Starts with a spare byte, to misalign the rows.
    bytes: Vec<u8>,
    pub present: Vec<u32>,
    pub selected: Vec<u32>,
}

impl Block {
    pub fn new(element: Element, mut values: Vec<Vec<f64>>) -> Block {
        let mut bytes = vec![0];
        for value in values.iter_mut().flatten() {
            match element {
                Element::Float => {
                    bytes.extend((*value as f32).to_le_bytes());
                    *value = (*value as f32).into();
                }
                Element::Double => bytes.extend(value.to_le_bytes()),
                Element::Int8 => {
                    bytes.extend((*value as i8).to_le_bytes());
                    *value = (*value as i8).into();
                }
            }
        }
        let all: Vec<u32> = (0..values.len() as u32).collect();
        Block { values, bytes, present: all.clone(), selected: all }
    }

    pub fn rows<'a>(&self, rows: &'a [u32]) -> Rows<'a> {
        if rows.len() == self.values.len() { Rows::All } else { Rows::Only(rows) }
    }
}

/// Which blocks a search is given as codes.
#[derive(Clone, Copy, Debug)]
pub enum Path {
    Codes,
    Raw,
    Alternating,
}

pub struct Outcome {
    pub hits: Vec<Vec<Hit>>,
    pub reads: usize,
    pub weak_blocks: usize,
}

pub struct Case {
    pub metric: Metric,
    pub element: Element,
    pub dimension: usize,
    pub blocks: Vec<Block>,
    pub queries: Vec<Vec<f64>>,
}

impl Case {
    pub fn vectors(&self, block: usize) -> Vectors<'_> {
        Vectors::new(self.element, self.dimension, &self.blocks[block].bytes[1..])
    }

    pub fn codes(&self, set: InstructionSet, index: usize) -> Codes {
        let block = &self.blocks[index];
        Codes::build_with(set, self.metric, self.vectors(index), block.rows(&block.present))
    }

    pub fn search(&self, set: InstructionSet, k: usize, max_distance: Option<f64>) -> Arc<Search> {
        let mut search = Search::new(self.metric, self.dimension, self.queries.concat(), k, max_distance);
        search.instruction_set = set;
        Arc::new(search)
    }

    /// Searches as two threads would, meeting the blocks out of order.
    pub fn run(&self, search: Arc<Search>, path: Path) -> Outcome {
        let mut collectors = [Collector::new(search.clone()), Collector::new(search.clone())];
        let (mut reads, mut weak_blocks) = (0, 0);
        for (index, block) in self.blocks.iter().enumerate().rev() {
            let (collector, rows) = (&mut collectors[usize::from(index == 0)], block.rows(&block.selected));
            if matches!((path, index % 2), (Path::Codes, _) | (Path::Alternating, 1)) {
                match collector.scan_codes(index as u32, &self.codes(search.instruction_set, index), rows) {
                    Scan::Done => continue,
                    Scan::BoundTooWeak => weak_blocks += 1,
                }
            }
            collector.scan_raw(index as u32, self.vectors(index), rows);
        }
        let [mut collector, other] = collectors;
        collector.merge(other);
        let mut read = |id: RowId, bytes: &mut Vec<u8>| {
            reads += 1;
            self.vectors(id.block as usize).row(id.row).clone_into(bytes);
            Ok::<_, Infallible>(())
        };
        let shortlists = collector.into_shortlists().into_iter();
        let hits = shortlists.map(|shortlist| shortlist.resolve(self.element, &mut read).unwrap()).collect();
        Outcome { hits, reads, weak_blocks }
    }

    /// For each query, every selected row in the order of results, by a plain scan.
    pub fn ranking(&self) -> Vec<Vec<Hit>> {
        let rank = |query: &Vec<f64>| {
            let mut hits = Vec::new();
            for (index, block) in self.blocks.iter().enumerate() {
                hits.extend(block.selected.iter().map(|&row| Hit {
                    id: RowId { block: index as u32, row },
                    distance: plain_distance(self.metric, query, &block.values[row as usize]),
                }));
            }
            // The sort is stable, and adding zero makes the two zeros one.
            hits.sort_by(|a, b| (a.distance + 0.0).total_cmp(&(b.distance + 0.0)));
            hits
        };
        self.queries.iter().map(rank).collect()
    }
}

/// Hudi's formulas, summed in the documented order.
pub fn plain_distance(metric: Metric, a: &[f64], b: &[f64]) -> f64 {
    fn sum(term: impl Fn(usize) -> f64, count: usize) -> f64 {
        let mut lanes = [0.0; 16];
        for index in 0..count {
            lanes[index % 16] += term(index);
        }
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
        }
        lanes[0]
    }
    let dot = |a: &[f64], b: &[f64]| sum(|index| a[index] * b[index], a.len());
    let distance = match metric {
        Metric::Cosine => match dot(a, a).sqrt() * dot(b, b).sqrt() {
            0.0 => 1.0,
            norms => (1.0 - dot(a, b) / norms).clamp(0.0, 2.0),
        },
        Metric::L2 => sum(|index| (a[index] - b[index]) * (a[index] - b[index]), a.len()).sqrt(),
        Metric::DotProduct => -dot(a, b),
    };
    if distance.is_nan() { f64::NAN } else { distance }
}

/// Hits in a form that compares bit for bit.
pub fn bits<'a>(hits: impl IntoIterator<Item = &'a Hit>) -> Vec<(RowId, u64)> {
    hits.into_iter().map(|hit| (hit.id, hit.distance.to_bits())).collect()
}
