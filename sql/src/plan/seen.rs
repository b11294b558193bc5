//! Shows a view a relation as it was when the view was made.

use datafusion::common::ScalarValue;
use datafusion::common::metadata::FieldMetadata;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use lakewire_catalog::{Binding, Column, Reading, SeenColumn};

use crate::Result;

/// `own` are the plan's first columns. The rest are hidden ones, which never change.
pub(super) fn as_seen(plan: LogicalPlan, own: &[Column], binding: &Binding) -> Result<LogicalPlan> {
    let is_same =
        |(seen, now): (&SeenColumn, &Column)| seen.column.name == now.name && seen.name_now.as_ref() == Some(&now.name);
    let is_unchanged = binding.columns.len() == own.len() && binding.columns.iter().zip(own).all(is_same);
    if is_unchanged || binding.reading == Reading::History {
        return Ok(plan);
    }
    let (mut columns, mut shown) = (plan.schema().columns(), Vec::new());
    let hidden = columns.split_off(own.len());
    for SeenColumn { column, name_now } in &binding.columns {
        let value = match name_now {
            // If another engine has dropped it, the view fails only if it names it.
            Some(name) => {
                own.iter().position(|now| now.name == *name).map(|place| Expr::Column(columns[place].clone()))
            }
            None => Some(null_of(column)?),
        };
        shown.extend(value.map(|value| value.alias(&column.name)));
    }
    Ok(LogicalPlanBuilder::from(plan)
        .project(shown.into_iter().chain(hidden.into_iter().map(Expr::Column)))?
        .build()?)
}

pub(crate) fn null_of(column: &Column) -> Result<Expr> {
    let field = column.field();
    let tags = Some(FieldMetadata::from(&field)).filter(|tags| !tags.is_empty());
    Ok(Expr::Literal(ScalarValue::try_from(field.data_type())?, tags))
}
