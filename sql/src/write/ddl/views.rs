//! CREATE VIEW, and what ALTER TABLE does to the views on a table.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use lakewire_catalog::{Reading, Relation, RelationKind, RelationName, View};

use super::alteration::Alteration;
use super::{HeldTable, excuse};
use crate::dialect::{CreateView, parse_query};
use crate::plan::renamed;
use crate::read::TableRead;
use crate::write::Work;
use crate::{Error, Result, SqlState};

pub(super) fn create(work: &mut Work, create: &CreateView) -> Result<()> {
    let (resolver, (query, lifted_vectors)) = (work.resolver(), parse_query(&create.sql)?);
    let binder = resolver.nested(lifted_vectors)?.binder(&[]);
    let columns = renamed(binder.query(query)?.columns, &create.column_names)?;
    if !binder.parameter_types()?.is_empty() {
        return Err(SqlState::UNDEFINED_PARAMETER.error("a view cannot have parameters"));
    }
    let (name, search_path, or_replace) =
        (resolver.new_name(&create.name)?, work.environment.search_path.clone(), create.or_replace);
    let view = View { sql: create.sql.clone(), columns, bindings: resolver.bindings()?, search_path };
    let created = work.transaction.change_names(move |names| names.create_view(&name, view.clone(), or_replace));
    excuse(work, create.if_not_exists, created).map(drop)
}

/// Has the table's views follow its renamed columns, and let go of the dropped and retyped ones that they do not use.
/// One that uses such a column is dropped by CASCADE, or else fails the statement. Returns those that work so far.
pub(super) fn follow(work: &mut Work, held: &HeldTable, alteration: &Alteration) -> Result<Vec<RelationName>> {
    let (resolver, old) = (work.resolver(), held.state.columns.own());
    let new = |old_place| {
        let place = alteration.origins.iter().position(|origin| origin.old_place == Some(old_place))?;
        Some(alteration.definition.column(place))
    };
    let (mut renames, mut lost) = (Vec::new(), Vec::new());
    for (place, old) in old.iter().enumerate() {
        match new(place).filter(|new| new.data_type == old.data_type) {
            Some(new) if new.name == old.name => {}
            Some(new) => renames.push((old.name.clone(), new.name.clone())),
            None => lost.push(place),
        }
    }

    let (mut working, mut dropped, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
    for (name, relation) in resolver.catalog.names.relations() {
        let Relation::View(view) = relation else { continue };
        let bindings = || view.bindings.values().filter(|binding| binding.relation == held.name);
        let Some(reading) = bindings().map(|binding| binding.reading).max() else { continue };
        // One that another engine's change has broken is no reason to refuse this one.
        let Ok(plan) = resolver.plan_view(&name, view) else { continue };
        if reading == Reading::History
            && let Some((column, _)) = renames.first()
        {
            return Err(Error::unsupported(format!("renaming column \"{column}\", whose past view {name} reads,")));
        }
        let read = if reading == Reading::Plain && !lost.is_empty() { places_read(plan, held)? } else { None };
        let is_used = |place: &usize| match &read {
            Some(read) => read.contains(place),
            None => reading == Reading::History || bindings().any(|binding| binding.sees(&old[*place].name)),
        };
        let used: Vec<usize> = lost.iter().copied().filter(is_used).collect();
        match used.first() {
            None => working.push(name),
            Some(_) if used.iter().any(|place| alteration.cascading.contains(place)) => dropped.push(name),
            Some(place) => obstacles.push((name, *place)),
        }
    }
    let dropped = resolver.catalog.names.with_dependents(dropped.into_iter().collect());
    if let Some((view, place)) = obstacles.into_iter().find(|(view, _)| !dropped.contains(view)) {
        let (column, table) = (&old[place].name, &held.name.name);
        return Err(match new(place) {
            Some(_) => SqlState::FEATURE_NOT_SUPPORTED
                .error(format!("cannot alter type of column {column} because view {view} depends on it")),
            None => SqlState::DEPENDENT_OBJECTS_STILL_EXIST
                .error(format!("cannot drop column {column} of table {table} because view {view} depends on it"))
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."),
        });
    }
    working.retain(|view| !dropped.contains(view));
    work.notices.extend(dropped.iter().map(|view| format!("drop cascades to view {view}")));

    if !renames.is_empty() || !lost.is_empty() {
        let (table, dropped, unaffected) = (held.name.clone(), Vec::from_iter(dropped), working.clone());
        let lost: Vec<String> = lost.into_iter().map(|place| old[place].name.clone()).collect();
        work.transaction.change_names(move |names| {
            names.drop_relations(&dropped, RelationKind::View, true)?;
            names.follow_columns(&table, &renames, &lost, &unaffected);
            Ok(())
        })?;
    }
    Ok(working)
}

/// For after the change. A view of a table's past cannot be shielded from a new column.
pub(super) fn check_working(work: &Work, views: &[RelationName]) -> Result<()> {
    let resolver = work.resolver();
    views.iter().try_for_each(|name| match resolver.catalog.names.relation(name) {
        Some(Relation::View(view)) if let Err(cause) = resolver.plan_view(name, view) => {
            let fault = format!("cannot alter the table because it would break view {name}");
            Err(SqlState::DEPENDENT_OBJECTS_STILL_EXIST.error(fault).with_hint(cause.message))
        }
        _ => Ok(()),
    })
}

/// The table's columns that a plan's rows depend on. `None` if the plan does not show it.
fn places_read(plan: LogicalPlan, held: &HeldTable) -> Result<Option<BTreeSet<usize>>> {
    let (mut plans, mut places, mut is_seen, mut is_opaque) = (vec![plan], BTreeSet::new(), false, false);
    while let Some(plan) = plans.pop() {
        let Ok(pruned) = OptimizeProjections::new().rewrite(plan, &OptimizerContext::new()) else { return Ok(None) };
        pruned.data.apply(|node| {
            is_opaque |= matches!(node, LogicalPlan::Extension(_));
            if let LogicalPlan::TableScan(scan) = node
                && let Some(read) = source_as_provider(&scan.source)?.downcast_ref::<TableRead>()
                && read.table.table.is(&held.table.table)
            {
                is_seen = true;
                places.extend(scan.projection.clone().unwrap_or_else(|| (0..read.columns.all.len()).collect()));
            }
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    plans.extend(subquery_of(part)?);
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
    }
    Ok((is_seen && !is_opaque).then_some(places))
}

/// With just the columns that the expression looks at.
fn subquery_of(expr: &Expr) -> datafusion::error::Result<Option<LogicalPlan>> {
    Ok(match expr {
        Expr::Exists(exists) => {
            Some(LogicalPlanBuilder::from(exists.subquery.subquery.clone()).project([lit(true)])?.build()?)
        }
        Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::ScalarSubquery(subquery) => Some(LogicalPlan::clone(&subquery.subquery)),
        _ => None,
    })
}
