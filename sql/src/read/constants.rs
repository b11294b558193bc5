//! SQL values as the storage layer compares them with a column's.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int8Type, Int16Type};
use lakewire_catalog::TableColumns;
use lakewire_table::read::Value;

/// Such a cast changes no comparison.
pub(super) fn widens_integer(from: &DataType, to: &DataType) -> bool {
    from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width()
}

/// Gives `add` each value but the NULLs. `None` if they do not compare with the stored column as with the SQL one.
pub(super) fn stored_values(
    columns: &TableColumns,
    place: usize,
    values: &ArrayRef,
    mut add: impl FnMut(Value),
) -> Option<()> {
    let data_type = &columns.all[place].data_type;
    let own_type = data_type.arrow();
    // Integers of all widths are alike to the storage layer.
    let stored = if own_type.is_signed_integer() && values.data_type().is_signed_integer() {
        values
    } else if data_type.sorts_as_stored() && *values.data_type() == own_type {
        &data_type.to_stored(values, &columns.stored[place].data_type.arrow()).ok()?
    } else {
        return None;
    };
    for row in (0..stored.len()).filter(|row| stored.is_valid(*row)) {
        add(match stored.data_type() {
            DataType::Int8 => Value::Integer(stored.as_primitive::<Int8Type>().value(row).into()),
            DataType::Int16 => Value::Integer(stored.as_primitive::<Int16Type>().value(row).into()),
            _ => Value::of(stored, row)?,
        });
    }
    Some(())
}
