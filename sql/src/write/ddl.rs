//! CREATE and DROP.

use std::sync::Arc;

use async_trait::async_trait;
use lakewire_catalog::{Column, Error as CatalogError, LockMode, Relation, RelationKind, View};

use super::properties::table_request;
use super::{Done, Mutation, PlannedMutation, Work};
use crate::dialect::{CreateTable, CreateView, Ddl, DropKind, Name, parse_query};
use crate::plan::{NamedTable, QueryPlan, Resolver, renamed};
use crate::postgres::Binder;
use crate::{Result, SqlState};

struct PlannedDdl {
    ddl: Ddl,
    /// Of CREATE TABLE AS.
    source: Option<(Vec<Column>, Arc<QueryPlan>)>,
}

pub(crate) fn plan_ddl(ddl: &Ddl, resolver: &Resolver, binder: &Binder) -> Result<PlannedMutation> {
    let source = match ddl {
        Ddl::CreateTable(CreateTable { query: Some(query), column_names, .. }) => {
            let bound = binder.query(*query.clone())?;
            Some((renamed(bound.columns, column_names)?, QueryPlan::new(bound.plan, &resolver.environment.state)))
        }
        _ => None,
    };
    Ok(PlannedMutation {
        mutation: Box::new(PlannedDdl { ddl: ddl.clone(), source }),
        locks: Vec::new(),
        columns: None,
    })
}

#[async_trait]
impl Mutation for PlannedDdl {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done> {
        let tag = match &self.ddl {
            Ddl::CreateTable(create) if let Some((columns, source)) = &self.source => {
                let Some(table) = new_table(work, create, columns.clone())? else {
                    return Ok(Done::tag("CREATE TABLE AS"));
                };
                let mut rows = work.rows(source);
                work.refresh()?;
                let (mut sink, mut count) = (work.loading_sink(&table)?, 0);
                while let Some(batch) = rows.next().await? {
                    sink.insert(batch.columns())?;
                    count += batch.num_rows();
                }
                work.stage(sink)?;
                return Ok(Done::tag(format!("SELECT {count}")));
            }
            Ddl::CreateSchema { name, if_not_exists } => {
                create_schema(work, name, *if_not_exists).map(|()| "CREATE SCHEMA")
            }
            Ddl::CreateTable(create) => create_table(work, create).map(|()| "CREATE TABLE"),
            Ddl::CreateView(create) => create_view(work, create).map(|()| "CREATE VIEW"),
            Ddl::Drop { kind: DropKind::Schema, names, if_exists, cascade } => {
                drop_schemas(work, names, *if_exists, *cascade).map(|()| "DROP SCHEMA")
            }
            Ddl::Drop { kind: DropKind::Relation(kind), names, if_exists, cascade } => {
                drop_relations(work, *kind, names, *if_exists, *cascade)?;
                Ok(if *kind == RelationKind::Table { "DROP TABLE" } else { "DROP VIEW" })
            }
        };
        tag.map(Done::tag)
    }
}

/// With IF NOT EXISTS, turns the error that it excuses into a notice.
fn excuse<T>(work: &mut Work, is_excused: bool, result: Result<T, CatalogError>) -> Result<Option<T>> {
    match result {
        Err(error @ (CatalogError::RelationExists(_) | CatalogError::SchemaExists(_))) if is_excused => {
            work.notices.push(format!("{error}, skipping"));
            Ok(None)
        }
        other => Ok(Some(other?)),
    }
}

fn create_schema(work: &mut Work, name: &str, if_not_exists: bool) -> Result<()> {
    if name.starts_with("pg_") || name == "information_schema" {
        return Err(SqlState::RESERVED_NAME.error(format!("schema name \"{name}\" is reserved for the system")));
    }
    let name = name.to_owned();
    let created = work.transaction.change_names(move |names| names.create_schema(&name));
    excuse(work, if_not_exists, created).map(drop)
}

fn create_table(work: &mut Work, create: &CreateTable) -> Result<()> {
    if let Some(columns) = &create.columns {
        return new_table(work, create, renamed(columns.clone(), &[])?).map(drop);
    }
    let Some(location) =
        create.location.as_ref().filter(|_| create.properties.is_empty() && create.partitioned_by.is_empty())
    else {
        let fault = "a table needs columns, AS SELECT, or only the LOCATION of a table to attach";
        return Err(SqlState::INVALID_TABLE_DEFINITION.error(fault));
    };
    work.environment.check_may_name_paths()?;
    let name = work.resolver().new_name(&create.name)?;
    let attached = work.transaction.attach_table(&name, location);
    excuse(work, create.if_not_exists, attached).map(drop)
}

/// `None` if IF NOT EXISTS applies.
fn new_table(work: &mut Work, create: &CreateTable, columns: Vec<Column>) -> Result<Option<NamedTable>> {
    if create.location.is_some() {
        work.environment.check_may_name_paths()?;
    }
    let name = work.resolver().new_name(&create.name)?;
    let created = work.transaction.create_table(&name, &table_request(create, columns)?);
    Ok(excuse(work, create.if_not_exists, created)?.map(|table| NamedTable { name: name.name, table }))
}

fn create_view(work: &mut Work, create: &CreateView) -> Result<()> {
    let (resolver, (query, lifted_vectors)) = (work.resolver(), parse_query(&create.sql)?);
    let binder = resolver.nested(lifted_vectors)?.binder(&[]);
    let columns = renamed(binder.query(query)?.columns, &create.column_names)?;
    if !binder.parameter_types()?.is_empty() {
        return Err(SqlState::UNDEFINED_PARAMETER.error("a view cannot have parameters"));
    }
    let (name, search_path, or_replace) =
        (resolver.new_name(&create.name)?, work.environment.search_path.clone(), create.or_replace);
    let view = View { sql: create.sql.clone(), columns, dependencies: resolver.named(), search_path };
    let created = work.transaction.change_names(move |names| names.create_view(&name, view.clone(), or_replace));
    excuse(work, create.if_not_exists, created).map(drop)
}

fn drop_schemas(work: &mut Work, schemas: &[Name], if_exists: bool, cascade: bool) -> Result<()> {
    for schema in schemas.iter().map(|schema| schema.table().to_owned()) {
        let catalog = work.catalog().clone();
        for (_, relation) in catalog.names.relations().filter(|(name, _)| cascade && name.schema == schema) {
            if let Relation::Table(entry) = relation {
                work.lock(&catalog.table(entry), LockMode::Exclusive)?;
            }
        }
        match work.transaction.change_names(move |names| names.drop_schema(&schema, cascade)) {
            Err(error @ CatalogError::NoSchema(_)) if if_exists => work.notices.push(format!("{error}, skipping")),
            other => other?,
        }
    }
    Ok(())
}

fn drop_relations(work: &mut Work, kind: RelationKind, written: &[Name], if_exists: bool, cascade: bool) -> Result<()> {
    let resolver = work.resolver();
    for name in written {
        if let Some((_, Relation::Table(entry))) = resolver.find(name)? {
            work.lock(&resolver.catalog.table(entry), LockMode::Exclusive)?;
        }
    }
    let (resolver, mut found) = (work.resolver(), Vec::new());
    for name in written {
        let missing = format!("{kind} \"{}\" does not exist", name.table());
        match resolver.find(name)? {
            Some((name, _)) => found.push(name),
            None if if_exists => work.notices.push(format!("{missing}, skipping")),
            None => return Err(SqlState::UNDEFINED_TABLE.error(missing)),
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    Ok(work.transaction.change_names(move |names| names.drop_relations(&found, kind, cascade))?)
}
