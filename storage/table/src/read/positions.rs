//! A set of rows in one row group.

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use lakewire_search::Rows;

use crate::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Positions {
    /// Every one of so many rows.
    All(usize),
    /// Ascending, without repeats.
    Only(ScalarBuffer<u32>),
}

impl Positions {
    pub fn non_null(values: &dyn Array) -> Self {
        match values.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => Self::Only(nulls.inner().set_indices_u32().collect()),
            None => Self::All(values.len()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::All(count) => *count,
            Self::Only(rows) => rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn rows(&self) -> Rows<'_> {
        match self {
            Self::All(_) => Rows::All,
            Self::Only(rows) => Rows::Only(rows),
        }
    }

    /// Bytes of memory.
    pub(crate) fn size(&self) -> usize {
        if let Self::Only(rows) = self { rows.inner().capacity() } else { 0 }
    }

    pub(crate) fn contains(&self, row: u32) -> bool {
        self.count_before(row as usize + 1) > self.count_before(row as usize)
    }

    pub(crate) fn count_before(&self, row: usize) -> usize {
        match self {
            Self::All(count) => row.min(*count),
            Self::Only(rows) => rows.partition_point(|held| (*held as usize) < row),
        }
    }

    pub(crate) fn intersect(self, other: &Self) -> Self {
        match (self, other) {
            (same, Self::All(_)) => same,
            (Self::All(_), other) => other.clone(),
            (Self::Only(rows), Self::Only(others)) if rows.len() > others.len() / 16 => {
                let (mut both, mut rest) = (Vec::<u32>::with_capacity(rows.len()), &others[..]);
                for row in &rows {
                    rest = &rest[rest.iter().take_while(|other| *other < row).count()..];
                    both.extend(rest.first().filter(|other| *other == row));
                }
                Self::Only(both.into())
            }
            (Self::Only(rows), other) => Self::Only(rows.iter().copied().filter(|row| other.contains(*row)).collect()),
        }
    }

    /// Keeps the positions whose verdict, one for each, is true.
    pub(crate) fn keep(self, verdicts: &BooleanArray) -> Self {
        let passed =
            verdicts.nulls().map_or_else(|| verdicts.values().clone(), |known| verdicts.values() & known.inner());
        match self {
            same if passed.count_set_bits() == same.len() => same,
            Self::All(_) => Self::Only(passed.set_indices_u32().collect()),
            Self::Only(rows) => Self::Only(passed.set_indices().map(|place| rows[place]).collect()),
        }
    }

    /// A row group's values at these positions.
    pub(crate) fn take(&self, values: ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::All(_) => Ok(values),
            Self::Only(rows) => Ok(take(&values, &UInt32Array::new(rows.clone(), None), None)?),
        }
    }
}
