//! `UPDATE` and `DELETE`: one clause, for every row that passes `WHERE`.

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, SelectItem, TableWithJoins};

use super::lowering::Lowering;
use super::returning::Others;
use super::target::Target;
use super::{BoundClauses, Clause};
use crate::Result;
use crate::dialect::SetItem;
use crate::postgres::rows::filter;
use crate::postgres::scope::Source;

impl Target<'_> {
    /// Deletes if there is no `set`.
    pub fn update_or_delete(
        &self,
        set: Option<&[SetItem]>,
        from: &[TableWithJoins],
        condition: Option<&ast::Expr>,
        returning: &[SelectItem],
    ) -> Result<BoundClauses> {
        let mut source = self.scan()?;
        if !from.is_empty() {
            source = self.scope.join(source, self.scope.from(from)?, None, JoinType::Inner, &JoinConstraint::None)?;
        }
        let Source { mut plan, columns, .. } = source;
        let (old, others) = columns.split_at(self.columns.all.len());
        if let Some(condition) = condition {
            plan = filter(plan, self.scope.inner(&columns, "WHERE").condition(condition)?)?;
        }
        let new = set.map(|items| self.row(self.set(&self.scope.inner(&columns, "UPDATE"), items)?, Some(old)));
        let new = new.transpose()?;
        let (returning, needs) = self.returning(returning, Others::From(others))?;
        let mut lowering = Lowering::new(self.scope.binder, plan);
        let effect = Some(self.effect(&mut lowering, Some(old), new, &needs)?);
        Ok(BoundClauses {
            command: if set.is_some() { "UPDATE" } else { "DELETE" },
            input: lowering.finish()?,
            clauses: vec![Clause { takes: None, is_current: None, effect }],
            refuses_repeats: false,
            returning,
        })
    }
}
