//! The record keys of a slice's files, and the rows of its base file that have given keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, new_empty_array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;

use crate::config::TableConfig;
use crate::file::DataFile;
use crate::keys::record_keys;
use crate::{Error, HudiColumn, META_COLUMNS, Result, Snapshot, Storage, index};

fn key_column() -> HudiColumn {
    HudiColumn::meta(META_COLUMNS[2])
}

/// Of a block of a log file, which is one row group.
pub(super) fn of_block(snapshot: &Snapshot, block: &DataFile) -> Result<StringArray> {
    let keys = match snapshot.config.has_meta_fields() {
        true => block.footer(&snapshot.storage)?.column(&snapshot.storage, 0, &key_column(), true)?,
        false => spell(&snapshot.storage, &snapshot.config, snapshot.columns(), block)?,
    };
    Ok(keys.as_string().clone())
}

/// For a table with no meta fields.
fn spell(storage: &Storage, config: &TableConfig, columns: &[HudiColumn], file: &DataFile) -> Result<ArrayRef> {
    let (footer, fields) = (file.footer(storage)?, config.record_key_fields());
    let mut groups = vec![new_empty_array(&DataType::Utf8)];
    for row_group in 0..footer.row_groups() {
        let read = |column: &HudiColumn| match fields.contains(&column.name.as_str()) {
            true => footer.column(storage, row_group, column, false),
            false => Ok(new_null_array(&DataType::Null, 0)),
        };
        let keys = record_keys(config, columns, &columns.iter().map(read).collect::<Result<Vec<_>>>()?)?;
        groups.push(keys.ok_or_else(|| Error::Unsupported(format!("merging \"{}\", which has no keys,", file.path)))?);
    }
    Ok(concat(&Vec::from_iter(groups.iter().map(AsRef::as_ref)))?)
}

/// Takes keys with numbers. Gives each number with each position of its key, ascending.
pub(super) fn find_in_base(
    snapshot: &Snapshot,
    base: &Arc<DataFile>,
    keys: Vec<(u32, &str)>,
) -> Result<Vec<(u32, u32)>> {
    let (storage, column) = (&snapshot.storage, key_column());
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let file = if snapshot.config.has_meta_fields() {
        base.clone()
    } else {
        let (config, columns, source) = (snapshot.config.clone(), snapshot.columns().clone(), base.clone());
        let decoder = move |storage: &Storage| {
            Ok(RecordBatch::try_from_iter([(key_column().name, spell(storage, &config, &columns, &source)?)])?)
        };
        Arc::new(DataFile::encoded(&format!("{}#keys", base.path), base.instant, base.rows, Arc::new(decoder)))
    };
    let values: ArrayRef = Arc::new(StringArray::from_iter_values(keys.iter().map(|(_, key)| key)));
    let found = index::positions_of(storage, &file, &column, &values)?;
    let mut found: Vec<_> = found.into_iter().map(|(place, position)| (keys[place as usize].0, position)).collect();
    found.sort_unstable();
    Ok(found)
}
