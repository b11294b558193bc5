//! Runs the statements that change rows, as `postgres::change` has lowered them.

mod batches;
mod clauses;
mod copy;
mod explain;
mod insert;
pub(crate) mod options;
mod truncate;
mod upsert;
mod writer;

use lakewire_catalog::LockMode;

pub use copy::CopyIn;
pub(crate) use copy::PlannedCopy;

use self::clauses::Clauses;
use self::insert::Insert;
use self::options::WriteOptions;
use super::{Mutation, PlannedMutation};
use crate::Result;
use crate::dialect::{Change, ChangeVerb};
use crate::plan::Resolver;
use crate::postgres::Binder;
use crate::postgres::change::{BoundChange, Duplicates};

pub(crate) fn plan_change(change: &Change, resolver: &Resolver, binder: &Binder) -> Result<PlannedMutation> {
    let (change, explain) = match change {
        Change::Truncate { tables, partition } => return truncate::plan(tables, partition, resolver, binder),
        Change::Rows(change, explain) => (change, *explain),
    };
    let (table, state) = resolver.target(&change.table)?;
    let options = WriteOptions { settings: &resolver.environment.settings, columns: &state.columns };
    let overwrites = matches!(&change.verb, ChangeVerb::Insert(insert) if insert.overwrites);
    let duplicates = if overwrites { Duplicates::Keep } else { options.duplicates()? };
    let bound = binder.change(change, &state.columns, duplicates)?;
    let (columns, queries) = (bound.returning().map(|returning| returning.columns.clone()), bound.queries());
    let (command, mode, mutation): (_, _, Box<dyn Mutation>) = match bound {
        BoundChange::Clauses(bound) => {
            (bound.command, LockMode::Update, Box::new(Clauses { table: table.clone(), bound }))
        }
        BoundChange::Insert(bound) => {
            let mode = match bound.conflicts {
                _ if overwrites => LockMode::Exclusive,
                Some(_) => LockMode::Update,
                None => LockMode::Insert,
            };
            let overwrite = overwrites.then(|| options.overwrite()).transpose()?;
            ("INSERT", mode, Box::new(Insert { table: table.clone(), bound: *bound, overwrite }))
        }
    };
    let planned = PlannedMutation { mutation, locks: vec![(table.table, mode)], columns };
    Ok(match explain {
        Some(options) => explain::plan(format!("{command} on {}", table.name), queries, planned, options),
        None => planned,
    })
}
