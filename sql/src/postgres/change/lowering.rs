//! Splits expressions over a plan into formulas, and the query that gives those their columns.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, TableReference};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::Input;
use crate::Result;
use crate::plan::{Formula, QueryPlan};
use crate::postgres::Binder;
use crate::postgres::rows::{extend, project};
use crate::postgres::typed::column;

pub(super) struct Lowering<'a> {
    binder: &'a Binder,
    plan: LogicalPlan,
    is_given: bool,
    subqueries: Vec<(Expr, String)>,
    /// The columns that formulas read. It only grows, so earlier formulas stay right.
    fields: Vec<(Option<TableReference>, FieldRef)>,
    /// Of `fields`, as of the last formula.
    schema: DFSchemaRef,
}

impl<'a> Lowering<'a> {
    pub fn new(binder: &'a Binder, plan: LogicalPlan) -> Self {
        let schema = Arc::new(DFSchema::empty());
        Self { binder, plan, is_given: false, subqueries: Vec::new(), fields: Vec::new(), schema }
    }

    /// For the scan of given rows, which need not run unless a subquery joins it.
    pub fn of_given(binder: &'a Binder, plan: LogicalPlan) -> Self {
        let fields = plan.schema().iter().map(|(qualifier, field)| (qualifier.cloned(), field.clone())).collect();
        Self { is_given: true, fields, ..Self::new(binder, plan) }
    }

    pub fn formula(&mut self, expr: Expr) -> Result<Formula> {
        let lowered = expr.transform_down(|part| {
            match &part {
                // The binder puts a call around each subquery that is not a filter's.
                Expr::ScalarFunction(call) if matches!(*call.args, [Expr::ScalarSubquery(_)]) => {
                    let name = self.binder.fresh_name("subquery");
                    self.fields.push((None, Field::new(&name, part.get_type(self.plan.schema())?, true).into()));
                    self.subqueries.push((part, name.clone()));
                    return Ok(Transformed::new(column(&name), true, TreeNodeRecursion::Jump));
                }
                Expr::Column(used) => {
                    let (qualifier, field) = self.plan.schema().qualified_field_from_column(used)?;
                    if !self.fields.iter().any(|known| known.1.name() == field.name() && known.0.as_ref() == qualifier)
                    {
                        self.fields.push((qualifier.cloned(), field.clone()));
                    }
                }
                _ => {}
            }
            Ok(Transformed::no(part))
        })?;
        if self.schema.fields().len() < self.fields.len() {
            self.schema = Arc::new(DFSchema::new_with_metadata(self.fields.clone(), Default::default())?);
        }
        Formula::new(lowered.data, &self.schema, self.binder.state.config_options())
    }

    pub fn formulas(&mut self, exprs: impl IntoIterator<Item = Expr>) -> Result<Vec<Formula>> {
        exprs.into_iter().map(|expr| self.formula(expr)).collect()
    }

    pub fn optional(&mut self, expr: Option<Expr>) -> Result<Option<Formula>> {
        expr.map(|expr| self.formula(expr)).transpose()
    }

    pub fn finish(self) -> Result<Input> {
        if self.is_given && self.subqueries.is_empty() {
            return Ok(Input::Given);
        }
        let used = self.fields.into_iter().map(|(qualifier, field)| Column::new(qualifier, field.name()).into());
        let plan = project(extend(self.plan, &self.subqueries)?, used.collect())?;
        Ok(Input::Query(QueryPlan::new(self.binder.resolve(plan)?, &self.binder.state)))
    }
}
