//! PostgreSQL's meaning for queries: a binder from the parser's tree to DataFusion's logical plan.
//!
//! DataFusion's own SQL planner is not used. It settles types after it has built the plan, by rules that are not
//! PostgreSQL's, and passes over clauses that it does not know. Here each expression gets its SQL type as it is bound,
//! every conversion is explicit, and whatever is not understood is refused.
//!
//!   query, select, from, join, ...   clauses to plan nodes, with names resolved in a `Scope`
//!   expr, coerce, compare            expressions to `Typed` values
//!   functions, cast, numeric         what they compute, as `Kernel`s wherever DataFusion's answer would differ
//!   guard, physical, precedence      what keeps DataFusion's optimizers and the parser from changing an answer

mod binder;
mod calendar;
mod cast;
pub(crate) mod change;
mod coerce;
mod column_name;
mod compare;
mod context;
mod errors;
mod expr;
mod from;
mod functions;
mod grouping;
mod guard;
mod inspect;
mod join;
mod kernel;
mod literal;
mod numeric;
mod per_row;
mod per_row_exec;
mod physical;
mod precedence;
mod query;
mod rows;
mod scope;
mod select;
mod set_operation;
mod size;
mod subquery;
#[cfg(test)]
mod tests;
mod type_names;
mod typed;
mod values_list;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;

pub use self::binder::{Binder, BoundQuery, HIDDEN_KEY, Relations};
pub use self::cast::cast_array;
pub use self::type_names::{Spelling, sql_type};

/// Adds what bound plans need. The state's scalar functions stay just those of the caller, which queries can call.
pub fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let own = builder.scalar_functions().take().unwrap_or_default();
    builder
        .with_default_features()
        .with_scalar_functions(own)
        .with_analyzer_rule(Arc::new(per_row::LiftPerRow))
        .with_physical_optimizer_rules(physical::rules())
        .with_query_planner(Arc::new(per_row_exec::Planner))
}

pub fn configure(options: &mut ConfigOptions) {
    // Type tags are field metadata, which the optimizer does not keep the same on both sides of this check.
    options.execution.skip_physical_aggregate_schema_check = true;
    // Dealing out batches would shuffle `VALUES` and series, whose order queries rely on. Scans have partitions anyway.
    options.optimizer.enable_round_robin_repartition = false;
    // It serves struct columns, which tables cannot have.
    options.optimizer.enable_leaf_expression_pushdown = false;
}
