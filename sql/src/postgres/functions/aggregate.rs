//! Aggregates, each put together from DataFusion's.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, SortExpr, WindowFunctionDefinition, cast, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArgumentClause};
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::lists::{NULLS_LAST, sort_elements};
use super::ordered_set::{self, is_ordered_set};
use super::recompute::Recompute;
use super::{no_function, positional, window};
use crate::postgres::coerce::{is_integer, is_number, is_text};
use crate::postgres::compare::{check_equality, peer_key};
use crate::postgres::errors::refuse;
use crate::postgres::scope::{Lifted, Scope};
use crate::postgres::select::sorted;
use crate::postgres::type_names::array_of;
use crate::postgres::typed::{Typed, case};
use crate::{Error, Result, SqlState};

const SPREADS: [&str; 6] = ["stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop"];
const OF_PAIRS: &str = "corr covar_pop covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope \
    regr_sxx regr_sxy regr_syy";
const OTHERS: &str = "any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or count every grouping max min \
    string_agg sum";

pub(super) fn is_aggregate(name: &str) -> bool {
    OF_PAIRS.split_whitespace().chain(OTHERS.split_whitespace()).chain(SPREADS).any(|known| known == name)
        || is_ordered_set(name)
}

/// Everything about a call but its function and arguments.
pub(super) struct Clauses<'a> {
    pub scope: &'a Scope<'a>,
    lifted: &'a Lifted,
    pub distinct: bool,
    filter: Option<Expr>,
    order_by: Vec<SortExpr>,
    over: Option<WindowFunctionParams>,
}

impl Scope<'_> {
    pub(super) fn aggregate_or_window(
        &self,
        name: &str,
        function: &ast::Function,
        list: &ast::FunctionArgumentList,
    ) -> Result<Typed> {
        let (lifted, inside, state, kind) = match function.over {
            Some(_) => {
                let inside = Scope { aggregates: self.aggregates, ..self.plain("window function calls") };
                (self.windows, inside, SqlState::WINDOWING_ERROR, "window")
            }
            None => (self.aggregates, self.plain("aggregate function calls"), SqlState::GROUPING_ERROR, "aggregate"),
        };
        let arguments = match list.args.as_slice() {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" => vec![Typed::constant(1i64, BigInt)],
            arguments => inside.exprs(positional(arguments)?)?,
        };
        let outer = function.over.is_none()
            && arguments.iter().any(|argument| argument.expr.contains_outer())
            && !arguments.iter().any(|argument| argument.expr.any_column_refs());
        refuse(&[(outer, "an aggregate of an outer query's columns inside a subquery")])?;
        let lifted =
            lifted.ok_or_else(|| state.error(format!("{kind} functions are not allowed in {}", self.clause)))?;

        let mut order_by = Vec::new();
        for clause in &list.clauses {
            let FunctionArgumentClause::OrderBy(keys) = clause else { return Err(Error::unsupported(clause)) };
            order_by = keys
                .iter()
                .map(|key| sorted(self.binder.settle(inside.expr(&key.expr)?)?, key))
                .collect::<Result<_>>()?;
        }
        let distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        if distinct {
            arguments.iter().try_for_each(|argument| check_equality(argument.sql_type()))?;
            if !order_by.iter().all(|key| arguments.iter().any(|argument| argument.expr == key.expr)) {
                let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return Err(SqlState::INVALID_COLUMN_REFERENCE.error(message));
            }
        }
        refuse(&[
            (function.over.is_some() && distinct, "DISTINCT in a window function"),
            (function.over.is_some() && !order_by.is_empty(), "ORDER BY among the arguments of a window function"),
            (!is_ordered_set(name) && !function.within_group.is_empty(), "WITHIN GROUP on this function"),
        ])?;
        let filter = function.filter.as_ref().map(|filter| inside.boolean(filter, "FILTER")).transpose()?;
        let over = function.over.as_ref().map(|over| inside.window(over)).transpose()?;
        let mut clauses = Clauses { scope: self, lifted, distinct, filter, order_by, over };
        let call = &mut Call::new(self.binder, name, arguments);
        let value = match is_aggregate(name) {
            true if is_ordered_set(name) => {
                let ([key], None, false) = (function.within_group.as_slice(), &function.over, distinct) else {
                    let message = format!("{name} needs WITHIN GROUP with one key, and neither OVER nor DISTINCT");
                    return Err(SqlState::WRONG_OBJECT_TYPE.error(message));
                };
                let value = self.binder.settle(inside.expr(&key.expr)?)?;
                refuse(&[(value.ty == Some(Interval), "an interval in WITHIN GROUP")])?;
                let SortExpr { asc, nulls_first, .. } = sorted(value.clone(), key)?;
                let order = SortOptions { descending: !asc, nulls_first };
                call.arguments.insert(0, sort_elements(clauses.collect_present(value)?, order));
                ordered_set::bind(call)?
            }
            true => clauses.aggregate(call)?,
            false if clauses.filter.is_some() => {
                return Err(Error::unsupported("FILTER on a window function that is not an aggregate"));
            }
            false => window::bind(call, &clauses)?,
        };
        value.ok_or_else(|| no_function(call))
    }
}

impl Clauses<'_> {
    fn aggregate(mut self, call: &mut Call) -> Result<Option<Typed>> {
        let name = call.name();
        let ty = call.arguments.first().map_or(Text, |argument| argument.sql_type().clone());
        let single = call.fits(std::slice::from_ref(&ty));
        if !matches!(name, "array_agg" | "string_agg") {
            self.order_by.clear();
        } else if self.order_by.is_empty() && self.over.is_none() && !self.distinct {
            self.order_by = self.scope.order.to_vec();
        }
        match name {
            "count" if single && self.distinct => {
                Ok(Typed::new(self.raw(name, vec![peer_key(call.take()?.remove(0))?])?, BigInt))
            }
            "count" if single => self.call(name, call.take()?, BigInt),
            _ if self.distinct && ty == Interval => {
                Err(Error::unsupported(format_args!("{name} of distinct intervals")))
            }
            "sum" | "avg" if single && (is_number(&ty) || ty == Interval) => {
                self.total(call.take()?.remove(0), name == "avg")
            }
            "sum" | "avg" if matches!(ty, Vector(_)) => Err(Error::unsupported(format_args!("{name} of vectors"))),
            "min" | "max" | "any_value" if single && matches!(ty, Interval | Real | Double) => {
                self.extreme(call.take()?.remove(0), name)
            }
            "min" | "max" | "any_value" if single && !matches!(ty, Boolean | Uuid | Json | Jsonb | Vector(_)) => {
                self.call(name, call.take()?, if matches!(ty, Varchar(_)) { Text } else { ty })
            }
            "any_value" if single => self.call(name, call.take()?, ty),
            "bool_and" | "every" if call.fits(&[Boolean]) => self.call("bool_and", call.take()?, Boolean),
            "bool_or" if call.fits(&[Boolean]) => self.call(name, call.take()?, Boolean),
            "bit_and" | "bit_or" | "bit_xor" if single && is_integer(&ty) => self.call(name, call.take()?, ty),
            "array_agg" if single => self.collect(call.take()?.remove(0)),
            "string_agg" if is_text(&ty) && call.fits(&[Text, Text]) => {
                let [text, separator] = call.take_exactly()?;
                refuse(&[(separator.expr.any_column_refs(), "string_agg with a separator that varies by row")])?;
                // An array serves every frame and order, and a separator that is a parameter.
                let texts = self.collect_present(text)?;
                let separator = self.scope.scalar("concat", vec![separator])?;
                self.scope.scalar("array_to_string", vec![texts, separator])
            }
            "grouping" if !call.arguments.is_empty() && self.over.is_none() => {
                self.call(name, std::mem::take(&mut call.arguments), Integer)
            }
            _ if SPREADS.contains(&name) && !matches!(ty, Real | Double) && call.fits(&[Numeric(None)]) => {
                self.exact_spread(call.take()?.remove(0), name)
            }
            _ if SPREADS.contains(&name) && call.fits(&[Double]) => {
                self.call(&name.replace("variance", "var_samp"), call.take()?, Double)
            }
            "regr_r2" if call.fits(&[Double, Double]) => {
                let pair = call.take()?;
                let flat = |name| Ok::<_, Error>(self.call(name, pair.clone(), Double)?.expr.eq(lit(0.0)));
                // A level line fits perfectly, where DataFusion gives NULL.
                let level = flat("regr_syy")?.and(!flat("regr_sxx")?);
                Ok(Typed::new(case([(level, lit(1.0))], Some(self.call(name, pair, Double)?.expr)), Double))
            }
            _ if OF_PAIRS.split_whitespace().any(|known| known == name) && call.fits(&[Double, Double]) => {
                self.call(name, call.take()?, if name == "regr_count" { BigInt } else { Double })
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    /// The array of the values that are not NULL.
    fn collect_present(&mut self, value: Typed) -> Result<Typed> {
        self.filter = self.filter.take().into_iter().chain([value.expr.clone().is_not_null()]).reduce(Expr::and);
        self.collect(value)
    }

    /// `array_agg`. Distinct values come sorted, which DataFusion gets wrong beside an aggregate in another order.
    fn collect(&mut self, value: Typed) -> Result<Typed> {
        let ty = array_of(value.sql_type().clone())?;
        if !self.distinct {
            return self.call("array_agg", vec![value], ty);
        }
        let key = std::mem::take(&mut self.order_by).into_iter().next();
        let order = key.map_or(NULLS_LAST, |key| SortOptions { descending: !key.asc, nulls_first: key.nulls_first });
        Ok(sort_elements(self.call("array_agg", vec![value], ty)?, order))
    }

    pub fn call(&self, name: &str, arguments: Vec<Typed>, returns: SqlType) -> Result<Typed> {
        let column = self.raw(name, arguments.into_iter().map(|argument| argument.expr).collect())?;
        Ok(Typed::new(if name == "regr_count" { cast(column, returns.arrow()) } else { column }, returns))
    }

    /// The column that will hold DataFusion's aggregate of this name.
    pub fn raw(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        // Sums of exact numbers are always widened by a cast.
        let exact = matches!(&arguments[0], Expr::Cast(cast) if !cast.field.data_type().is_floating());
        let function = self.scope.binder.state.aggregate_functions().get(name);
        let function = Arc::clone(function.ok_or_else(|| Error::unsupported(format_args!("the aggregate {name}")))?);
        if let Some(over) = &self.over {
            let retracts = matches!(name, "count" | "min" | "max" | "array_agg") || name == "sum" && exact;
            let recomputed = !retracts && !over.window_frame.is_ever_expanding();
            let function = if recomputed { Arc::new(Recompute(function).into()) } else { function };
            return Ok(self.over(function.into(), arguments));
        }
        let (filter, order_by) = (self.filter.clone().map(Box::new), self.order_by.clone());
        let call = AggregateFunction::new_udf(function, arguments, self.distinct, filter, order_by, None);
        Ok(self.lifted.add(self.scope.binder, name, Expr::AggregateFunction(call)))
    }

    /// The column that will hold a window function.
    pub fn over(&self, fun: WindowFunctionDefinition, args: Vec<Expr>) -> Expr {
        let (name, mut call) = (fun.name().to_owned(), WindowFunction::new(fun, args));
        if let Some(over) = &self.over {
            call.params = WindowFunctionParams {
                args: call.params.args,
                filter: self.filter.clone().map(Box::new),
                ..over.clone()
            };
        }
        self.lifted.add(self.scope.binder, &name, call.into())
    }
}
