//! Arrays, which have one dimension and start at 1, and the functions that return sets, which are made as arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, ListArray, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::Int32Type;
use datafusion::logical_expr::Expr;
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::lists::{comparator, element_type, gather, lists, span};
use crate::postgres::coerce::{room_for_untyped, wider};
use crate::postgres::compare::check_equality;
use crate::postgres::kernel::{Kernel, each_row, strict};
use crate::postgres::type_names::array_of;
use crate::postgres::typed::Typed;
use crate::{Result, SqlState};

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
