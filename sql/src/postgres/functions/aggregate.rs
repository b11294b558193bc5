//! Aggregates. Each is put together from DataFusion's, on types wide enough that no sum can wrap.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Decimal256Type, i256};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, SortExpr, WindowFunctionDefinition, cast};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArgumentClause};
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::lists::{NULLS_LAST, sort_elements};
use super::operator::one_nan;
use super::recompute::Recompute;
use super::{no_function, positional, window};
use crate::postgres::calendar::{self, Span};
use crate::postgres::coerce::{Coercion, is_integer, is_number, is_text};
use crate::postgres::compare::{check_equality, peer_key, sort_key};
use crate::postgres::errors::refuse;
use crate::postgres::kernel::{Input, Kernel, each_row, strict};
use crate::postgres::numeric::{self, divide_rounding, power_of_ten};
use crate::postgres::scope::{Lifted, Scope};
use crate::postgres::select::sorted;
use crate::postgres::type_names::array_of;
use crate::postgres::typed::Typed;
use crate::{Error, Result, SqlState};

const SPREADS: [&str; 6] = ["stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop"];
const OF_PAIRS: &str = "corr covar_pop covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope \
    regr_sxx regr_sxy regr_syy";
const OTHERS: &str = "any_value array_agg avg bit_and bit_or bit_xor bool_and bool_or count every grouping max min \
    percentile_cont string_agg sum";

pub(super) fn is_aggregate(name: &str) -> bool {
    OF_PAIRS.split_whitespace().chain(OTHERS.split_whitespace()).chain(SPREADS).any(|known| known == name)
}

/// Everything about a call but its function and arguments.
pub(super) struct Clauses<'a> {
    scope: &'a Scope<'a>,
    lifted: &'a Lifted,
    distinct: bool,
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
            (name != "percentile_cont" && !function.within_group.is_empty(), "WITHIN GROUP on this function"),
        ])?;
        let filter = function.filter.as_ref().map(|filter| inside.boolean(filter, "FILTER")).transpose()?;
        let over = function.over.as_ref().map(|over| inside.window(over)).transpose()?;
        let mut clauses = Clauses { scope: self, lifted, distinct, filter, order_by, over };
        let call = &mut Call::new(self.binder, name, arguments);
        if let ([key], None) = (function.within_group.as_slice(), &function.over) {
            call.arguments.insert(0, inside.expr(&key.expr)?);
            clauses.order_by = vec![sorted(call.arguments[0].clone(), key)?];
        }
        let value = match is_aggregate(name) {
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
        let (name, binder) = (call.name(), call.binder);
        let ty = call.arguments.first().map_or(Text, |argument| argument.sql_type().clone());
        let single = call.fits(std::slice::from_ref(&ty));
        if !matches!(name, "array_agg" | "string_agg" | "percentile_cont") {
            self.order_by.clear();
        } else if self.order_by.is_empty() && self.over.is_none() && !self.distinct && name != "percentile_cont" {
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
                self.filter = self.filter.take().into_iter().chain([text.expr.clone().is_not_null()]).reduce(Expr::and);
                let texts = self.collect(text)?;
                let separator = self.scope.scalar("concat", vec![separator])?;
                self.scope.scalar("array_to_string", vec![texts, separator])
            }
            "percentile_cont" if !self.order_by.is_empty() && call.fits(&[Double, Double]) => {
                let arguments = call.take()?;
                self.order_by[0].expr = arguments[0].expr.clone();
                self.call(name, arguments, Double)
            }
            "percentile_cont" => Err(Error::unsupported("this form of percentile_cont")),
            "grouping" if !call.arguments.is_empty() && self.over.is_none() => {
                self.call(name, std::mem::take(&mut call.arguments), Integer)
            }
            _ if SPREADS.contains(&name) && call.fits(&[Double]) => {
                let spread = self.call(&name.replace("variance", "var_samp"), call.take()?, Double)?;
                binder.cast(
                    spread,
                    if matches!(ty, Real | Double) { &Double } else { &Numeric(None) },
                    Coercion::Assignment,
                    None,
                )
            }
            _ if OF_PAIRS.split_whitespace().any(|known| known == name) && call.fits(&[Double, Double]) => {
                self.call(name, call.take()?, if name == "regr_count" { BigInt } else { Double })
            }
            _ => return Ok(None),
        }
        .map(Some)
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

    /// `sum`, or `avg`.
    fn total(&self, value: Typed, mean: bool) -> Result<Typed> {
        let (binder, ty) = (self.scope.binder, value.sql_type().clone());
        let count = || self.call("count", vec![value.clone()], BigInt);
        let sum_as = |wide: DataType| self.raw("sum", vec![cast(value.expr.clone(), wide)]);
        let sum = match ty {
            Real | Double => {
                let total =
                    self.call(if mean { "avg" } else { "sum" }, vec![binder.implicit(value, &Double)?], Double)?;
                let total = Kernel::new("one_nan", Double, strict!(|total: f64| one_nan(total))).call([total]);
                return binder.cast(total, if mean { &Double } else { &ty }, Coercion::Assignment, None);
            }
            Interval => {
                let part = |name, pick: fn((i64, i64, i64)) -> i64| {
                    let part = Kernel::new(name, BigInt, strict!(|span: Span| pick(calendar::parts(span))))
                        .call([value.clone()]);
                    binder.cast(self.total(part, false)?, &BigInt, Coercion::Assignment, None)
                };
                let parts = [
                    part("months", |parts| parts.0)?,
                    part("days", |parts| parts.1)?,
                    part("micros", |parts| parts.2)?,
                ];
                Kernel::new(
                    "interval",
                    Interval,
                    strict!(|months: i64, days: i64, micros: i64| calendar::span(months, days, micros)?),
                )
                .call(parts)
            }
            // It would take 2^32 rows to wrap these, and 10^15 for the next.
            TinyInt | SmallInt | Integer => Typed::new(sum_as(DataType::Int64)?, BigInt),
            _ if numeric::digits(&ty).0 <= 23 && !mean => {
                let wide = numeric::with_scale(numeric::scale(&ty));
                Typed::new(sum_as(wide.arrow())?, wide)
            }
            _ => {
                let scale = numeric::scale(&ty);
                let sum = Typed {
                    expr: sum_as(DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale as i8))?,
                    ty: Some(ty.clone()),
                };
                let returns =
                    if mean || ty == Numeric(None) { numeric::at_least(scale) } else { numeric::with_scale(scale) };
                let (shift, fit) = (
                    power_of_ten(numeric::scale(&returns) - scale),
                    numeric::rescaler(numeric::scale(&returns), &returns),
                );
                let run = move |arrays: &[ArrayRef]| {
                    let (sums, counts) = (arrays[0].as_primitive::<Decimal256Type>(), i64::reader(&arrays[1]));
                    each_row(arrays, |row| {
                        fit(divide_rounding(sums.value(row) * shift, i256::from(counts(row).max(1))))
                    })
                };
                let divisor = if mean { count()? } else { Typed::constant(1i64, BigInt) };
                return Ok(Kernel::new("quotient", returns, run).call([sum, divisor]));
            }
        };
        if !mean {
            return Ok(sum);
        }
        let count = self.scope.scalar("nullif", vec![count()?, Typed::constant(0i64, BigInt)])?;
        binder.operator("/", vec![sum, binder.cast_keeping_scale(count, &Numeric(None), Coercion::Implicit)?])
    }

    /// `min` or `max` of a type that DataFusion's order differently.
    fn extreme(&self, value: Typed, name: &str) -> Result<Typed> {
        let (binder, ty) = (self.scope.binder, value.sql_type().clone());
        if ty == Interval {
            // The length decides, and the parts come along below it.
            let record =
                datafusion::functions::core::expr_fn::r#struct(vec![sort_key(value.clone())?, value.expr.clone()]);
            let best =
                self.raw(name, vec![crate::postgres::typed::case([(value.expr.is_not_null(), record)], None)])?;
            return Ok(Typed::new(datafusion::functions::core::expr_fn::get_field(best, "c1"), Interval));
        }
        // As integers with these bits, floats are in PostgreSQL's order, with NaN above infinity.
        let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
        let key = Kernel::new("float_order", BigInt, strict!(|value: f64| flip(one_nan(value).to_bits() as i64)));
        let best = self.call(name, vec![key.call([binder.implicit(value, &Double)?])], BigInt)?;
        let best =
            Kernel::new("ordered_float", Double, strict!(|key: i64| f64::from_bits(flip(key) as u64))).call([best]);
        binder.cast(best, &ty, Coercion::Assignment, None)
    }

    fn call(&self, name: &str, arguments: Vec<Typed>, returns: SqlType) -> Result<Typed> {
        let column = self.raw(name, arguments.into_iter().map(|argument| argument.expr).collect())?;
        Ok(Typed::new(if name == "regr_count" { cast(column, returns.arrow()) } else { column }, returns))
    }

    /// The column that will hold DataFusion's aggregate of this name.
    fn raw(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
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
