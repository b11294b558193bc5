//! ALTER TABLE. However many actions it has, it reads the rows at most once.
//!
//! Other engines match columns by name. So adding a plain column or dropping one changes only the schema, while a new
//! name, a new type, a default for the old rows or a dropped name's return replaces every file.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast;

use super::alteration::Alteration;
use super::columns::{one_row, place_of, value_for};
use super::{HeldTable, indexes, no_relation, skip, views};
use crate::dialect::{AlterAction, AlterTable};
use crate::plan::{QueryPlan, check_distinct};
use crate::write::Work;
use crate::{Result, SqlState};

pub(super) async fn run(work: &mut Work<'_>, alter: &AlterTable) -> Result<()> {
    let Some(mut held) = HeldTable::find(work, &alter.name)? else {
        return skip(work, alter.if_exists, no_relation(&alter.name));
    };
    for action in &alter.actions {
        if let AlterAction::DropPartition(values) = action {
            drop_partition(work, &held, values).await?;
            held.refresh(work)?;
        }
    }
    let mut alteration = Alteration::new(&held)?;
    alter.actions.iter().try_for_each(|action| alteration.apply(work, action))?;
    if alteration.definition == *held.definition() && !alteration.rewrites {
        return Ok(());
    }
    let working_views = views::follow(work, &held, &alteration)?;
    let Alteration { old_rows, mut definition, origins, rewrites, .. } = alteration;

    // Without a rewrite only the columns that become NOT NULL are read.
    let old = held.state.columns.clone();
    let is_read = |place: &usize| {
        rewrites
            || !definition.column(*place).nullable && origins[*place].old_place.is_none_or(|was| old.all[was].nullable)
    };
    let read: Vec<usize> = (0..origins.len()).filter(is_read).collect();
    let values = read.iter().map(|place| origins[*place].value.clone());
    // Begun here, it reads the table as it was.
    let rows = if read.is_empty() { None } else { Some(work.rows(&select(work, old_rows, values)?)) };
    if rewrites {
        definition.forget_dropped_names();
    }
    held.redefine(work, definition)?;
    views::check_working(work, &working_views)?;

    let mut sink = rewrites.then(|| work.sink(&held.table)).transpose()?;
    sink.iter_mut().for_each(|sink| sink.replace_all());
    if let Some(mut rows) = rows {
        while let Some(batch) = rows.next().await? {
            let mut columns = read.iter().map(|place| &held.state.columns.all[*place]).zip(batch.columns());
            if let Some((column, _)) = columns.find(|(column, values)| !column.nullable && values.null_count() > 0) {
                let fault =
                    format!("column \"{}\" of relation \"{}\" contains null values", column.name, held.name.name);
                return Err(SqlState::NOT_NULL_VIOLATION.error(fault));
            }
            sink.iter_mut().try_for_each(|sink| sink.insert(batch.columns()))?;
        }
    }
    if let Some(sink) = sink {
        // This checks the keys, and the commit indexes the new files.
        return work.stage(sink);
    }
    let mut added = held.definition().indexes().iter().filter(|index| old.indexes.iter().all(|was| was.id != index.id));
    added.try_for_each(|index| indexes::build(work, &held, index))
}

fn select(work: &Work, input: LogicalPlan, values: impl Iterator<Item = Expr>) -> Result<Arc<QueryPlan>> {
    let named = values.enumerate().map(|(place, value)| value.alias(format!("#{place}")));
    Ok(QueryPlan::new(LogicalPlanBuilder::from(input).project(named)?.build()?, &work.environment.state))
}

async fn drop_partition(work: &mut Work<'_>, held: &HeldTable, written: &[(String, ast::Expr)]) -> Result<()> {
    check_distinct(written.iter().map(|(column, _)| column))?;
    let (mut places, mut values) = (Vec::new(), Vec::new());
    for (column, value) in written {
        let place = place_of(held.definition(), column, &held.name.name)?;
        work.resolver().binder(&[]).check_partition_value(value, held.definition().column(place))?;
        values.push(value_for(&work.resolver(), value, &one_row()?, "PARTITION", held.definition().column(place))?);
        places.push(place);
    }
    let row = work.rows(&select(work, one_row()?, values.into_iter())?).next().await?.expect("it selects from one row");
    let mut sink = work.sink(&held.table)?;
    sink.replace_partitions(&Vec::from_iter(places.into_iter().zip(row.columns().iter().cloned())))?;
    work.stage(sink)
}
