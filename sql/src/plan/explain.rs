//! `EXPLAIN`: the tree of plan nodes and, after `ANALYZE`, what each read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use futures::TryStreamExt;

use super::{Execution, QueryPlan};
use crate::Result;
use crate::read::ReadNode;

pub(crate) async fn explain(
    query: Arc<QueryPlan>,
    context: Arc<TaskContext>,
    analyze: bool,
    summary: bool,
) -> Result<Vec<String>> {
    let start = Instant::now();
    let plan = query.physical(&Execution::of(&context)).await?;
    let planned = start.elapsed();
    if analyze {
        let mut batches = QueryPlan::run(plan.clone(), context)?;
        while batches.try_next().await?.is_some() {}
    }
    let mut times = vec![("Planning", planned)];
    times.extend(analyze.then(|| ("Execution", start.elapsed() - planned)));

    let mut lines = Vec::new();
    describe(&*plan, 0, analyze, &mut lines);
    if summary {
        lines.extend(times.iter().map(|(step, time)| time_line(step, *time)));
    }
    Ok(lines)
}

pub(crate) fn time_line(step: &str, time: Duration) -> String {
    format!("{step} Time: {:.3} ms", time.as_secs_f64() * 1e3)
}

pub(crate) fn describe(node: &dyn ExecutionPlan, depth: usize, analyze: bool, lines: &mut Vec<String>) {
    let indent = "  ".repeat(depth);
    let rows = node.metrics().and_then(|metrics| metrics.output_rows()).filter(|_| analyze);
    let rows = rows.map_or_else(String::new, |rows| format!(" (rows={rows})"));
    lines.push(format!("{indent}{}{rows}", displayable(node).one_line().to_string().trim_end()));
    let mut children: Vec<_> = node.children().into_iter().cloned().collect();
    if let Some(read) = node.downcast_ref::<ReadNode>().filter(|_| analyze) {
        lines.extend(read.report().into_iter().map(|line| format!("{indent}  {line}")));
        children.extend(read.inner_plans());
    }
    children.iter().for_each(|child| describe(&**child, depth + 1, analyze, lines));
}
