//! Changes to a definition. Files are matched to the schema by name, so some changes need every row written again.

use super::{DefinedColumn, Definition, check_count, stored_name_for};
use crate::{Column, Result, SqlType};

impl Definition {
    fn free_stored_name(&self, name: &str, except: Option<usize>) -> Result<String> {
        let others = || self.columns.iter().enumerate().filter(|(place, _)| Some(*place) != except);
        stored_name_for(name, |alias| others().all(|(_, other)| other.stored_name.to_lowercase() != alias))
    }

    /// Returns whether the rows must be rewritten, as files may hold a dropped column's values under its name.
    pub fn add_column(&mut self, column: Column) -> Result<bool> {
        check_count(self.columns.len() + 1)?;
        let stored_name = self.free_stored_name(&column.name, None)?;
        let is_reused = self.dropped_names.contains(&stored_name.to_lowercase());
        self.columns.push(DefinedColumn { is_stored_nullable: true, ..DefinedColumn::new(column, stored_name) });
        Ok(is_reused)
    }

    /// Its indexes go with it.
    pub fn drop_column(&mut self, place: usize) {
        let dropped = self.columns.remove(place);
        self.forget(&dropped.stored_name);
    }

    /// Returns whether the rows must be rewritten.
    pub fn rename_column(&mut self, place: usize, name: &str, keeps_stored_name: bool) -> Result<bool> {
        let stored_name = self.free_stored_name(name, Some(place))?;
        let defined = &mut self.columns[place];
        defined.column.name = name.into();
        if keeps_stored_name || defined.stored_name == stored_name {
            return Ok(false);
        }
        let indexed = self.indexes.iter_mut().flat_map(|index| &mut index.columns);
        indexed.filter(|column| **column == defined.stored_name).for_each(|column| column.clone_from(&stored_name));
        defined.stored_name = stored_name;
        Ok(true)
    }

    /// Indexes on values of another stored type become new ones, so that no old segment is taken for theirs.
    pub fn set_type(&mut self, place: usize, data_type: SqlType, new_id: impl Fn() -> String) {
        let defined = &mut self.columns[place];
        if defined.column.data_type == data_type {
            return;
        } else if defined.stored_type() != data_type.hudi() {
            let affected = self.indexes.iter_mut().filter(|index| index.columns.contains(&defined.stored_name));
            affected.for_each(|index| index.id = new_id());
        }
        (defined.column.data_type, defined.found_type) = (data_type, None);
    }

    pub fn set_nullable(&mut self, place: usize, nullable: bool) {
        let defined = &mut self.columns[place];
        defined.column.nullable = nullable;
        defined.is_stored_nullable |= nullable;
    }

    pub fn set_default(&mut self, place: usize, sql: Option<String>) {
        self.columns[place].default = sql;
    }

    pub fn set_property(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => self.properties.insert(key.to_lowercase(), value),
            None => self.properties.remove(&key.to_lowercase()),
        };
    }

    /// For when every row is rewritten.
    pub fn forget_dropped_names(&mut self) {
        self.dropped_names.clear();
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_count(self.columns.len())
    }
}
