//! An argument that gets its value when its plan runs.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use datafusion::common::DFSchema;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use lakewire_catalog::SqlType;

use super::CallSite;
use crate::dialect::lifted_index;
use crate::plan::{Execution, QueryPlan};
use crate::read::Run;
use crate::{Result, SqlState};

pub(crate) enum Argument {
    Constant(ArrayRef),
    Parameter(String),
    /// One of the statement's lifted vectors.
    Lifted(usize),
    /// Any other expression, such as a scalar subquery, as a query of one row.
    Computed(Arc<QueryPlan>),
}

impl Argument {
    /// A parameter with no type gets `parameter_type`. A quoted literal stays text.
    pub fn plan(written: &ast::Expr, parameter_type: &SqlType, site: &mut CallSite) -> Result<Self> {
        let CallSite { resolver, binder, context } = site;
        if let Some(index) = lifted_index(written) {
            return Ok(resolver
                .lifted_vectors
                .as_ref()
                .map_or(Self::Lifted(index), |own| Self::Constant(text(&own[index]))));
        }
        let no_columns = DFSchema::empty();
        let mut expr = context.sql_to_expr(written.clone(), &no_columns)?;
        if expr.as_literal().is_none() && binder.type_of(&expr, &no_columns)?.is_none() {
            expr = binder.coerce(expr, &no_columns, parameter_type)?;
        }
        Ok(match expr {
            Expr::Literal(value, _) => Self::Constant(value.to_array()?),
            Expr::Placeholder(parameter) => Self::Parameter(parameter.id),
            other => {
                let row = LogicalPlanBuilder::empty(true).project([other.alias("argument")])?.build()?;
                Self::Computed(QueryPlan::new(binder.resolve(row)?, resolver.environment.serial_state()))
            }
        })
    }

    pub fn constant(&self) -> Option<&ArrayRef> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    /// An array of one row.
    pub async fn value(&self, run: &Run, context: &Arc<TaskContext>) -> Result<ArrayRef> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Parameter(id) => Execution::of(context).parameter(id).cloned(),
            Self::Lifted(index) => Ok(text(&Execution::of(context).lifted_vectors[*index])),
            Self::Computed(query) => {
                let batches: Vec<_> = Box::pin(run.inner_query(query, context)).await?.try_collect().await?;
                let row = batches.iter().find(|batch| batch.num_rows() > 0).map(|batch| batch.column(0).clone());
                row.ok_or_else(|| SqlState::INTERNAL_ERROR.error("an expression gave no value"))
            }
        }
    }
}

fn text(value: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}
