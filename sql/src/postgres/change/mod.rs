//! Lowers `INSERT`, `UPDATE`, `DELETE` and `MERGE` to a query, and what to do with each of its rows.
//!
//!   query (joins, WHERE, subqueries) -> batches -> Clause: which rows -> Effect: delete this id, write this row
//!
//! All that needs only the row at hand stays out of the query, as a `Formula`. So the query reads just the columns
//! that some formula uses, and its plan can serve every run.

mod conflict;
mod insert;
mod lowering;
mod merge;
mod returning;
mod target;
mod update;

use std::sync::Arc;

use lakewire_catalog::{Column, TableColumns};

pub(crate) use self::conflict::{Arbiter, Conflicts, Duplicates, Probe};
pub(crate) use self::insert::BoundInsert;
use self::target::Target;
use super::Binder;
use super::query::check_uses;
use super::scope::Scope;
use crate::Result;
use crate::dialect::{ChangeVerb, Name, PartitionSpec, RowChange};
use crate::plan::{Formula, QueryPlan};

/// Where the batches for some formulas come from.
pub(crate) enum Input {
    /// The rows that the statement has in hand, as they are.
    Given,
    Query(Arc<QueryPlan>),
}

/// What happens for one row of an input. An update both deletes and writes.
pub(crate) struct Effect {
    pub deleted_id: Option<Formula>,
    /// A value for each of the table's own columns.
    pub written: Option<Vec<Formula>>,
    /// The columns that [`Returning::input`] is given.
    pub returned: Vec<Returned>,
}

pub(crate) enum Returned {
    Written(usize),
    Computed(Formula),
}

/// A row goes to the first clause that takes it.
pub(crate) struct Clause {
    pub takes: Option<Formula>,
    /// A row for which this is false is taken, but changes nothing.
    pub is_current: Option<Formula>,
    pub effect: Option<Effect>,
}

pub(crate) struct Returning {
    pub input: Input,
    pub values: Vec<Formula>,
    pub columns: Vec<Column>,
}

/// An `UPDATE`, `DELETE` or `MERGE`.
pub(crate) struct BoundClauses {
    pub command: &'static str,
    pub input: Input,
    pub clauses: Vec<Clause>,
    /// Whether to fail when a row is to be changed a second time, or to keep the first change.
    pub refuses_repeats: bool,
    pub returning: Option<Returning>,
}

pub(crate) enum BoundChange {
    Insert(Box<BoundInsert>),
    Clauses(BoundClauses),
}

impl BoundChange {
    pub fn returning(&self) -> Option<&Returning> {
        match self {
            Self::Insert(insert) => insert.returning.as_ref(),
            Self::Clauses(clauses) => clauses.returning.as_ref(),
        }
    }

    /// In the order that they run in.
    pub fn queries(&self) -> Vec<Arc<QueryPlan>> {
        let (first, arbiters) = match self {
            Self::Insert(insert) => (&insert.input, insert.conflicts.as_ref().map_or(&[][..], |all| &all.arbiters)),
            Self::Clauses(clauses) => (&clauses.input, &[][..]),
        };
        let probes = arbiters.iter().map(|arbiter| &arbiter.probe.input);
        let inputs = [first].into_iter().chain(probes).chain(self.returning().map(|returning| &returning.input));
        inputs.filter_map(|input| if let Input::Query(query) = input { Some(query.clone()) } else { None }).collect()
    }
}

impl Binder {
    /// `duplicates` is for an `INSERT INTO` without `ON CONFLICT`.
    pub(crate) fn change(
        &self,
        change: &RowChange,
        columns: &TableColumns,
        duplicates: Duplicates,
    ) -> Result<BoundChange> {
        let root = Scope::root(self, &[], "WITH");
        let ctes = change.with.as_ref().map_or(Ok(Vec::new()), |with| root.with(with))?;
        let scope = Scope { ctes: &ctes, ..root };
        let target = Target::new(scope, &change.table, change.alias.as_deref(), columns);
        let returning = &change.returning;
        let bound = match &change.verb {
            ChangeVerb::Insert(insert) => BoundChange::Insert(target.insert(insert, duplicates, returning)?.into()),
            ChangeVerb::Update { set, from, filter } => {
                BoundChange::Clauses(target.update_or_delete(Some(set), from, filter.as_ref(), returning)?)
            }
            ChangeVerb::Delete { using, filter } => {
                BoundChange::Clauses(target.update_or_delete(None, using, filter.as_ref(), returning)?)
            }
            ChangeVerb::Merge { source, on, clauses } => {
                BoundChange::Clauses(target.merge(source, on, clauses, returning)?)
            }
        };
        check_uses(&ctes).map(|()| bound)
    }

    /// The places of the named columns, and a whole row from given values for those.
    pub(crate) fn copied_row(
        &self,
        table: &Name,
        columns: &TableColumns,
        names: &[String],
    ) -> Result<(Vec<usize>, Vec<Formula>)> {
        Target::new(Scope::root(self, &[], "COPY"), table, None, columns).copied_row(names)
    }

    /// The place and the value of each partition column that is given one.
    pub(crate) fn partition_values(
        &self,
        table: &Name,
        columns: &TableColumns,
        partition: &PartitionSpec,
    ) -> Result<Vec<(usize, Formula)>> {
        let target = Target::new(Scope::root(self, &[], "PARTITION"), table, None, columns);
        target.constants(target.partition_values(partition)?)
    }
}
