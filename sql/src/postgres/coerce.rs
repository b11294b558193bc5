//! PostgreSQL's rules for when a value changes type, and for the type that several values share.

use std::mem::discriminant;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Cast, Expr, Volatility};
use lakewire_catalog::SqlType::{self, *};
use lakewire_table::VectorElement;

use super::Binder;
use super::cast::{cannot_cast, convert};
use super::kernel::Kernel;
use super::numeric::{self, MAX_DIGITS};
use super::type_names::base_name;
use super::typed::Typed;
use crate::{Error, Result, SqlState};

/// Where a conversion happens. Each allows all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Coercion {
    Implicit,
    Assignment,
    /// Also cuts text to length, where an assignment fails.
    Explicit,
}

impl Coercion {
    pub fn check(self, from: &SqlType, to: &SqlType) -> Result<()> {
        match needed(from, to) {
            Some(needed) if needed <= self => Ok(()),
            _ if self == Self::Explicit => Err(cannot_cast(from, to)),
            _ => Err(SqlState::DATATYPE_MISMATCH
                .error(format!("expected type {} but expression is of type {}", base_name(to), base_name(from)))
                .with_hint("You will need to rewrite or cast the expression.")),
        }
    }
}

/// The weakest context that converts one type to another, as in `pg_cast`.
pub(super) fn needed(from: &SqlType, to: &SqlType) -> Option<Coercion> {
    use Coercion::*;
    Some(match (from, to) {
        (Array(from), Array(to)) => return needed(from, to),
        _ if discriminant(from) == discriminant(to) => Implicit,
        _ if is_number(from) && is_number(to) && rank(from) < rank(to) => Implicit,
        _ if is_number(from) && is_number(to) => Assignment,
        _ if is_text(from) && is_text(to) => Implicit,
        _ if is_text(to) => Assignment,
        _ if is_text(from) => Explicit,
        (Boolean, Integer) | (Integer, Boolean) | (Jsonb, Boolean) => Explicit,
        (Jsonb, _) if is_number(to) => Explicit,
        (Date, Timestamp | TimestampTz) | (Timestamp, TimestampTz) | (Time, Interval) => Implicit,
        (Timestamp | TimestampTz, Date | Time) | (TimestampTz, Timestamp) | (Interval, Time) => Assignment,
        (Json, Jsonb) | (Jsonb, Json) => Assignment,
        (Vector(_), Array(element)) if matches!(**element, Real | Double) => Implicit,
        (Array(element), Vector(_)) | (Vector(_), Array(element)) if is_number(element) => Assignment,
        _ => return None,
    })
}

pub(super) fn is_implicit(from: &SqlType, to: &SqlType) -> bool {
    needed(from, to) == Some(Coercion::Implicit)
}

/// A number converts implicitly to the types after it.
fn rank(ty: &SqlType) -> Option<usize> {
    let order = [TinyInt, SmallInt, Integer, BigInt, Numeric(None), Real, Double];
    order.iter().position(|number| discriminant(number) == discriminant(ty))
}

pub(super) fn is_number(ty: &SqlType) -> bool {
    rank(ty).is_some()
}

pub(super) fn is_integer(ty: &SqlType) -> bool {
    matches!(ty, TinyInt | SmallInt | Integer | BigInt)
}

pub(super) fn is_text(ty: &SqlType) -> bool {
    matches!(ty, Text | Varchar(_) | Char(_))
}

/// The type without the limits that a declaration put on it, where there is one that holds all its values.
pub(super) fn unconstrained(ty: &SqlType) -> SqlType {
    match ty {
        Varchar(_) | Char(_) => Varchar(None),
        Numeric(Some((precision, scale))) => {
            let (all, places) = SqlType::UNCONSTRAINED_NUMERIC;
            if precision - scale <= all - places && *scale <= places {
                Numeric(None)
            } else {
                numeric::with_scale(*scale)
            }
        }
        Vector(Some(vector)) if vector.element != VectorElement::Double => Vector(None),
        Array(element) => SqlType::array_of(unconstrained(element)),
        other => other.clone(),
    }
}

/// The type that holds the values of both, as in `CASE` and `UNION`.
pub(super) fn wider(a: &SqlType, b: &SqlType) -> Option<SqlType> {
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Array(a), Array(b)) => SqlType::array_of(wider(a, b)?),
        (Numeric(_), other) | (other, Numeric(_)) if rank(other).is_some() && rank(other) <= rank(&Numeric(None)) => {
            let scale = numeric::scale(a).max(numeric::scale(b));
            // A column's declared scale is kept for printing; literals print as they were written.
            let declared = |ty: &SqlType| matches!(ty, Numeric(Some((p, s))) if *p < MAX_DIGITS && *s == scale);
            if scale == 0 || declared(a) || declared(b) { numeric::with_scale(scale) } else { numeric::at_least(scale) }
        }
        (Text, other) | (other, Text) if is_text(other) => Text,
        (Char(a), Char(b)) => Char(*a.max(b)),
        _ if is_text(a) && is_text(b) => Varchar(None),
        (Vector(_), Vector(_)) if unconstrained(a) == unconstrained(b) => Vector(None),
        (Vector(_), Vector(_)) => SqlType::array_of(Double),
        _ if is_implicit(a, b) => b.clone(),
        _ if is_implicit(b, a) => a.clone(),
        _ => return None,
    })
}

/// The type of the values that `construct` brings together.
pub(super) fn common_type<'a>(construct: &str, values: impl IntoIterator<Item = &'a Typed>) -> Result<SqlType> {
    let (mut common, mut any_untyped) = (None::<SqlType>, false);
    for value in values {
        let Some(ty) = &value.ty else {
            any_untyped |= value.literal().is_none_or(|literal| !literal.is_null());
            continue;
        };
        let so_far = common.as_ref().unwrap_or(ty);
        common = Some(wider(so_far, ty).ok_or_else(|| {
            let (a, b) = (base_name(so_far), base_name(ty));
            SqlState::DATATYPE_MISMATCH.error(format!("{construct} types {a} and {b} cannot be matched"))
        })?);
    }
    Ok(match common {
        None => Text,
        Some(ty) if any_untyped => room_for_untyped(&ty),
        Some(ty) => ty,
    })
}

/// The type that an untyped value takes beside one of type `ty`, whose length or scale must not bind it.
pub(super) fn room_for_untyped(ty: &SqlType) -> SqlType {
    match ty {
        Numeric(_) => numeric::at_least(numeric::scale(ty)),
        Array(element) => SqlType::array_of(room_for_untyped(element)),
        other => unconstrained(other),
    }
}

impl Binder {
    pub(super) fn implicit(&self, value: Typed, to: &SqlType) -> Result<Typed> {
        self.cast(value, to, Coercion::Implicit, None)
    }

    /// Makes text of a value that nothing has given a type.
    pub(super) fn settle(&self, value: Typed) -> Result<Typed> {
        if value.ty.is_some() { Ok(value) } else { self.implicit(value, &Text) }
    }

    pub(super) fn unify(&self, construct: &str, values: Vec<Typed>) -> Result<(Vec<Typed>, SqlType)> {
        let ty = common_type(construct, &values)?;
        Ok((values.into_iter().map(|value| self.implicit(value, &ty)).collect::<Result<_>>()?, ty))
    }

    /// Like [`Self::cast`], but a bare `numeric` leaves an exact number the scale that it has.
    pub(super) fn cast_keeping_scale(&self, value: Typed, to: &SqlType, how: Coercion) -> Result<Typed> {
        match &value.ty {
            _ if *to != Numeric(None) => self.cast(value, to, how, None),
            Some(Numeric(_)) => Ok(value),
            Some(ty) if is_integer(ty) => self.cast(value, &numeric::with_scale(0), how, None),
            None if let Some(number) = value.literal_text().and_then(|text| numeric::literal(text.trim())) => {
                Ok(number)
            }
            _ => self.cast(value, to, how, None),
        }
    }

    /// The result has exactly the type `to`. Errors, now or at execution, name `column`.
    pub(super) fn cast(&self, value: Typed, to: &SqlType, how: Coercion, column: Option<&str>) -> Result<Typed> {
        if value.ty.as_ref() == Some(to) {
            return Ok(value);
        }
        let zone = self.zone();
        let from = match (&value.ty, &value.expr) {
            (None, Expr::Placeholder(parameter)) => {
                let parameter = self.infer_parameter(&parameter.id, unconstrained(to))?;
                return self.cast(parameter, to, how, column);
            }
            (None, Expr::Literal(ScalarValue::Null, _)) => return Typed::null(to),
            (None, _) => Text,
            (Some(from), _) => {
                how.check(from, to).map_err(|error| about(error, column))?;
                from.clone()
            }
        };
        if let (Some(text), Real | Double | Numeric(Some(_))) = (numeric::wide_literal(&value.expr), to)
            && how.check(&from, to).is_ok()
            && (how != Coercion::Implicit || !matches!(to, Numeric(_)))
        {
            return self.cast(Typed::untyped(Some(text)), to, how, column);
        }
        let temporal = matches!(to, Date | Time | Timestamp | TimestampTz);
        if temporal && let Some(moment) = value.literal_text().and_then(|word| self.moment(word)) {
            return self.cast(moment?, to, Coercion::Explicit, column);
        }
        if let Some(literal) = value.literal() {
            match convert(&literal.to_array()?, &from, to, zone, how) {
                Ok(array) => return Typed::from_array(&array, to),
                Err(error) if value.ty.is_none() || column.is_some() => return Err(about(error, column)),
                Err(_) => {}
            }
        }
        if is_text(&from) && matches!(to, Text | Varchar(None)) {
            return Ok(Typed::new(value.expr, to.clone()));
        }
        // DataFusion's own cast where it cannot differ, as its optimizer sees through that one.
        let widens = match to {
            Numeric(_) => is_integer(&from) && numeric::digits(to).0 - numeric::scale(to) >= numeric::digits(&from).0,
            _ => is_number(&from) && !matches!(from, Numeric(_)) && is_implicit(&from, to),
        };
        if widens {
            return Ok(Typed::new(Expr::Cast(Cast::new(Box::new(value.expr), to.arrow())), to.clone()));
        }
        let name = match (column, how) {
            (Some(column), _) => format!("assign_{column}"),
            (None, Coercion::Explicit) => format!("cast_{}", base_name(to)),
            (None, _) => format!("to_{}", base_name(to)),
        };
        let zoned = [&from, to].iter().any(|ty| **ty == TimestampTz || **ty == SqlType::array_of(TimestampTz));
        let (target, column) = (to.clone(), column.map(str::to_owned));
        let run = move |arrays: &[_]| {
            convert(&arrays[0], &from, &target, zone, how).map_err(|error| about(error, column.as_deref()))
        };
        let volatility = if zoned { Volatility::Stable } else { Volatility::Immutable };
        Ok(Kernel::new(name, to.clone(), run).volatility(volatility).call([value]))
    }
}

fn about(error: Error, column: Option<&str>) -> Error {
    match column {
        Some(column) => error.about(format_args!("column \"{column}\"")),
        None => error,
    }
}
