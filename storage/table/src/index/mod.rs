//! Indexes. An index is one immutable *segment* for each data file, so it is never stale and holds at any instant.
//!
//! ```text
//! small file, log block, rows in memory    the segment is built in the cache when it is first asked for
//! large base file that we write            stored before the commit; a rewrite carries the old entries over
//! large base file without a sound one      scanned, while the segment is made in the background
//! ```
//!
//! Segments know nothing of masks: they hold every row of their file.

mod key;
mod life_cycle;
mod lookup;
mod segment;
#[cfg(test)]
mod tests;
mod unique;
mod values;
mod wanted;

use std::sync::Arc;

use arrow::array::ArrayRef;
pub use key::can_index;
pub(crate) use life_cycle::Backlog;
pub use life_cycle::{remove, remove_all_but};
pub(crate) use lookup::Lookup;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use segment::Entries;
use unique::{Check, is_live};
use values::ValueIndex;
use wanted::{Wanted, may_hold};

use crate::file::DataFile;
use crate::slice::LiveFile;
use crate::{Error, HudiColumn, Result, Snapshot, Storage, TableView};

/// A value index.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexSpec {
    /// Names the folder of its segments.
    pub id: String,
    /// Stored names.
    pub columns: Vec<String>,
    pub is_unique: bool,
}

impl IndexSpec {
    /// The id of an index that nobody asked for, whose segments are only cached: reading must not write to a table.
    pub const UNDECLARED: &str = "";

    /// On the fields of Hudi's record key, if the table has any.
    pub fn of_record_key(snapshot: &Snapshot) -> Option<Self> {
        let columns: Vec<String> = snapshot.config.record_key_fields().into_iter().map(String::from).collect();
        (!columns.is_empty()).then(|| Self { id: Self::UNDECLARED.into(), columns, is_unique: false })
    }
}

/// Each pair of a place among the values and a position in the file that has that value. Needs no declared index.
pub(crate) fn positions_of(
    storage: &Storage,
    file: &Arc<DataFile>,
    column: &HudiColumn,
    values: &ArrayRef,
) -> Result<Vec<(u32, u32)>> {
    let (index, mut entries, mut pairs) = (ValueIndex::on([column]), Entries::default(), Vec::new());
    key::push_rows(&mut entries, std::slice::from_ref(values), |place| place)?;
    let (keys, footer) = (entries.sort(), file.footer(storage)?);
    if may_hold(&footer, &index, &keys) {
        let segment = index.built(storage, file, &footer)?;
        segment.matches(&keys, |entries, places| {
            for place in &keys.positions()[places] {
                pairs.extend(segment.positions()[entries.clone()].iter().map(|position| (*place, *position)));
            }
        });
    }
    Ok(pairs)
}

/// The number of pairs of one of the values and a row of the files that has it. Needs no declared index.
pub(crate) fn count_matches(
    storage: &Storage,
    files: &[LiveFile],
    column: &HudiColumn,
    values: &ArrayRef,
    with_masked: bool,
) -> Result<usize> {
    let (index, mut entries, mut count) = (ValueIndex::on([column]), Entries::default(), 0);
    key::push_rows(&mut entries, std::slice::from_ref(values), |place| place)?;
    let keys = entries.sort();
    Wanted::Keys(&keys).visit_holders(storage, &index, files, with_masked, |place| {
        let (live, footer) = (&files[place], files[place].file.footer(storage)?);
        if may_hold(&footer, &index, &keys) {
            let segment = index.built(storage, &live.file, &footer)?;
            segment.matches(&keys, |entries, places| {
                let rows = segment.positions()[entries].iter().filter(|row| with_masked || is_live(live, **row));
                count += places.len() * rows.count();
            });
        }
        Ok(())
    })?;
    Ok(count)
}

/// One row of the index's columns, if a live row of `new_files`, which are among the view's, has the same values as
/// any other live row of the view, and no NULL among them.
pub(crate) fn find_duplicate(
    view: &Arc<TableView>,
    index: &IndexSpec,
    new_files: &[Arc<DataFile>],
) -> Result<Option<Vec<ArrayRef>>> {
    let check = Check { view, id: &index.id, index: ValueIndex::of(index, view.columns())?, is_cancelled: &|| false };
    check.find_duplicate(&unique::with_masks(view, new_files)?)
}

/// Makes the segments of all large committed files durable. For a unique index it returns a duplicate, if the live
/// rows have one, and then leaves no segments.
pub fn create(
    view: &Arc<TableView>,
    index: &IndexSpec,
    is_cancelled: impl Fn() -> bool + Sync,
) -> Result<Option<Vec<ArrayRef>>> {
    let (snapshot, id, values) = (&view.snapshot, &index.id, ValueIndex::of(index, view.columns())?);
    let mut files = Vec::new();
    let keep = |live, _: Option<&_>| {
        files.push(live);
        Ok(())
    };
    view.visit_files(|_| true, keep)?;
    let committed =
        files.par_iter().filter(|live| live.file.is_parquet() && life_cycle::is_committed(snapshot, &live.file));
    let stored = committed.try_for_each(|live| match is_cancelled() {
        true => Err(Error::Cancelled),
        false => values.store(snapshot, id, &live.file, None),
    });
    let outcome = stored.and_then(|()| match index.is_unique {
        true => Check { view, id, index: values, is_cancelled: &is_cancelled }.find_duplicate(&files),
        false => Ok(None),
    });
    if !matches!(outcome, Ok(None)) {
        remove(&snapshot.storage, &snapshot.folder, id)?;
    }
    outcome
}

/// Stores the segments of a new base file, if it is large. A file that was rewritten from another, less some of its
/// positions, must have the rows that it kept first, unchanged and in order.
pub(crate) fn write_segments(
    snapshot: &Snapshot,
    columns: &[HudiColumn],
    indexes: &[IndexSpec],
    file: &Arc<DataFile>,
    rewritten_from: Option<(&Arc<DataFile>, &RoaringBitmap)>,
) -> Result<()> {
    if file.rows.is_some_and(|rows| rows < life_cycle::LARGE_ROWS.into()) {
        return Ok(());
    }
    let mut declared = indexes.iter().filter(|index| index.id != IndexSpec::UNDECLARED);
    declared.try_for_each(|index| ValueIndex::of(index, columns)?.store(snapshot, &index.id, file, rewritten_from))
}
