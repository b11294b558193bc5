//! Aggregates `WITHIN GROUP`, computed from the sorted array of a group's values.

use arrow::array::{ArrayRef, AsArray, Int32Array};
use arrow::compute::take;
use arrow::datatypes::Float64Type;
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::lists::{comparator, element_type, span};
use crate::postgres::kernel::{Kernel, strict};
use crate::postgres::typed::Typed;
use crate::{Result, SqlState};

pub(super) fn is_ordered_set(name: &str) -> bool {
    matches!(name, "mode" | "percentile_cont" | "percentile_disc")
}

/// The first argument is the array, which has no NULLs and is itself NULL for an empty group.
pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    let array = call.arguments[0].sql_type().clone();
    let (name, element) = (call.name(), element_type(&array).clone());
    Ok(Some(match name {
        "percentile_cont" if call.fits(&[SqlType::array_of(Double), Double]) => {
            let interpolate = strict!(|values: ArrayRef, fraction: f64| {
                let values = values.as_primitive::<Float64Type>().values();
                let place = check(fraction)? * (values.len() - 1) as f64;
                let (low, high) = (values[place.floor() as usize], values[place.ceil() as usize]);
                if place.fract() == 0.0 { low } else { low + place.fract() * (high - low) }
            });
            call.kernel(Double, interpolate)?
        }
        "percentile_disc" if call.fits(&[array.clone(), Double]) => call.kernel(element, |arrays: &[ArrayRef]| {
            let lists = arrays[0].as_list();
            let picks = arrays[1].as_primitive::<Float64Type>().iter().enumerate().map(|(row, fraction)| {
                let (Some(fraction), mut all) = (fraction, span(lists, row)) else { return Ok(None) };
                let place = (check(fraction)? * all.len() as f64).ceil() as usize;
                Ok(all.nth(place.saturating_sub(1)).map(|at| at as i32))
            });
            Ok(take(lists.values(), &Int32Array::from(picks.collect::<Result<Vec<_>>>()?), None)?)
        })?,
        "mode" if call.arguments.len() == 1 => Kernel::new(name, element, mode).call(call.arguments.drain(..)),
        _ => return Ok(None),
    }))
}

/// The first of the longest runs.
fn mode(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = arrays[0].as_list::<i32>();
    let order = comparator(lists.values(), lists.values())?;
    let picks = (0..arrays[0].len()).map(|row| {
        let all: Vec<_> = span(lists, row).collect();
        all.chunk_by(|a, b| order(*a, *b).is_eq()).rev().max_by_key(|run| run.len()).map(|run| run[0] as i32)
    });
    Ok(take(lists.values(), &Int32Array::from_iter(picks), None)?)
}

fn check(fraction: f64) -> Result<f64> {
    let outside =
        || SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error(format!("percentile value {fraction} is not between 0 and 1"));
    (0.0..=1.0).contains(&fraction).then_some(fraction).ok_or_else(outside)
}
