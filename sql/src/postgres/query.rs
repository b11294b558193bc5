//! A whole query: `WITH`, its body, `ORDER BY` and `LIMIT`.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, LogicalPlanBuilder, RecursiveQuery};
use datafusion::sql::sqlparser::ast::{self, LimitClause, SetExpr};
use lakewire_catalog::SqlType;

use super::coerce::{Coercion, common_type, room_for_untyped};
use super::errors::refuse;
use super::inspect::{any_expr, has_subquery, is_volatile};
use super::kernel::Kernel;
use super::rows::{Rows, project};
use super::scope::{Cte, Named, Scope, identifier};
use super::set_operation::{check_width, keeps_duplicates};
use super::size::check_plan;
use super::type_names::base_name;
use super::typed::Typed;
use crate::{Error, Result, SqlState};

impl Scope<'_> {
    pub fn query(&self, query: &ast::Query) -> Result<Rows> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse(&[
            (!locks.is_empty(), "locking rows with FOR UPDATE or FOR SHARE"),
            (for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (!pipe_operators.is_empty(), "the pipe operator"),
        ])?;
        let order_by = match order_by {
            None => &[][..],
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None }) => keys,
            Some(other) => return Err(Error::unsupported(other)),
        };
        let ctes = with.as_ref().map_or(Ok(Vec::new()), |with| self.with(with))?;
        let scope = Scope { ctes: &ctes, ..self.inner(&[], "SELECT") };
        let rows = match &**body {
            SetExpr::Select(select) => scope.select(select, order_by)?,
            other => scope.sort_result(scope.body(other)?, order_by)?,
        };
        check_plan(&rows.plan)?;
        check_uses(&ctes)?;
        scope.limit(rows, limit_clause.as_ref(), fetch.as_ref())
    }

    pub fn body(&self, body: &SetExpr) -> Result<Rows> {
        match body {
            SetExpr::Select(select) => self.select(select, &[]),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { .. } => self.set_operations(body),
            SetExpr::Values(values) => self.values(values),
            SetExpr::Table(_) => Err(Error::unsupported("TABLE as a query")),
            _ => Err(Error::unsupported("a statement that changes rows inside a query")),
        }
    }

    /// `ORDER BY` on something other than a `SELECT` sees only its result.
    fn sort_result(&self, rows: Rows, order_by: &[ast::OrderByExpr]) -> Result<Rows> {
        if order_by.is_empty() {
            return Ok(rows);
        }
        let source = rows.into_source(self.binder, "result")?;
        let mut rows =
            Rows { outputs: source.columns.iter().map(Named::output).collect(), plan: source.plan, order: vec![] };
        let keys = self.inner(&source.columns, "ORDER BY").sort_keys(order_by, &mut rows.outputs)?;
        rows.sort(self.binder, keys)
    }

    fn limit(&self, rows: Rows, clause: Option<&LimitClause>, fetch: Option<&ast::Fetch>) -> Result<Rows> {
        let (limit, offset) = match clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(Error::unsupported(other.to_string().trim())),
        };
        let count = |expr: &ast::Expr| -> Result<Box<Expr>> {
            let value = self.plain("LIMIT").expr(expr)?;
            refuse(&[(has_subquery(&value.expr), "a subquery in LIMIT or OFFSET")])?;
            Ok(Box::new(self.binder.cast(value, &SqlType::BigInt, Coercion::Assignment, None)?.expr))
        };
        let (mut limit, skip) = (limit.map(count).transpose()?, offset.map(count).transpose()?);
        if let Some(ast::Fetch { with_ties, percent, quantity }) = fetch {
            refuse(&[(*with_ties, "FETCH ... WITH TIES"), (*percent, "FETCH ... PERCENT")])?;
            if limit.is_some() {
                return Err(SqlState::SYNTAX_ERROR.error("multiple LIMIT clauses not allowed"));
            }
            limit = Some(quantity.as_ref().map_or_else(|| Ok(Box::new(Expr::Literal(1i64.into(), None))), count)?);
        }
        if limit.is_none() && skip.is_none() {
            return Ok(rows);
        }
        Ok(Rows { plan: LogicalPlan::Limit(Limit { skip, fetch: limit, input: Arc::new(rows.plan) }), ..rows })
    }

    pub fn with(&self, with: &ast::With) -> Result<Vec<Cte>> {
        let mut ctes: Vec<Cte> = Vec::new();
        // MATERIALIZED cannot change an answer, as a volatile query may be used only once.
        for ast::Cte { alias, query, from, materialized: _, closing_paren_token: _ } in &with.cte_tables {
            refuse(&[(from.is_some(), "FROM after a WITH query")])?;
            let name = identifier(&alias.name);
            if ctes.iter().any(|cte| cte.name == name) {
                let message = format!("WITH query name \"{name}\" specified more than once");
                return Err(SqlState::DUPLICATE_ALIAS.error(message));
            }
            let scope = Scope { ctes: &ctes, ..self.inner(&[], "WITH") };
            let recursive = if with.recursive { scope.recursive(&name, alias, query)? } else { None };
            let mut rows = recursive.map_or_else(|| scope.query(query), Ok)?;
            rename(rows.outputs.iter_mut().map(|output| &mut output.name).collect(), alias)?;
            ctes.push(Cte { name, rows, uses: Cell::new(0) });
        }
        Ok(ctes)
    }

    /// `None` if the query does not refer to itself.
    fn recursive(&self, name: &str, alias: &ast::TableAlias, query: &ast::Query) -> Result<Option<Rows>> {
        let SetExpr::SetOperation { left, op: ast::SetOperator::Union, set_quantifier, right } = &*query.body else {
            return Ok(None);
        };
        let own_ctes = query.with.as_ref().map_or(Ok(Vec::new()), |with| self.with(with))?;
        let scope = Scope { ctes: &own_ctes, ..self.inner(&[], "WITH") };
        let first = scope.body(left)?;
        let (mut names, mut types): (Vec<_>, Vec<_>) = first.columns().into_iter().unzip();
        rename(names.iter_mut().collect(), alias)?;
        // Later rows may have more decimal places than the first.
        types.iter_mut().filter(|ty| matches!(ty, SqlType::Numeric(_))).for_each(|ty| *ty = room_for_untyped(ty));
        let first = self.untagged(first, &types)?;

        let table = self.binder.fresh_name(name);
        let fields = first.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let work = CteWorkTable::new(&table, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let scan = LogicalPlanBuilder::scan(TableReference::bare(&*table), provider_as_source(Arc::new(work)), None)?;
        let columns = || names.iter().cloned().zip(types.iter().cloned());
        let itself = [Cte { name: name.to_owned(), rows: Rows::of(scan.build()?, columns()), uses: Cell::new(0) }];
        let next = Scope { ctes: &itself, ..scope.inner(&[], "WITH") }.body(right)?;
        if itself[0].uses.get() == 0 {
            return Ok(None);
        }
        let is_itself =
            |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table() == table);
        let mut scans = 0;
        next.plan.apply_with_subqueries(|node| {
            scans += usize::from(is_itself(node));
            Ok(TreeNodeRecursion::Continue)
        })?;
        // A subquery is run apart from the query around it, where there are no rows of the last round.
        let in_subquery = !next.plan.exists(|node| Ok(is_itself(node)))?;
        let nested = next.plan.exists(|node| Ok(matches!(node, LogicalPlan::RecursiveQuery(_))))?;

        refuse(&[
            (scans != 1 || in_subquery, "a recursive query that refers to itself twice or in a subquery"),
            (nested, "a recursive query inside another's recursive term"),
            (query.order_by.is_some(), "ORDER BY in a recursive query"),
            (query.limit_clause.is_some() || query.fetch.is_some(), "LIMIT in a recursive query"),
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE in a recursive query"),
        ])?;
        check_width("UNION", types.len(), next.outputs.len())?;
        for (position, (ty, output)) in types.iter().zip(&next.outputs).enumerate() {
            let (own, overall) = (base_name(ty), base_name(&common_type("UNION", [&Typed::null(ty)?, &output.value])?));
            if own != overall {
                return Err(SqlState::DATATYPE_MISMATCH.error(format!(
                    "recursive query \"{name}\" column {} has type {own} in non-recursive term \
                     but type {overall} overall",
                    position + 1
                )));
            }
        }
        let (next, distinct) = (self.untagged(next, &types)?, !keeps_duplicates(set_quantifier)?);
        let plan = RecursiveQuery::try_new(table, Arc::new(first), Arc::new(next), distinct)?;
        Ok(Some(Rows::of(LogicalPlan::RecursiveQuery(plan), columns())))
    }

    /// The two terms of a recursive query must agree even in their fields' metadata, so both lose it.
    fn untagged(&self, rows: Rows, types: &[SqlType]) -> Result<LogicalPlan> {
        let values = rows.outputs.into_iter().zip(types).map(|(output, ty)| {
            let plain = SqlType::from_arrow(&ty.arrow()).unwrap_or_else(|| ty.clone());
            let copy = Kernel::new("untagged", plain, |arrays: &[ArrayRef]| Ok(arrays[0].clone()));
            Ok(copy.call([self.binder.implicit(output.value, ty)?]).expr.alias(self.binder.fresh_name(&output.name)))
        });
        project(rows.plan, values.collect::<Result<_>>()?)
    }
}

/// Each use of a `WITH` query runs it again, which shows only if it is volatile.
pub(super) fn check_uses(ctes: &[Cte]) -> Result<()> {
    for cte in ctes.iter().filter(|cte| cte.uses.get() > 1) {
        let volatile = cte.rows.outputs.iter().any(|output| is_volatile(&output.value.expr))
            || any_expr(&cte.rows.plan, is_volatile)?;
        refuse(&[(volatile, "using a WITH query that calls a volatile function more than once")])?;
    }
    Ok(())
}

/// Applies the column names of `AS alias (a, b)`.
pub(super) fn rename(names: Vec<&mut String>, alias: &ast::TableAlias) -> Result<()> {
    refuse(&[
        (alias.at.is_some(), "AT in an alias"),
        (alias.columns.iter().any(|column| column.data_type.is_some()), "a column definition list"),
    ])?;
    if alias.columns.len() > names.len() {
        let (table, available, specified) = (identifier(&alias.name), names.len(), alias.columns.len());
        let message = format!("table \"{table}\" has {available} columns available but {specified} columns specified");
        return Err(SqlState::INVALID_COLUMN_REFERENCE.error(message));
    }
    names.into_iter().zip(&alias.columns).for_each(|(name, column)| *name = identifier(&column.name));
    Ok(())
}
