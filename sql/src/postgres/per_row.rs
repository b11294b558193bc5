//! Runs a correlated subquery once for each distinct outer row, where it cannot become a join.
//!
//! Each run replaces the outer references by literals and plans the subquery anew, so it prunes as any query does.
//! The subquery stays an ordinary part of the plan until the analyzer runs, when parameters have their values.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Extension, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Subquery,
    UserDefinedLogicalNodeCore, Volatility,
};
use datafusion::optimizer::AnalyzerRule;

use super::rows::{all_columns, project};
use super::typed::column;

const PER_ROW: &str = "per_row";

/// Stands around each scalar subquery. DataFusion takes one to be NOT NULL if its column is, but it may have no row.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Wrapper {
    per_row: bool,
    signature: Signature,
}

pub(super) fn wrap(subquery: Subquery, per_row: bool) -> Expr {
    let wrapper = ScalarUDF::new_from_impl(Wrapper { per_row, signature: Signature::any(1, Volatility::Immutable) });
    Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(wrapper), vec![Expr::ScalarSubquery(subquery)]))
}

impl ScalarUDFImpl for Wrapper {
    fn name(&self) -> &str {
        if self.per_row { PER_ROW } else { "nullable" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.remove(0))
    }
}

/// Moves each per-row subquery into a node of its own, below the projection or filter that reads it.
#[derive(Debug)]
pub(super) struct LiftPerRow;

impl AnalyzerRule for LiftPerRow {
    fn name(&self) -> &str {
        "lift_per_row_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut count = 0;
        let lifted = plan.transform_down_with_subqueries(|node| {
            let mut found = Vec::new();
            let node = node.map_expressions(|expr| {
                expr.transform_down(|part| match &part {
                    Expr::ScalarFunction(call)
                        if let (PER_ROW, [Expr::ScalarSubquery(s)]) = (call.name(), &*call.args) =>
                    {
                        let known = found.iter().position(|(other, _)| other == s).unwrap_or_else(|| {
                            count += 1;
                            found.push((s.clone(), format!("{PER_ROW}:{count}")));
                            found.len() - 1
                        });
                        Ok(Transformed::yes(column(&found[known].1)))
                    }
                    _ => Ok(Transformed::no(part)),
                })
            })?;
            if found.is_empty() {
                return Ok(node);
            }
            let columns = all_columns(&node.data);
            let node = node.data.map_children(|input| {
                found
                    .drain(..)
                    .try_fold(input, |input, (subquery, name)| PerRow::over(input, subquery, name))
                    .map(Transformed::yes)
            })?;
            // A filter would pass the new columns on.
            let is_filter = matches!(node.data, LogicalPlan::Filter(_));
            Ok(Transformed::yes(if is_filter { project(node.data, columns)? } else { node.data }))
        });
        Ok(lifted?.data)
    }
}

/// The columns of `input`, and the subquery's value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct PerRow {
    input: LogicalPlan,
    pub subquery: Arc<LogicalPlan>,
    /// The outer references of the subquery, which `arguments` give values to.
    pub references: Vec<Column>,
    pub arguments: Vec<Expr>,
    name: String,
    schema: DFSchemaRef,
}

impl PerRow {
    fn over(input: LogicalPlan, subquery: Subquery, name: String) -> Result<LogicalPlan> {
        let references = subquery.outer_ref_columns.into_iter().filter_map(|reference| match reference {
            Expr::OuterReferenceColumn(_, column) => Some(column),
            _ => None,
        });
        let references: Vec<_> = references.collect();
        let arguments = references.iter().cloned().map(Expr::Column).collect();
        let schema = Self::schema_over(&input, &subquery.subquery, &name)?;
        let node = Self { input, subquery: subquery.subquery, references, arguments, name, schema };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    fn schema_over(input: &LogicalPlan, subquery: &LogicalPlan, name: &str) -> Result<DFSchemaRef> {
        let value = Field::new(name, subquery.schema().field(0).data_type().clone(), true);
        Ok(Arc::new(input.schema().join(&DFSchema::from_unqualified_fields(vec![value].into(), Default::default())?)?))
    }
}

impl PartialOrd for PerRow {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.name.partial_cmp(&other.name).filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for PerRow {
    fn name(&self) -> &str {
        "PerRow"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.arguments.clone()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        HashSet::from([self.name.clone()])
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![wanted.iter().copied().filter(|position| *position < self.input.schema().fields().len()).collect()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PerRow: {}", self.name)
    }

    fn with_exprs_and_inputs(&self, arguments: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let (input, subquery, name) = (inputs.remove(0), self.subquery.clone(), self.name.clone());
        let schema = Self::schema_over(&input, &subquery, &name)?;
        Ok(Self { input, subquery, references: self.references.clone(), arguments, name, schema })
    }
}
