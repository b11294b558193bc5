//! Functions of any type, and those that the session registers.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use datafusion::functions::core;
use datafusion::logical_expr::{Expr, Operator, Volatility, cast, lit};
use lakewire_catalog::SqlType::{self, *};

use super::call::{Call, native};
use crate::postgres::coerce::{Coercion, common_type, is_integer};
use crate::postgres::compare::{operand_type, sort_key};
use crate::postgres::errors::refuse;
use crate::postgres::inspect::check_repeatable;
use crate::postgres::kernel::Kernel;
use crate::postgres::numeric;
use crate::postgres::type_names::catalog_name;
use crate::postgres::typed::{Typed, case, lazy_case};
use crate::{Error, Result};

pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    let (binder, name, count) = (call.binder, call.name(), call.arguments.len());
    let mut all = || std::mem::take(&mut call.arguments);
    Ok(Some(match name {
        "coalesce" if count > 0 => {
            let (values, ty) = binder.unify("COALESCE", all())?;
            coalesce(values, ty)?
        }
        "nullif" if count == 2 => {
            let values = all();
            check_repeatable(&values[0].expr, "NULLIF")?;
            let equal = binder.compare(values[0].clone(), Operator::Eq, values[1].clone())?;
            let ty = match (&values[0].ty, &values[1].ty) {
                (Some(own), Some(other))
                    if *own != Real
                        && let Some(Double) = operand_type(own, other) =>
                {
                    Double
                }
                (Some(own), Some(Numeric(_))) if is_integer(own) => numeric::with_scale(0),
                (Some(own), _) => own.clone(),
                (None, _) => common_type("NULLIF", &values)?,
            };
            let value = binder.implicit(values[0].clone(), &ty)?;
            Typed::new(case([(equal.is_not_true(), value.expr)], None), ty)
        }
        "greatest" | "least" if count > 0 => {
            let (values, ty) = binder.unify(&name.to_uppercase(), all())?;
            if ty == Interval {
                let beats = if name == "least" { Operator::Lt } else { Operator::Gt };
                refuse(&[(count > 4, "GREATEST or LEAST of more than four intervals")])?;
                return values.into_iter().try_fold(None::<Typed>, |best, next| {
                    let Some(best) = best else { return Ok(Some(next)) };
                    let better = binder.compare(next.clone(), beats, best.clone())?.or(best.expr.clone().is_null());
                    Ok(Some(Typed::new(case([(better, next.expr)], Some(best.expr)), Interval)))
                });
            }
            sort_key(values[0].clone())?;
            Typed::new(native(if name == "least" { core::least() } else { core::greatest() }, values)?.0, ty)
        }
        "num_nulls" | "num_nonnulls" if count > 0 => {
            let tests = all().into_iter().map(|value| match name {
                "num_nulls" => cast(binder.any_type(value).is_null(), Integer.arrow()),
                _ => cast(binder.any_type(value).is_not_null(), Integer.arrow()),
            });
            Typed::new(tests.fold(lit(0), |sum, test| sum + test), Integer)
        }
        "pg_typeof" if count == 1 => Typed::text(&call.arguments[0].type_name()),
        "gen_random_uuid" | "uuidv4" if count == 0 => {
            let generate = |arrays: &[ArrayRef]| {
                let uuids = (0..arrays[0].len()).map(|_| Some(uuid::Uuid::new_v4().into_bytes()));
                Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?) as ArrayRef)
            };
            Kernel::new(name, Uuid, generate).volatility(Volatility::Volatile).call([])
        }
        _ if count == 1
            && let Some(ty) = cast_function(name) =>
        {
            binder.cast(all().remove(0), &ty, Coercion::Explicit, None)?
        }
        _ => return Ok(None),
    }))
}

/// The values all have the type `ty`.
pub(in crate::postgres) fn coalesce(mut values: Vec<Typed>, ty: SqlType) -> Result<Typed> {
    // Where the later values cost nothing and cannot fail, the first need not be computed twice.
    if values[1..].iter().all(|value| matches!(value.expr, Expr::Column(_) | Expr::Literal(..) | Expr::Placeholder(_)))
    {
        let run = |arrays: &[ArrayRef]| {
            arrays[1..].iter().try_fold(arrays[0].clone(), |first, next| Ok(zip(&is_not_null(&first)?, &first, next)?))
        };
        return Ok(Kernel::new("coalesce", ty, run).call(values));
    }
    let last = values.pop().map(|value| value.expr);
    values.iter().try_for_each(|value| check_repeatable(&value.expr, "COALESCE"))?;
    Ok(lazy_case(values.into_iter().map(|value| (value.expr.clone().is_not_null(), value.expr)), last, ty))
}

/// A type's name used as a function, as in `date(created)`.
fn cast_function(name: &str) -> Option<SqlType> {
    let types = [Boolean, SmallInt, Integer, BigInt, Real, Double, Text, Date, TimestampTz, Uuid];
    types.into_iter().find(|ty| catalog_name(ty) == name)
}

pub(super) fn registered(call: &mut Call) -> Result<Option<Typed>> {
    let name = match call.name() {
        "user" | "current_role" => "current_user",
        "current_catalog" => "current_database",
        name => name,
    };
    let Some(function) = call.binder.state.scalar_functions().get(name) else { return Ok(None) };
    let arguments =
        call.arguments.iter().map(|argument| call.binder.settle(argument.clone())).collect::<Result<_>>()?;
    let Ok((expr, field)) = native(function.clone(), arguments) else { return Ok(None) };
    let ty =
        SqlType::from_field(&field).ok_or_else(|| Error::unsupported(format_args!("the result type of {name}")))?;
    Ok(Some(Typed::new(if *field.data_type() == ty.arrow() { expr } else { cast(expr, ty.arrow()) }, ty)))
}
