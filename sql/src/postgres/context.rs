//! What a table function plans its arguments with.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ContextProvider, RelationPlannerContext};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF};
use datafusion::sql::sqlparser::ast;

use super::Binder;
use super::from::table_reference;
use super::inspect::is_correlated;
use super::rows::{Rows, qualify};
use super::scope::{Named, Scope, identifier};
use crate::Error;

impl RelationPlannerContext for Scope<'_> {
    fn context_provider(&self) -> &dyn ContextProvider {
        self.binder
    }

    fn plan(&mut self, relation: ast::TableFactor) -> Result<LogicalPlan> {
        if let ast::TableFactor::Table { name, alias: None, args: None, version: None, sample: None, .. } = &relation {
            let name = table_reference(name)?;
            if name.schema().is_some() || self.cte(name.table()).is_none() {
                return Ok(self.binder.relations.table(self.binder, &name)?);
            }
        }
        let source = self.relation(&relation)?;
        let qualifier = source.columns.first().and_then(|named| named.relation.clone()).unwrap_or_default();
        let outputs = source.columns.iter().map(Named::output);
        let rows = Rows { outputs: outputs.collect(), plan: source.plan, order: Vec::new() };
        Ok(qualify(rows.finish(self.binder)?.plan, qualifier)?)
    }

    fn sql_to_expr(&mut self, expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let columns = Named::all(schema)?;
        let value = self.inner(&columns, "functions in FROM").expr(&expr)?;
        // The function keeps its arguments to itself, where no outer row can reach them.
        if is_correlated(&value.expr) {
            return Err(Error::unsupported("a column of another table as an argument of this function").into());
        }
        Ok(Binder::export(value))
    }

    fn sql_expr_to_logical_expr(&mut self, expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        self.sql_to_expr(expr, schema)
    }

    fn normalize_ident(&self, ident: ast::Ident) -> String {
        identifier(&ident)
    }

    fn object_name_to_table_reference(&self, name: ast::ObjectName) -> Result<TableReference> {
        Ok(table_reference(&name)?)
    }
}

impl ContextProvider for Binder {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        match self.relations.table(self, &name)? {
            LogicalPlan::TableScan(scan) => Ok(scan.source),
            _ => Err(crate::SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is not a table")).into()),
        }
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
