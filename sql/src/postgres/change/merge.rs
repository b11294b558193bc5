//! `MERGE`: the source joined to the target, as far outwards as the clauses need.
//!
//! A table declared `USING hudi` gives it Spark's meaning. Source rows that share a key first collapse to the latest,
//! and one that is older than its match changes nothing.

use std::collections::HashSet;

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, SelectItem, TableWithJoins};
use lakewire_catalog::SqlType;

use super::insert::check_width;
use super::lowering::Lowering;
use super::returning::{Others, add_references};
use super::target::{Assignments, Target};
use super::{BoundClauses, Clause};
use crate::Result;
use crate::dialect::{MergeAction, MergeCase, MergeClause};
use crate::postgres::compare::{peer_key, sort_key};
use crate::postgres::rows::{compute, extend, filter, number_rows};
use crate::postgres::scope::{Named, Scope, Source};
use crate::postgres::typed::{Typed, case, column, lazy_case};

/// A clause with its expressions bound.
struct When {
    case: MergeCase,
    condition: Option<Expr>,
    action: Action,
}

enum Action {
    Nothing,
    Delete,
    /// Inserts or updates, with this whole row.
    Write(Vec<Expr>),
}

impl Target<'_> {
    pub fn merge(
        &self,
        source: &TableWithJoins,
        on: &ast::Expr,
        clauses: &[MergeClause],
        returning: &[SelectItem],
    ) -> Result<BoundClauses> {
        let has = |case| clauses.iter().any(|clause| clause.case == case);
        let kind = match (has(MergeCase::SourceOnly), has(MergeCase::TargetOnly)) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let (source, source_row) = self.marked(self.scope.joined(source)?)?;
        let Source { mut plan, columns, .. } =
            self.scope.join(source, self.scan()?, None, kind, &JoinConstraint::On(on.clone()))?;
        let (source, old) = columns.split_at(columns.len() - self.columns.all.len());
        let whens = clauses.iter().map(|clause| self.when(clause, &columns)).collect::<Result<Vec<_>>>()?;
        let (returning, needs) = self.returning(returning, Others::MergeSource(source))?;

        let (is_spark, row_id) = (self.columns.definition.is_spark(), old[self.columns.row_id()].value().expr);
        let mut source_ordering = Vec::new();
        if is_spark {
            source_ordering = self.source_ordering(&whens, source, old)?;
            plan = self.collapse(plan, &whens, &row_id, &source_row, &source_ordering)?;
        }
        let (mut lowering, mut clauses) = (Lowering::new(self.scope.binder, plan), Vec::new());
        for When { case, condition, action } in whens {
            let is_case = match case {
                MergeCase::Matched if !has(MergeCase::TargetOnly) => row_id.clone().is_not_null(),
                MergeCase::Matched => row_id.clone().is_not_null().and(source_row.clone().is_not_null()),
                MergeCase::SourceOnly => row_id.clone().is_null(),
                MergeCase::TargetOnly => source_row.clone().is_null(),
            };
            let takes = match condition {
                Some(condition) => lazy_case([(is_case, condition)], None, SqlType::Boolean).expr,
                None => is_case,
            };
            let is_current = match &action {
                _ if !is_spark || case != MergeCase::Matched => None,
                Action::Write(row) => {
                    self.is_current(self.ordering().iter().map(|at| row[*at].clone()).collect(), old)?
                }
                // To Hudi, a delete without an ordering value is always the later.
                _ => (self.is_current(source_ordering.clone(), old)?)
                    .map(|is_current| is_current.or(source_ordering[0].clone().is_null())),
            };
            let old = (case != MergeCase::SourceOnly).then_some(old);
            let effect = match action {
                Action::Nothing => None,
                Action::Delete => Some(self.effect(&mut lowering, old, None, &needs)?),
                Action::Write(row) => Some(self.effect(&mut lowering, old, Some(row), &needs)?),
            };
            let (takes, is_current) = (Some(lowering.formula(takes)?), lowering.optional(is_current)?);
            clauses.push(Clause { takes, is_current, effect });
        }
        Ok(BoundClauses { command: "MERGE", input: lowering.finish()?, clauses, refuses_repeats: true, returning })
    }

    /// Adds a column that is never NULL. With Spark's meaning it counts the rows, as the last of equals wins.
    fn marked(&self, source: Source) -> Result<(Source, Expr)> {
        let (plan, mark) = match self.columns.definition.is_spark() {
            true => number_rows(self.scope.binder, source.plan, Vec::new(), Vec::new())?,
            false => (source.plan, lit(true)),
        };
        let name = self.scope.binder.fresh_name("source_row");
        Ok((Source { plan: extend(plan, &[(mark, name.clone())])?, ..source }, column(&name)))
    }

    /// `columns` are the source's, then the target's.
    fn when(&self, clause: &MergeClause, columns: &[Named]) -> Result<When> {
        let (source, old) = columns.split_at(columns.len() - self.columns.all.len());
        let (visible, old) = match clause.case {
            MergeCase::Matched => (columns, Some(old)),
            MergeCase::SourceOnly => (source, None),
            MergeCase::TargetOnly => (old, Some(old)),
        };
        let scope = self.scope.inner(visible, "MERGE WHEN conditions");
        let condition = clause.condition.as_ref().map(|condition| scope.boolean(condition, "WHEN")).transpose()?;
        let write = |assignments| self.row(assignments, old).map(Action::Write);
        let action = match &clause.action {
            MergeAction::Nothing => Action::Nothing,
            MergeAction::Delete => Action::Delete,
            MergeAction::Update(items) => write(self.set(&scope.plain("UPDATE"), items)?)?,
            MergeAction::Insert { columns, values } => {
                write(self.inserted(&scope.plain("VALUES"), columns, values)?)?
            }
            MergeAction::Star => {
                let by_name = |place| Ok((place, self.namesake(source, place)?));
                write((0..self.columns.own().len()).map(by_name).collect::<Result<_>>()?)?
            }
        };
        Ok(When { case: clause.case, condition, action })
    }

    fn inserted(&self, scope: &Scope, columns: &[Vec<String>], values: &[ast::Expr]) -> Result<Assignments> {
        let names = columns.iter().map(|dotted| self.plain_name(dotted).cloned()).collect::<Result<Vec<_>>>()?;
        let places = self.places(&names)?;
        check_width(values.len(), &places, &names)?;
        places.into_iter().zip(values).map(|(place, value)| Ok((place, self.assigned(scope, value, place)?))).collect()
    }

    /// The source's column with the name of one of the target's.
    fn namesake(&self, source: &[Named], place: usize) -> Result<Expr> {
        let value = self.scope.inner(source, "MERGE").column(&[], &self.columns.all[place].name);
        self.assign(value.map_err(|error| error.about("the source of MERGE"))?, place)
    }

    /// A source row's ordering values: what some clause assigns from it alone, or else its columns of their names.
    /// Empty if it lacks one.
    fn source_ordering(&self, whens: &[When], source: &[Named], old: &[Named]) -> Result<Vec<Expr>> {
        let mut values = Vec::new();
        for place in self.ordering() {
            let mut found = None;
            for When { action, .. } in whens {
                let (Action::Write(row), None) = (action, &found) else { continue };
                let mut used = HashSet::new();
                add_references(&row[*place], &mut used)?;
                if !used.is_empty() && !old.iter().any(|named| used.contains(&named.column)) {
                    found = Some(row[*place].clone());
                }
            }
            let has_namesake = source.iter().any(|named| named.name == self.columns.all[*place].name);
            values.push(match found {
                Some(value) => value,
                None if has_namesake => self.namesake(source, *place)?,
                None => return Ok(Vec::new()),
            });
        }
        Ok(values)
    }

    /// Keeps the latest source row for each target row, and with ordering values, for each new key in a partition.
    fn collapse(
        &self,
        plan: LogicalPlan,
        whens: &[When],
        row_id: &Expr,
        source_row: &Expr,
        ordering: &[Expr],
    ) -> Result<LogicalPlan> {
        let typed = |value: &Expr, place: usize| Typed::new(value.clone(), self.columns.all[place].data_type.clone());
        let if_new = |value| case([(row_id.clone().is_null(), value)], None);
        let mut groups = vec![row_id.clone()];
        if ordering.is_empty() || self.columns.record_key.is_empty() {
            groups.push(if_new(source_row.clone()));
        } else {
            for when in whens {
                let (MergeCase::SourceOnly, Action::Write(row)) = (when.case, &when.action) else { continue };
                for place in self.columns.record_key.iter().chain(&self.columns.partitioned_by) {
                    groups.push(if_new(peer_key(typed(&row[*place], *place))?));
                }
            }
        }
        let ranks = ordering.iter().zip(self.ordering()).map(|(value, place)| sort_key(typed(value, *place)));
        let mut ranks = ranks.chain([Ok(source_row.clone())]).collect::<Result<Vec<_>>>()?;
        let (plan, _) = compute(self.scope.binder, plan, groups.iter_mut().chain(&mut ranks))?;
        let latest_first = ranks.into_iter().map(|rank| rank.sort(false, false)).collect();
        let (plan, number) = number_rows(self.scope.binder, plan, groups, latest_first)?;
        filter(plan, number.eq(lit(1i64)))
    }
}
