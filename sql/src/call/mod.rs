//! What Hudi's table functions and procedures share: arguments by place or name, and tables named in strings.

mod argument;
mod signature;

pub(crate) use argument::Argument;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast;
use lakewire_catalog::SqlType;
pub(crate) use signature::{Given, Signature};

use crate::dialect::parse_name;
use crate::plan::Resolver;
use crate::postgres::Binder;
use crate::{Error, Result, SqlState};

pub(crate) fn about_argument(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("argument {name}"))
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

/// The place in a query where a call is being planned.
pub(crate) struct CallSite<'a> {
    pub resolver: &'a Resolver,
    pub binder: &'a Binder,
    pub context: &'a mut dyn RelationPlannerContext,
}

impl CallSite<'_> {
    /// `None` if it was not given. A parameter with no type gets `parameter_type`.
    pub fn argument(&mut self, given: &Given, name: &str, parameter_type: &SqlType) -> Result<Option<Argument>> {
        let plan = |written| Argument::plan(written, parameter_type, self).map_err(about_argument(name));
        given.get(name).map(plan).transpose()
    }

    /// A table, a view or a WITH query by its name, or a Hudi table by its path.
    pub fn relation(&mut self, given: &Given, argument: &str) -> Result<LogicalPlan> {
        let name = given.word(argument)?;
        if name.contains('/') && !name.ends_with('"') {
            return self.resolver.scan_path(&name).map_err(about_argument(argument));
        }
        let parts = parse_name(&name).map_err(about_argument(argument))?.to_vec();
        let parts: Vec<_> = parts.into_iter().map(|part| ast::Ident::with_quote('"', part)).collect();
        let table = ast::TableFactor::Table {
            name: parts.into(),
            alias: None,
            args: None,
            with_hints: Vec::new(),
            version: None,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        };
        self.binder.resolve(self.context.plan(table)?)
    }
}
