//! What an `INSERT` does about keys that exist: `ON CONFLICT`, and Hudi's upserts.
//!
//! The proposed rows are computed first, so that each default is computed once. For each key that counts, they are then
//! joined to the table. They have the table's own columns, then their partition's path and their number.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast;
use lakewire_catalog::{IndexKind, SqlType};

use super::lowering::Lowering;
use super::returning::Need;
use super::target::Target;
use super::{Effect, Input};
use crate::dialect::{ConflictTarget, OnConflict};
use crate::plan::Formula;
use crate::postgres::compare::{peer_key, sort_key};
use crate::postgres::scope::{Named, identifier};
use crate::postgres::typed::join_all;
use crate::read::given_rows;
use crate::{Result, SqlState};

const PARTITION_PATH: &str = "_hoodie_partition_path";

/// What Hudi does with a row whose record key its partition has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Duplicates {
    Keep,
    Drop,
    Fail,
    Upsert,
}

pub(crate) struct Conflicts {
    pub arbiters: Vec<Arbiter>,
    /// For the proposed rows that meet no other.
    pub insert: Effect,
    /// `None` for `ON CONFLICT`. To Hudi, a key counts within its partition, and NULL is a value like another.
    pub hudi: Option<Duplicates>,
    /// Of a proposed row.
    pub ordering: Vec<Formula>,
}

/// A key by which rows conflict.
pub(crate) struct Arbiter {
    /// Of a proposed row. The values are equal where their bytes are.
    pub key: Vec<Formula>,
    pub probe: Probe,
    /// For Hudi's keys with NULL in them, which no index can look up.
    pub null_safe_probe: Option<Probe>,
}

/// Gives a row for each stored one that a proposed row meets.
pub(crate) struct Probe {
    pub input: Input,
    /// Of the proposed row.
    pub number: Formula,
    pub condition: Option<Formula>,
    pub update: Option<Effect>,
}

/// The scan of the proposed rows.
struct Proposed {
    plan: LogicalPlan,
    own: Vec<Named>,
    partition_path: Named,
    number: Named,
}

impl Proposed {
    fn row(&self) -> Vec<Expr> {
        self.own.iter().map(|named| named.value().expr).collect()
    }
}

/// When to update a stored row, and to what.
type Update = (Option<Expr>, Vec<Expr>);

impl Target<'_> {
    /// `None` if no row can conflict.
    pub fn on_conflict(&self, clause: &OnConflict, needs: &[Need]) -> Result<Option<Conflicts>> {
        let proposed = self.proposed()?;
        let update = |old: &[Named]| {
            let Some(items) = &clause.set else { return Ok(None) };
            let names = [old, &proposed.own].concat();
            let row = self.row(self.set(&self.scope.inner(&names, "UPDATE"), items)?, Some(old))?;
            let scope = self.scope.inner(&names, "WHERE");
            Ok(Some((clause.filter.as_ref().map(|filter| scope.boolean(filter, "WHERE")).transpose()?, row)))
        };
        let (mut lowering, mut arbiters) = (Lowering::of_given(self.scope.binder, proposed.plan.clone()), Vec::new());
        for places in self.arbiter_keys(&clause.target)? {
            let pairs: Vec<_> = places.iter().map(|place| (&proposed.own[*place], Operator::Eq, *place)).collect();
            let probe = self.probe(&proposed, &pairs, update, needs)?;
            arbiters.push(Arbiter { key: key(&mut lowering, &pairs)?, probe, null_safe_probe: None });
        }
        let insert = self.effect(&mut lowering, None, Some(proposed.row()), needs)?;
        Ok((!arbiters.is_empty()).then_some(Conflicts { arbiters, insert, hudi: None, ordering: Vec::new() }))
    }

    /// `None` if there is nothing to look for. Generated keys never repeat.
    pub fn by_record_key(&self, duplicates: Duplicates, needs: &[Need]) -> Result<Option<Conflicts>> {
        let record_key = &self.columns.record_key;
        if duplicates == Duplicates::Keep || record_key.is_empty() {
            return Ok(None);
        }
        let proposed = self.proposed()?;
        let ordering = || self.ordering().iter().map(|place| proposed.own[*place].value());
        let update = |old: &[Named]| match duplicates {
            Duplicates::Upsert => {
                Ok(Some((self.is_current(ordering().map(|value| value.expr).collect(), old)?, proposed.row())))
            }
            _ => Ok(None),
        };
        let stored_path = self.columns.all.iter().position(|column| column.name == PARTITION_PATH);
        let partition = (stored_path.filter(|_| !self.columns.partitioned_by.is_empty()))
            .map(|place| (&proposed.partition_path, Operator::Eq, place));
        let pairs = |operator| -> Vec<_> {
            record_key.iter().map(|place| (&proposed.own[*place], operator, *place)).chain(partition).collect()
        };
        let may_hold_null = record_key.len() > 1 && record_key.iter().any(|place| self.columns.all[*place].nullable);
        let probe = |operator| self.probe(&proposed, &pairs(operator), update, needs);
        let mut lowering = Lowering::of_given(self.scope.binder, proposed.plan.clone());
        let arbiter = Arbiter {
            key: key(&mut lowering, &pairs(Operator::Eq))?,
            probe: probe(Operator::Eq)?,
            null_safe_probe: may_hold_null.then(|| probe(Operator::IsNotDistinctFrom)).transpose()?,
        };
        Ok(Some(Conflicts {
            arbiters: vec![arbiter],
            insert: self.effect(&mut lowering, None, Some(proposed.row()), needs)?,
            hudi: Some(duplicates),
            ordering: lowering.formulas(ordering().map(sort_key).collect::<Result<Vec<_>>>()?)?,
        }))
    }

    fn proposed(&self) -> Result<Proposed> {
        let binder = self.scope.binder;
        let own = self.columns.own().iter().map(|column| column.data_type.field(&column.name));
        let added = [SqlType::Text.field(PARTITION_PATH), SqlType::BigInt.field("_hoodie_number")];
        let plan = given_rows(&binder.fresh_qualifier("excluded"), own.chain(added).collect())?;
        let mut own = Named::all(plan.schema())?;
        own.iter_mut().for_each(|named| named.relation = Some("excluded".into()));
        let mut last = || own.pop().expect("two were added");
        let (number, partition_path) = (last(), last());
        Ok(Proposed { plan, own, partition_path, number })
    }

    /// The places of each key's columns. Hudi's record key serves where no unique key does.
    fn arbiter_keys(&self, target: &ConflictTarget) -> Result<Vec<Vec<usize>>> {
        let definition = &self.columns.definition;
        let places = |index| definition.places_in(index);
        let mut unique = definition.indexes().iter().filter(|index| index.kind != IndexKind::Plain).peekable();
        let record_key = Some(self.columns.record_key.clone()).filter(|key| !key.is_empty());
        match target {
            ConflictTarget::Any if unique.peek().is_none() => Ok(record_key.into_iter().collect()),
            ConflictTarget::Any => Ok(unique.map(places).collect()),
            ConflictTarget::Constraint(name) => {
                let found = unique.find(|index| index.kind.is_constraint() && index.name == *name);
                let fault = || format!("constraint \"{name}\" for table \"{}\" does not exist", self.table.table());
                Ok(vec![places(found.ok_or_else(|| SqlState::UNDEFINED_OBJECT.error(fault()))?)])
            }
            ConflictTarget::Columns { columns, predicate } => {
                let stored = self.scan()?.columns;
                let scope = self.scope.inner(&stored, "index expressions");
                scope.exprs(columns)?;
                // It could only choose among partial indexes, and a whole one serves any.
                predicate.as_ref().map(|predicate| scope.boolean(predicate, "WHERE")).transpose()?;
                let place = |column: &ast::Expr| match column {
                    ast::Expr::Identifier(name) => self.place(&identifier(name)).ok(),
                    _ => None,
                };
                let named: Vec<_> = columns.iter().map(place).collect();
                let is_named = |key: &Vec<usize>| {
                    key.iter().all(|place| named.contains(&Some(*place)))
                        && named.iter().all(|place| place.is_some_and(|place| key.contains(&place)))
                };
                let fault = "there is no unique or exclusion constraint matching the ON CONFLICT specification";
                let found = unique.map(places).chain(record_key).find(is_named);
                Ok(vec![found.ok_or_else(|| SqlState::INVALID_COLUMN_REFERENCE.error(fault))?])
            }
        }
    }

    fn probe(
        &self,
        proposed: &Proposed,
        pairs: &[Pair],
        update: impl Fn(&[Named]) -> Result<Option<Update>>,
        needs: &[Need],
    ) -> Result<Probe> {
        let (binder, stored) = (self.scope.binder, self.scan()?);
        let compare =
            |(new, operator, place): &Pair| binder.compare(new.value(), *operator, stored.columns[*place].value());
        let on = join_all(pairs.iter().map(compare).collect::<Result<_>>()?, Operator::And);
        let joined = LogicalPlanBuilder::from(proposed.plan.clone()).join_on(stored.plan, JoinType::Inner, [on])?;
        let mut lowering = Lowering::new(binder, joined.build()?);
        let number = lowering.formula(proposed.number.value().expr)?;
        let (condition, row) = update(&stored.columns)?.unzip();
        let condition = lowering.optional(condition.flatten())?;
        let update = row.map(|row| self.effect(&mut lowering, Some(&stored.columns), Some(row), needs)).transpose()?;
        Ok(Probe { input: lowering.finish()?, number, condition, update })
    }
}

/// A proposed row's column, and how it compares with the stored column at a place.
type Pair<'a> = (&'a Named, Operator, usize);

fn key(lowering: &mut Lowering, pairs: &[Pair]) -> Result<Vec<Formula>> {
    pairs.iter().map(|(named, ..)| lowering.formula(peer_key(named.value())?)).collect()
}
