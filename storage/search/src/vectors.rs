//! Raw vectors as the caller stores them, and their widening to the 64-bit floats that all arithmetic uses.

use crate::simd::prefetch;

/// The most dimensions that a vector may have. Keeps an integer dot product of codes within 32 bits.
pub const MAX_DIMENSIONS: usize = 16_000;

/// How one component of a stored vector is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Float,
    Double,
    Int8,
}

impl Element {
    /// Bytes in one component.
    pub fn width(self) -> usize {
        match self {
            Element::Float => 4,
            Element::Double => 8,
            Element::Int8 => 1,
        }
    }
}

/// A block of packed little-endian vectors, at any alignment.
#[derive(Clone, Copy, Debug)]
pub struct Vectors<'a> {
    element: Element,
    dimension: usize,
    bytes: &'a [u8],
}

impl<'a> Vectors<'a> {
    /// # Panics
    /// Unless `dimension` is in `1..=MAX_DIMENSIONS` and `bytes` holds a whole number of rows.
    pub fn new(element: Element, dimension: usize, bytes: &'a [u8]) -> Self {
        assert!((1..=MAX_DIMENSIONS).contains(&dimension), "a vector cannot have {dimension} dimensions");
        assert!(bytes.len().is_multiple_of(dimension * element.width()), "the last vector is cut short");
        Vectors { element, dimension, bytes }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.bytes.len() / (self.dimension * self.element.width())
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn dimension(&self) -> usize {
        self.dimension
    }

    /// The stored bytes of one row.
    #[inline(always)]
    pub fn row(&self, row: u32) -> &'a [u8] {
        let size = self.dimension * self.element.width();
        &self.bytes[row as usize * size..][..size]
    }

    /// Writes a row into `wide`, leaving the padding after its last component as it is.
    #[inline(always)]
    pub(crate) fn widen(&self, row: u32, wide: &mut [Chunk]) {
        let (bytes, wide) = (self.row(row), bytemuck::cast_slice_mut(wide));
        match self.element {
            Element::Float => convert(bytes, wide, |bytes| f32::from_le_bytes(bytes).into()),
            Element::Double => convert(bytes, wide, f64::from_le_bytes),
            Element::Int8 => convert(bytes, wide, |bytes| i8::from_le_bytes(bytes).into()),
        }
    }

    /// Starts loading the row that follows position `index` of `rows` by a few, so that memory and arithmetic overlap.
    #[inline(always)]
    pub(crate) fn prefetch_after(&self, rows: Rows, count: usize, index: usize) {
        const AHEAD: usize = 2;
        if index + AHEAD < count {
            prefetch(self.row(rows.get(index + AHEAD)));
        }
    }
}

#[inline(always)]
fn convert<const WIDTH: usize>(bytes: &[u8], wide: &mut [f64], decode: impl Fn([u8; WIDTH]) -> f64) {
    for (value, bytes) in wide.iter_mut().zip(bytes.as_chunks().0) {
        *value = decode(*bytes);
    }
}

/// Some rows of a block.
#[derive(Clone, Copy, Debug)]
pub enum Rows<'a> {
    All,
    /// Row numbers, ascending, without repeats.
    Only(&'a [u32]),
}

impl Rows<'_> {
    /// How many rows these are, in a block of `block_rows`.
    #[inline(always)]
    pub fn count(self, block_rows: usize) -> usize {
        match self {
            Rows::All => block_rows,
            Rows::Only(rows) => rows.len(),
        }
    }

    #[inline(always)]
    pub(crate) fn get(self, index: usize) -> u32 {
        match self {
            Rows::All => index as u32,
            Rows::Only(rows) => rows[index],
        }
    }
}

/// Components in a [`Chunk`].
pub(crate) const CHUNK: usize = 16;

/// Consecutive components of a widened vector, which is padded with zeros to whole chunks. Loops over a chunk have a
/// fixed length, so the compiler turns them into whatever SIMD the calling function may use.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Chunk(pub [f64; CHUNK]);

/// Room for `count` widened vectors.
pub(crate) fn zeroed(dimension: usize, count: usize) -> Vec<Chunk> {
    vec![Chunk::default(); dimension.div_ceil(CHUNK) * count]
}
