//! Reads and builds Arrow's lists, which hold arrays.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, ListArray, ListBuilder, StringBuilder, make_comparator};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::Field;
use datafusion::common::utils::normalize_float_zero;
use lakewire_catalog::SqlType;

use crate::postgres::kernel::Kernel;
use crate::postgres::typed::Typed;
use crate::{Error, Result, SqlState};

/// About PostgreSQL's limit on the elements of an array; here it is on those of a batch.
pub(super) const MAX_ELEMENTS: usize = 1 << 27;

pub(super) const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

pub(super) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&normalize_float_zero(left), &normalize_float_zero(right), NULLS_LAST)?)
}

/// Where a row's elements are among all. A NULL has none.
pub(super) fn span(lists: &ListArray, row: usize) -> Range<usize> {
    if lists.is_null(row) { 0..0 } else { lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize }
}

/// Lists of the elements that `picks` names for each row, by source and position.
pub(super) fn gather(
    sources: &[&ArrayRef],
    rows: usize,
    picks: impl Fn(usize) -> Option<Vec<(usize, usize)>>,
) -> Result<ArrayRef> {
    let mut all = Vec::new();
    let lengths: Vec<_> =
        (0..rows).map(|row| picks(row).inspect(|picks| all.extend(picks)).map(|picks| picks.len())).collect();
    let sources: Vec<&dyn Array> = sources.iter().map(|source| source.as_ref()).collect();
    lists(interleave(&sources, &all)?, lengths)
}

/// Cuts elements into lists of the given lengths.
pub(super) fn lists(elements: ArrayRef, lengths: impl AsRef<[Option<usize>]>) -> Result<ArrayRef> {
    if elements.len() > MAX_ELEMENTS {
        return Err(too_many_elements());
    }
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(lengths.as_ref().iter().map(|length| length.unwrap_or(0)));
    let nulls = NullBuffer::from_iter(lengths.as_ref().iter().map(Option::is_some));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, Some(nulls))?))
}

pub(super) fn too_many_elements() -> Error {
    SqlState::PROGRAM_LIMIT_EXCEEDED.error(format!("array size exceeds the maximum allowed ({MAX_ELEMENTS})"))
}

pub(super) fn lists_of_texts<'a>(rows: impl Iterator<Item = Option<Vec<Option<&'a str>>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend(rows);
    Arc::new(lists.finish())
}

/// The same lists, with no elements that belong to none of them.
pub(in crate::postgres) fn compact(array: &ArrayRef) -> Result<ListArray> {
    let lists = array.as_list::<i32>();
    if (0..lists.len()).map(|row| span(lists, row).len()).sum::<usize>() == lists.values().len() {
        return Ok(lists.clone());
    }
    let picks = |row| lists.is_valid(row).then(|| span(lists, row).map(|at| (0, at)).collect());
    Ok(gather(&[lists.values()], lists.len(), picks)?.as_list().clone())
}

pub(super) fn element_type(ty: &SqlType) -> &SqlType {
    if let SqlType::Array(element) = ty { element } else { ty }
}

pub(super) fn sort_elements(array: Typed, order: SortOptions) -> Typed {
    let run = move |arrays: &[ArrayRef]| {
        let lists = arrays[0].as_list::<i32>();
        let compare = make_comparator(lists.values(), lists.values(), order)?;
        gather(&[lists.values()], lists.len(), |row| {
            let mut picks: Vec<_> = span(lists, row).map(|at| (0, at)).collect();
            picks.sort_by(|a, b| compare(a.1, b.1));
            lists.is_valid(row).then_some(picks)
        })
    };
    Kernel::new(format!("sort {order}"), array.sql_type().clone(), run).call([array])
}
