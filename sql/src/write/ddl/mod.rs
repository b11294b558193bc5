//! CREATE, ALTER and DROP. Each is part of its transaction, and reads a table's state only once it holds the table.

mod alter;
mod alteration;
mod columns;
mod create_table;
mod indexes;
mod keys;
mod relations;
mod views;

use async_trait::async_trait;
pub(crate) use indexes::list_indexes;
use lakewire_catalog::{Definition, Error as CatalogError, LockMode, Relation, RelationKind, RelationName, TableState};

use self::create_table::Source;
use super::{Done, Mutation, PlannedMutation, Work};
use crate::dialect::{CreateTable, Ddl, DropKind, Name};
use crate::plan::{NamedTable, Resolver};
use crate::postgres::Binder;
use crate::{Error, Result};

struct PlannedDdl {
    ddl: Ddl,
    /// Of CREATE TABLE AS.
    source: Option<Source>,
}

pub(crate) fn plan_ddl(ddl: &Ddl, resolver: &Resolver, binder: &Binder) -> Result<PlannedMutation> {
    let source = match ddl {
        Ddl::CreateTable(CreateTable { query: Some(query), columns, .. }) => {
            Some(Source::plan(query, columns, resolver, binder)?)
        }
        _ => None,
    };
    let mutation = Box::new(PlannedDdl { ddl: ddl.clone(), source });
    Ok(PlannedMutation { mutation, locks: Vec::new(), columns: None })
}

#[async_trait]
impl Mutation for PlannedDdl {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done> {
        let tag = match &self.ddl {
            Ddl::CreateTable(create) if let Some(source) = &self.source => return source.store(work, create).await,
            Ddl::CreateTable(create) => create_table::create(work, create).map(|()| "CREATE TABLE"),
            Ddl::CreateView(create) => views::create(work, create).map(|()| "CREATE VIEW"),
            Ddl::CreateIndex(create) => indexes::create(work, create).map(|()| "CREATE INDEX"),
            Ddl::CreateSchema { name, if_not_exists } => {
                relations::create_schema(work, name, *if_not_exists).map(|()| "CREATE SCHEMA")
            }
            Ddl::AlterTable(alter) => alter::run(work, alter).await.map(|()| "ALTER TABLE"),
            Ddl::Rename { kind: None, name, if_exists, to } => {
                indexes::rename(work, name, *if_exists, to).map(|()| "ALTER INDEX")
            }
            Ddl::Rename { kind: Some(kind), name, if_exists, to } => {
                relations::rename(work, *kind, name, *if_exists, to)?;
                Ok(if *kind == RelationKind::Table { "ALTER TABLE" } else { "ALTER VIEW" })
            }
            Ddl::Drop { kind: DropKind::Schema, names, if_exists, cascade } => {
                relations::drop_schemas(work, names, *if_exists, *cascade).map(|()| "DROP SCHEMA")
            }
            Ddl::Drop { kind: DropKind::Relation(kind), names, if_exists, cascade } => {
                relations::drop_relations(work, *kind, names, *if_exists, *cascade)?;
                Ok(if *kind == RelationKind::Table { "DROP TABLE" } else { "DROP VIEW" })
            }
            Ddl::DropIndex { names, table, if_exists } => {
                names.iter().try_for_each(|name| indexes::drop(work, name, table.as_ref(), *if_exists))?;
                Ok("DROP INDEX")
            }
        };
        tag.map(Done::tag)
    }
}

/// Fails with the error, unless IF EXISTS or IF NOT EXISTS makes a notice of it.
fn skip(work: &mut Work, is_excused: bool, error: impl Into<Error>) -> Result<()> {
    let error = error.into();
    if !is_excused {
        return Err(error);
    }
    work.notices.push(format!("{error}, skipping"));
    Ok(())
}

/// With IF NOT EXISTS, turns the error that it excuses into a notice.
fn excuse<T>(work: &mut Work, is_excused: bool, result: Result<T, CatalogError>) -> Result<Option<T>> {
    match result {
        Err(error @ (CatalogError::RelationExists(_) | CatalogError::SchemaExists(_))) => {
            skip(work, is_excused, error).map(|()| None)
        }
        other => Ok(Some(other?)),
    }
}

/// Finds a relation, and waits for it if it is a table.
fn hold(work: &mut Work, name: &Name) -> Result<Option<(RelationName, Relation)>> {
    let mut held = None;
    loop {
        let resolver = work.resolver();
        match resolver.find(name)? {
            // The name may have passed to another table during the wait.
            Some((_, Relation::Table(entry))) if held.as_ref() != Some(entry) => {
                work.lock(&resolver.catalog.table(entry), LockMode::Exclusive)?;
                held = Some(entry.clone());
            }
            found => return Ok(found.map(|(name, relation)| (name, relation.clone()))),
        }
    }
}

/// A table that the transaction has to itself.
struct HeldTable {
    name: RelationName,
    table: NamedTable,
    state: TableState,
}

impl HeldTable {
    /// `None` if there is no such relation.
    fn find(work: &mut Work, name: &Name) -> Result<Option<Self>> {
        let Some((name, relation)) = hold(work, name)? else { return Ok(None) };
        let Relation::Table(entry) = relation else {
            return Err(CatalogError::WrongKind(name.name, RelationKind::Table).into());
        };
        let table = work.catalog().table(&entry);
        let state = work.catalog().state_of(&table)?;
        Ok(Some(Self { table: NamedTable { name: name.name.clone(), table }, name, state }))
    }

    fn require(work: &mut Work, name: &Name) -> Result<Self> {
        Self::find(work, name)?.ok_or_else(|| no_relation(name))
    }

    fn definition(&self) -> &Definition {
        &self.state.columns.definition
    }

    /// Also refreshes the work.
    fn redefine(&mut self, work: &mut Work, definition: Definition) -> Result<()> {
        work.transaction.redefine(&self.table.table, &self.state, definition)?;
        self.refresh(work)
    }

    fn refresh(&mut self, work: &mut Work) -> Result<()> {
        work.refresh()?;
        self.state = work.catalog().state_of(&self.table.table)?;
        Ok(())
    }
}

fn no_relation(name: &Name) -> Error {
    CatalogError::NoRelation(name.to_string()).into()
}
