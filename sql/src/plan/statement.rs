//! Plans a statement, and knows when the plan has gone stale.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewire_catalog::{CatalogTable, CatalogView, Column, LockMode, SqlType, TableColumns, TableState};

use super::{QueryPlan, Resolver};
use crate::dialect::{Command, Statement};
use crate::session::{Environment, Settings};
use crate::write::{Mutation, PlannedCopy, PlannedMutation, list_indexes, plan_change, plan_ddl};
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
    Mutate(Box<dyn Mutation>),
    Copy(PlannedCopy),
    /// Runs from its command alone.
    Utility,
}

pub(crate) struct Plan {
    pub action: Action,
    pub parameters: Vec<SqlType>,
    pub columns: Option<Vec<Column>>,
    pub writes: bool,
    /// Taken before the statement's snapshots.
    pub locks: Vec<(Arc<CatalogTable>, LockMode)>,
    environment: u64,
    revision: u64,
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
        Self { size_class: state.view.estimated_rows().max(1 << 10).ilog2() / 2, columns: state.columns }
    }

    fn fits(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.columns, &other.columns) && self.size_class == other.size_class
    }
}

impl Plan {
    pub fn cached(
        engine: &Engine,
        environment: &Arc<Environment>,
        catalog: &Arc<CatalogView>,
        statement: &Statement,
        declared: &[Option<SqlType>],
    ) -> Result<Arc<Self>> {
        let key = statement.shape.clone().map(|shape| PlanKey {
            environment: environment.id,
            shape,
            declared: declared.to_vec(),
        });
        if let Some(plan) = key.as_ref().and_then(|key| engine.plans.get(key))
            && plan.holds(environment, catalog)?
        {
            return Ok(plan);
        }
        let plan = Arc::new(Self::new(&Resolver::new(environment, catalog), &statement.command, declared)?);
        if let Some(key) = key.filter(|_| !matches!(plan.action, Action::Utility)) {
            engine.plans.insert(key, plan.clone());
        }
        Ok(plan)
    }

    /// Also takes the snapshots of the plan's tables, so all at the statement's start.
    pub fn holds(&self, environment: &Environment, catalog: &CatalogView) -> Result<bool> {
        let is_same = self.environment == environment.id && self.revision == catalog.names.revision;
        self.tables.iter().try_fold(is_same, |holds, (table, shape)| {
            Ok(holds && shape.fits(&TableShape::of(catalog.state_of(table)?)))
        })
    }

    fn new(resolver: &Resolver, command: &Command, declared: &[Option<SqlType>]) -> Result<Self> {
        let (binder, mut locks) = (resolver.binder(declared), Vec::new());
        let runnable = |logical| QueryPlan::new(logical, &resolver.environment.state);
        let text_column = |name: &str| Some(vec![Column::new(name, SqlType::Text)]);
        let mut mutate = |planned: PlannedMutation| {
            locks = planned.locks;
            (Action::Mutate(planned.mutation), planned.columns)
        };
        let (action, columns) = match command {
            Command::Query(query) => {
                let bound = binder.query(*query.clone())?;
                (Action::Query(runnable(bound.plan)), Some(bound.columns))
            }
            Command::ShowIndexes(table) => {
                let bound = list_indexes(table, resolver)?;
                (Action::Query(runnable(bound.plan)), Some(bound.columns))
            }
            Command::Explain { query, analyze, summary } => {
                let query = runnable(binder.query(*query.clone())?.plan);
                (Action::Explain { query, analyze: *analyze, summary: *summary }, text_column("QUERY PLAN"))
            }
            Command::Change(change) => mutate(plan_change(change, resolver, &binder)?),
            Command::Ddl(ddl) => mutate(plan_ddl(ddl, resolver, &binder)?),
            Command::CopyFromClient { table, columns, format } => {
                let copy = PlannedCopy::new(table, columns, format, resolver)?;
                locks.push((copy.table.table.clone(), LockMode::Insert));
                (Action::Copy(copy), None)
            }
            Command::Show(name) => (Action::Utility, text_column(Settings::title(name))),
            _ => (Action::Utility, None),
        };
        Ok(Self {
            writes: matches!(action, Action::Mutate(_) | Action::Copy(_)),
            action,
            columns,
            locks,
            parameters: binder.parameter_types()?,
            environment: resolver.environment.id,
            revision: resolver.catalog.names.revision,
            tables: resolver.take_tables().into_iter().map(|(table, state)| (table, TableShape::of(state))).collect(),
        })
    }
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

pub(crate) fn check_distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" specified more than once"))),
        None => Ok(()),
    }
}
