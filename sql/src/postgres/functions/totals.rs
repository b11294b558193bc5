//! Aggregates of numbers and intervals. DataFusion's sums wrap, so they are taken in types too wide for that.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Decimal256Type, i256};
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt as Unbounded;
use datafusion::functions::core::expr_fn::{get_field, r#struct};
use datafusion::logical_expr::cast;
use lakewire_catalog::SqlType::*;

use super::aggregate::Clauses;
use super::operator::one_nan;
use crate::Result;
use crate::postgres::calendar::{self, Span};
use crate::postgres::coerce::Coercion;
use crate::postgres::compare::sort_key;
use crate::postgres::errors::refuse;
use crate::postgres::kernel::{Input, Kernel, each_row, strict};
use crate::postgres::numeric::{self, divide_rounding, power_of_ten};
use crate::postgres::typed::{Typed, case};

impl Clauses<'_> {
    /// `sum`, or `avg`.
    pub fn total(&self, value: Typed, mean: bool) -> Result<Typed> {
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

    /// `min` or `max` of a type that DataFusion's own functions order differently.
    pub fn extreme(&self, value: Typed, name: &str) -> Result<Typed> {
        let (binder, ty) = (self.scope.binder, value.sql_type().clone());
        if ty == Interval {
            // The length decides, and the parts come along below it.
            let record = r#struct(vec![sort_key(value.clone())?, value.expr.clone()]);
            let best = self.raw(name, vec![case([(value.expr.is_not_null(), record)], None)])?;
            return Ok(Typed::new(get_field(best, "c1"), Interval));
        }
        // As integers with these bits, floats are in PostgreSQL's order, with NaN above infinity.
        let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
        let key = Kernel::new("float_order", BigInt, strict!(|value: f64| flip(one_nan(value).to_bits() as i64)));
        let best = self.call(name, vec![key.call([binder.implicit(value, &Double)?])], BigInt)?;
        let best =
            Kernel::new("ordered_float", Double, strict!(|key: i64| f64::from_bits(flip(key) as u64))).call([best]);
        binder.cast(best, &ty, Coercion::Assignment, None)
    }

    /// The variance or standard deviation of numerics, from their count, their sum and the sum of their squares.
    pub fn exact_spread(&self, value: Typed, name: &str) -> Result<Typed> {
        // Leaves room for 10^10 squares.
        const MAX_DIGITS: u8 = 33;
        let scale = numeric::scale(value.sql_type());
        refuse(&[(self.distinct || scale > MAX_DIGITS, "this form of variance or standard deviation")])?;
        let value = self.scope.binder.cast(value, &Numeric(Some((MAX_DIGITS, scale))), Coercion::Assignment, None)?;
        let wide = cast(value.expr.clone(), DataType::Decimal256(MAX_DIGITS, scale as i8));
        let sum = |of| Ok::<_, crate::Error>(Typed { expr: self.raw("sum", vec![of])?, ty: value.ty.clone() });
        let parts = [sum(wide.clone())?, sum(wide.clone() * wide)?, self.call("count", vec![value.clone()], BigInt)?];
        let (sample, root) = (!name.ends_with("_pop"), name.starts_with("stddev"));
        let run = move |arrays: &[ArrayRef]| {
            let counts = i64::reader(&arrays[2]);
            each_row(arrays, |row| {
                let [sum, squares] = [0, 1].map(|part| {
                    Unbounded::from_signed_bytes_le(
                        &arrays[part].as_primitive::<Decimal256Type>().value(row).to_le_bytes(),
                    )
                });
                let (count, freedom) = (counts(row), counts(row) - i64::from(sample));
                if freedom <= 0 {
                    return Ok(None);
                }
                let variance = BigDecimal::new(squares * count - sum.pow(2), 2 * i64::from(scale)) / count / freedom;
                let spread = if root { variance.sqrt().unwrap_or_default() } else { variance };
                numeric::from_big(&spread, &numeric::at_least(scale)).map(Some)
            })
        };
        Ok(Kernel::new(name, numeric::at_least(scale), run).call(parts))
    }
}
