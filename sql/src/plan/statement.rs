//! Plans a statement, and knows when the plan has gone stale.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::sql::sqlparser::tokenizer::Token;
use lakewire_catalog::{CatalogTable, Column, SqlType, TableColumns, TableState};

use super::{Execution, NamedTable, QueryPlan, Resolver};
use crate::dialect::{Command, CopyFormat, CreateTable, Statement};
use crate::session::{Environment, Settings};
use crate::{Engine, Result, SqlState};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PlanKey {
    environment: u64,
    shape: Arc<[Token]>,
    declared: Vec<Option<SqlType>>,
}

pub(crate) enum Action {
    Query(Arc<QueryPlan>),
    Explain {
        query: Arc<QueryPlan>,
        analyze: bool,
        summary: bool,
    },
    /// `targets` are places among the table's columns.
    Insert {
        table: NamedTable,
        targets: Vec<usize>,
        source: Arc<QueryPlan>,
    },
    Copy {
        table: NamedTable,
        targets: Vec<usize>,
        format: CopyFormat,
    },
    CreateTableAs {
        create: Box<CreateTable>,
        columns: Vec<Column>,
        source: Arc<QueryPlan>,
    },
    /// Runs from its command alone.
    Utility,
}

pub(crate) struct Plan {
    pub action: Action,
    pub parameters: Vec<SqlType>,
    pub columns: Option<Vec<Column>>,
    environment: u64,
    catalog_version: u64,
    tables: Vec<(Arc<CatalogTable>, TableShape)>,
}

/// What a plan assumes of a table.
struct TableShape {
    columns: Arc<TableColumns>,
    /// The order of joins and the number of threads follow the table's size, roughly.
    size_class: u32,
}

impl TableShape {
    fn of(state: TableState) -> Self {
        Self { size_class: state.snapshot.estimated_rows().max(1 << 10).ilog2() / 2, columns: state.columns }
    }

    fn fits(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.columns, &other.columns) && self.size_class == other.size_class
    }
}

impl Plan {
    pub fn cached(
        engine: &Engine,
        environment: &Arc<Environment>,
        statement: &Statement,
        declared: &[Option<SqlType>],
    ) -> Result<Arc<Self>> {
        let key = statement.shape.clone().map(|shape| PlanKey {
            environment: environment.id,
            shape,
            declared: declared.to_vec(),
        });
        if let Some(plan) = key.as_ref().and_then(|key| engine.plans.get(key))
            && plan.holds(environment, |table| Ok(table.current()?))?
        {
            return Ok(plan);
        }
        let plan = Arc::new(Self::new(environment, &statement.command, declared)?);
        if let Some(key) = key.filter(|_| !matches!(plan.action, Action::Utility)) {
            engine.plans.insert(key, plan.clone());
        }
        Ok(plan)
    }

    /// Also takes the execution's snapshots, all at the statement's start.
    pub fn is_current(&self, environment: &Environment, execution: &Execution) -> Result<bool> {
        self.holds(environment, |table| execution.state_of(table))
    }

    fn holds(
        &self,
        environment: &Environment,
        state_of: impl Fn(&Arc<CatalogTable>) -> Result<TableState>,
    ) -> Result<bool> {
        if matches!(self.action, Action::Utility) {
            return Ok(true);
        }
        let is_same =
            self.environment == environment.id && self.catalog_version == environment.catalog.names()?.version;
        self.tables
            .iter()
            .try_fold(is_same, |holds, (table, shape)| Ok(holds && shape.fits(&TableShape::of(state_of(table)?))))
    }

    fn new(environment: &Arc<Environment>, command: &Command, declared: &[Option<SqlType>]) -> Result<Self> {
        let resolver = Resolver::new(environment)?;
        let binder = resolver.binder(declared);
        let runnable = |logical| QueryPlan::new(logical, &environment.state);
        let text_column = |name: &str| Some(vec![Column::new(name, SqlType::Text)]);
        let (action, columns) = match command {
            Command::Query(query) => {
                let bound = binder.query(*query.clone())?;
                (Action::Query(runnable(bound.plan)), Some(bound.columns))
            }
            Command::Explain { query, analyze, summary } => {
                let query = runnable(binder.query(*query.clone())?.plan);
                (Action::Explain { query, analyze: *analyze, summary: *summary }, text_column("QUERY PLAN"))
            }
            Command::Insert { table, columns, source } => {
                let (table, state) = resolver.target(table)?;
                let mut targets = target_places(&table, &state.columns, columns)?;
                let types: Vec<Column> = targets.iter().map(|place| state.columns.all[*place].clone()).collect();
                let source = match source {
                    Some(query) => binder.insert_source(*query.clone(), &types)?,
                    None => LogicalPlanBuilder::empty(true).build()?,
                };
                if source.schema().fields().len() < columns.len() {
                    return Err(SqlState::SYNTAX_ERROR.error("INSERT has more target columns than expressions"));
                }
                targets.truncate(source.schema().fields().len());
                (Action::Insert { table, targets, source: runnable(source) }, None)
            }
            Command::CopyFromClient { table, columns, format } => {
                let (table, state) = resolver.target(table)?;
                let targets = target_places(&table, &state.columns, columns)?;
                (Action::Copy { table, targets, format: format.clone() }, None)
            }
            Command::CreateTable(create @ CreateTable { query: Some(query), .. }) => {
                let bound = binder.query(*query.clone())?;
                let columns = renamed(bound.columns, &create.column_names)?;
                (Action::CreateTableAs { create: create.clone().into(), columns, source: runnable(bound.plan) }, None)
            }
            Command::Show(name) => (Action::Utility, text_column(Settings::title(name))),
            _ => (Action::Utility, None),
        };
        Ok(Self {
            action,
            columns,
            parameters: binder.parameter_types()?,
            environment: environment.id,
            catalog_version: resolver.names.version,
            tables: resolver.take_tables().into_iter().map(|(table, state)| (table, TableShape::of(state))).collect(),
        })
    }
}

/// With no names, every column.
fn target_places(table: &NamedTable, columns: &TableColumns, names: &[String]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..columns.own().len()).collect());
    }
    check_distinct(names.iter())?;
    let place = |name: &String| {
        columns.own().iter().position(|column| column.name == *name).ok_or_else(|| {
            SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" of relation \"{}\" does not exist", table.name))
        })
    };
    names.iter().map(place).collect()
}

/// The columns of a new table or view, the first with the given names.
pub(crate) fn renamed(mut columns: Vec<Column>, names: &[String]) -> Result<Vec<Column>> {
    if names.len() > columns.len() {
        return Err(SqlState::SYNTAX_ERROR.error("more column names were given than there are columns"));
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(name));
    check_distinct(columns.iter().map(|column| &column.name))?;
    Ok(columns)
}

fn check_distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" specified more than once"))),
        None => Ok(()),
    }
}
