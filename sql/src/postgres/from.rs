//! The items of a `FROM` clause.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, TableFactor};
use lakewire_catalog::SqlType;

use super::coerce::{Coercion, common_type};
use super::errors::refuse;
use super::functions::{function_name, ordinals, positional};
use super::query::rename;
use super::rows::{compute, one_row, qualify};
use super::scope::{Lifted, Named, Scope, Source, Visibility, identifier, name_parts};
use super::select::expand_sets;
use super::typed::{Typed, column};
use crate::{Error, Result, SqlState};

/// A function in `FROM`.
pub(super) struct TableCall<'a> {
    name: String,
    arguments: std::borrow::Cow<'a, [ast::FunctionArg]>,
    with_ordinality: bool,
    alias: &'a Option<ast::TableAlias>,
}

impl<'a> TableCall<'a> {
    pub fn of(factor: &'a TableFactor) -> Result<Option<Self>> {
        let (name, arguments, with_ordinality, alias) = match factor {
            TableFactor::Table { name, args: Some(args), with_ordinality, alias, .. } => {
                (function_name(name)?, args.args.as_slice().into(), with_ordinality, alias)
            }
            TableFactor::Function { name, args, with_ordinality, alias, lateral: _ } => {
                (function_name(name)?, args.as_slice().into(), with_ordinality, alias)
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                let argument = |array: &ast::Expr| ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(array.clone()));
                ("unnest".to_owned(), array_exprs.iter().map(argument).collect(), with_ordinality, alias)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { name, arguments, with_ordinality: *with_ordinality, alias }))
    }
}

impl Scope<'_> {
    pub fn relation(&self, factor: &TableFactor) -> Result<Source> {
        if let TableFactor::Table { with_hints, version, partitions, json_path, sample, index_hints, .. } = factor {
            refuse(&[
                (version.is_some() && as_of(factor).is_none(), "time travel other than a table's TIMESTAMP AS OF"),
                (sample.is_some(), "TABLESAMPLE"),
                (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                (!partitions.is_empty(), "PARTITION after a table's name"),
                (json_path.is_some(), "a path after a table's name"),
            ])?;
        }
        if let Some(call) = TableCall::of(factor)? {
            return self.table_function(&call);
        }
        match factor {
            TableFactor::Table { name, alias, with_ordinality: false, .. } => {
                self.table(&table_reference(name)?, as_of(factor), alias)
            }
            TableFactor::Derived { sample: Some(_), .. } => Err(Error::unsupported("TABLESAMPLE")),
            TableFactor::Derived { subquery, alias, sample: None, lateral: _ } => {
                let name = relation_name(alias, "unnamed_subquery");
                let mut source = self.query(subquery)?.into_source(self.binder, &name)?;
                if alias.is_none() {
                    source.columns.iter_mut().for_each(|named| named.relation = None);
                }
                aliased(source, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => aliased(self.joined(table_with_joins)?, alias),
            other => Err(Error::unsupported(format_args!("\"{other}\" in FROM"))),
        }
    }

    fn table(
        &self,
        name: &TableReference,
        time: Option<&ast::Expr>,
        alias: &Option<ast::TableAlias>,
    ) -> Result<Source> {
        let relation = relation_name(alias, name.table());
        if let Some(cte) = self.cte(name.table()).filter(|_| name.schema().is_none()) {
            refuse(&[(time.is_some(), "TIMESTAMP AS OF on a WITH query")])?;
            cte.uses.set(cte.uses.get() + 1);
            return aliased(cte.rows.clone().into_source(self.binder, &relation)?, alias);
        }
        let relations = &self.binder.relations;
        let plan = match time {
            Some(time) => relations.table_as_of(self.binder, name, time, &mut self.inner(&[], "TIMESTAMP AS OF"))?,
            None => relations.table(self.binder, name)?,
        };
        let mut source = self.adopt(plan, &relation)?;
        source.columns.iter_mut().for_each(|named| named.schema = name.schema().map(str::to_owned));
        aliased(source, alias)
    }

    /// Makes a source of a plan from outside the binder.
    pub fn adopt(&self, mut plan: LogicalPlan, relation: &str) -> Result<Source> {
        let qualifier = self.binder.fresh_qualifier(relation);
        if !plan.schema().iter().all(|(own, _)| own.is_some_and(|own| own.table() == qualifier)) {
            plan = qualify(plan, qualifier)?;
        }
        let mut columns = Named::all(plan.schema())?;
        columns.iter_mut().for_each(|named| named.relation = Some(relation.to_owned()));
        Ok(Source { plan, columns, order: Vec::new() })
    }

    fn table_function(&self, call: &TableCall) -> Result<Source> {
        let mut context = self.inner(&[], "functions in FROM");
        if let Some(plan) = self.binder.relations.function(self.binder, &call.name, &call.arguments, &mut context)? {
            refuse(&[(call.with_ordinality, "WITH ORDINALITY on this function")])?;
            return aliased(self.adopt(plan, &relation_name(call.alias, &call.name))?, call.alias);
        }
        if call.name == "generate_series"
            && !call.with_ordinality
            && let Some((plan, value)) = context.constant_series(&call.arguments)?
        {
            return self.function_source(plan, vec![value], call);
        }
        context.expand_call(one_row()?, call, false)
    }

    /// Streams a series between integer literals, which may be too long for the array that any other is made as.
    fn constant_series(&self, arguments: &[ast::FunctionArg]) -> Result<Option<(LogicalPlan, Typed)>> {
        let values = self.exprs(positional(arguments)?)?;
        let number = |value: &Typed| match value.literal()? {
            ScalarValue::Int32(number) => number.map(i64::from),
            ScalarValue::Int64(number) => *number,
            _ => None,
        };
        let (start, end, step) = match values.iter().map(number).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[start, end]) => (start, end, 1),
            Some(&[start, end, step]) if step != 0 => (start, end, step),
            _ => return Ok(None),
        };
        let name = self.binder.fresh_name("series");
        let arguments = GenSeriesArgs::Int64Args { start, end, step, include_end: true, name: "generate_series" };
        let table = GenerateSeriesTable::new(Arc::new(Schema::new(vec![SqlType::BigInt.field(name)])), arguments);
        let plan = LogicalPlanBuilder::scan("generate_series", provider_as_source(Arc::new(table)), None)?.build()?;
        let value = Typed::new(Expr::Column(plan.schema().columns().remove(0)), SqlType::BigInt);
        let value = self.binder.cast(value, &common_type("series", &values)?, Coercion::Assignment, None)?;
        Ok(Some((plan, value)))
    }

    /// Calls a function for each row of `input`. The source has the input's columns too, but names only the new ones.
    pub fn expand_call(&self, input: LogicalPlan, call: &TableCall, keep_empty: bool) -> Result<Source> {
        let sets = Lifted::default();
        let scope = Scope { sets: Some(&sets), ..*self };
        let arguments = self.exprs(positional(&call.arguments)?)?;
        let mut values = match call.name.as_str() {
            "unnest" => {
                arguments.into_iter().map(|array| scope.scalar("unnest", vec![array])).collect::<Result<_>>()?
            }
            name => vec![scope.scalar(name, arguments)?],
        };
        let mut arrays = sets.take();
        if call.with_ordinality && arrays.is_empty() {
            values.push(Typed::constant(1i64, SqlType::BigInt));
        } else if call.with_ordinality {
            let name = self.binder.fresh_name("ordinality");
            values.push(Typed::new(column(&name), SqlType::BigInt));
            arrays.push((ordinals(arrays.iter().map(|(array, _)| array.clone())), name));
        }
        self.function_source(expand_sets(input, &arrays, keep_empty)?, values, call)
    }

    fn function_source(&self, plan: LogicalPlan, mut values: Vec<Typed>, call: &TableCall) -> Result<Source> {
        let (plan, _) = compute(self.binder, plan, values.iter_mut().map(|value| &mut value.expr))?;
        let results = values.len() - usize::from(call.with_ordinality);
        let relation = relation_name(call.alias, &call.name);
        let columns = values.iter().enumerate().filter_map(|(position, value)| {
            let name = match results {
                _ if position == results => "ordinality",
                1 => &relation,
                _ => &call.name,
            };
            Some(Named::new(Some(&relation), name, value.expr.try_as_col()?.clone(), value.sql_type().clone()))
        });
        aliased(Source { columns: columns.collect(), plan, order: Vec::new() }, call.alias)
    }
}

fn as_of(factor: &TableFactor) -> Option<&ast::Expr> {
    match factor {
        TableFactor::Table { version: Some(ast::TableVersion::TimestampAsOf(time)), args: None, .. } => Some(time),
        _ => None,
    }
}

fn relation_name(alias: &Option<ast::TableAlias>, otherwise: &str) -> String {
    alias.as_ref().map_or_else(|| otherwise.to_owned(), |alias| identifier(&alias.name))
}

fn aliased(mut source: Source, alias: &Option<ast::TableAlias>) -> Result<Source> {
    let Some(alias) = alias else { return Ok(source) };
    source.columns.retain(|named| named.visibility != Visibility::Merged);
    for named in &mut source.columns {
        (named.schema, named.relation) = (None, Some(identifier(&alias.name)));
    }
    let shown = source.columns.iter_mut().filter(|named| named.visibility == Visibility::Ordinary);
    rename(shown.map(|named| &mut named.name).collect(), alias)?;
    Ok(source)
}

pub(super) fn table_reference(name: &ast::ObjectName) -> Result<TableReference> {
    match name_parts(name)?.as_slice() {
        [table] => Ok(TableReference::bare(&**table)),
        [schema, table] => Ok(TableReference::partial(&**schema, &**table)),
        [database, schema, table] => Ok(TableReference::full(&**database, &**schema, &**table)),
        _ => Err(SqlState::SYNTAX_ERROR.error(format!("improper qualified name (too many dotted names): {name}"))),
    }
}
