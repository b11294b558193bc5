//! `GROUP BY`.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr};
use lakewire_catalog::SqlType;

use super::compare::{check_equality, interval_length};
use super::errors::refuse;
use super::inspect::{has_subquery, is_volatile, subquery_of};
use super::rows::{Output, compute, one_row, substitute};
use super::scope::{Scope, identifier};
use super::select::uses;
use super::typed::{Typed, column};
use crate::{Error, Result, SqlState};

/// PostgreSQL's limit.
const MAX_SETS: usize = 4096;

/// Sets of positions among the keys.
type Sets = Vec<Vec<usize>>;

pub(super) struct Grouping {
    keys: Vec<Typed>,
    sets: Sets,
}

/// All rows in one group.
impl Default for Grouping {
    fn default() -> Self {
        Self { keys: Vec::new(), sets: vec![Vec::new()] }
    }
}

impl Grouping {
    pub fn uses(&self, lifted: &str) -> bool {
        self.keys.iter().any(|key| uses(&key.expr, lifted))
    }
}

impl Scope<'_> {
    pub fn grouping(&self, group_by: &GroupByExpr, outputs: &mut [Output]) -> Result<Option<Grouping>> {
        let items = match group_by {
            GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => items,
            other => return Err(Error::unsupported(other)),
        };
        let too_many = || SqlState::STATEMENT_TOO_COMPLEX.error(format!("too many grouping sets (maximum {MAX_SETS})"));
        let Grouping { mut keys, mut sets } = Grouping::default();
        for item in items {
            let mut bind = |lists: &[Vec<ast::Expr>]| -> Result<Sets> {
                lists.iter().map(|list| list.iter().map(|expr| self.key(expr, outputs, &mut keys)).collect()).collect()
            };
            let choices = match item {
                ast::Expr::GroupingSets(lists) => bind(lists)?,
                ast::Expr::Rollup(lists) => {
                    let lists = bind(lists)?;
                    (0..=lists.len()).rev().map(|length| lists[..length].concat()).collect()
                }
                ast::Expr::Cube(lists) if lists.len() > MAX_SETS.ilog2() as usize => return Err(too_many()),
                ast::Expr::Cube(lists) => {
                    bind(lists)?.into_iter().fold(vec![vec![]], |all, list| product(&all, &[list, vec![]]))
                }
                ast::Expr::Tuple(list) => bind(std::slice::from_ref(list))?,
                single => bind(&[vec![single.clone()]])?,
            };
            if sets.len() * choices.len() > MAX_SETS {
                return Err(too_many());
            }
            sets = product(&sets, &choices);
        }
        Ok((!items.is_empty()).then_some(Grouping { keys, sets }))
    }

    /// Unlike in `ORDER BY`, a name is an input column before it is an output.
    fn key(&self, expr: &ast::Expr, outputs: &mut [Output], keys: &mut Vec<Typed>) -> Result<usize> {
        let key = match expr {
            ast::Expr::Identifier(name) if self.columns.iter().any(|named| named.name == identifier(name)) => {
                self.expr(expr)?
            }
            _ => self.output_or_expr(expr, outputs, "GROUP BY")?,
        };
        check_equality(key.sql_type())?;
        Ok(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            keys.push(key);
            keys.len() - 1
        }))
    }

    /// Groups the plan, and makes the `later` expressions read the groups.
    pub fn aggregate<'e>(
        &self,
        plan: LogicalPlan,
        Grouping { keys, sets }: Grouping,
        calls: Vec<(Expr, String)>,
        later: impl Iterator<Item = &'e mut Expr>,
    ) -> Result<LogicalPlan> {
        if !keys.iter().flat_map(|key| key.expr.column_refs()).all(|column| plan.schema().has_column(column)) {
            return Err(SqlState::GROUPING_ERROR.error("aggregate and window functions are not allowed in GROUP BY"));
        }
        let (mut aggregates, mut renamed, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            if key.ty != Some(SqlType::Interval) {
                values.push(key.expr);
                continue;
            }
            // `1 day` and `24 hours` are one group, shown as either.
            refuse(&[(sets.len() > 1, "an interval in a grouping set")])?;
            let name = self.binder.fresh_name("key");
            aggregates.push(first_value(key.expr.clone(), Vec::new()).alias(&name));
            renamed.push((key.expr.clone(), name));
            values.push(interval_length(key).expr);
        }
        let mut keys = values;
        let (mut plan, mut computed) = compute(self.binder, plan, &mut keys)?;
        for (mut call, name) in calls {
            let Expr::AggregateFunction(function) = &mut call else { continue };
            let params = &mut function.params;
            if function.func.name() == "grouping" {
                params.args.iter_mut().try_for_each(|argument| substitute(argument, &computed))?;
                if !params.args.iter().all(|argument| keys.contains(argument)) {
                    return Err(SqlState::GROUPING_ERROR.error("arguments to GROUPING must be grouping expressions"));
                }
                // DataFusion finds this call only if it has no alias.
                renamed.push((column(&name), call.schema_name().to_string()));
                aggregates.push(call);
                continue;
            }
            // DataFusion runs a correlated subquery only in a projection or a filter.
            let parts = params.args.iter_mut().chain(params.filter.as_deref_mut());
            let parts = parts.chain(params.order_by.iter_mut().map(|key| &mut key.expr));
            plan = compute(self.binder, plan, parts.filter(|part| has_subquery(part) || is_volatile(part)))?.0;
            aggregates.push(call.alias(name));
        }
        computed.extend(renamed);

        let groups = match sets.as_slice() {
            [_] => keys,
            _ => {
                let members = |set: &Vec<usize>| {
                    keys.iter().enumerate().filter(|(at, _)| set.contains(at)).map(|(_, key)| key.clone()).collect()
                };
                vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(members).collect()))]
            }
        };
        let plan = match groups.is_empty() && aggregates.is_empty() {
            true => one_row()?,
            false => LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), groups, aggregates)?),
        };
        for expr in later {
            substitute(expr, &computed)?;
            self.check_grouped(expr, &plan)?;
        }
        Ok(plan)
    }

    fn check_grouped(&self, expr: &Expr, grouped: &LogicalPlan) -> Result<()> {
        let check = |part: &Expr| {
            let (Expr::Column(column) | Expr::OuterReferenceColumn(_, column)) = part else { return Ok(()) };
            match self.columns.iter().find(|named| named.column == *column && !grouped.schema().has_column(column)) {
                None => Ok(()),
                Some(named) => Err(SqlState::GROUPING_ERROR.error(format!(
                    "column \"{}{}\" must appear in the GROUP BY clause or be used in an aggregate function",
                    named.relation.as_ref().map_or(String::new(), |relation| format!("{relation}.")),
                    named.name
                ))),
            }
        };
        expr.apply(|part| {
            check(part)?;
            subquery_of(part).iter().flat_map(|subquery| &subquery.outer_ref_columns).try_for_each(check)?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }
}

fn product(left: &[Vec<usize>], right: &[Vec<usize>]) -> Sets {
    left.iter().flat_map(|a| right.iter().map(move |b| [&a[..], b].concat())).collect()
}
