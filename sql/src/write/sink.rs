//! Where one statement's changes to one table go.

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array};
use lakewire_catalog::{Column, SqlType, TableState, Transaction};
use lakewire_table::Stager;

use crate::plan::NamedTable;
use crate::{Result, SqlState, values};

/// Rows are given as an array for each of the table's own columns, in its SQL type. Dropping it changes nothing.
pub(crate) struct Sink {
    pub table: NamedTable,
    pub state: TableState,
    /// Set by a statement that inserts a row only if it finds none with its key.
    pub is_upsert: bool,
    stager: Stager,
}

impl Sink {
    pub fn new(table: NamedTable, state: TableState, is_lone_load: bool) -> Result<Self> {
        Ok(Self {
            stager: Stager::new(table.table.hudi.clone(), state.view.clone(), is_lone_load)?,
            table,
            state,
            is_upsert: false,
        })
    }

    pub fn insert(&mut self, rows: &[ArrayRef]) -> Result<()> {
        self.check_vectors(rows)?;
        self.insert_parsed(rows)
    }

    /// For values that come straight from their type's input function, and so are valid.
    pub fn insert_parsed(&mut self, rows: &[ArrayRef]) -> Result<()> {
        Ok(self.stager.insert(self.stored(rows)?, None)?)
    }

    /// Takes values of `_hoodie_row_id`. Says of each whether the statement had not yet deleted that row.
    pub fn delete(&mut self, row_ids: &Int64Array) -> Result<BooleanArray> {
        Ok(self.stager.delete(row_ids.values())?)
    }

    /// Adds the new versions of rows that [`Self::delete`] has taken.
    pub fn insert_updated(&mut self, row_ids: &Int64Array, rows: &[ArrayRef]) -> Result<()> {
        self.check_vectors(rows)?;
        Ok(self.stager.insert(self.stored(rows)?, Some(row_ids.values()))?)
    }

    /// The folders that these rows would go to. Like an insert, it refuses NULL in a column that is NOT NULL.
    pub fn partition_paths(&self, rows: &[ArrayRef]) -> Result<ArrayRef> {
        Ok(self.stager.partition_paths(&self.stored(rows)?)?)
    }

    /// Deletes every row. This and the next two must come before any insert.
    pub fn replace_all(&mut self) {
        self.stager.replace_all();
    }

    /// Deletes the partitions that have these one-row values in the columns at these places.
    pub fn replace_partitions(&mut self, values: &[(usize, ArrayRef)]) -> Result<()> {
        let stored = values.iter().map(|(place, value)| Ok((*place, self.stored_column(*place, value)?)));
        Ok(self.stager.replace_partitions(&stored.collect::<Result<Vec<_>>>()?)?)
    }

    /// Each partition that gets a row first loses all that it had.
    pub fn replace_written_partitions(&mut self) {
        self.stager.replace_written_partitions();
    }

    pub(super) fn stage(self, transaction: &mut Transaction) -> Result<()> {
        Ok(transaction.stage(&self.table.table, &self.state, self.stager, self.is_upsert)?)
    }

    /// For vectors that came through no cast: those read from another engine's table may hold NaN.
    fn check_vectors(&self, rows: &[ArrayRef]) -> Result<()> {
        self.state.columns.own().iter().zip(rows).try_for_each(|(column, values)| match column.data_type {
            SqlType::Vector(vector) => values::to_vector(values, vector)
                .map(drop)
                .map_err(|error| error.about(format!("column \"{}\"", column.name))),
            _ => Ok(()),
        })
    }

    fn stored_column(&self, place: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let columns = &self.state.columns;
        Ok(columns.all[place].data_type.to_stored(values, &columns.stored[place].data_type.arrow())?)
    }

    fn stored(&self, rows: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let stored = |(place, (column, values)): (usize, (&Column, &ArrayRef))| {
            if !column.nullable && values.null_count() > 0 {
                let (column, table) = (&column.name, &self.table.name);
                let fault =
                    format!("null value in column \"{column}\" of relation \"{table}\" violates not-null constraint");
                return Err(SqlState::NOT_NULL_VIOLATION.error(fault));
            }
            self.stored_column(place, values)
        };
        self.state.columns.own().iter().zip(rows).enumerate().map(stored).collect()
    }
}
