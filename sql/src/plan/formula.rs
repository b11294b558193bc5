//! An expression that a statement computes by itself, over the batches of a query.
//!
//! A parameter or `now()` in one of DataFusion's nodes has the whole query optimised again at each run. Outside the
//! query it costs a few microseconds, and is computed only for the rows that need it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use chrono::{DateTime, Utc};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::Execution;
use super::query::is_stable;
use crate::Result;

pub(crate) enum Formula {
    Column(usize),
    /// Of one row.
    Constant(ArrayRef),
    Parameter(String),
    Compiled(Arc<dyn PhysicalExpr>),
    /// Compiled once the parameters and the time are known.
    Open {
        expr: Box<Expr>,
        is_simplified: bool,
        compiler: Compiler,
    },
}

impl Formula {
    /// The expression must have no subquery.
    pub fn new(expr: Expr, schema: &DFSchemaRef, options: &Arc<ConfigOptions>) -> Result<Self> {
        let compiler = Compiler { schema: schema.clone(), options: options.clone() };
        let is_untyped = |part: &Expr| matches!(part, Expr::Placeholder(parameter) if parameter.field.is_none());
        Ok(match expr {
            Expr::Column(column) => Self::Column(schema.index_of_column(&column)?),
            Expr::Literal(value, _) => Self::Constant(value.to_array()?),
            Expr::Placeholder(parameter) => Self::Parameter(parameter.id),
            _ if expr.exists(|part| Ok(is_stable(part) || is_untyped(part)))? => {
                Self::Open { expr: Box::new(expr), is_simplified: false, compiler }
            }
            _ => {
                let expr = compiler.simplify(expr, None)?;
                match expr.exists(|part| Ok(matches!(part, Expr::Placeholder(_))))? {
                    true => Self::Open { expr: Box::new(expr), is_simplified: true, compiler },
                    false => Self::Compiled(compiler.compile(&expr)?),
                }
            }
        })
    }

    /// The batch starts with the columns of the formula's schema.
    pub fn evaluate(&self, batch: &RecordBatch, execution: &Execution) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let repeat = |value: &ArrayRef| match rows {
            1 => Ok(value.clone()),
            _ => Ok(take(value, &UInt32Array::from_value(0, rows), None)?),
        };
        match self {
            Self::Column(place) => Ok(batch.column(*place).clone()),
            Self::Constant(value) => repeat(value),
            Self::Parameter(id) => repeat(execution.parameter(id)?),
            Self::Compiled(compiled) => Ok(compiled.evaluate(batch)?.into_array(rows)?),
            Self::Open { expr, is_simplified, compiler } => {
                let bound = execution.bind(Expr::clone(expr))?.data;
                let simple = if *is_simplified { bound } else { compiler.simplify(bound, Some(execution.started))? };
                Ok(compiler.compile(&simple)?.evaluate(batch)?.into_array(rows)?)
            }
        }
    }

    pub fn evaluate_all(formulas: &[Self], batch: &RecordBatch, execution: &Execution) -> Result<Vec<ArrayRef>> {
        formulas.iter().map(|formula| formula.evaluate(batch, execution)).collect()
    }
}

pub(crate) struct Compiler {
    schema: DFSchemaRef,
    options: Arc<ConfigOptions>,
}

impl Compiler {
    /// Not just for speed: some of DataFusion's functions, and `now()`, exist only as what they simplify to.
    fn simplify(&self, expr: Expr, now: Option<DateTime<Utc>>) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(self.schema.clone())
            .with_config_options(self.options.clone())
            .with_query_execution_start_time(now);
        let simplifier = ExprSimplifier::new(context.build());
        Ok(simplifier.simplify(simplifier.coerce(expr, &self.schema)?)?)
    }

    fn compile(&self, expr: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(self.options.clone());
        Ok(create_physical_expr(expr, &self.schema, &properties, &Default::default())?)
    }
}
