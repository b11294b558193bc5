//! Scalar expressions. Each is typed from its operands upwards, as PostgreSQL does it.

use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, Subscript};
use lakewire_catalog::SqlType;

use super::coerce::Coercion;
use super::column_name::trim_function;
use super::compare::comparison;
use super::errors::too_complex;
use super::functions::{is_keyword_function, like_operator, subscript};
use super::guard::join_guarded;
use super::inspect::check_repeatable;
use super::literal::{number, signed_number};
use super::precedence::regroup;
use super::scope::{Scope, identifier};
use super::size::check_copyable;
use super::type_names::{Spelling, sql_type};
use super::typed::{Typed, join_all, lazy_case};
use crate::{Error, Result, SqlState};

/// The parser limits nesting, but not chains such as `a + b + ...`, which each later step walks by recursion.
const MAX_CHAIN: usize = 256;
/// Other chains, such as one of casts, are also bound by recursion. Each level counts as so many operators.
const LEVEL: usize = 4;
const MAX_DEPTH: usize = 128 * LEVEL;

impl Scope<'_> {
    pub fn expr(&self, expr: &ast::Expr) -> Result<Typed> {
        if self.depth >= MAX_DEPTH {
            return Err(too_complex());
        }
        Scope { depth: self.depth + LEVEL, ..*self }.term(expr)
    }

    fn term(&self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        match expr {
            _ if let Some(regrouped) = regroup(expr) => self.expr(&regrouped),
            Nested(inner) => self.expr(inner),
            Value(literal) => self.literal(&literal.value),
            Identifier(word) if word.quote_style.is_none() && is_keyword_function(&word.value) => {
                self.scalar(&identifier(word), Vec::new())
            }
            Identifier(name) => self.column(&[], &identifier(name)),
            CompoundIdentifier(parts) => self.qualified_column(parts.iter()),
            CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            BinaryOp { op: BinaryOperator::And, .. } => self.logic(expr, Operator::And, false).map(Typed::boolean),
            BinaryOp { op: BinaryOperator::Or, .. } => self.logic(expr, Operator::Or, false).map(Typed::boolean),
            BinaryOp { .. } => self.operators(expr),
            UnaryOp { op: ast::UnaryOperator::Not, expr } => Ok(Typed::boolean(!self.boolean(expr, "NOT")?)),
            UnaryOp { op, expr: operand } => match signed_number(expr) {
                Some(text) => number(&text),
                None => self.binder.operator(&op.to_string(), vec![self.expr(operand)?]),
            },
            Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, array: false, format: None } => {
                let ty = sql_type(data_type, Spelling::Postgres)?;
                self.binder.cast_keeping_scale(self.expr_for(expr, &ty, Coercion::Explicit)?, &ty, Coercion::Explicit)
            }
            TypedString(ast::TypedString { data_type, value, .. }) => {
                let ty = sql_type(data_type, Spelling::Postgres)?;
                self.binder.cast_keeping_scale(self.literal(&value.value)?, &ty, Coercion::Explicit)
            }
            Interval(interval) => self.interval(interval),
            Array(array) => self.array(&array.elem),
            Function(function) => self.function(function),
            Subquery(query) => self.scalar_subquery(query),
            Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            _ => self.keyword_call(expr),
        }
    }

    pub fn exprs<'e>(&self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// Functions with a syntax of their own.
    fn keyword_call(&self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr::*;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        let call = |name, arguments: &[Option<&ast::Expr>]| {
            self.scalar(name, self.exprs(arguments.iter().copied().flatten())?)
        };
        match expr {
            AtTimeZone { timestamp, time_zone } => call("timezone", &[Some(time_zone), Some(timestamp)]),
            Ceil { expr, field } if *field == PLAIN => call("ceil", &[Some(expr)]),
            Floor { expr, field } if *field == PLAIN => call("floor", &[Some(expr)]),
            Extract { field, expr, .. } => {
                self.scalar("extract", vec![Typed::text(field.to_string().trim_matches('\'')), self.expr(expr)?])
            }
            Position { expr, r#in } => call("strpos", &[Some(r#in), Some(expr)]),
            Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                call("overlay", &[Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()])
            }
            Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let one = ast::Expr::value(ast::Value::Number("1".to_owned(), false));
                let from = substring_from.as_deref().or(substring_for.as_ref().map(|_| &one));
                call(if *shorthand { "substr" } else { "substring" }, &[Some(expr), from, substring_for.as_deref()])
            }
            Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.scalar(trim_function(trim_where), self.exprs([&**expr].into_iter().chain(characters))?)
            }
            _ => self.test(expr, false).map(Typed::boolean),
        }
    }

    /// The condition of a filter, for which NULL is as good as false.
    pub fn condition(&self, expr: &ast::Expr) -> Result<Expr> {
        self.filtering(expr, self.clause)
    }

    fn filtering(&self, expr: &ast::Expr, construct: &str) -> Result<Expr> {
        use ast::Expr::*;
        match expr {
            _ if let Some(regrouped) = regroup(expr) => self.filtering(&regrouped, construct),
            Nested(inner) => self.filtering(inner, construct),
            BinaryOp { op: BinaryOperator::And, .. } => self.logic(expr, Operator::And, true),
            Exists { .. } | InSubquery { .. } | AnyOp { .. } | AllOp { .. } => self.test(expr, true),
            _ => self.boolean(expr, construct),
        }
    }

    pub fn boolean(&self, expr: &ast::Expr, construct: &str) -> Result<Expr> {
        match self.expr(expr)? {
            value @ Typed { ty: None | Some(SqlType::Boolean), .. } => {
                Ok(self.binder.implicit(value, &SqlType::Boolean)?.expr)
            }
            other => Err(SqlState::DATATYPE_MISMATCH
                .error(format!("argument of {construct} must be type boolean, not type {}", other.type_name()))),
        }
    }

    /// A chain of ANDs or of ORs.
    fn logic(&self, mut expr: &ast::Expr, operator: Operator, filtering: bool) -> Result<Expr> {
        let (written, name) =
            if operator == Operator::And { (BinaryOperator::And, "AND") } else { (BinaryOperator::Or, "OR") };
        let mut operands = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = expr
            && *op == written
        {
            operands.push(&**right);
            expr = left;
        }
        operands.push(expr);
        let bind = |operand| if filtering { self.filtering(operand, name) } else { self.boolean(operand, name) };
        let conditions = operands.into_iter().rev().map(bind).collect::<Result<_>>()?;
        Ok(join_guarded(conditions, operator))
    }

    /// A chain of other binary operators.
    fn operators(&self, mut expr: &ast::Expr) -> Result<Typed> {
        let mut steps = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = expr
            && !matches!(op, BinaryOperator::And | BinaryOperator::Or)
        {
            if steps.is_empty()
                && let Some(operator) = comparison(op)
            {
                return self.compare(left, operator, right).map(Typed::boolean);
            } else if comparison(op).is_some() || (1..MAX_CHAIN).contains(&steps.len()) && regroup(expr).is_some() {
                break;
            }
            steps.push((op, right));
            expr = left;
        }
        if steps.len() > MAX_CHAIN {
            return Err(too_complex());
        }
        let below = Scope { depth: self.depth + steps.len(), ..*self };
        steps.into_iter().rev().try_fold(below.expr(expr)?, |left, (op, right)| {
            let right = below.expr(right)?;
            let symbol = match op {
                BinaryOperator::PGCustomBinaryOperator(path) => path.join(".").replace("pg_catalog.", ""),
                _ => op.to_string(),
            };
            self.binder.operator(&symbol, vec![left, right])
        })
    }

    /// The forms that give a boolean.
    fn test(&self, expr: &ast::Expr, filtering: bool) -> Result<Expr> {
        use ast::Expr::*;
        let negate = |test: Expr, negated: &bool| if *negated { !test } else { test };
        Ok(match expr {
            IsNull(operand) => self.null_test(operand, Expr::is_null)?,
            IsNotNull(operand) => self.null_test(operand, Expr::is_not_null)?,
            IsTrue(operand) => self.boolean(operand, "IS TRUE")?.is_true(),
            IsNotTrue(operand) => self.boolean(operand, "IS NOT TRUE")?.is_not_true(),
            IsFalse(operand) => self.boolean(operand, "IS FALSE")?.is_false(),
            IsNotFalse(operand) => self.boolean(operand, "IS NOT FALSE")?.is_not_false(),
            IsUnknown(operand) => self.boolean(operand, "IS UNKNOWN")?.is_null(),
            IsNotUnknown(operand) => self.boolean(operand, "IS NOT UNKNOWN")?.is_not_null(),
            IsDistinctFrom(left, right) => self.compare(left, Operator::IsDistinctFrom, right)?,
            IsNotDistinctFrom(left, right) => self.compare(left, Operator::IsNotDistinctFrom, right)?,
            Between { expr, negated, low, high } => {
                let from = self.compare(expr, Operator::GtEq, low)?;
                check_copyable(&from)?;
                negate(from.and(self.compare(expr, Operator::LtEq, high)?), negated)
            }
            InList { expr, list, negated } => self.in_list(expr, list, *negated)?,
            Exists { subquery, negated } => self.exists(subquery, *negated, filtering)?,
            InSubquery { expr, subquery, negated } => {
                let operator = if *negated { Operator::NotEq } else { Operator::Eq };
                self.quantified_subquery(expr, operator, *negated, subquery, filtering)?
            }
            AnyOp { left, compare_op, right, .. } | AllOp { left, compare_op, right } => {
                let unsupported = || Error::unsupported(format_args!("the operator {compare_op} with ANY or ALL"));
                let (operator, all) = (comparison(compare_op).ok_or_else(unsupported)?, matches!(expr, AllOp { .. }));
                match &**right {
                    Subquery(query) => self.quantified_subquery(left, operator, all, query, filtering)?,
                    array => self.binder.compare_elements(self.expr(left)?, operator, all, self.expr(array)?)?,
                }
            }
            Like { any: true, .. } | ILike { any: true, .. } => return Err(Error::unsupported("LIKE ANY")),
            Like { negated, expr: text, pattern, escape_char, .. }
            | ILike { negated, expr: text, pattern, escape_char, .. }
            | SimilarTo { negated, expr: text, pattern, escape_char } => {
                let mut pattern = vec![self.expr(pattern)?];
                pattern.extend(escape_char.as_ref().map(|escape| self.literal(&escape.value)).transpose()?);
                let (symbol, pattern) = match expr {
                    SimilarTo { .. } => ("~", self.scalar("similar_to_escape", pattern)?),
                    _ if escape_char.is_some() => (like_operator(expr), self.scalar("like_escape", pattern)?),
                    _ => (like_operator(expr), pattern.remove(0)),
                };
                negate(self.binder.operator(symbol, vec![self.expr(text)?, pattern])?.expr, negated)
            }
            Collate { .. } => return Err(Error::unsupported("COLLATE")),
            Tuple(_) => return Err(Error::unsupported("a row as a value")),
            other => return Err(Error::unsupported(format_args!("\"{other}\""))),
        })
    }

    fn null_test(&self, operand: &ast::Expr, test: fn(Expr) -> Expr) -> Result<Expr> {
        let fields = if let ast::Expr::Tuple(fields) = operand { fields } else { std::slice::from_ref(operand) };
        let tests = self.exprs(fields)?.into_iter().map(|field| test(self.binder.any_type(field)));
        Ok(join_all(tests.collect(), Operator::And))
    }

    fn case(
        &self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let scope = Scope { clause: "CASE", sets: None, ..*self };
        let operand = operand.map(|operand| self.binder.settle(scope.expr(operand)?)).transpose()?;
        if let (Some(operand), [_, _, ..]) = (&operand, branches) {
            check_repeatable(&operand.expr, "CASE")?;
        }
        let conditions = branches.iter().map(|branch| match &operand {
            Some(operand) => self.binder.compare(operand.clone(), Operator::Eq, scope.expr(&branch.condition)?),
            None => scope.boolean(&branch.condition, "CASE/WHEN"),
        });
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        let results = scope.exprs(otherwise.into_iter().chain(branches.iter().map(|branch| &branch.result)))?;
        let (results, ty) = self.binder.unify("CASE", results)?;
        let mut results = results.into_iter().map(|result| result.expr);
        let otherwise = otherwise.and_then(|_| results.next());
        Ok(lazy_case(conditions.into_iter().zip(results), otherwise, ty))
    }

    fn qualified_column<'i>(&self, parts: impl Iterator<Item = &'i ast::Ident>) -> Result<Typed> {
        let mut qualifier: Vec<_> = parts.map(identifier).collect();
        let name = qualifier.pop().unwrap_or_default();
        self.column(&qualifier, &name)
    }

    /// `t.tags[1]` or `tags[2:3]`.
    fn access(&self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let unsupported = || Error::unsupported("a field selection or a second subscript");
        let Some((AccessExpr::Subscript(brackets), path)) = chain.split_last() else { return Err(unsupported()) };
        let array = match root {
            _ if path.is_empty() => self.expr(root)?,
            ast::Expr::Identifier(first) => {
                let parts = path.iter().map(|step| match step {
                    AccessExpr::Dot(ast::Expr::Identifier(part)) => Ok(part),
                    _ => Err(unsupported()),
                });
                self.qualified_column([first].into_iter().chain(parts.collect::<Result<Vec<_>>>()?))?
            }
            _ => return Err(unsupported()),
        };
        let position = |expr: Option<&ast::Expr>, default: i32| match expr {
            Some(expr) => self.binder.cast(self.expr(expr)?, &SqlType::Integer, Coercion::Assignment, None),
            None => Ok(Typed::constant(default, SqlType::Integer)),
        };
        let bounds = match brackets {
            Subscript::Index { index } => vec![position(Some(index), 1)?],
            Subscript::Slice { lower_bound, upper_bound, stride: None } => {
                vec![position(lower_bound.as_ref(), 1)?, position(upper_bound.as_ref(), i32::MAX)?]
            }
            Subscript::Slice { .. } => return Err(Error::unsupported("a slice with a stride")),
        };
        subscript(array, bounds)
    }
}
