//! Which of two versions of a row wins: the later one, unless the earlier has greater ordering values.

use std::cmp::Ordering;

use arrow::datatypes::{DataType, TimeUnit};

use super::cells::{Cells, Row, Source};
use crate::avro::Form;
use crate::log::Ordinal;
use crate::read::Value;
use crate::{Error, HudiColumn, HudiType, Result, Snapshot, Storage};

/// A value for each ordering field, of which NULL is the least. With no values, order of arrival alone decides.
#[derive(Clone, Default)]
pub(super) struct Rank(Vec<Option<Value>>);

impl Rank {
    pub fn holds_off(&self, later: &Self) -> bool {
        self.0.len() == later.0.len() && self.0.partial_cmp(&later.0) == Some(Ordering::Greater)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The columns that decide. Under commit-time ordering there are none.
pub(super) fn columns(snapshot: &Snapshot) -> Result<Vec<HudiColumn>> {
    if !snapshot.config.event_time_ordering() {
        return Ok(Vec::new());
    }
    let find = |field: &str| {
        let column = snapshot.columns().iter().find(|column| column.name == field);
        let refusal = || format!("merging by \"{field}\", which is not a plain column of \"{}\",", snapshot.folder);
        column
            .filter(|column| !column.data_type.arrow().is_nested())
            .cloned()
            .ok_or_else(|| Error::Unsupported(refusal()))
    };
    snapshot.config.ordering_fields().into_iter().map(find).collect()
}

pub(super) struct Ranker<'a> {
    columns: &'a [HudiColumn],
    cells: Vec<Cells<'a>>,
}

impl<'a> Ranker<'a> {
    pub fn new(storage: &'a Storage, columns: &'a [HudiColumn]) -> Self {
        Self { columns, cells: columns.iter().map(|column| Cells::new(storage, column)).collect() }
    }

    /// Of a row made of these parts, each value coming from the first that sets it.
    pub fn of_row(&mut self, files: &[Source], parts: &[Row]) -> Result<Rank> {
        let mut values = Vec::with_capacity(self.cells.len());
        for cells in &mut self.cells {
            let found = parts.iter().find_map(|part| cells.find(files, *part).transpose()).transpose()?;
            let Some((array, row)) = found else { return Ok(Rank::default()) };
            values.push(Value::of(&cells.arrays[array], row));
        }
        Ok(Rank(values))
    }

    pub fn of_delete(&self, ordinals: &[Ordinal]) -> Rank {
        if ordinals.len() != self.columns.len() {
            return Rank::default();
        }
        Rank(ordinals.iter().zip(self.columns).map(|(ordinal, column)| value(ordinal, &column.data_type)).collect())
    }
}

/// In the unit of the column's values in memory.
fn value(ordinal: &Ordinal, data_type: &HudiType) -> Option<Value> {
    let on_disk = match data_type {
        HudiType::Declared(declared) => declared.arrow(Form::Exact),
        plain => plain.arrow(),
    };
    Some(match (ordinal, on_disk) {
        (Ordinal::Null, _) => return None,
        (Ordinal::Plain(Value::Integer(millis)), DataType::Timestamp(TimeUnit::Millisecond, _)) => {
            Value::Integer(millis * 1000)
        }
        (Ordinal::Plain(Value::Integer(number)), DataType::Float32 | DataType::Float64) => Value::Float(*number as f64),
        (Ordinal::Plain(value), _) => value.clone(),
        (Ordinal::Microseconds(micros), _) => Value::Integer((*micros).into()),
        (Ordinal::Decimal(unscaled), on_disk) => {
            let scale = if let DataType::Decimal128(_, scale) = on_disk { scale as u32 } else { 0 };
            let factor = 10i128.pow(scale.abs_diff(Ordinal::DECIMAL_SCALE));
            Value::Integer(if scale > Ordinal::DECIMAL_SCALE {
                unscaled.saturating_mul(factor)
            } else {
                unscaled / factor
            })
        }
    })
}
