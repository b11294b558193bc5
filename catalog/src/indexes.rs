//! Builds a transaction's new indexes, and keeps the names of indexes in step with the definitions that hold them.

use std::sync::Arc;

use lakewire_table::index;

use crate::{CatalogTable, Definition, Index, Result, TableState, Transaction};

/// Segments are written before the commit. Dropping this removes them, unless the index has been committed.
pub(crate) struct NewIndex {
    table: Arc<CatalogTable>,
    id: String,
}

impl Drop for NewIndex {
    fn drop(&mut self) {
        let lacks_index = |state: TableState| state.columns.indexes.iter().all(|index| index.id != self.id);
        if self.table.current().is_ok_and(lacks_index) {
            // What a failure leaves goes when the table's next index is built.
            let _ = index::remove(&self.table.storage, self.table.hudi.folder(), &self.id);
        }
    }
}

impl Transaction {
    /// For a new index.
    pub fn new_id(&self) -> String {
        (self.catalog.storage.new_id)().to_string()
    }

    /// Takes an index of `state`, which this transaction has defined. Fails if it is unique and the rows are not.
    pub fn build_index(
        &mut self,
        table: &Arc<CatalogTable>,
        state: &TableState,
        index: &Index,
        is_cancelled: impl Fn() -> bool + Sync,
    ) -> Result<()> {
        // A crash may have left those of an index that was never committed.
        let committed = table.current()?.columns;
        let known: Vec<&str> = committed.indexes.iter().chain(&*state.columns.indexes).map(|spec| &*spec.id).collect();
        index::remove_all_but(&table.storage, table.hudi.folder(), &known)?;

        let (spec, new) = (index.spec(), NewIndex { table: table.clone(), id: index.id.clone() });
        Arc::make_mut(&mut self.changes).new_indexes.push(Arc::new(new));
        match index::create(&state.view, &spec, is_cancelled)? {
            Some(values) => Err(state.columns.duplicate_key(&spec, values, false)),
            None => Ok(()),
        }
    }

    /// Frees the names of the indexes that a table loses, and takes those of the ones that it gains.
    pub(crate) fn rename_indexes(&mut self, table: &CatalogTable, old: &Definition, new: &Definition) -> Result<()> {
        let only_in = |one: &Definition, other: &Definition| -> Vec<String> {
            let names = one.indexes().iter().map(|index| &index.name);
            names.filter(|name| *name != Index::RECORD_INDEX && other.index(name).is_none()).cloned().collect()
        };
        let (removed, added) = (only_in(old, new), only_in(new, old));
        match table.entry.clone().filter(|_| !removed.is_empty() || !added.is_empty()) {
            Some(entry) => self.change_names(move |names| names.rename_indexes(&entry.id, &removed, &added)),
            None => Ok(()),
        }
    }
}
