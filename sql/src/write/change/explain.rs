//! `EXPLAIN` of a change: the plans of its queries. With `ANALYZE` the change is made, as in PostgreSQL.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use lakewire_catalog::{Column, SqlType};

use crate::Result;
use crate::dialect::ExplainOptions;
use crate::plan::{PlanLog, QueryPlan, describe, time_line};
use crate::session::text_rows;
use crate::write::{Done, Mutation, PlannedMutation, Work};

struct Explain {
    title: String,
    queries: Vec<Arc<QueryPlan>>,
    mutation: Box<dyn Mutation>,
    options: ExplainOptions,
}

pub(super) fn plan(
    title: String,
    queries: Vec<Arc<QueryPlan>>,
    change: PlannedMutation,
    options: ExplainOptions,
) -> PlannedMutation {
    PlannedMutation {
        mutation: Box::new(Explain { title, queries, mutation: change.mutation, options }),
        locks: if options.analyze { change.locks } else { Vec::new() },
        columns: Some(vec![Column::new("QUERY PLAN", SqlType::Text)]),
    }
}

#[async_trait]
impl Mutation for Explain {
    async fn run(&self, work: &mut Work<'_>) -> Result<Done> {
        let ExplainOptions { analyze, summary } = self.options;
        let (start, log, mut lines) = (Instant::now(), PlanLog::default(), vec![self.title.clone()]);
        if analyze {
            work.plan_log = Some(log.clone());
            let tag = self.mutation.run(work).await?.tag;
            lines[0] += &format!(" (rows={})", tag.rsplit(' ').next().unwrap_or_default());
        } else {
            for query in &self.queries {
                let plan = query.physical(work.execution()).await?;
                log.lock().push(plan);
            }
        }
        let time = time_line(if analyze { "Execution" } else { "Planning" }, start.elapsed());
        log.lock().iter().for_each(|plan| describe(&**plan, 1, analyze, &mut lines));
        lines.extend(summary.then_some(time));
        Ok(Done { tag: "EXPLAIN".into(), rows: vec![text_rows(lines)?] })
    }
}
