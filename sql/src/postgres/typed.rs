//! An expression together with its SQL type.

use arrow::array::ArrayRef;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator};
use lakewire_catalog::SqlType;

use super::type_names::base_name;
use crate::Result;

/// The expression's Arrow type is exactly that of `ty`. The type travels beside it, as Arrow's says too little.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Typed {
    pub expr: Expr,
    /// `None` for a quoted literal, NULL or a parameter, until its context gives it a type.
    pub ty: Option<SqlType>,
}

impl Typed {
    pub fn new(expr: Expr, ty: SqlType) -> Self {
        Self { expr, ty: Some(ty) }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, SqlType::Boolean)
    }

    pub fn constant(value: impl Into<ScalarValue>, ty: SqlType) -> Self {
        Self::new(Expr::Literal(value.into(), None), ty)
    }

    pub fn text(text: &str) -> Self {
        Self::constant(text, SqlType::Text)
    }

    pub fn untyped(text: Option<&str>) -> Self {
        Self { expr: Expr::Literal(text.map_or(ScalarValue::Null, ScalarValue::from), None), ty: None }
    }

    pub fn null(ty: &SqlType) -> Result<Self> {
        Ok(Self::constant(ScalarValue::try_from(ty.arrow())?, ty.clone()))
    }

    /// The only value of an array.
    pub fn from_array(array: &ArrayRef, ty: &SqlType) -> Result<Self> {
        Ok(Self::constant(ScalarValue::try_from_array(array, 0)?, ty.clone()))
    }

    pub fn literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn literal_text(&self) -> Option<&str> {
        self.literal()?.try_as_str()?
    }

    /// The type, which is text where nothing has said otherwise.
    pub fn sql_type(&self) -> &SqlType {
        self.ty.as_ref().unwrap_or(&SqlType::Text)
    }

    pub fn type_name(&self) -> String {
        self.ty.as_ref().map_or_else(|| "unknown".to_owned(), base_name)
    }
}

pub(super) fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub(super) fn binary(left: Expr, operator: Operator, right: Expr) -> Expr {
    Expr::BinaryExpr(BinaryExpr::new(Box::new(left), operator, Box::new(right)))
}

pub(super) fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
}

/// A `CASE` that computes only the branch it takes. DataFusion turns a plain boolean one into ANDs and ORs.
pub(super) fn lazy_case(
    branches: impl IntoIterator<Item = (Expr, Expr)>,
    otherwise: Option<Expr>,
    ty: SqlType,
) -> Typed {
    let mut choice = case(branches, otherwise);
    if let (Expr::Case(choice), SqlType::Boolean) = (&mut choice, &ty) {
        choice.expr = Some(Box::new(Expr::Literal(true.into(), None)));
    }
    Typed::new(choice, ty)
}

/// Joins conditions with AND or OR in a balanced tree, so that thousands of them need little stack.
pub(super) fn join_all(mut conditions: Vec<Expr>, operator: Operator) -> Expr {
    match conditions.len() {
        0 => Expr::Literal((operator == Operator::And).into(), None),
        1 => conditions.remove(0),
        count => {
            let right = conditions.split_off(count.div_ceil(2));
            binary(join_all(conditions, operator), operator, join_all(right, operator))
        }
    }
}
