//! The entry points, and what one statement's parts share: its parameters and the supply of unique names.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use lakewire_catalog::{Column, SqlType};
use parking_lot::Mutex;

use super::cast_array;
use super::coerce::{Coercion, is_number};
use super::scope::{Named, Scope};
use super::typed::Typed;
use crate::{Error, Result, SqlState};

/// Field metadata for a column that can be named, but is not part of `*` or of a natural join.
pub const HIDDEN_KEY: &str = "lakewire.hidden";

/// Marks a quoted literal that leaves the binder before it has a type.
const UNTYPED_KEY: &str = "lakewire.untyped";

/// The tables, views and table functions that a statement can name. Fields have the types of [`SqlType::field`].
pub trait Relations: Send + Sync {
    /// The scan of a table or the plan of a view, qualified by its bare name.
    fn table(&self, binder: &Binder, name: &TableReference) -> Result<LogicalPlan>;

    /// The scan of a table as it was at a time.
    fn table_as_of(
        &self,
        binder: &Binder,
        name: &TableReference,
        time: &ast::Expr,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan>;

    /// `None` if there is no table function of this name.
    fn function(
        &self,
        binder: &Binder,
        name: &str,
        arguments: &[ast::FunctionArg],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Option<LogicalPlan>>;
}

pub struct BoundQuery {
    pub plan: LogicalPlan,
    /// With PostgreSQL's names, which may repeat. The plan's fields have the same types, and unique names.
    pub columns: Vec<Column>,
}

/// Plans the queries and expressions of one statement. Clones share its parameters.
#[derive(Clone)]
pub struct Binder {
    pub(super) state: Arc<SessionState>,
    pub(super) relations: Arc<dyn Relations>,
    zone: Tz,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    parameters: Vec<Option<SqlType>>,
    /// Whether some expression took a parameter without giving it a type, as `$1 IS NULL` does.
    any_left_untyped: bool,
    qualifiers: HashSet<String>,
    names: usize,
}

impl Binder {
    pub fn new(state: Arc<SessionState>, relations: Arc<dyn Relations>, declared: &[Option<SqlType>]) -> Self {
        let zone = state.config_options().execution.time_zone.as_deref().and_then(|zone| zone.parse().ok());
        let zone = zone.unwrap_or_else(|| lakewire_table::UTC.parse().expect("a valid offset"));
        let shared = Shared { parameters: declared.to_vec(), ..Shared::default() };
        Self { state, relations, zone, shared: Arc::new(Mutex::new(shared)) }
    }

    pub fn query(&self, query: ast::Query) -> Result<BoundQuery> {
        Scope::root(self, &[], "SELECT").query(&query)?.finish(self)
    }

    /// A condition on the rows of `input` that needs no further coercion.
    pub fn predicate(&self, expr: ast::Expr, input: &LogicalPlan) -> Result<Expr> {
        let columns = Named::all(input.schema())?;
        let condition = Scope::root(self, &columns, "WHERE").condition(&expr)?;
        if !self.shared.lock().any_left_untyped {
            return Ok(condition);
        }
        Ok(self.type_parameters(condition)?.data)
    }

    /// A number that the column would round names none of its partitions, and must not delete the nearest.
    pub fn check_partition_value(&self, written: &ast::Expr, column: &Column) -> Result<()> {
        let value = Scope::root(self, &[], "PARTITION").expr(written)?;
        let Some((number, ty)) = value.literal().zip(value.ty.as_ref().filter(|ty| is_number(ty))) else {
            return Ok(());
        };
        let number = number.to_array()?;
        let stored = cast_array(&number, ty, &column.data_type, self.zone)?;
        match !is_number(&column.data_type) || *cast_array(&stored, &column.data_type, ty, self.zone)? == *number {
            true => Ok(()),
            false => Err(SqlState::INVALID_PARAMETER_VALUE.error(format!(
                "{written} is not a value of partition column \"{}\", of type {}",
                column.name, column.data_type
            ))),
        }
    }

    /// An expression on the rows of `input`, converted as an assignment to the column is.
    pub fn column_value(
        &self,
        expr: &ast::Expr,
        input: &LogicalPlan,
        clause: &'static str,
        to: &Column,
    ) -> Result<Expr> {
        let value = Scope::root(self, &Named::all(input.schema())?, clause).expr(expr)?;
        Ok(self.cast(value, &to.data_type, Coercion::Assignment, Some(&to.name))?.expr)
    }

    /// Converts as an assignment does. An untyped literal or parameter takes the type.
    pub fn coerce(&self, expr: Expr, schema: &DFSchema, to: &SqlType) -> Result<Expr> {
        let value = match (self.type_of(&expr, schema)?, expr) {
            (_, Expr::Placeholder(Placeholder { id, field: None })) => self.infer_parameter(&id, to.clone())?,
            (ty, Expr::Literal(value, _)) => Typed { expr: Expr::Literal(value, None), ty },
            (ty, expr) => Typed { expr, ty },
        };
        Ok(self.cast(value, to, Coercion::Assignment, None)?.expr)
    }

    /// `None` for an untyped literal or parameter.
    pub fn type_of(&self, expr: &Expr, schema: &DFSchema) -> Result<Option<SqlType>> {
        match expr {
            Expr::Literal(ScalarValue::Null, _) => Ok(None),
            Expr::Literal(_, Some(tags)) if tags.inner().contains_key(UNTYPED_KEY) => Ok(None),
            // Naming the field would print the value, which may be a long vector.
            Expr::Literal(value, None) => Ok(SqlType::from_arrow(&value.data_type())),
            Expr::Placeholder(Placeholder { id, field: None }) => Ok(self.parameter(id)?.ty),
            _ => match SqlType::from_field(&expr.to_field(schema)?.1) {
                None => Err(Error::unsupported("the type of this expression")),
                ty => Ok(ty),
            },
        }
    }

    /// Gives every parameter in a plan its type.
    pub fn resolve(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !self.shared.lock().any_left_untyped {
            return Ok(plan);
        }
        Ok(plan.transform_up_with_subqueries(|node| node.map_expressions(|expr| self.type_parameters(expr)))?.data)
    }

    /// Each parameter's type: declared, else inferred from its first use, else text.
    pub fn parameter_types(&self) -> Result<Vec<SqlType>> {
        Ok(self.shared.lock().parameters.iter().map(|ty| ty.clone().unwrap_or(SqlType::Text)).collect())
    }

    fn type_parameters(&self, expr: Expr) -> datafusion::error::Result<Transformed<Expr>> {
        expr.transform_up(|part| match &part {
            Expr::Placeholder(Placeholder { id, field: None }) => {
                Ok(Transformed::yes(self.infer_parameter(id, SqlType::Text)?.expr))
            }
            _ => Ok(Transformed::no(part)),
        })
    }

    /// An expression for [`Self::type_of`] and [`Self::coerce`].
    pub(super) fn export(value: Typed) -> Expr {
        match value {
            Typed { expr: Expr::Literal(text @ ScalarValue::Utf8(_), _), ty: None } => {
                Expr::Literal(text, Some(FieldMetadata::new([(UNTYPED_KEY.to_owned(), String::new())].into())))
            }
            value => value.expr,
        }
    }

    /// An expression for a place that takes any type, and so leaves a parameter's to its other uses.
    pub(super) fn any_type(&self, value: Typed) -> Expr {
        self.shared.lock().any_left_untyped |= value.ty.is_none() && value.literal().is_none();
        value.expr
    }

    pub(super) fn parameter(&self, id: &str) -> Result<Typed> {
        self.parameter_or(id, None)
    }

    /// The parameter, which takes the type `ty` unless it has one.
    pub(super) fn infer_parameter(&self, id: &str, ty: SqlType) -> Result<Typed> {
        self.parameter_or(id, Some(ty))
    }

    fn parameter_or(&self, id: &str, inferred: Option<SqlType>) -> Result<Typed> {
        let parameters = &mut self.shared.lock().parameters;
        // The protocol counts parameters in 16 bits.
        let most = parameters.len().max(u16::MAX.into());
        let number = (id.strip_prefix('$').and_then(|number| number.parse().ok()))
            .filter(|number| (1..=most).contains(number))
            .ok_or_else(|| SqlState::UNDEFINED_PARAMETER.error(format!("there is no parameter {id}")))?;
        if parameters.len() < number {
            parameters.resize(number, None);
        }
        let ty = parameters[number - 1].take().or(inferred);
        parameters[number - 1].clone_from(&ty);
        let field = ty.as_ref().map(|ty| Arc::new(ty.field("")));
        Ok(Typed { expr: Expr::Placeholder(Placeholder::new_with_field(format!("${number}"), field)), ty })
    }

    pub(super) fn zone(&self) -> Tz {
        self.zone
    }

    /// A column name that no other in the statement has.
    pub(super) fn fresh_name(&self, stem: &str) -> String {
        let mut shared = self.shared.lock();
        shared.names += 1;
        format!("{stem}#{}", shared.names)
    }

    /// A table name that no other in the statement has, so that an outer reference can mean only one column.
    pub(super) fn fresh_qualifier(&self, name: &str) -> String {
        let unused = self.shared.lock().qualifiers.insert(name.to_owned());
        if unused { name.to_owned() } else { self.fresh_name(name) }
    }
}
