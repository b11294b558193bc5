//! Rows on their way into a file, and Hudi's meta columns for them.

use std::fmt::Write;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StringBuilder, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, take};

use crate::timeline::InstantTime;
use crate::{HudiColumn, META_COLUMNS, Result};

pub(super) const COMMIT_TIME: &str = META_COLUMNS[0];
pub(super) const SEQUENCE_NUMBER: &str = META_COLUMNS[1];
pub(super) const RECORD_KEY: &str = META_COLUMNS[2];
const PARTITION_PATH: &str = META_COLUMNS[3];

/// What an array costs beside its values.
const ARRAY_OVERHEAD: usize = 256;

/// Rows of the table's own columns.
pub(super) struct KeyedRows {
    /// NULL where the commit is to generate the key.
    pub keys: ArrayRef,
    pub columns: Vec<ArrayRef>,
}

impl KeyedRows {
    /// The keys, and then the columns.
    pub fn from_arrays(mut arrays: Vec<ArrayRef>) -> Self {
        Self { keys: arrays.remove(0), columns: arrays }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn size(&self) -> usize {
        self.columns.iter().chain([&self.keys]).map(|array| value_bytes(array) + ARRAY_OVERHEAD).sum()
    }

    pub fn map(&self, change: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<Self> {
        Ok(Self { keys: change(&self.keys)?, columns: self.columns.iter().map(&change).collect::<Result<_>>()? })
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        let rows = UInt32Array::from(rows);
        self.map(|array| Ok(take(array, &rows, None)?))
    }

    /// As a staged file in memory holds them.
    pub fn into_batch(self, columns: &[HudiColumn], partition: &str) -> Result<RecordBatch> {
        let meta = [(RECORD_KEY, self.keys.clone(), true), (PARTITION_PATH, constant(partition, self.len()), true)];
        let own = columns.iter().zip(self.columns).map(|(column, values)| (column.name.as_str(), values, true));
        Ok(RecordBatch::try_from_iter_with_nullable(meta.into_iter().chain(own))?)
    }
}

/// The bytes of an array's own values, which may be a slice of a larger buffer.
fn value_bytes(array: &ArrayRef) -> usize {
    match array.as_list_opt::<i32>() {
        Some(list) => {
            let (start, end) = (list.value_offsets()[0] as usize, list.value_offsets()[list.len()] as usize);
            list.len() * 4 + value_bytes(&list.values().slice(start, end - start))
        }
        None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
    }
}

fn constant(text: &str, count: usize) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(repeat_n(text, count)))
}

/// Puts the meta columns before the rows of one file.
pub(super) struct Stamper {
    /// `None` for a private file, whose rows are stamped again when they are committed.
    instant: Option<InstantTime>,
    /// Tells this file from the commit's others in sequence numbers and generated keys.
    task: usize,
    partition: String,
    file_name: String,
    stamped: usize,
}

impl Stamper {
    pub fn new(instant: Option<InstantTime>, task: usize, partition: &str, file_name: &str) -> Self {
        Self { instant, task, partition: partition.into(), file_name: file_name.into(), stamped: 0 }
    }

    pub fn new_rows(&mut self, rows: KeyedRows) -> Result<Vec<ArrayRef>> {
        let count = rows.len();
        let Some(instant) = self.instant else {
            let unknown: ArrayRef = Arc::new(StringArray::new_null(count));
            return Ok(self.copied_rows(unknown.clone(), unknown, rows));
        };
        let prefix = format!("{instant}_{}_", self.task);
        let mut numbers = StringBuilder::with_capacity(count, count * (prefix.len() + 7));
        for row in self.stamped..self.stamped + count {
            write!(numbers, "{prefix}{row}").expect("a builder takes any text");
            numbers.append_value("");
        }
        self.stamped += count;
        let numbers: ArrayRef = Arc::new(numbers.finish());
        let keys = match rows.keys.null_count() {
            0 => rows.keys,
            missing if missing == count => numbers.clone(),
            _ => zip(&is_null(&rows.keys)?, &numbers, &rows.keys)?,
        };
        Ok(self.copied_rows(constant(&instant.to_string(), count), numbers, KeyedRows { keys, ..rows }))
    }

    /// A row that a rewrite carries over keeps its time and its number.
    pub fn copied_rows(&self, times: ArrayRef, numbers: ArrayRef, rows: KeyedRows) -> Vec<ArrayRef> {
        let (partition, file_name) = (constant(&self.partition, rows.len()), constant(&self.file_name, rows.len()));
        [times, numbers, rows.keys, partition, file_name].into_iter().chain(rows.columns).collect()
    }
}
