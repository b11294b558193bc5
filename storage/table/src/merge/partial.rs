//! Rows made of several versions, of which each column comes from the first that sets it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, new_null_array};
use arrow::compute::interleave;

use super::cells::{Cells, Row, Source};
use crate::config::PartialUpdate;
use crate::file::DataFile;
use crate::read::Value;
use crate::timeline::InstantTime;
use crate::{HudiColumn, HudiType, META_COLUMNS, Result, Snapshot, Storage, avro};

/// The values of a column that stand for "unchanged".
#[derive(Default)]
struct Gaps {
    null: bool,
    marker: Option<Value>,
}

impl Gaps {
    fn include(&self, values: &dyn Array, row: usize) -> bool {
        self.null && values.is_null(row) || self.marker.is_some() && Value::of(values, row) == self.marker
    }
}

fn columns_with_gaps(snapshot: &Snapshot) -> Result<Vec<(HudiColumn, Gaps)>> {
    let mode = snapshot.config.partial_update();
    let fields = match mode {
        Some(PartialUpdate::IgnoreDefaults) => avro::read_fields(&snapshot.avro_schema, &snapshot.folder)?,
        _ => Vec::new(),
    };
    let default = |column: &HudiColumn| {
        let default = fields.iter().find(|field| field.name == column.name)?.default.as_ref()?;
        Some(match column.data_type {
            HudiType::Boolean => Value::Integer(default.as_bool()?.into()),
            HudiType::Float => Value::Float((default.as_f64()? as f32).into()),
            HudiType::Double => Value::Float(default.as_f64()?),
            HudiType::String => Value::Bytes(default.as_str()?.as_bytes().into()),
            _ => Value::Integer(default.as_i64()?.into()),
        })
    };
    let gaps = |column: &HudiColumn| match mode {
        None => Gaps::default(),
        Some(PartialUpdate::IgnoreDefaults) => Gaps { null: true, marker: default(column) },
        Some(PartialUpdate::FillUnavailable(marker)) => {
            Gaps { null: false, marker: Some(Value::Bytes(marker.as_bytes().into())) }
        }
    };
    let meta = META_COLUMNS.map(|name| (HudiColumn::meta(name), Gaps::default()));
    Ok(meta.into_iter().chain(snapshot.columns().iter().map(|column| (column.clone(), gaps(column)))).collect())
}

/// Each row lists its parts, which are rows of `files`, the winner first.
pub(super) fn combined_file(
    name: &str,
    instant: InstantTime,
    snapshot: &Snapshot,
    files: &[Source],
    mut rows: Vec<Vec<Row>>,
) -> Result<DataFile> {
    let (mut used, mut places) = (Vec::new(), HashMap::new());
    for part in rows.iter_mut().flatten() {
        part.file = *places.entry(part.file).or_insert_with(|| {
            used.push(files[part.file as usize].clone());
            used.len() as u32 - 1
        });
    }
    let (columns, count) = (columns_with_gaps(snapshot)?, rows.len() as u64);
    let decoder = move |storage: &Storage| {
        let mut arrays = Vec::with_capacity(columns.len());
        for (column, gaps) in &columns {
            let mut cells = Cells::new(storage, column);
            cells.arrays.push(new_null_array(&column.data_type.arrow(), 1));
            let picks = rows.iter().map(|parts| pick(&mut cells, &used, parts, gaps)).collect::<Result<Vec<_>>>()?;
            let values = interleave(&Vec::from_iter(cells.arrays.iter().map(AsRef::as_ref)), &picks)?;
            arrays.push((&column.name, values, true));
        }
        Ok(RecordBatch::try_from_iter_with_nullable(arrays)?)
    };
    Ok(DataFile::encoded(name, instant, Some(count), Arc::new(decoder)))
}

/// The first value that is no gap, or else the last gap, or else the NULL at the start of the arrays.
fn pick(cells: &mut Cells, files: &[Source], parts: &[Row], gaps: &Gaps) -> Result<(usize, usize)> {
    let mut picked = (0, 0);
    for part in parts {
        if let Some((array, row)) = cells.find(files, *part)? {
            picked = (array, row);
            if !gaps.include(&cells.arrays[array], row) {
                break;
            }
        }
    }
    Ok(picked)
}
