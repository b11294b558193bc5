//! CREATE, ALTER, DROP and SHOW for indexes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::LogicalPlanBuilder;
use lakewire_catalog::{Column, Definition, Error as CatalogError, Index, Relation, RelationKind, SqlType};

use super::keys::{add_index, check_free};
use super::{HeldTable, excuse, no_relation, relations, skip};
use crate::dialect::{CreateIndex, Name};
use crate::plan::Resolver;
use crate::postgres::BoundQuery;
use crate::write::Work;
use crate::{Error, Result, SqlState};

const SECONDARY_INDEX: &str = "secondary_index";

pub(super) fn create(work: &mut Work, create: &CreateIndex) -> Result<()> {
    let mut held = HeldTable::require(work, &create.table)?;
    let mut definition = held.definition().clone();
    if let Some(name) = &create.index.name {
        let is_free = check_free(work, &held.name, &definition, name);
        if excuse(work, create.if_not_exists, is_free)?.is_none() {
            return Ok(());
        }
    }
    let index = add_index(work, &held.name, &mut definition, &create.index)?;
    if index.name == Index::RECORD_INDEX && !is_same_set(&definition.places_in(&index), &held.state.columns.record_key)
    {
        return Err(
            SqlState::INVALID_OBJECT_DEFINITION.error("record_index must be on exactly the columns of the record key")
        );
    }
    held.redefine(work, definition)?;
    build(work, &held, &index)
}

fn is_same_set(some: &[usize], others: &[usize]) -> bool {
    some.len() == others.len() && some.iter().all(|place| others.contains(place))
}

/// For an index that the table has been given.
pub(super) fn build(work: &mut Work, held: &HeldTable, index: &Index) -> Result<()> {
    let cancel = work.execution().cancel.clone();
    let built = work.transaction.build_index(&held.table.table, &held.state, index, || cancel.is_cancelled());
    built.map_err(|error| match Error::from(error) {
        error if error.state == SqlState::UNIQUE_VIOLATION => Error {
            message: format!("could not create unique index \"{}\"", index.name),
            detail: error
                .detail
                .as_deref()
                .and_then(|detail| detail.strip_suffix("already exists."))
                .map(|key| format!("{key}is duplicated.").into()),
            ..error
        },
        error => error,
    })
}

/// The index's table, and its place among that table's.
fn find(work: &mut Work, name: &Name, table: Option<&Name>) -> Result<Option<(HeldTable, usize)>> {
    let held = match table {
        Some(table) => HeldTable::require(work, table)?,
        None => {
            let resolver = work.resolver();
            let table =
                resolver.candidates(name)?.iter().find_map(|index| resolver.catalog.names.table_of_index(index));
            match table {
                Some(table) => HeldTable::require(work, &Name::partial(table.schema, table.name))?,
                None if resolver.find(name)?.is_some() => {
                    return Err(SqlState::WRONG_OBJECT_TYPE.error(format!("\"{}\" is not an index", name.table())));
                }
                None => return Ok(None),
            }
        }
    };
    let (definition, indexes) = (held.definition(), held.definition().indexes());
    let place = indexes.iter().position(|index| index.name == name.table());
    let place = place.or_else(|| indexes.iter().position(|index| shown_name(definition, index) == name.table()));
    Ok(place.filter(|_| name.schema().is_none_or(|schema| schema == held.name.schema)).map(|place| (held, place)))
}

pub(super) fn drop(work: &mut Work, name: &Name, table: Option<&Name>, if_exists: bool) -> Result<()> {
    let Some((mut held, place)) = find(work, name, table)? else {
        let missing = SqlState::UNDEFINED_OBJECT.error(format!("index \"{}\" does not exist", name.table()));
        return skip(work, if_exists, missing);
    };
    let mut definition = held.definition().clone();
    let Index { name, kind, .. } = definition.indexes_mut().remove(place);
    if kind.is_constraint() {
        let fault =
            format!("cannot drop index {name} because constraint {name} on table {} requires it", held.name.name);
        return Err(SqlState::DEPENDENT_OBJECTS_STILL_EXIST
            .error(fault)
            .with_hint("Use ALTER TABLE ... DROP CONSTRAINT."));
    }
    held.redefine(work, definition)
}

pub(super) fn rename(work: &mut Work, name: &Name, if_exists: bool, to: &Name) -> Result<()> {
    let Some((mut held, place)) = find(work, name, None)? else { return skip(work, if_exists, no_relation(name)) };
    let (mut definition, to) = (held.definition().clone(), relations::new_name(&held.name, to)?);
    check_free(work, &held.name, &definition, &to)?;
    definition.indexes_mut()[place].name = to;
    held.redefine(work, definition)
}

/// Spark puts an index's kind before its name.
fn shown_name(definition: &Definition, index: &Index) -> String {
    match definition.is_spark() && !index.kind.is_constraint() && index.name != Index::RECORD_INDEX {
        true => format!("{SECONDARY_INDEX}_{}", index.name),
        false => index.name.clone(),
    }
}

/// `SHOW INDEXES`. The plan is made again whenever the table's definition has changed.
pub(crate) fn list_indexes(table: &Name, resolver: &Resolver) -> Result<BoundQuery> {
    let (_, Relation::Table(entry)) = resolver.find(table)?.ok_or_else(|| no_relation(table))? else {
        return Err(CatalogError::WrongKind(table.table().into(), RelationKind::Table).into());
    };
    let table = resolver.state_of(&resolver.catalog.table(entry))?.columns;
    let describe = |index: &Index| {
        let places = table.definition.places_in(index);
        let kind = if is_same_set(&places, &table.record_key) { Index::RECORD_INDEX } else { SECONDARY_INDEX };
        let columns: Vec<&str> = places.iter().map(|place| table.all[*place].name.as_str()).collect();
        [shown_name(&table.definition, index), kind.into(), columns.join(",")]
    };
    let mut rows: Vec<_> = table.definition.indexes().iter().map(describe).collect();
    rows.sort();
    let names = ["index_name", "index_type", "col_name"];
    let column = |place: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[place]))) as ArrayRef;
    let batch = RecordBatch::try_from_iter(names.into_iter().zip((0..names.len()).map(column)))?;
    let source = provider_as_source(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?));
    let columns = names.map(|name| Column::new(name, SqlType::Text)).into();
    Ok(BoundQuery { plan: LogicalPlanBuilder::scan("indexes", source, None)?.build()?, columns })
}
