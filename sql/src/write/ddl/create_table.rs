//! CREATE TABLE: from columns, from a query, or over a Hudi table that exists.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Query, visit_expressions};
use lakewire_catalog::{Column, Definition, IndexKind, RelationName, SqlType};

use super::columns::{set_default, typed};
use super::excuse;
use super::keys::add_keys;
use crate::dialect::{CreateTable, WrittenColumn};
use crate::plan::{NamedTable, QueryPlan, Resolver, renamed};
use crate::postgres::{Binder, Spelling, cast_array, sql_type};
use crate::write::properties::table_request;
use crate::write::{Done, Work};
use crate::{Result, SqlState};

pub(super) fn create(work: &mut Work, create: &CreateTable) -> Result<()> {
    let columns: Vec<_> =
        create.columns.iter().map(|column| typed(column, create.using_hudi)).collect::<Result<_>>()?;
    let says_only_where = create.properties.is_empty() && create.partitioned_by.is_empty() && create.keys.is_empty();
    let attached = create.location.as_ref().filter(|_| columns.is_empty() && says_only_where);
    if columns.is_empty() && attached.is_none() {
        let fault = "a table needs columns, AS SELECT, or only the LOCATION of a table to attach";
        return Err(SqlState::INVALID_TABLE_DEFINITION.error(fault));
    }
    let Some(name) = free_name(work, create)? else { return Ok(()) };
    match attached {
        Some(location) => Ok(work.transaction.attach_table(&name, location)?),
        None => new_table(work, create, name, renamed(columns, &[])?).map(drop),
    }
}

/// `None` if IF NOT EXISTS applies.
fn free_name(work: &mut Work, create: &CreateTable) -> Result<Option<RelationName>> {
    if create.location.is_some() {
        work.environment.check_may_name_paths()?;
    }
    let name = work.resolver().new_name(&create.name)?;
    let is_free = work.catalog().names.check_free(&name);
    Ok(excuse(work, create.if_not_exists, is_free)?.map(|()| name))
}

fn new_table(
    work: &mut Work,
    create: &CreateTable,
    name: RelationName,
    mut columns: Vec<Column>,
) -> Result<NamedTable> {
    // Before the definition is made, so that Hudi's schema says so too.
    for key in create.keys.iter().filter(|key| key.kind == IndexKind::PrimaryKey) {
        columns.iter_mut().for_each(|column| column.nullable &= !key.columns.contains(&column.name));
    }
    let mut definition = Definition::new(&columns, create.using_hudi)?;
    for (place, written) in create.columns.iter().enumerate() {
        set_default(&work.resolver(), &mut definition, place, written.default.as_deref())?;
    }
    add_keys(work, &name, &mut definition, &create.keys)?;
    let table = work.transaction.create_table(&name, &table_request(create, definition)?)?;
    Ok(NamedTable { name: name.name, table })
}

/// The query of CREATE TABLE AS.
pub(super) struct Source {
    query: Arc<QueryPlan>,
    columns: Vec<Column>,
    /// The places of the numbers whose scale nobody declared. Keeping it would round the rows of later inserts.
    computed: Vec<usize>,
}

impl Source {
    pub fn plan(query: &Query, names: &[WrittenColumn], resolver: &Resolver, binder: &Binder) -> Result<Self> {
        let bound = binder.query(query.clone())?;
        let columns = renamed(bound.columns, &Vec::from_iter(names.iter().map(|column| column.name.clone())))?;
        let (declared, (most_digits, most_scale)) =
            (declared_types(query, &bound.plan)?, SqlType::UNCONSTRAINED_NUMERIC);
        let is_computed = |place: &usize| {
            let data_type = &columns[*place].data_type;
            let SqlType::Numeric(Some((digits, scale))) = *data_type else { return false };
            digits == most_digits && scale <= most_scale && !declared.contains(data_type)
        };
        let computed = (0..columns.len()).filter(is_computed).collect();
        Ok(Self { query: QueryPlan::new(bound.plan, &resolver.environment.state), columns, computed })
    }

    pub async fn store(&self, work: &mut Work<'_>, create: &CreateTable) -> Result<Done> {
        let Some(name) = free_name(work, create)? else { return Ok(Done::tag("CREATE TABLE AS")) };
        let (before, mut unconstrained) = (work.transaction.savepoint(), self.computed.clone());
        loop {
            match self.load(work, create, name.clone(), &unconstrained).await? {
                Loaded::Rows(count) => return Ok(Done::tag(format!("SELECT {count}"))),
                Loaded::TooLarge(column) => unconstrained.retain(|place| *place != column),
            }
            work.transaction.roll_back_to(&before);
            work.refresh()?;
        }
    }

    async fn load(
        &self,
        work: &mut Work<'_>,
        create: &CreateTable,
        name: RelationName,
        unconstrained: &[usize],
    ) -> Result<Loaded> {
        let (mut columns, numeric) = (self.columns.clone(), SqlType::Numeric(None));
        unconstrained.iter().for_each(|place| columns[*place].data_type = numeric.clone());
        let (table, mut rows) = (new_table(work, create, name, columns)?, work.rows(&self.query));
        work.refresh()?;
        let (mut sink, mut count, utc) = (work.loading_sink(&table)?, 0, lakewire_table::UTC.parse()?);
        while let Some(batch) = rows.next().await? {
            let mut values = batch.columns().to_vec();
            for &place in unconstrained {
                match cast_array(&values[place], &self.columns[place].data_type, &numeric, utc) {
                    Err(error) if error.state == SqlState::NUMERIC_VALUE_OUT_OF_RANGE => {
                        return Ok(Loaded::TooLarge(place));
                    }
                    converted => values[place] = converted?,
                }
            }
            sink.insert(&values)?;
            count += batch.num_rows();
        }
        work.stage(sink).map(|()| Loaded::Rows(count))
    }
}

enum Loaded {
    Rows(usize),
    /// The column at this place has a number that `numeric` cannot hold, and must keep its scale.
    TooLarge(usize),
}

/// Those that a query casts to, and those of its tables' columns.
fn declared_types(query: &Query, plan: &LogicalPlan) -> Result<Vec<SqlType>> {
    let mut types = Vec::new();
    let _ = visit_expressions(query, |expr| {
        if let ast::Expr::Cast { data_type, .. } = expr {
            types.extend(sql_type(data_type, Spelling::Postgres).ok());
        }
        ControlFlow::<()>::Continue(())
    });
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            types.extend(scan.projected_schema.fields().iter().filter_map(|field| SqlType::from_field(field)));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(types)
}
