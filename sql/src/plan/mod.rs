//! Plans are made once and run many times. A plan holds no snapshot, parameter or clock: each [`Execution`] brings
//! its own.

mod execution;
mod explain;
mod formula;
mod interrupt;
mod query;
mod resolver;
mod seen;
mod statement;

pub(crate) use execution::Execution;
pub(crate) use explain::{describe, explain, time_line};
pub(crate) use formula::Formula;
pub(crate) use query::{PlanLog, QueryPlan, has_subquery};
pub(crate) use resolver::{Detached, NamedTable, Resolver};
pub(crate) use seen::null_of;
pub(crate) use statement::{Action, Plan, PlanKey, check_distinct, renamed};
