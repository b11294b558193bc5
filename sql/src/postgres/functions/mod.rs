//! Functions and operators.
//!
//! Only what is listed in this folder can be called, besides the functions that the session registers. Many of
//! DataFusion's functions share a name with PostgreSQL's and differ, so each is checked and named here, or unused.

mod aggregate;
mod array;
mod call;
mod datetime;
mod encoding;
mod fields;
mod general;
mod lists;
mod math;
mod operator;
mod ordered_set;
mod pattern;
mod quantified;
mod recompute;
mod series;
mod text;
mod to_char;
mod totals;
mod transcendental;
mod window;

use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use lakewire_catalog::SqlType;

pub(super) use self::array::{array_of_values, only_element, ordinals, subscript};
use self::call::Call;
pub(super) use self::general::coalesce;
pub(super) use self::lists::compact;
pub(super) use self::operator::no_operator;
pub(super) use self::quantified::{compare_arrays, quantified};
use super::errors::refuse;
use super::scope::{Scope, identifier, name_parts};
use super::typed::Typed;
use crate::{Error, Result, SqlState};

/// Functions that PostgreSQL or pgvector has and we lack, or lack for some arguments. `_` at the end stands for more.
const LACKING: &str = "json_ jsonb_ pg_ txid_ has_ lo_ xml_ ts_ to_json to_jsonb row_to_json array_to_json row \
    to_tsvector to_tsquery plainto_tsquery websearch_to_tsquery to_char to_date to_timestamp to_number to_regclass \
    to_regtype format_type quote_ident convert convert_to convert_from normalize nextval currval setval lastval \
    set_config setseed random_normal uuidv7 array_fill array_dims array_positions array_replace array_sort \
    array_shuffle array_sample trim_array generate_subscripts regexp_matches regexp_instr regexp_substr \
    make_timestamptz isfinite timeofday current_time percentile_cont percentile_disc range_agg scale min_scale \
    trim_scale factorial get_bit set_bit set_byte sind cosd tand asind acosd atand atan2d erf erfc l1_distance \
    l2_distance l2_normalize cosine_distance inner_product vector_norm subvector binary_quantize col_description \
    obj_description";

impl Scope<'_> {
    pub(super) fn function(&self, function: &ast::Function) -> Result<Typed> {
        let name = function_name(&function.name)?;
        refuse(&[
            (function.parameters != FunctionArguments::None, "a second argument list"),
            (function.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
        ])?;
        let list = match &function.args {
            FunctionArguments::Subquery(query) if name == "array" => return self.array_subquery(query),
            FunctionArguments::Subquery(query) => return self.scalar(&name, vec![self.scalar_subquery(query)?]),
            FunctionArguments::None => return self.scalar(&name, Vec::new()),
            FunctionArguments::List(list) => list,
        };
        if function.over.is_some() || aggregate::is_aggregate(&name) {
            return self.aggregate_or_window(&name, function, list);
        }
        if window::is_window_function(&name) {
            refuse(&[(!function.within_group.is_empty(), "WITHIN GROUP on this function")])?;
            return Err(SqlState::WRONG_OBJECT_TYPE.error(format!("window function {name} requires an OVER clause")));
        }
        let arguments = match name.as_str() {
            "make_interval" => self.by_name(&list.args, &datetime::INTERVAL_FIELDS)?,
            _ => self.exprs(positional(&list.args)?)?,
        };
        let value = self.scalar(&name, arguments)?;
        if list.duplicate_treatment.is_some()
            || !list.clauses.is_empty()
            || function.filter.is_some()
            || !function.within_group.is_empty()
        {
            return Err(SqlState::WRONG_OBJECT_TYPE.error(format!("{name} is not an aggregate function")));
        }
        Ok(value)
    }

    /// Puts arguments that may be named in the order of `names`. Those left out are zero.
    fn by_name(&self, arguments: &[FunctionArg], names: &[&str]) -> Result<Vec<Typed>> {
        let mut values = vec![None; names.len()];
        for (position, argument) in arguments.iter().enumerate() {
            let (position, value) = match argument {
                FunctionArg::Unnamed(value) => (Some(position), value),
                FunctionArg::Named { name, arg, .. } => {
                    (names.iter().position(|known| *known == identifier(name)), arg)
                }
                FunctionArg::ExprNamed { arg, .. } => (None, arg),
            };
            let (Some(slot @ None), FunctionArgExpr::Expr(value)) = (position.and_then(|at| values.get_mut(at)), value)
            else {
                return Err(SqlState::UNDEFINED_FUNCTION.error(format!("unknown or repeated argument {argument}")));
            };
            *slot = Some(self.expr(value)?);
        }
        Ok(values.into_iter().map(|value| value.unwrap_or_else(|| Typed::constant(0, SqlType::Integer))).collect())
    }

    /// Calls a function that is neither an aggregate nor a window function.
    pub(super) fn scalar(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let call = &mut Call::new(self.binder, name, arguments);
        if let Some(array) = array::set_returning(call)? {
            let Some(sets) = self.sets else {
                let message = format!("set-returning functions are not allowed in {}", self.clause);
                return Err(SqlState::FEATURE_NOT_SUPPORTED.error(message));
            };
            let element = lists::element_type(array.sql_type()).clone();
            return Ok(Typed::new(sets.add(self.binder, name, array.expr), element));
        }
        for family in
            [general::bind, math::bind, text::bind, pattern::bind, datetime::bind, array::bind, general::registered]
        {
            if let Some(value) = family(call)? {
                return Ok(value);
            }
        }
        Err(no_function(call))
    }
}

fn no_function(call: &Call) -> Error {
    let types: Vec<_> = call.arguments.iter().map(Typed::type_name).collect();
    let signature = format!("function {}({})", call.name(), types.join(", "));
    let covers = |lacking: &str| lacking == call.name() || lacking.ends_with('_') && call.name().starts_with(lacking);
    if LACKING.split_whitespace().any(covers) {
        return Error::unsupported(signature);
    }
    SqlState::UNDEFINED_FUNCTION
        .error(format!("{signature} does not exist"))
        .with_hint("No function matches the given name and argument types. You might need to add explicit type casts.")
}

pub(super) fn function_name(name: &ast::ObjectName) -> Result<String> {
    let mut parts = name_parts(name)?;
    if parts.len() == 2 && matches!(parts[0].as_str(), "pg_catalog" | "public") {
        parts.remove(0);
    }
    Ok(parts.join("."))
}

/// Functions that are called without parentheses, and that the parser takes for columns.
pub(super) fn is_keyword_function(word: &str) -> bool {
    ["current_schema", "current_role", "current_catalog", "current_user", "session_user"]
        .iter()
        .any(|keyword| keyword.eq_ignore_ascii_case(word))
}

pub(super) fn like_operator(test: &ast::Expr) -> &'static str {
    if matches!(test, ast::Expr::ILike { .. }) { "~~*" } else { "~~" }
}

pub(super) fn positional(arguments: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let plain = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(Error::unsupported(format_args!("the argument {other}"))),
    });
    plain.collect()
}
