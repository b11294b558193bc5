//! Finds what a statement's names stand for, and remembers what it found.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Column as PlanColumn, TableReference};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, FunctionArg};
use lakewire_catalog::{
    Binding, CatalogTable, CatalogView, Reading, Relation, RelationName, SeenColumn, SqlType, TableState, View,
};
use parking_lot::Mutex;

use super::seen::as_seen;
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
    named: Arc<Mutex<Named>>,
    /// Every table read, as it was when planned.
    tables: Arc<Mutex<TableStates>>,
}

#[derive(Default)]
struct Named {
    /// By the name as it was written.
    relations: BTreeMap<String, (RelationName, Reading)>,
    reading: Reading,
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

    /// What the names so far have meant, for a view to keep.
    pub fn bindings(&self) -> Result<BTreeMap<String, Binding>> {
        let seen = |column: &lakewire_catalog::Column| SeenColumn {
            column: column.clone(),
            name_now: Some(column.name.clone()),
        };
        let bind = |(written, (relation, reading)): (String, (RelationName, Reading))| {
            let columns = match self.catalog.names.relation(&relation).expect("it was found there") {
                Relation::View(view) => view.columns.iter().map(seen).collect(),
                Relation::Table(entry) => {
                    self.catalog.state_of(&self.catalog.table(entry))?.columns.own().iter().map(seen).collect()
                }
            };
            Ok((written, Binding { relation, columns, reading }))
        };
        self.named.lock().relations.clone().into_iter().map(bind).collect()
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

    /// What a name may stand for, in the order to try.
    pub fn candidates(&self, name: &TableReference) -> Result<Vec<RelationName>> {
        self.check_database(name)?;
        if let Some(binding) = self.binding(name) {
            return Ok(vec![binding.relation.clone()]);
        }
        let path = self.view.as_ref().map_or(&self.environment.search_path, |view| &view.search_path);
        let in_schema = |schema: &str| RelationName { schema: schema.into(), name: name.table().into() };
        Ok(name
            .schema()
            .map_or_else(|| path.iter().map(|schema| in_schema(schema)).collect(), |schema| vec![in_schema(schema)]))
    }

    /// What the name meant to the view that is being planned.
    fn binding(&self, name: &TableReference) -> Option<&Binding> {
        self.view.as_ref()?.bindings.get(&name.to_quoted_string())
    }

    /// `None` if there is no such relation.
    pub fn find(&self, name: &TableReference) -> Result<Option<(RelationName, &Relation)>> {
        let mut candidates = self.candidates(name)?.into_iter();
        Ok(candidates.find_map(|found| self.catalog.names.relation(&found).map(|relation| (found, relation))))
    }

    /// Notes that the relations named meanwhile are read in this way.
    fn reading<T>(&self, reading: Reading, plan: impl FnOnce() -> T) -> T {
        let outer = std::mem::replace(&mut self.named.lock().reading, reading);
        let planned = plan();
        self.named.lock().reading = outer;
        planned
    }

    fn require(&self, name: &TableReference) -> Result<(RelationName, &Relation)> {
        let is_system = matches!(name.schema(), Some("pg_catalog" | "information_schema"));
        let (found, relation) = self.find(name)?.ok_or_else(|| match is_system {
            true => Error::unsupported(format!("the system catalog {name}")),
            false => lakewire_catalog::Error::NoRelation(name.to_string()).into(),
        })?;
        let Named { relations, reading } = &mut *self.named.lock();
        let (_, known) = relations.entry(name.to_quoted_string()).or_insert((found.clone(), *reading));
        *known = (*reading).max(*known);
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
        let table = self.catalog.table_at(path)?;
        read::scan(NamedTable { name: path.into(), table: table.clone() }, "path", self.state_of(&table)?)
    }

    pub fn plan_view(&self, name: &RelationName, view: &View) -> Result<LogicalPlan> {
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
        let seen = |plan, own: &[_]| match self.binding(name) {
            Some(binding) => as_seen(plan, own, binding),
            None => Ok(plan),
        };
        match self.require(name)? {
            (found, Relation::View(view)) => seen(self.plan_view(&found, view)?, &view.columns),
            (found, Relation::Table(entry)) => {
                let table = self.catalog.table(entry);
                let state = self.state_of(&table)?;
                let plan = read::scan(NamedTable { name: found.to_string(), table }, name.table(), state.clone())?;
                seen(plan, state.columns.own())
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
        match self.reading(Reading::Search, || search::plan_function(site, name, arguments))? {
            None => self.reading(Reading::History, || history::plan_function(site, name, arguments)),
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
        history::as_of(
            &mut CallSite { resolver: self, binder, context },
            &self.reading(Reading::History, || self.table(binder, name))?,
            name.table(),
            time,
        )
    }
}
