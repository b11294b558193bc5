//! Single values from anywhere in a slice.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::file::{DataFile, Footer};
use crate::{HudiColumn, Result, Storage};

/// Rows sort in the order in which they were written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Row {
    /// A place in a list of [`Source`]s.
    pub file: u32,
    pub position: u32,
}

#[derive(Clone)]
pub(super) struct Source {
    pub file: Arc<DataFile>,
    /// A column that it lacks is unchanged, rather than NULL.
    pub is_partial: bool,
}

/// Reads one column, keeping the row groups that it has met.
pub(super) struct Cells<'a> {
    storage: &'a Storage,
    column: &'a HudiColumn,
    footers: BTreeMap<u32, Arc<Footer>>,
    places: BTreeMap<(u32, usize), usize>,
    pub arrays: Vec<ArrayRef>,
}

impl<'a> Cells<'a> {
    pub fn new(storage: &'a Storage, column: &'a HudiColumn) -> Self {
        Self { storage, column, footers: BTreeMap::new(), places: BTreeMap::new(), arrays: Vec::new() }
    }

    /// Which of the arrays has the row's value, and where. `None` if the row leaves the column unchanged.
    pub fn find(&mut self, files: &[Source], row: Row) -> Result<Option<(usize, usize)>> {
        let source = &files[row.file as usize];
        let footer = match self.footers.entry(row.file) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(source.file.footer(self.storage)?),
        };
        let (row_group, in_group) = footer.locate(row.position);
        if source.is_partial && footer.chunk(row_group, self.column).is_none() {
            return Ok(None);
        }
        let place = *self.places.entry((row.file, row_group)).or_insert(self.arrays.len());
        if place == self.arrays.len() {
            self.arrays.push(footer.column(self.storage, row_group, self.column, true)?);
        }
        Ok(Some((place, in_group as usize)))
    }
}
