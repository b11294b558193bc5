//! Arrays, which have one dimension and start at 1, and the functions that return sets, which are made as arrays.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListArray, ListBuilder, StringBuilder,
    make_comparator, new_empty_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, interleave, sort, take};
use arrow::datatypes::{Field, Int32Type};
use datafusion::common::ScalarValue;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Operator};
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use crate::postgres::coerce::{room_for_untyped, wider};
use crate::postgres::compare::{check_equality, is_in};
use crate::postgres::kernel::{Kernel, each_row, strict};
use crate::postgres::type_names::array_of;
use crate::postgres::typed::Typed;
use crate::{Error, Result, SqlState};

/// About PostgreSQL's limit on the elements of an array; here it is on those of a batch.
pub(super) const MAX_ELEMENTS: usize = 1 << 27;

pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    match call.name() {
        "cardinality"
            if let Some(ty @ Array(_)) = call.ty(0)
                && call.fits(&[ty]) =>
        {
            call.kernel(Integer, strict!(|list: ArrayRef| list.len() as i32))
        }
        "array_ndims"
            if let Some(ty @ Array(_)) = call.ty(0)
                && call.fits(&[ty]) =>
        {
            call.kernel(Integer, strict!(|list: ArrayRef| (!list.is_empty()).then_some(1)))
        }
        "array_length" | "array_upper" | "array_lower"
            if let Some(ty @ Array(_)) = call.ty(0)
                && call.fits(&[ty, Integer]) =>
        {
            let lower = call.name() == "array_lower";
            call.kernel(
                Integer,
                strict!(|list: ArrayRef, dimension: i32| {
                    (dimension == 1 && !list.is_empty()).then_some(if lower { 1 } else { list.len() as i32 })
                }),
            )
        }
        "vector_dims"
            if let Some(ty @ Vector(_)) = call.ty(0).or(Some(Vector(None)))
                && call.fits(&[ty]) =>
        {
            call.kernel(Integer, |arrays: &[ArrayRef]| match arrays[0].as_fixed_size_list_opt() {
                Some(vectors) => each_row(arrays, |_| Ok(vectors.value_length())),
                None => each_row(arrays, |row| Ok(arrays[0].as_list::<i64>().value_length(row) as i32)),
            })
        }
        "array_cat" if let Some(ty) = fit(call, [true, true]) => call.kernel(ty, concatenate),
        "array_append" if let Some(ty) = fit(call, [true, false]) => join(call, ty, 1),
        "array_prepend" if let Some(ty) = fit(call, [false, true]) => join(call, ty, 0),
        "array_position" if let Some(ty) = fit(call, [true, false]) => {
            check_equality(&ty)?;
            call.kernel(Integer, |arrays: &[ArrayRef]| {
                let (lists, order) =
                    (arrays[0].as_list(), comparator(arrays[0].as_list::<i32>().values(), &arrays[1])?);
                each_row(&arrays[..1], |row| {
                    Ok(span(lists, row).position(|at| order(at, row).is_eq()).map(|at| at as i32 + 1))
                })
            })
        }
        "array_remove" if let Some(ty) = fit(call, [true, false]) => {
            check_equality(&ty)?;
            call.kernel(ty, |arrays: &[ArrayRef]| {
                let (lists, order) =
                    (arrays[0].as_list(), comparator(arrays[0].as_list::<i32>().values(), &arrays[1])?);
                let kept = |row| span(lists, row).filter(|at| order(*at, row).is_ne()).map(|at| (0, at)).collect();
                gather(&[lists.values()], lists.len(), |row| lists.is_valid(row).then(|| kept(row)))
            })
        }
        _ => return Ok(None),
    }
    .map(Some)
}

pub(super) fn operator(call: &mut Call) -> Result<Option<Typed>> {
    let is_array = |position| call.ty(position).is_none_or(|ty| matches!(ty, Array(_)));
    let shape = [is_array(0), is_array(1)];
    if !(0..2).any(|position| call.is(position, |ty| matches!(ty, Array(_)))) {
        return Ok(None);
    }
    match (call.name(), fit(call, shape), shape) {
        ("||", Some(ty), [true, true]) => call.kernel(ty, concatenate),
        ("||", Some(ty), [first_is_array, _]) => join(call, ty, first_is_array.into()),
        ("@>" | "<@" | "&&", Some(ty), [true, true]) => {
            check_equality(&ty)?;
            let (whole, overlap) = (usize::from(call.name() == "<@"), call.name() == "&&");
            call.kernel(Boolean, move |arrays: &[ArrayRef]| {
                let (whole, part) = (arrays[whole].as_list::<i32>(), arrays[1 - whole].as_list::<i32>());
                let order = comparator(part.values(), whole.values())?;
                each_row(arrays, |row| {
                    let found =
                        |at| part.values().is_valid(at) && span(whole, row).any(|other| order(at, other).is_eq());
                    Ok(if overlap { span(part, row).any(found) } else { span(part, row).all(found) })
                })
            })
        }
        _ => return Ok(None),
    }
    .map(Some)
}

/// The array behind a call of a set-returning function.
pub(super) fn set_returning(call: &mut Call) -> Result<Option<Typed>> {
    match call.name() {
        "unnest"
            if let Some(ty @ Array(_)) = call.ty(0)
                && call.fits(&[ty]) =>
        {
            Ok(call.take()?.pop())
        }
        "generate_series" => super::series::bind(call),
        "string_to_table" => renamed(call, "string_to_array", super::text::bind),
        "regexp_split_to_table" => renamed(call, "regexp_split_to_array", super::pattern::bind),
        _ => Ok(None),
    }
}

fn renamed(call: &Call, name: &str, family: fn(&mut Call) -> Result<Option<Typed>>) -> Result<Option<Typed>> {
    family(&mut Call::new(call.binder, name, call.arguments.clone()))
}

/// Fits two arguments, each an array or an element as `shape` says, to one element type. Gives the array type.
fn fit(call: &mut Call, shape: [bool; 2]) -> Option<SqlType> {
    let element = |position| match (call.ty(position), shape[position]) {
        (Some(Array(element)), true) => Some(*element),
        (ty, _) => ty,
    };
    let element = match (element(0), element(1)) {
        (Some(a), Some(b)) => wider(&a, &b)?,
        (a, b) => room_for_untyped(&a.or(b).unwrap_or(Text)),
    };
    let ty = array_of(element.clone()).ok()?;
    let signature = shape.map(|is_array| if is_array { ty.clone() } else { element.clone() });
    call.fits_exactly(&signature).then_some(ty)
}

/// Concatenates an array and the element that is the argument at `position`.
fn join(call: &mut Call, ty: SqlType, position: usize) -> Result<Typed> {
    let mut arguments = call.take()?;
    arguments[position] = array_of_values(vec![arguments[position].clone()], element_type(&ty).clone())?;
    Ok(Kernel::new("array_cat", ty, concatenate).call(arguments))
}

/// A NULL array counts as empty, unless both are.
fn concatenate(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = [0, 1].map(|side| arrays[side].as_list::<i32>());
    gather(&lists.map(ListArray::values), lists[0].len(), |row| {
        let elements = (0..2).flat_map(|side| span(lists[side], row).map(move |at| (side, at)));
        lists.iter().any(|list| list.is_valid(row)).then(|| elements.collect())
    })
}

/// `ARRAY[...]` of values that have the type `element`.
pub(in crate::postgres) fn array_of_values(values: Vec<Typed>, element: SqlType) -> Result<Typed> {
    let ty = array_of(element.clone())?;
    if values.is_empty() {
        return Typed::from_array(&lists(new_empty_array(&element.arrow()), [Some(0)])?, &ty);
    }
    let run = |arrays: &[ArrayRef]| {
        let sources: Vec<_> = arrays.iter().collect();
        gather(&sources, arrays[0].len(), |row| Some((0..arrays.len()).map(|source| (source, row)).collect()))
    };
    Ok(Kernel::new("array", ty, run).call(values))
}

/// One bound picks an element, and two a slice.
pub(in crate::postgres) fn subscript(array: Typed, bounds: Vec<Typed>) -> Result<Typed> {
    let Some(Array(element)) = array.ty.clone() else {
        return Err(SqlState::DATATYPE_MISMATCH.error(format!("cannot subscript type {}", array.type_name())));
    };
    let kernel = match bounds.len() {
        1 => Kernel::new("element", *element, |arrays: &[ArrayRef]| {
            let (lists, positions) = (arrays[0].as_list::<i32>(), arrays[1].as_primitive::<Int32Type>());
            let picks = positions.iter().enumerate().map(|(row, position)| {
                Some(span(lists, row).nth(usize::try_from(position?).ok()?.checked_sub(1)?)? as i32)
            });
            Ok(take(lists.values(), &Int32Array::from_iter(picks), None)?)
        }),
        _ => Kernel::new("slice", Array(element), |arrays: &[ArrayRef]| {
            let lists = arrays[0].as_list::<i32>();
            let bound = |position: usize, row| arrays[position].as_primitive::<Int32Type>().value(row).max(0) as usize;
            gather(&[lists.values()], lists.len(), |row| {
                let picks = span(lists, row).take(bound(2, row)).skip(bound(1, row).saturating_sub(1));
                arrays.iter().all(|array| array.is_valid(row)).then(|| picks.map(|at| (0, at)).collect())
            })
        }),
    };
    Ok(kernel.call([array].into_iter().chain(bounds)))
}

/// The value of a scalar subquery, from the array of its rows.
pub(in crate::postgres) fn only_element(rows: Expr, ty: SqlType) -> Typed {
    let run = |arrays: &[ArrayRef]| {
        let lists = arrays[0].as_list::<i32>();
        let picks =
            (0..lists.len()).map(|row| match span(lists, row) {
                mut one if one.len() <= 1 => Ok(one.next().map(|at| at as i32)),
                _ => Err(SqlState::CARDINALITY_VIOLATION
                    .error("more than one row returned by a subquery used as an expression")),
            });
        Ok(take(lists.values(), &Int32Array::from(picks.collect::<Result<Vec<_>>>()?), None)?)
    };
    Kernel::new("only_row", ty.clone(), run).call([Typed::new(rows, SqlType::array_of(ty))])
}

/// The numbers from 1 to the length of the longest of some arrays.
pub(in crate::postgres) fn ordinals(arrays: impl Iterator<Item = Expr>) -> Expr {
    let run = |arrays: &[ArrayRef]| {
        let longest = |row| arrays.iter().map(|array| span(array.as_list(), row).len()).max();
        let lengths: Vec<_> = (0..arrays[0].len()).map(longest).collect();
        let numbers = lengths.iter().flatten().flat_map(|length| 1..=*length as i64);
        lists(Arc::new(Int64Array::from_iter_values(numbers)), lengths)
    };
    Kernel::new("ordinals", SqlType::array_of(BigInt), run).call(arrays.map(|expr| Typed { expr, ty: None })).expr
}

/// `value operator ANY (array)` or `ALL`, for elements of the value's type. A subquery gives NULL for no rows.
pub(in crate::postgres) fn quantified(
    value: Typed,
    operator: Operator,
    all: bool,
    array: Typed,
    null_is_empty: bool,
) -> Expr {
    // ALL holds unless the opposite holds for ANY.
    let sought = if all { operator.negate().unwrap_or(operator) } else { operator };
    let run = move |arrays: &[ArrayRef]| {
        let mut lists = arrays[1].as_list::<i32>().clone();
        let rows = if lists.len() == 1 { arrays[0].len() } else { lists.len() };
        let search = sought == Operator::Eq && lists.len() == 1 && rows > 1 && lists.is_valid(0);
        if search {
            let sorted = sort(&normalize_float_zero(&lists.value(0)), Some(NULLS_LAST))?;
            lists = self::lists(sorted.clone(), [Some(sorted.len())])?.as_list().clone();
        }
        let (elements, order) = (lists.values(), comparator(&arrays[0], lists.values())?);
        let results = (0..rows).map(|row| {
            let (value, list) = (row.min(arrays[0].len() - 1), row.min(lists.len() - 1));
            let mut range = span(&lists, list);
            if range.is_empty() || arrays[0].is_null(value) {
                return (range.is_empty() && (null_is_empty || lists.is_valid(list))).then_some(all);
            }
            let last = range.end - 1;
            while search && range.len() > 1 {
                let middle = range.start.midpoint(range.end);
                range = if order(value, middle).is_lt() { range.start..middle } else { middle..range.end };
            }
            let found = range.clone().any(|at| elements.is_valid(at) && holds(sought, order(value, at)));
            (found || !range.chain([last]).any(|at| elements.is_null(at))).then_some(found != all)
        });
        Ok(Arc::new(BooleanArray::from_iter(results)) as ArrayRef)
    };
    let name = format!("{operator} {}{}", if all { "all" } else { "any" }, if null_is_empty { " row" } else { "" });
    let mut kernel = Kernel::new(name, Boolean, run).sharing_constants();
    if sought == Operator::Eq {
        if let Some(test) = as_in_list(&[value.expr.clone(), array.expr.clone()], all) {
            return test;
        }
        let rewrite: fn(&[Expr], &SimplifyContext) -> _ =
            if all { |e, _| as_in_list(e, true) } else { |e, _| as_in_list(e, false) };
        kernel = kernel.rewriting(rewrite);
    }
    kernel.call([value, array]).expr
}

/// Pruning understands `IN`, so a search in a constant array becomes one.
fn as_in_list(arguments: &[Expr], negated: bool) -> Option<Expr> {
    let ScalarValue::List(list) = arguments[1].as_literal()? else { return None };
    let elements = list.iter().next()?.filter(|elements| !elements.is_empty())?;
    let items =
        (0..elements.len()).map(|at| Some(Expr::Literal(ScalarValue::try_from_array(&elements, at).ok()?, None)));
    Some(is_in(arguments[0].clone(), items.collect::<Option<_>>()?, negated))
}

fn holds(operator: Operator, order: Ordering) -> bool {
    match operator {
        Operator::Eq => order.is_eq(),
        Operator::Lt => order.is_lt(),
        Operator::LtEq => order.is_le(),
        Operator::Gt => order.is_gt(),
        Operator::GtEq => order.is_ge(),
        _ => order.is_ne(),
    }
}

const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<arrow::array::DynComparator> {
    Ok(make_comparator(&normalize_float_zero(left), &normalize_float_zero(right), NULLS_LAST)?)
}

/// Where a row's elements are among all. A NULL has none.
fn span(lists: &ListArray, row: usize) -> std::ops::Range<usize> {
    if lists.is_null(row) { 0..0 } else { lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize }
}

/// Lists of the elements that `picks` names for each row, by source and position.
fn gather(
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
    if let Array(element) = ty { element } else { ty }
}
