//! Finds what a statement's names stand for, and remembers what it found.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::{Column as PlanColumn, TableReference};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, FunctionArg};
use lakewire_catalog::{CatalogTable, CatalogView, Relation, RelationName, SqlType, TableState, View};
use parking_lot::Mutex;

use crate::call::CallSite;
use crate::dialect::parse_query;
use crate::postgres::{Binder, Relations};
use crate::session::Environment;
use crate::{Error, Result, SqlState, history, read, search};

/// Views on views, and searches in the filters of searches. Each is planned by recursion.
const MAX_DEPTH: usize = 64;

type TableStates = Vec<(Arc<CatalogTable>, TableState)>;

#[derive(Clone)]
pub(crate) struct NamedTable {
    /// For messages.
    pub name: String,
    pub table: Arc<CatalogTable>,
}

#[derive(Clone)]
pub(crate) struct Resolver {
    pub environment: Arc<Environment>,
    pub catalog: Arc<CatalogView>,
    /// The view whose query is being planned.
    view: Option<Arc<View>>,
    /// Those of a view or a filter. A statement's own come with each execution.
    pub lifted_vectors: Option<Arc<[String]>>,
    depth: usize,
    /// The relations named, but not those that their views name.
    named: Arc<Mutex<BTreeSet<RelationName>>>,
    /// Every table read, as it was when planned.
    tables: Arc<Mutex<TableStates>>,
}

/// A resolver as a cached plan may keep it, for planning during a run: with nothing of the statement that made it.
pub(crate) struct Detached {
    pub environment: Arc<Environment>,
    view: Option<Arc<View>>,
    depth: usize,
}

impl Detached {
    pub fn attach(&self, catalog: &Arc<CatalogView>) -> Resolver {
        let Self { environment, view, depth } = self;
        let (named, tables) = Default::default();
        Resolver {
            environment: environment.clone(),
            catalog: catalog.clone(),
            view: view.clone(),
            lifted_vectors: None,
            depth: *depth,
            named,
            tables,
        }
    }
}

impl Resolver {
    pub fn new(environment: &Arc<Environment>, catalog: &Arc<CatalogView>) -> Self {
        Detached { environment: environment.clone(), view: None, depth: 0 }.attach(catalog)
    }

    /// For SQL that lies inside other SQL.
    pub fn nested(&self, lifted_vectors: Vec<String>) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            return Err(
                SqlState::STATEMENT_TOO_COMPLEX.error(format!("views or filters nest more than {MAX_DEPTH} deep"))
            );
        }
        Ok(Self { lifted_vectors: Some(lifted_vectors.into()), depth: self.depth + 1, ..self.clone() })
    }

    pub fn detached(&self) -> Detached {
        Detached { environment: self.environment.clone(), view: self.view.clone(), depth: self.depth }
    }

    pub fn binder(&self, declared: &[Option<SqlType>]) -> Binder {
        Binder::new(self.environment.state.clone(), Arc::new(self.clone()), declared)
    }

    pub fn named(&self) -> BTreeSet<RelationName> {
        self.named.lock().clone()
    }

    pub fn take_tables(&self) -> TableStates {
        std::mem::take(&mut self.tables.lock())
    }

    fn check_database(&self, name: &TableReference) -> Result<()> {
        match name.catalog() {
            Some(database) if database != self.environment.settings.database => {
                Err(Error::unsupported(format!("a reference to another database, \"{name}\",")))
            }
            _ => Ok(()),
        }
    }

    /// `None` if there is no such relation.
    pub fn find(&self, name: &TableReference) -> Result<Option<(RelationName, &Relation)>> {
        self.check_database(name)?;
        let path = self.view.as_ref().map_or(&self.environment.search_path, |view| &view.search_path);
        let schemas: Vec<&str> =
            name.schema().map_or_else(|| path.iter().map(String::as_str).collect(), |schema| vec![schema]);
        let candidates =
            schemas.into_iter().map(|schema| RelationName { schema: schema.into(), name: name.table().into() });
        let mut existing: Vec<_> = candidates
            .filter_map(|found| self.catalog.names.relation(&found).map(|relation| (found, relation)))
            .collect();
        // A view keeps what its names meant. Only a filter whose text it computes can bring new ones.
        existing.sort_by_key(|(found, _)| self.view.as_ref().is_some_and(|view| !view.dependencies.contains(found)));
        Ok(existing.into_iter().next())
    }

    fn require(&self, name: &TableReference) -> Result<(RelationName, &Relation)> {
        let is_system = matches!(name.schema(), Some("pg_catalog" | "information_schema"));
        let (found, relation) = self.find(name)?.ok_or_else(|| match is_system {
            true => Error::unsupported(format!("the system catalog {name}")),
            false => lakewire_catalog::Error::NoRelation(name.to_string()).into(),
        })?;
        self.named.lock().insert(found.clone());
        Ok((found, relation))
    }

    /// Where a new relation of this name goes.
    pub fn new_name(&self, name: &TableReference) -> Result<RelationName> {
        self.check_database(name)?;
        let first_in_path = || {
            self.environment.search_path.iter().map(String::as_str).find(|schema| self.catalog.names.has_schema(schema))
        };
        let schema = name.schema().or_else(first_in_path);
        let schema =
            schema.ok_or_else(|| SqlState::INVALID_SCHEMA_NAME.error("no schema has been selected to create in"))?;
        Ok(RelationName { schema: schema.into(), name: name.table().into() })
    }

    pub fn state_of(&self, table: &Arc<CatalogTable>) -> Result<TableState> {
        let state = self.catalog.state_of(table)?;
        self.tables.lock().push((table.clone(), state.clone()));
        Ok(state)
    }

    /// The table that a statement writes to.
    pub fn target(&self, name: &TableReference) -> Result<(NamedTable, TableState)> {
        let (found, Relation::Table(entry)) = self.require(name)? else {
            return Err(Error::unsupported(format!("writing to view \"{name}\"")));
        };
        let table = self.catalog.table(entry);
        Ok((NamedTable { name: found.name, table: table.clone() }, self.state_of(&table)?))
    }

    pub fn scan_path(&self, path: &str) -> Result<LogicalPlan> {
        self.environment.check_may_name_paths()?;
        let table = self.environment.catalog.table_at(path)?;
        read::scan(NamedTable { name: path.into(), table: table.clone() }, "path", self.state_of(&table)?)
    }

    fn plan_view(&self, name: &RelationName, view: &View) -> Result<LogicalPlan> {
        let (query, lifted_vectors) = parse_query(&view.sql)?;
        let inner = Self { view: Some(Arc::new(view.clone())), named: Arc::default(), ..self.nested(lifted_vectors)? };
        let bound = inner.binder(&[]).query(query)?;
        if !bound.columns.iter().map(|column| &column.data_type).eq(view.columns.iter().map(|column| &column.data_type))
        {
            let fault = format!("the query of view \"{name}\" no longer gives the view's columns");
            return Err(SqlState::INVALID_OBJECT_DEFINITION
                .error(fault)
                .with_hint("Drop the view and create it again."));
        }
        let rename = |(inner, column): (PlanColumn, &lakewire_catalog::Column)| Expr::Column(inner).alias(&column.name);
        let columns: Vec<Expr> = bound.plan.schema().columns().into_iter().zip(&view.columns).map(rename).collect();
        Ok(LogicalPlanBuilder::from(bound.plan)
            .project(columns)?
            .alias(TableReference::bare(name.name.as_str()))?
            .build()?)
    }
}

impl Relations for Resolver {
    fn table(&self, _: &Binder, name: &TableReference) -> Result<LogicalPlan> {
        match self.require(name)? {
            (found, Relation::View(view)) => self.plan_view(&found, view),
            (found, Relation::Table(entry)) => {
                let table = self.catalog.table(entry);
                let state = self.state_of(&table)?;
                read::scan(NamedTable { name: found.to_string(), table }, &found.name, state)
            }
        }
    }

    fn function(
        &self,
        binder: &Binder,
        name: &str,
        arguments: &[FunctionArg],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Option<LogicalPlan>> {
        let site = &mut CallSite { resolver: self, binder, context };
        match search::plan_function(site, name, arguments)? {
            None => history::plan_function(site, name, arguments),
            search => Ok(search),
        }
    }

    fn table_as_of(
        &self,
        binder: &Binder,
        name: &TableReference,
        time: &ast::Expr,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        history::as_of(&mut CallSite { resolver: self, binder, context }, &self.table(binder, name)?, name.table(), time)
    }
}
