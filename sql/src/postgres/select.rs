//! One `SELECT`. Every clause is bound against the `FROM` columns, and then the nodes are stacked:
//!
//!   FROM -> WHERE -> GROUP BY -> HAVING -> windows -> set-returning functions -> DISTINCT -> ORDER BY

use std::sync::Arc;

use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, Window, lit};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind};

use super::column_name::column_name;
use super::compare::sort_key;
use super::errors::refuse;
use super::inspect::{has_subquery, is_volatile};
use super::rows::{Output, Rows, compute, deduplicate, extend, filter, number_rows, project, substitute};
use super::scope::{Lifted, Named, Scope, Visibility, identifier, missing_relation, name_parts};
use super::size::check_entries;
use super::typed::{Typed, column};
use crate::{Error, Result, SqlState};

impl Scope<'_> {
    pub fn select(&self, select: &ast::Select, order_by: &[ast::OrderByExpr]) -> Result<Rows> {
        refuse_foreign_clauses(select)?;
        let source = self.from(&select.from)?;
        let input = self.inner(&source.columns, "WHERE");
        let mut plan = source.plan;
        if let Some(condition) = &select.selection {
            let condition = input.condition(condition)?;
            let may_join = has_subquery(&condition);
            plan = filter(plan, condition)?;
            if may_join && !source.order.is_empty() {
                plan = LogicalPlanBuilder::from(plan).sort(source.order.clone())?.build()?;
            }
        }

        let (aggregates, windows, sets) = (Lifted::default(), Lifted::default(), Lifted::default());
        let scope = Scope {
            clause: "SELECT",
            aggregates: Some(&aggregates),
            windows: Some(&windows),
            sets: Some(&sets),
            named_windows: &select.named_window,
            order: &source.order,
            ..input
        };
        let mut outputs = scope.outputs(&select.projection)?;
        check_entries("target lists", outputs.len().max(order_by.len()))?;
        let having = Scope { aggregates: Some(&aggregates), ..scope.plain("HAVING") };
        let mut having = select.having.as_ref().map(|condition| having.condition(condition)).transpose()?;
        let mut keys = scope.sort_keys(order_by, &mut outputs)?;
        let mut distinct_on = Vec::new();
        if let Some(ast::Distinct::On(exprs)) = &select.distinct {
            for expr in exprs {
                distinct_on.push(sort_key(scope.output_or_expr(expr, &mut outputs, "DISTINCT ON")?)?);
            }
        }
        let grouping =
            Scope { sets: Some(&sets), ..scope.plain("GROUP BY") }.grouping(&select.group_by, &mut outputs)?;
        let (aggregates, mut windows, mut sets) = (aggregates.take(), windows.take(), sets.take());

        let mut order = source.order.clone();
        if grouping.is_some() || having.is_some() || !aggregates.is_empty() {
            let grouping = grouping.unwrap_or_default();
            let grouped_sets: Vec<_> = sets.extract_if(.., |(_, name)| grouping.uses(name)).collect();
            let later = (outputs.iter_mut().map(|output| &mut output.value.expr))
                .chain(keys.iter_mut().map(|key| &mut key.expr))
                .chain(windows.iter_mut().chain(&mut sets).map(|(call, _)| call))
                .chain(having.iter_mut().chain(&mut distinct_on));
            plan = input.aggregate(expand_sets(plan, &grouped_sets, false)?, grouping, aggregates, later)?;
            order.clear();
        }
        if let Some(condition) = having {
            plan = filter(plan, condition)?;
        }
        if !windows.is_empty() {
            order.clear();
        }
        plan = expand_sets(self.windows(plan, windows)?, &sets, false)?;

        let mut rows = Rows { plan, outputs, order };
        match &select.distinct {
            Some(ast::Distinct::Distinct) => rows = self.distinct(rows, &mut keys)?,
            Some(ast::Distinct::On(_)) => rows = self.distinct_on(rows, distinct_on, &mut keys)?,
            Some(ast::Distinct::All) | None => {}
        }
        rows.sort(self.binder, keys)
    }

    pub fn outputs(&self, items: &[SelectItem]) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    outputs.push(Output { value: self.expr(expr)?, name: column_name(expr) })
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let value = self.expr(expr)?;
                    check_alias(&value, alias)?;
                    outputs.push(Output { name: identifier(alias), value });
                }
                SelectItem::Wildcard(options) => outputs.extend(self.star(&[], options)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    outputs.extend(self.star(&name_parts(name)?, options)?);
                }
                other => return Err(Error::unsupported(format_args!("\"{other}\" in a select list"))),
            }
        }
        Ok(outputs)
    }

    fn star(&self, qualifier: &[String], options: &ast::WildcardAdditionalOptions) -> Result<Vec<Output>> {
        refuse(&[(*options != ast::WildcardAdditionalOptions::default(), "an option after *")])?;
        if !self.has_relation(qualifier) {
            let no_tables = || SqlState::SYNTAX_ERROR.error("SELECT * with no tables specified is not valid");
            return Err(qualifier.last().map_or_else(no_tables, |relation| missing_relation(relation)));
        }
        let shown = |named: &&Named| named.visibility != Visibility::Hidden && named.belongs_to(qualifier);
        Ok(self.columns.iter().filter(shown).map(Named::output).collect())
    }

    /// Keys may name the outputs, or give their positions.
    pub fn sort_keys(&self, order_by: &[ast::OrderByExpr], outputs: &mut [Output]) -> Result<Vec<SortExpr>> {
        order_by.iter().map(|key| sorted(self.output_or_expr(&key.expr, outputs, "ORDER BY")?, key)).collect()
    }

    pub fn output_or_expr(&self, expr: &ast::Expr, outputs: &mut [Output], clause: &str) -> Result<Typed> {
        let position = match expr {
            ast::Expr::Nested(inner) => return self.output_or_expr(inner, outputs, clause),
            ast::Expr::Identifier(ident) => {
                let name = identifier(ident);
                let first = outputs.iter().position(|output| output.name == name);
                if first.is_some_and(|first| outputs.iter().any(|o| o.name == name && o.value != outputs[first].value))
                {
                    return Err(SqlState::AMBIGUOUS_COLUMN.error(format!("{clause} \"{name}\" is ambiguous")));
                }
                first
            }
            ast::Expr::Value(literal) if !matches!(literal.value, ast::Value::Placeholder(_)) => {
                let not_integer = |_| SqlState::SYNTAX_ERROR.error(format!("non-integer constant in {clause}"));
                let position: usize = literal.to_string().parse().map_err(not_integer)?;
                if !(1..=outputs.len()).contains(&position) {
                    let message = format!("{clause} position {position} is not in select list");
                    return Err(SqlState::INVALID_COLUMN_REFERENCE.error(message));
                }
                Some(position - 1)
            }
            _ => None,
        };
        let Some(output) = position.map(|position| &mut outputs[position]) else {
            return self.binder.settle(self.expr(expr)?);
        };
        output.value = self.binder.settle(output.value.clone())?;
        Ok(output.value.clone())
    }

    /// One node for each distinct partitioning and order.
    fn windows(&self, mut plan: LogicalPlan, mut calls: Vec<(Expr, String)>) -> Result<LogicalPlan> {
        let layout = |call: &Expr| match call {
            Expr::WindowFunction(call) => Some((call.params.partition_by.clone(), call.params.order_by.clone())),
            _ => None,
        };
        // DataFusion runs a correlated subquery only in a projection or a filter.
        for (call, _) in &mut calls {
            if let Expr::WindowFunction(call) = call {
                let params = &mut call.params;
                let parts = (params.args.iter_mut().chain(&mut params.partition_by))
                    .chain(params.order_by.iter_mut().map(|key| &mut key.expr))
                    .chain(params.filter.as_deref_mut());
                plan = compute(self.binder, plan, parts.filter(|part| has_subquery(part) || is_volatile(part)))?.0;
            }
        }
        while let Some(first) = calls.first().map(|(call, _)| layout(call)) {
            let alike = calls.extract_if(.., |(call, _)| layout(call) == first).map(|(call, name)| call.alias(name));
            plan = LogicalPlan::Window(Window::try_new(alike.collect(), Arc::new(plan))?);
        }
        Ok(plan)
    }

    fn distinct(&self, rows: Rows, keys: &mut [SortExpr]) -> Result<Rows> {
        let (columns, mut computed) = (rows.columns(), Vec::new());
        for output in rows.outputs {
            computed.push((self.binder.settle(output.value)?.expr, self.binder.fresh_name(&output.name)));
        }
        let values = computed.iter().map(|(value, name)| value.clone().alias(name)).collect();
        let types: Vec<_> = columns.iter().map(|(_, ty)| ty.clone()).collect();
        let plan = deduplicate(self.binder, project(rows.plan, values)?, &types)?;
        for key in keys {
            substitute(&mut key.expr, &computed)?;
            if !key.expr.column_refs().into_iter().all(|column| plan.schema().has_column(column)) {
                let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
                return Err(SqlState::INVALID_COLUMN_REFERENCE.error(message));
            }
        }
        Ok(Rows::of(plan, columns))
    }

    fn distinct_on(&self, rows: Rows, mut on: Vec<Expr>, keys: &mut [SortExpr]) -> Result<Rows> {
        let leading = keys.iter().take_while(|key| on.contains(&key.expr)).count();
        if leading < keys.len() && !on.iter().all(|expr| keys[..leading].iter().any(|key| key.expr == *expr)) {
            let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
            return Err(SqlState::INVALID_COLUMN_REFERENCE.error(message));
        }
        let rows = rows.compute(self.binder, on.iter_mut().chain(keys.iter_mut().map(|key| &mut key.expr)))?;
        let order = keys[leading..].iter().chain(&rows.order).cloned().collect();
        let (plan, number) = number_rows(self.binder, rows.plan, on, order)?;
        Ok(Rows { plan: filter(plan, number.eq(lit(1i64)))?, outputs: rows.outputs, order: Vec::new() })
    }
}

/// The parser takes some syntax that it lacks for a value and its alias.
fn check_alias(value: &Typed, alias: &ast::Ident) -> Result<()> {
    let bare = if alias.quote_style.is_none() { identifier(alias) } else { String::new() };
    let is_radix = bare.starts_with(['b', 'o']) && bare[1..].replace('_', "").parse::<u128>().is_ok();
    refuse(&[
        (is_radix && value.expr == lit(0), "a binary or octal literal"),
        (alias.quote_style == Some('\''), "a string after a value"),
    ])
}

/// NULL sorts as the largest value unless the key says otherwise.
pub(super) fn sorted(value: Typed, key: &ast::OrderByExpr) -> Result<SortExpr> {
    refuse(&[(key.with_fill.is_some(), "WITH FILL")])?;
    let ascending = key.options.asc.unwrap_or(true);
    Ok(sort_key(value)?.sort(ascending, key.options.nulls_first.unwrap_or(!ascending)))
}

/// Makes a row of each element of the named arrays, side by side. `keep_empty` gives a row of NULLs in place of none.
pub(super) fn expand_sets(plan: LogicalPlan, arrays: &[(Expr, String)], keep_empty: bool) -> Result<LogicalPlan> {
    if arrays.is_empty() {
        return Ok(plan);
    }
    let nested = arrays.iter().any(|(array, _)| arrays.iter().any(|(_, name)| uses(array, name)));
    refuse(&[(nested, "a set-returning function inside another")])?;
    let columns = arrays.iter().map(|(_, name)| Column::new_unqualified(name)).collect();
    let nulls = if keep_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    let options = UnnestOptions::new().with_null_handling(nulls);
    Ok(LogicalPlanBuilder::from(extend(plan, arrays)?).unnest_columns_with_options(columns, options)?.build()?)
}

/// Whether an expression reads the lifted call of this name.
pub(super) fn uses(expr: &Expr, name: &str) -> bool {
    column(name).try_as_col().is_some_and(|lifted| expr.column_refs().contains(lifted))
}

/// Names every field, so that a clause which the parser gains cannot go unnoticed.
fn refuse_foreign_clauses(select: &ast::Select) -> Result<()> {
    let ast::Select {
        select_token: _,
        // To PostgreSQL these are comments.
        optimizer_hints: _,
        distinct: _,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from: _,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by: _,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    refuse(&[
        (select_modifiers.is_some(), "a modifier after SELECT"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (qualify.is_some(), "QUALIFY"),
        (value_table_mode.is_some(), "SELECT AS"),
        (*flavor != ast::SelectFlavor::Standard, "FROM before SELECT"),
    ])
}
