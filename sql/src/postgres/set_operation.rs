//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::logical_expr::{Join, JoinConstraint, JoinType, LogicalPlan, Union};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use lakewire_catalog::{Column, SqlType};

use super::coerce::common_type;
use super::rows::{Rows, deduplicate, number_rows, one_row, peer_keys};
use super::scope::Scope;
use super::size::check_plan;
use crate::{Error, Result, SqlState};

impl Scope<'_> {
    /// Walks a chain of operations in a loop, as generated queries have hundreds.
    pub fn set_operations(&self, mut body: &SetExpr) -> Result<Rows> {
        let mut steps = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            steps.push((*op, keeps_duplicates(set_quantifier)?, right));
            body = left;
        }
        steps.reverse();
        let mut result = self.body(body)?;
        for run in steps.chunk_by(|a, b| a.0 == SetOperator::Union && (a.0, a.1) == (b.0, b.1)) {
            let mut operands = vec![result];
            for (.., operand) in run {
                operands.push(self.body(operand)?);
            }
            result = self.combine(run[0].0, run[0].1, operands)?;
            check_plan(&result.plan)?;
        }
        Ok(result)
    }

    /// Only a union has more than two operands.
    fn combine(&self, operator: SetOperator, all: bool, operands: Vec<Rows>) -> Result<Rows> {
        let construct = operator.to_string();
        let names: Vec<_> = operands[0].outputs.iter().map(|output| output.name.clone()).collect();
        operands.iter().try_for_each(|operand| check_width(&construct, names.len(), operand.outputs.len()))?;
        let types = (0..names.len())
            .map(|position| common_type(&construct, operands.iter().map(|operand| &operand.outputs[position].value)))
            .collect::<Result<Vec<_>>>()?;
        // Selects with no FROM are `VALUES` by another spelling, and are expected in the order written.
        let one_row = one_row()?;
        if all
            && operator == SetOperator::Union
            && !names.is_empty()
            && operands.iter().all(|operand| operand.plan == one_row)
        {
            let mut columns: Vec<_> =
                names.into_iter().zip(types).map(|(name, ty)| (Column::new(name, ty), Vec::new())).collect();
            for operand in operands {
                for ((column, cells), output) in columns.iter_mut().zip(operand.outputs) {
                    cells.push(self.binder.implicit(output.value, &column.data_type)?);
                }
            }
            return self.table_of(columns);
        }
        let plans = operands.into_iter().map(|operand| operand.project_as(self.binder, &types).map(Arc::new));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        let plan = match operator {
            SetOperator::Union => LogicalPlan::Union(Union::try_new(plans)?),
            SetOperator::Intersect => self.match_rows(&plans, &types, JoinType::LeftSemi, all)?,
            SetOperator::Except | SetOperator::Minus => self.match_rows(&plans, &types, JoinType::LeftAnti, all)?,
        };
        let plan = if all { plan } else { deduplicate(self.binder, plan, &types)? };
        Ok(Rows::of(plan, names.into_iter().zip(types)))
    }

    /// With `ALL`, the nth copy of a row matches only the nth copy on the other side.
    fn match_rows(
        &self,
        sides: &[Arc<LogicalPlan>],
        types: &[SqlType],
        kind: JoinType,
        all: bool,
    ) -> Result<LogicalPlan> {
        let side = |plan: &Arc<LogicalPlan>| -> Result<_> {
            let keys = peer_keys(plan, types)?;
            if !all {
                return Ok((plan.clone(), keys));
            }
            let (plan, number) = number_rows(self.binder, (**plan).clone(), keys.clone(), Vec::new())?;
            Ok((Arc::new(plan), [keys, vec![number]].concat()))
        };
        let ((left, left_keys), (right, right_keys)) = (side(&sides[0])?, side(&sides[1])?);
        let (keys, nulls) = (left_keys.into_iter().zip(right_keys).collect(), NullEquality::NullEqualsNull);
        Ok(LogicalPlan::Join(Join::try_new(left, right, keys, None, kind, JoinConstraint::On, nulls, false)?))
    }
}

pub(super) fn keeps_duplicates(quantifier: &SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::Distinct | SetQuantifier::None => Ok(false),
        by_name => Err(Error::unsupported(by_name)),
    }
}

pub(super) fn check_width(construct: &str, left: usize, right: usize) -> Result<()> {
    if left == right {
        return Ok(());
    }
    Err(SqlState::SYNTAX_ERROR.error(format!("each {construct} query must have the same number of columns")))
}
