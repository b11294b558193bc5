//! What a footer says of each column's values, in the form that pruning needs.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{SortOptions, sort_to_indices};
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::SortOrder;
use parquet::file::metadata::ParquetMetaData;

use crate::read::Value;

/// The footer key that lists our files' columns with a NaN, which Parquet's bounds leave out.
pub(super) const NAN_COLUMNS_KEY: &str = "lakewire.nan.columns";

/// What is known of some rows of one column. The default is to know nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bounds {
    /// No value lies outside it. Its ends need not occur.
    pub range: Option<(Value, Value)>,
    pub has_no_nulls: bool,
    pub has_only_nulls: bool,
}

impl Bounds {
    pub fn exactly(value: Option<Value>) -> Self {
        Self {
            has_no_nulls: value.is_some(),
            has_only_nulls: value.is_none(),
            range: value.map(|value| (value.clone(), value)),
        }
    }

    fn union(self, other: &Self) -> Self {
        let range = match (self.range, &other.range) {
            (range, _) if other.has_only_nulls => range,
            (_, range) if self.has_only_nulls => range.clone(),
            (Some((min, max)), Some((other_min, other_max))) => {
                let pick = |ours: Value, theirs: &Value, better: Ordering| {
                    if theirs.partial_cmp(&ours) == Some(better) { theirs.clone() } else { ours }
                };
                Some((pick(min, other_min, Ordering::Less), pick(max, other_max, Ordering::Greater)))
            }
            _ => None,
        };
        Self {
            range,
            has_no_nulls: self.has_no_nulls && other.has_no_nulls,
            has_only_nulls: self.has_only_nulls && other.has_only_nulls,
        }
    }
}

/// One column's bounds.
pub(crate) struct Statistics {
    pub file: Bounds,
    pub row_groups: Vec<Bounds>,
}

pub(super) fn footer_value<'a>(metadata: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let entry = metadata.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or_default())
}

impl Statistics {
    /// Of rows in memory, which are one row group.
    pub(super) fn of(values: &ArrayRef) -> Self {
        let first = |descending| {
            if values.len() == 1 {
                return Value::of(values, 0);
            }
            let order = sort_to_indices(values, Some(SortOptions { descending, nulls_first: false }), Some(1)).ok()?;
            Value::of(values, *order.values().first()? as usize)
        };
        // Arrow's order puts a NaN with its sign bit first.
        let has_order = !values.data_type().is_nested() && !values.data_type().is_floating();
        let range = has_order.then(|| first(false).zip(first(true))).flatten();
        let file = Bounds {
            range,
            has_no_nulls: values.null_count() == 0,
            has_only_nulls: values.null_count() == values.len(),
        };
        Self { row_groups: vec![file.clone()], file }
    }

    pub(super) fn read(metadata: &ParquetMetaData, schema: &Schema, column: usize) -> Option<Self> {
        let field = schema.field(column);
        if field.data_type().is_nested() {
            return None;
        }
        let converter = StatisticsConverter::try_new(field.name(), schema, metadata.file_metadata().schema_descr());
        let converter = converter.ok()?.with_missing_null_counts_as_zero(false);
        let (leaf, groups) = (converter.parquet_column_index()?, metadata.row_groups());
        let (mins, maxes) = (converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?);
        let may_hold_nan = matches!(field.data_type(), DataType::Float32 | DataType::Float64)
            && footer_value(metadata, NAN_COLUMNS_KEY)
                .is_none_or(|list| list.split(',').any(|name| name == field.name()));

        let bounds = |place: usize| {
            let chunk = groups[place].column(leaf);
            let Some(statistics) = chunk.statistics() else { return Bounds::default() };
            // Old writers compared bytes as signed numbers.
            let is_sound = !statistics.is_min_max_deprecated()
                || chunk.column_descr().sort_order() == SortOrder::SIGNED && field.data_type().is_integer();
            let range = Value::of(&mins, place).zip(Value::of(&maxes, place)).filter(|_| is_sound);
            Bounds {
                // NaN sorts above every number.
                range: range.filter(|(min, max)| min <= max).map(|(min, max)| match may_hold_nan {
                    true => (min, Value::Float(f64::NAN)),
                    false => (min, max),
                }),
                has_no_nulls: statistics.null_count_opt() == Some(0),
                has_only_nulls: statistics.null_count_opt() == Some(groups[place].num_rows() as u64),
            }
        };
        let row_groups: Vec<Bounds> = (0..groups.len()).map(bounds).collect();
        let file = row_groups.iter().fold(row_groups.first()?.clone(), Bounds::union);
        Some(Self { file, row_groups })
    }
}
