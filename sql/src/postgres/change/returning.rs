//! `RETURNING`, which is computed last, from what each change has handed it.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::Column as PlanColumn;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, SelectItem, visit_expressions_mut};
use lakewire_catalog::{Column, SqlType};

use super::lowering::Lowering;
use super::target::Target;
use super::{Effect, Returned, Returning};
use crate::Result;
use crate::postgres::inspect::subquery_of;
use crate::postgres::scope::{Named, Visibility};
use crate::postgres::typed::Typed;
use crate::read::given_rows;

const MERGE_ACTION: &str = "merge_action";

/// What a name in `RETURNING` stands for.
#[derive(Clone)]
pub(super) enum Need {
    /// A column of the row as written, or of a deleted one as it was.
    Changed(usize),
    Old(usize),
    New(usize),
    /// A column of another table.
    Joined(Expr),
    MergeAction,
}

/// The columns of the other tables in a statement.
pub(super) enum Others<'a> {
    From(&'a [Named]),
    /// These come first in `*`.
    MergeSource(&'a [Named]),
}

impl Target<'_> {
    pub fn returning(&self, items: &[SelectItem], others: Others) -> Result<(Option<Returning>, Vec<Need>)> {
        if items.is_empty() {
            return Ok((None, Vec::new()));
        }
        let (binder, mut items) = (self.scope.binder, items.to_vec());
        if matches!(others, Others::MergeSource(_)) {
            name_merge_action(&mut items);
        }
        let qualifier = binder.fresh_qualifier("returned");
        let (mut names, needs): (Vec<_>, Vec<_>) = self.returnable(others).into_iter().unzip();
        for named in &mut names {
            named.column = PlanColumn::new(Some(qualifier.as_str()), binder.fresh_name(&named.name));
        }
        let (mut values, mut columns, mut used) = (Vec::new(), Vec::new(), HashSet::new());
        for output in self.scope.inner(&names, "RETURNING").outputs(&items)? {
            let value = binder.settle(output.value)?;
            add_references(&value.expr, &mut used)?;
            columns.push(Column::new(output.name, value.sql_type().clone()));
            values.push(value.expr);
        }
        let (fields, needs) = (names.iter().zip(needs))
            .filter(|(named, _)| used.contains(&named.column))
            .map(|(named, need)| (named.ty.field(&named.column.name), need))
            .unzip();
        let mut lowering = Lowering::of_given(binder, given_rows(&qualifier, fields)?);
        let values = lowering.formulas(values)?;
        Ok((Some(Returning { input: lowering.finish()?, values, columns }), needs))
    }

    /// The names have yet to be given columns.
    fn returnable(&self, others: Others) -> Vec<(Named, Need)> {
        let named = |relation, name: &str, ty: &SqlType, visibility| Named {
            visibility,
            ..Named::new(relation, name, PlanColumn::new_unqualified(name), ty.clone())
        };
        let row = |relation, visibility, need: fn(usize) -> Need| -> Vec<_> {
            let own = self.columns.own().iter().enumerate();
            own.map(|(place, own)| (named(Some(relation), &own.name, &own.data_type, visibility), need(place)))
                .collect()
        };
        let (Others::From(joined) | Others::MergeSource(joined)) = others;
        let joined = joined.iter().map(|named| (named.clone(), Need::Joined(named.value().expr))).collect();
        let changed = row(self.relation, Visibility::Ordinary, Need::Changed);
        let mut all = match others {
            Others::From(_) => [changed, joined].concat(),
            Others::MergeSource(_) => {
                let action = named(None, MERGE_ACTION, &SqlType::Text, Visibility::Hidden);
                [joined, changed, vec![(action, Need::MergeAction)]].concat()
            }
        };
        for (relation, need) in [("old", Need::Old as fn(_) -> _), ("new", Need::New)] {
            if !all.iter().any(|(named, _)| named.relation.as_deref() == Some(relation)) {
                all.extend(row(relation, Visibility::Merged, need));
            }
        }
        all
    }

    /// Deletes the `old` row of the target's scan, and writes the `new` one.
    pub fn effect(
        &self,
        lowering: &mut Lowering,
        old: Option<&[Named]>,
        new: Option<Vec<Expr>>,
        needs: &[Need],
    ) -> Result<Effect> {
        let mut returned = Vec::new();
        for need in needs {
            let value = match (need, old) {
                (Need::Changed(place) | Need::New(place), _) if new.is_some() => {
                    returned.push(Returned::Written(*place));
                    continue;
                }
                (Need::Changed(place) | Need::Old(place), Some(old)) => old[*place].value().expr,
                (Need::Changed(place) | Need::Old(place) | Need::New(place), _) => {
                    Typed::null(&self.columns.all[*place].data_type)?.expr
                }
                (Need::Joined(column), _) => column.clone(),
                (Need::MergeAction, None) => lit("INSERT"),
                (Need::MergeAction, Some(_)) => lit(if new.is_some() { "UPDATE" } else { "DELETE" }),
            };
            returned.push(Returned::Computed(lowering.formula(value)?));
        }
        let deleted_id = lowering.optional(old.map(|old| old[self.columns.row_id()].value().expr))?;
        Ok(Effect { deleted_id, written: new.map(|row| lowering.formulas(row)).transpose()?, returned })
    }
}

/// Turns `merge_action()` into the name of a column.
fn name_merge_action(items: &mut Vec<SelectItem>) {
    let _ = visit_expressions_mut(items, |expr| {
        if matches!(expr, ast::Expr::Function(_)) && expr.to_string().to_lowercase() == format!("{MERGE_ACTION}()") {
            *expr = ast::Expr::Identifier(MERGE_ACTION.into());
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Adds the columns that an expression reads, also from inside its subqueries.
pub(super) fn add_references(expr: &Expr, used: &mut HashSet<PlanColumn>) -> Result<()> {
    expr.apply(|part| {
        let outer = subquery_of(part).into_iter().flat_map(|subquery| &subquery.outer_ref_columns);
        for reference in outer.chain([part]) {
            if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = reference {
                used.insert(column.clone());
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
