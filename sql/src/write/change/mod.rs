//! Runs the statements that change rows, as `postgres::change` has lowered them.

mod batches;
mod clauses;
mod copy;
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
use crate::postgres::change::{BoundChange, Duplicates, Returning};

pub(crate) fn plan_change(change: &Change, resolver: &Resolver, binder: &Binder) -> Result<PlannedMutation> {
    let change = match change {
        Change::Truncate { tables, partition } => return truncate::plan(tables, partition, resolver, binder),
        Change::Rows(change) => change,
    };
    let (table, state) = resolver.target(&change.table)?;
    let options = WriteOptions { settings: &resolver.environment.settings, columns: &state.columns };
    let overwrites = matches!(&change.verb, ChangeVerb::Insert(insert) if insert.overwrites);
    let duplicates = if overwrites { Duplicates::Keep } else { options.duplicates()? };
    let locked = table.table.clone();
    let planned =
        |mutation: Box<dyn Mutation>, mode, columns| PlannedMutation { mutation, locks: vec![(locked, mode)], columns };
    let columns = |returning: &Option<Returning>| returning.as_ref().map(|returning| returning.columns.clone());
    Ok(match binder.change(change, &state.columns, duplicates)? {
        BoundChange::Clauses(bound) => {
            let columns = columns(&bound.returning);
            planned(Box::new(Clauses { table, bound }), LockMode::Update, columns)
        }
        BoundChange::Insert(bound) => {
            let (columns, overwrite) =
                (columns(&bound.returning), overwrites.then(|| options.overwrite()).transpose()?);
            let mode = match bound.conflicts {
                _ if overwrites => LockMode::Exclusive,
                Some(_) => LockMode::Update,
                None => LockMode::Insert,
            };
            planned(Box::new(Insert { table, bound: *bound, overwrite }), mode, columns)
        }
    })
}
