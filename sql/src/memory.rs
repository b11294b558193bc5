//! Keeps sorts, joins and aggregates within their share of the memory, by spilling where they can.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, ident};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::prelude::SessionConfig;

/// Each partition of a query sorts and groups on its own, and needs room for a merge.
const PARTITION_BYTES: usize = 16 << 20;
/// Below this, batches are a quarter of the usual size.
const SMALL_POOL_BYTES: usize = 128 << 20;
/// A merge would otherwise take all the memory that is free, and leave none to those of other partitions.
const MERGED_FILES: usize = 8;
/// A top-k cannot spill, so a larger one is a sort.
const MAX_TOP_ROWS: usize = 10_000;

/// The start of a state whose queries share `bytes`.
pub(crate) fn state_within(bytes: usize, mut config: SessionConfig) -> Result<SessionStateBuilder> {
    if bytes < SMALL_POOL_BYTES {
        let rows = config.batch_size() / 4;
        config = config.with_batch_size(rows);
    }
    let options = &mut config.options_mut().execution;
    options.target_partitions = options.target_partitions.min(bytes / PARTITION_BYTES).max(1);
    options.sort_spill_reservation_bytes =
        options.sort_spill_reservation_bytes.min(bytes / 16 / options.target_partitions);
    let pool = Pool { all: GreedyMemoryPool::new(bytes), spilling: FairSpillPool::new(bytes / 2) };
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).with_max_spill_merge_fan_in(MERGED_FILES);
    Ok(SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?)
        .with_optimizer_rule(Arc::new(CountGroups))
        .with_physical_optimizer_rule(Arc::new(SortLargeTops)))
}

/// What can spill shares only half. Spilling itself takes memory, and a sort that had it all would fail just then.
#[derive(Debug)]
struct Pool {
    all: GreedyMemoryPool,
    spilling: FairSpillPool,
}

impl Pool {
    fn share(&self, reservation: &MemoryReservation) -> Option<&FairSpillPool> {
        reservation.consumer().can_spill().then_some(&self.spilling)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.all.fmt(f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "queries"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spilling.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spilling.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.all.grow(reservation, bytes);
        if let Some(share) = self.share(reservation) {
            share.grow(reservation, bytes);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.all.shrink(reservation, bytes);
        if let Some(share) = self.share(reservation) {
            share.shrink(reservation, bytes);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.all.try_grow(reservation, bytes)?;
        let shared = self.share(reservation).map_or(Ok(()), |share| share.try_grow(reservation, bytes));
        shared.inspect_err(|_| self.all.shrink(reservation, bytes))
    }

    fn reserved(&self) -> usize {
        self.all.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.all.memory_limit()
    }
}

#[derive(Debug)]
struct SortLargeTops;

impl PhysicalOptimizerRule for SortLargeTops {
    fn name(&self) -> &str {
        "sort_large_tops"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let change = |node: Arc<dyn ExecutionPlan>| {
            Ok(match node.downcast_ref::<SortExec>().map(|sort| (sort, sort.fetch())) {
                Some((sort, Some(rows))) if rows > MAX_TOP_ROWS => {
                    Transformed::yes(Arc::new(LocalLimitExec::new(Arc::new(sort.with_fetch(None)), rows)) as _)
                }
                _ => Transformed::no(node),
            })
        };
        Ok(plan.transform_up(change)?.data)
    }
}

/// Makes a lone `count(DISTINCT x)` a count of groups, which can spill where its set of values cannot.
#[derive(Debug)]
struct CountGroups;

impl OptimizerRule for CountGroups {
    fn name(&self) -> &str {
        "count_groups"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Aggregate(Aggregate { input, group_expr: keys, aggr_expr, .. }) = &plan
            && let [Expr::Alias(call)] = aggr_expr.as_slice()
            && let Expr::AggregateFunction(AggregateFunction { func, params }) = &*call.expr
            && let AggregateFunctionParams { args, distinct: true, filter: None, .. } = params
            && let ("count", [value]) = (func.name(), args.as_slice())
            && value.any_column_refs()
            && !keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
        {
            let name = format!("{}#value", call.name);
            let with_value = keys.iter().cloned().chain([value.clone().alias(&name)]).collect();
            let values = Aggregate::try_new(input.clone(), with_value, Vec::new())?;
            let keys = values.schema.columns().into_iter().take(keys.len()).map(Expr::Column).collect();
            let count = func.call(vec![ident(name)]).alias(&call.name);
            let counts = Aggregate::try_new(Arc::new(LogicalPlan::Aggregate(values)), keys, vec![count])?;
            return Ok(Transformed::yes(LogicalPlan::Aggregate(counts)));
        }
        Ok(Transformed::no(plan))
    }
}
