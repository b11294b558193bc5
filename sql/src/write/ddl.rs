//! CREATE and DROP.

use std::sync::Arc;

use lakewire_catalog::{Column, Error as CatalogError, NewTable, RelationKind, View};

use super::Sink;
use super::properties::table_request;
use crate::dialect::{Command, CreateTable, CreateView, DropKind, Name, parse_query};
use crate::plan::{NamedTable, Resolver, renamed};
use crate::session::Environment;
use crate::{Result, SqlState};

pub(crate) struct Ddl<'a> {
    environment: &'a Environment,
    resolver: Resolver,
    pub notices: Vec<String>,
}

impl<'a> Ddl<'a> {
    pub fn new(environment: &'a Arc<Environment>) -> Result<Self> {
        Ok(Self { environment, resolver: Resolver::new(environment)?, notices: Vec::new() })
    }

    /// Returns the command tag.
    pub fn run(&mut self, command: &Command) -> Result<&'static str> {
        match command {
            Command::CreateSchema { name, if_not_exists } => {
                self.create_schema(name, *if_not_exists).map(|()| "CREATE SCHEMA")
            }
            Command::CreateTable(create) => self.create_table(create).map(|()| "CREATE TABLE"),
            Command::CreateView(create) => self.create_view(create).map(|()| "CREATE VIEW"),
            Command::Drop { kind: DropKind::Schema, names, if_exists, cascade } => {
                self.drop_schemas(names, *if_exists, *cascade).map(|()| "DROP SCHEMA")
            }
            Command::Drop { kind: DropKind::Relation(kind), names, if_exists, cascade } => {
                self.drop_relations(*kind, names, *if_exists, *cascade)?;
                Ok(if *kind == RelationKind::Table { "DROP TABLE" } else { "DROP VIEW" })
            }
            other => unreachable!("{other:?} is not DDL"),
        }
    }

    /// With IF EXISTS or IF NOT EXISTS, turns the error that it excuses into a notice.
    fn excuse<T>(&mut self, is_excused: bool, result: Result<T, CatalogError>) -> Result<Option<T>> {
        match result {
            Err(error @ (CatalogError::RelationExists(_) | CatalogError::SchemaExists(_))) if is_excused => {
                self.notices.push(format!("{error}, skipping"));
                Ok(None)
            }
            other => Ok(Some(other?)),
        }
    }

    fn create_schema(&mut self, name: &str, if_not_exists: bool) -> Result<()> {
        if name.starts_with("pg_") || name == "information_schema" {
            return Err(SqlState::RESERVED_NAME.error(format!("schema name \"{name}\" is reserved for the system")));
        }
        self.excuse(if_not_exists, self.environment.catalog.change(|names| names.create_schema(name))).map(drop)
    }

    fn create_table(&mut self, create: &CreateTable) -> Result<()> {
        if let Some(columns) = &create.columns {
            let begun = self.begin_table(create, renamed(columns.clone(), &[])?)?;
            return begun.map_or(Ok(()), |(table, _)| self.publish_table(table, create.if_not_exists));
        }
        let Some(location) =
            create.location.as_ref().filter(|_| create.properties.is_empty() && create.partitioned_by.is_empty())
        else {
            let fault = "a table needs columns, AS SELECT, or only the LOCATION of a table to attach";
            return Err(SqlState::INVALID_TABLE_DEFINITION.error(fault));
        };
        self.environment.check_may_name_paths()?;
        let name = self.resolver.new_name(&create.name)?;
        let attached =
            self.resolver.names.check_free(&name).and_then(|()| self.environment.catalog.attach_table(&name, location));
        self.excuse(create.if_not_exists, attached).map(drop)
    }

    /// A table with no name yet, and a sink for its first rows. `None` if IF NOT EXISTS applies.
    pub fn begin_table(&mut self, create: &CreateTable, columns: Vec<Column>) -> Result<Option<(NewTable<'a>, Sink)>> {
        if create.location.is_some() {
            self.environment.check_may_name_paths()?;
        }
        let (name, request) = (self.resolver.new_name(&create.name)?, table_request(create, columns)?);
        let Some(new) = self.excuse(create.if_not_exists, self.environment.catalog.new_table(&name, &request))? else {
            return Ok(None);
        };
        let table = new.table();
        let (state, targets) = (table.current()?, (0..request.columns.len()).collect());
        Ok(Some((new, Sink::new(NamedTable { name: name.name, table }, state, targets)?)))
    }

    pub fn publish_table(&mut self, table: NewTable, if_not_exists: bool) -> Result<()> {
        self.excuse(if_not_exists, table.publish()).map(drop)
    }

    fn create_view(&mut self, create: &CreateView) -> Result<()> {
        let (query, lifted_vectors) = parse_query(&create.sql)?;
        let binder = self.resolver.nested(lifted_vectors)?.binder(&[]);
        let columns = renamed(binder.query(query)?.columns, &create.column_names)?;
        if !binder.parameter_types()?.is_empty() {
            return Err(SqlState::UNDEFINED_PARAMETER.error("a view cannot have parameters"));
        }
        let (name, search_path) = (self.resolver.new_name(&create.name)?, self.environment.search_path.clone());
        let view = View { sql: create.sql.clone(), columns, dependencies: self.resolver.named(), search_path };
        let created = self.environment.catalog.change(|names| names.create_view(&name, view, create.or_replace));
        self.excuse(create.if_not_exists, created).map(drop)
    }

    fn drop_schemas(&mut self, schemas: &[Name], if_exists: bool, cascade: bool) -> Result<()> {
        Ok(self.environment.catalog.change(|names| {
            schemas.iter().try_for_each(|schema| match names.drop_schema(schema.table(), cascade) {
                Err(error @ CatalogError::NoSchema(_)) if if_exists => {
                    self.notices.push(format!("{error}, skipping"));
                    Ok(())
                }
                other => other,
            })
        })?)
    }

    fn drop_relations(&mut self, kind: RelationKind, written: &[Name], if_exists: bool, cascade: bool) -> Result<()> {
        let mut found = Vec::new();
        for name in written {
            let missing = format!("{kind} \"{}\" does not exist", name.table());
            match self.resolver.find(name)? {
                Some((name, _)) => found.push(name),
                None if if_exists => self.notices.push(format!("{missing}, skipping")),
                None => return Err(SqlState::UNDEFINED_TABLE.error(missing)),
            }
        }
        if found.is_empty() {
            return Ok(());
        }
        Ok(self.environment.catalog.change(|names| {
            // Another session may have dropped one since.
            found.retain(|name| !if_exists || names.relation(name).is_some());
            names.drop_relations(&found, kind, cascade)
        })?)
    }
}
