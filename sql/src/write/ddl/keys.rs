//! Adds keys and indexes to a definition, under PostgreSQL's names.

use lakewire_catalog::{Column, Definition, Error as CatalogError, Index, IndexKind, RelationName, SqlType};
use lakewire_table::index::can_index;

use crate::dialect::{MAX_NAME_BYTES, WrittenIndex};
use crate::plan::check_distinct;
use crate::write::Work;
use crate::{Error, Result, SqlState};

/// PostgreSQL's limit.
const MAX_COLUMNS: usize = 32;

/// For the keys of one declaration, of which those on the same columns are one.
pub(super) fn add_keys(
    work: &Work,
    table: &RelationName,
    definition: &mut Definition,
    written: &[WrittenIndex],
) -> Result<()> {
    let (primary, unique): (Vec<_>, Vec<_>) =
        written.iter().cloned().partition(|key| key.kind == IndexKind::PrimaryKey);
    let mut keys = primary;
    for key in unique {
        match keys.iter_mut().find(|earlier| earlier.columns == key.columns) {
            Some(earlier) => earlier.name = earlier.name.take().or(key.name),
            None => keys.push(key),
        }
    }
    keys.iter().try_for_each(|key| add_index(work, table, definition, key).map(drop))
}

/// A primary key also makes its columns NOT NULL.
pub(super) fn add_index(
    work: &Work,
    table: &RelationName,
    definition: &mut Definition,
    written: &WrittenIndex,
) -> Result<Index> {
    let WrittenIndex { name, kind, columns } = written;
    check_distinct(columns.iter())?;
    if columns.len() > MAX_COLUMNS {
        return Err(SqlState::PROGRAM_LIMIT_EXCEEDED.error(format!("an index has at most {MAX_COLUMNS} columns")));
    } else if *kind == IndexKind::PrimaryKey && definition.primary_key().is_some() {
        let fault = format!("multiple primary keys for table \"{}\" are not allowed", table.name);
        return Err(SqlState::INVALID_TABLE_DEFINITION.error(fault));
    }
    let mut stored = Vec::new();
    for column in columns {
        let place = super::columns::place_of(definition, column, &table.name)?;
        check_indexable(definition.column(place))?;
        if *kind == IndexKind::PrimaryKey {
            definition.set_nullable(place, false);
        }
        stored.push(definition.stored_name(place).to_owned());
    }
    let name = match name {
        Some(name) => check_free(work, table, definition, name).map(|()| name.clone())?,
        None => default_names(&table.name, written)
            .find(|name| check_free(work, table, definition, name).is_ok())
            .expect("endless"),
    };
    let index = Index { id: work.transaction.new_id(), name, kind: *kind, columns: stored };
    definition.indexes_mut().push(index.clone());
    Ok(index)
}

pub(super) fn check_indexable(column: &Column) -> Result<()> {
    // Equal values of these can be stored as different text: '1 day' and '24 hours', or 1.0 and 1.00.
    let is_spelled_freely = matches!(column.data_type, SqlType::Interval | SqlType::Json | SqlType::Jsonb);
    if is_spelled_freely || !can_index(&column.data_type.hudi()) {
        return Err(Error::unsupported(format!(
            "a key or index on column \"{}\" of type {}",
            column.name, column.data_type
        )));
    }
    Ok(())
}

/// Indexes share their schema's names with tables and views. `definition` may be ahead of the catalog.
pub(super) fn check_free(
    work: &Work,
    table: &RelationName,
    definition: &Definition,
    name: &str,
) -> Result<(), CatalogError> {
    let (names, wanted) = (&work.catalog().names, table.sibling(name));
    if definition.index(name).is_some() || name == table.name {
        return Err(CatalogError::RelationExists(name.into()));
    } else if name == Index::RECORD_INDEX || names.table_of_index(&wanted).as_ref() == Some(table) {
        return Ok(());
    }
    names.check_free(&wanted)
}

/// `t_pkey`, `t_a_b_key` or `t_a_b_idx`, and then the same with 1, 2 and so on.
fn default_names(table: &str, index: &WrittenIndex) -> impl Iterator<Item = String> {
    let (columns, label) = match index.kind {
        IndexKind::PrimaryKey => (String::new(), "pkey"),
        IndexKind::UniqueConstraint => (index.columns.join("_"), "key"),
        IndexKind::Plain | IndexKind::Unique => (index.columns.join("_"), "idx"),
    };
    let labels = std::iter::once(label.to_owned()).chain((1..).map(move |number| format!("{label}{number}")));
    labels.map(move |label| {
        let (mut table, mut columns) = (table.to_owned(), columns.clone());
        while table.len() + columns.len() + usize::from(!columns.is_empty()) + 1 + label.len() > MAX_NAME_BYTES {
            if table.len() > columns.len() {
                table.pop()
            } else {
                columns.pop()
            };
        }
        if columns.is_empty() { format!("{table}_{label}") } else { format!("{table}_{columns}_{label}") }
    })
}
