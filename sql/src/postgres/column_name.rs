//! The name that PostgreSQL gives a result column with no alias.

use datafusion::sql::sqlparser::ast::{self, AccessExpr, Expr, SelectItem, SetExpr, TrimWhereField};

use super::scope::identifier;
use super::type_names::{Spelling, catalog_name, sql_type};

pub(super) fn column_name(expr: &Expr) -> String {
    firm_name(expr).or_else(|| fallback_name(expr)).unwrap_or_else(|| "?column?".to_owned())
}

/// A name that shows through casts and `CASE`.
fn firm_name(expr: &Expr) -> Option<String> {
    let keyword = match expr {
        Expr::Identifier(name) => return Some(identifier(name)),
        Expr::CompoundIdentifier(parts) => return parts.last().map(identifier),
        Expr::Function(function) => return function.name.0.last()?.as_ident().map(identifier),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => {
            return firm_name(inner);
        }
        Expr::Case { else_result, .. } => return firm_name(else_result.as_ref()?),
        Expr::Subquery(query) => return first_column(&query.body),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|step| match step {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            return firm_name(field.unwrap_or(root));
        }
        Expr::Array(_) => "array",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::Ceil { .. } => "ceil",
        Expr::Exists { negated: false, .. } => "exists",
        Expr::Extract { .. } => "extract",
        Expr::Floor { .. } => "floor",
        Expr::Overlay { .. } => "overlay",
        Expr::Position { .. } => "position",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Trim { trim_where, .. } => trim_function(trim_where),
        _ => return None,
    };
    Some(keyword.to_owned())
}

fn fallback_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Nested(inner) | Expr::CompoundFieldAccess { root: inner, .. } => fallback_name(inner),
        Expr::Cast { data_type, .. } | Expr::TypedString(ast::TypedString { data_type, .. }) => {
            sql_type(data_type, Spelling::Postgres).ok().as_ref().map(catalog_name)
        }
        Expr::Interval(_) => Some("interval".to_owned()),
        Expr::Case { .. } => Some("case".to_owned()),
        _ => None,
    }
}

fn first_column(body: &SetExpr) -> Option<String> {
    match body {
        SetExpr::Select(select) => match select.projection.first()? {
            SelectItem::UnnamedExpr(expr) => Some(column_name(expr)),
            SelectItem::ExprWithAlias { alias, .. } => Some(identifier(alias)),
            _ => None,
        },
        SetExpr::Query(query) => first_column(&query.body),
        SetExpr::SetOperation { left, .. } => first_column(left),
        _ => Some("column1".to_owned()),
    }
}

pub(super) fn trim_function(side: &Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}
