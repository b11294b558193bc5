//! Joins, and the commas of a `FROM` clause.

use datafusion::common::Column;
use datafusion::functions::core::expr_fn::{get_field, r#struct};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};

use super::errors::refuse;
use super::from::TableCall;
use super::functions::coalesce;
use super::inspect::{free_references, has_subquery, is_correlated_subquery};
use super::rows::{compute, extend, filter, one_row};
use super::scope::{Named, Scope, Source, Visibility, name_parts};
use super::select::expand_sets;
use super::size::check_from_items;
use super::typed::{column, join_all};
use crate::{Error, Result, SqlState};

impl Scope<'_> {
    pub fn from(&self, items: &[ast::TableWithJoins]) -> Result<Source> {
        check_from_items(items.iter().map(tables_in).sum())?;
        let Some((first, rest)) = items.split_first() else {
            return Ok(Source { plan: one_row()?, columns: Vec::new(), order: Vec::new() });
        };
        rest.iter().try_fold(self.joined(first)?, |left, item| {
            let lateral = is_lateral(&item.relation) || item.joins.iter().any(|join| is_lateral(&join.relation));
            let right = if lateral { self.inner(&left.columns, "FROM").joined(item)? } else { self.joined(item)? };
            let factor = item.joins.is_empty().then_some(&item.relation);
            self.join(left, right, factor, JoinType::Inner, &JoinConstraint::None)
        })
    }

    pub fn joined(&self, item: &ast::TableWithJoins) -> Result<Source> {
        use JoinOperator::*;
        item.joins.iter().try_fold(self.relation(&item.relation)?, |left, join| {
            let (kind, constraint) = match &join.join_operator {
                CrossJoin(constraint @ JoinConstraint::None) if !join.global => (JoinType::Inner, constraint),
                Join(constraint) | Inner(constraint) if !join.global => (JoinType::Inner, required(constraint)?),
                Left(constraint) | LeftOuter(constraint) if !join.global => (JoinType::Left, required(constraint)?),
                Right(constraint) | RightOuter(constraint) if !join.global => (JoinType::Right, required(constraint)?),
                FullOuter(constraint) if !join.global => (JoinType::Full, required(constraint)?),
                _ => return Err(Error::unsupported(format_args!("\"{}\"", join.to_string().trim()))),
            };
            let right = match is_lateral(&join.relation) {
                true => self.inner(&left.columns, "FROM").relation(&join.relation)?,
                false => self.relation(&join.relation)?,
            };
            self.join(left, right, Some(&join.relation), kind, constraint)
        })
    }

    /// `factor` is what `right` was made from.
    pub fn join(
        &self,
        left: Source,
        right: Source,
        factor: Option<&TableFactor>,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Source> {
        check_names_differ(&left.columns, &right.columns)?;
        let of_left = |reference: &Expr| match reference {
            Expr::OuterReferenceColumn(_, column) => left.plan.schema().has_column(column),
            _ => false,
        };
        if free_references(&right.plan)?.iter().any(of_left) {
            return self.lateral(left, right, factor, kind, constraint);
        }
        let mut columns = [&left.columns[..], &right.columns].concat();
        let pairs = shared_columns(constraint, &left.columns, &right.columns)?;
        let mut conditions = Vec::new();
        if let JoinConstraint::On(condition) = constraint {
            let scope = self.inner(&columns, "JOIN conditions");
            conditions.push(if kind == JoinType::Inner {
                scope.condition(condition)?
            } else {
                scope.boolean(condition, "JOIN/ON")?
            });
        }
        let (mut joint, mut values) = (Vec::new(), Vec::new());
        for (a, b) in pairs {
            conditions.push(self.binder.compare(columns[a].value(), Operator::Eq, columns[b].value())?);
            let (mut sides, ty) = self.binder.unify("JOIN/USING", vec![columns[a].value(), columns[b].value()])?;
            values.push(match kind {
                JoinType::Full => coalesce(sides, ty.clone())?.expr,
                _ => sides.remove(usize::from(kind == JoinType::Right)).expr,
            });
            joint.push((columns[a].name.clone(), ty));
            (columns[a].visibility, columns[b].visibility) = (Visibility::Merged, Visibility::Merged);
        }

        // DataFusion runs a correlated subquery only in a projection or a filter.
        let above = conditions.pop_if(|condition| kind == JoinType::Inner && has_subquery(condition));
        refuse(&[(
            conditions.iter().any(is_correlated_subquery),
            "a correlated subquery in an outer join's condition",
        )])?;
        let builder = LogicalPlanBuilder::from(left.plan);
        let mut plan = match kind == JoinType::Inner && conditions.is_empty() {
            true => builder.cross_join(right.plan)?.build()?,
            false => builder.join_on(right.plan, kind, [join_all(conditions, Operator::And)])?.build()?,
        };
        if let Some(condition) = above {
            plan = filter(plan, condition)?;
        }
        let (plan, _) = compute(self.binder, plan, &mut values)?;
        let joint = (joint.into_iter().zip(&values))
            .filter_map(|((name, ty), value)| Some(Named::new(None, &name, value.try_as_col()?.clone(), ty)));
        Ok(Source { plan, columns: joint.chain(columns).collect(), order: Vec::new() })
    }

    /// A right side that reads the left's columns becomes an array for each left row, which is then expanded.
    fn lateral(
        &self,
        left: Source,
        mut right: Source,
        factor: Option<&TableFactor>,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Source> {
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            return Err(SqlState::INVALID_COLUMN_REFERENCE.error("a LATERAL reference needs an inner or a left join"));
        }
        let condition = match constraint {
            JoinConstraint::None => None,
            JoinConstraint::On(ast::Expr::Value(literal)) if literal.value == ast::Value::Boolean(true) => None,
            JoinConstraint::On(condition) => Some(condition),
            _ => return Err(Error::unsupported("USING or NATURAL with LATERAL")),
        };
        let (outer, keep_empty) = (self.inner(&left.columns, "functions in FROM"), kind == JoinType::Left);
        if let Some(call) = factor.map(TableCall::of).transpose()?.flatten()
            && (condition.is_none() || !keep_empty)
        {
            let Source { mut plan, columns, .. } = outer.expand_call(left.plan, &call, keep_empty)?;
            let columns = [&left.columns[..], &columns].concat();
            if let Some(condition) = condition {
                plan = filter(plan, self.inner(&columns, "JOIN conditions").condition(condition)?)?;
            }
            return Ok(Source { plan, columns, order: left.order });
        }
        if let Some(condition) = condition {
            right.plan = filter(right.plan, outer.inner(&right.columns, "JOIN conditions").condition(condition)?)?;
        }
        let record = r#struct(right.columns.iter().map(|named| named.value().expr).collect());
        let name = self.binder.fresh_name("lateral");
        let records = self.binder.collect(right.plan, record, right.order)?;
        let plan = expand_sets(left.plan, &[(records, name.clone())], keep_empty)?;
        let mut fields = Vec::new();
        for (position, named) in right.columns.iter_mut().enumerate() {
            named.column = Column::new_unqualified(self.binder.fresh_name(&named.name));
            fields.push((get_field(column(&name), format!("c{position}")), named.column.name.clone()));
        }
        Ok(Source { plan: extend(plan, &fields)?, columns: [left.columns, right.columns].concat(), order: Vec::new() })
    }
}

fn tables_in(item: &ast::TableWithJoins) -> usize {
    let count = |factor: &TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => tables_in(table_with_joins),
        _ => 1,
    };
    count(&item.relation) + item.joins.iter().map(|join| count(&join.relation)).sum::<usize>()
}

/// A function may read the items before it without saying `LATERAL`.
fn is_lateral(factor: &TableFactor) -> bool {
    use TableFactor::*;
    matches!(factor, Derived { lateral: true, .. } | Function { .. } | UNNEST { .. } | Table { args: Some(_), .. })
}

fn required(constraint: &JoinConstraint) -> Result<&JoinConstraint> {
    match constraint {
        JoinConstraint::None => Err(SqlState::SYNTAX_ERROR.error("syntax error: JOIN needs ON, USING or NATURAL")),
        _ => Ok(constraint),
    }
}

fn check_names_differ(left: &[Named], right: &[Named]) -> Result<()> {
    let clash = |a: &Named, b: &Named| a.relation == b.relation && (a.schema == b.schema);
    match right.iter().filter(|b| left.iter().any(|a| clash(a, b))).find_map(|b| b.relation.as_ref()) {
        Some(name) => Err(SqlState::DUPLICATE_ALIAS.error(format!("table name \"{name}\" specified more than once"))),
        None => Ok(()),
    }
}

/// The pairs of columns that `USING` or `NATURAL` equates, as positions in the two sides put together.
fn shared_columns(constraint: &JoinConstraint, left: &[Named], right: &[Named]) -> Result<Vec<(usize, usize)>> {
    let names = match constraint {
        JoinConstraint::Using(names) => {
            names.iter().map(|name| Ok(name_parts(name)?.join("."))).collect::<Result<_>>()?
        }
        JoinConstraint::Natural => {
            let shown = |named: &&Named| named.visibility == Visibility::Ordinary;
            let shared = left.iter().filter(shown).filter(|a| right.iter().filter(shown).any(|b| a.name == b.name));
            shared.map(|named| named.name.clone()).collect()
        }
        _ => Vec::new(),
    };
    let find = |name: &String, columns: &[Named], side: &str| {
        let mut found = (0..columns.len()).filter(|at| columns[*at].name == *name && columns[*at].belongs_to(&[]));
        match (found.next(), found.next()) {
            (Some(position), None) => Ok(position),
            (None, _) => Err(SqlState::UNDEFINED_COLUMN
                .error(format!("column \"{name}\" specified in USING clause does not exist in {side} table"))),
            _ => Err(SqlState::AMBIGUOUS_COLUMN
                .error(format!("common column name \"{name}\" appears more than once in {side} table"))),
        }
    };
    names.iter().map(|name| Ok((find(name, left, "left")?, left.len() + find(name, right, "right")?))).collect()
}
