//! Operators other than comparisons and logic. Arithmetic fails where it overflows.

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::kernels::numeric as checked;
use arrow::compute::try_binary;
use arrow::datatypes::Float64Type;
use arrow::error::ArrowError;
use datafusion::logical_expr::Operator;
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::{array, datetime, math, pattern, text};
use crate::postgres::coerce::{Coercion, is_integer, is_number, is_text};
use crate::postgres::compare::operand_type;
use crate::postgres::errors::{division_by_zero, out_of_range, underflow};
use crate::postgres::kernel::{Kernel, strict};
use crate::postgres::typed::{Typed, binary};
use crate::postgres::{Binder, numeric};
use crate::{Error, Result, SqlState};

/// Those of pgvector, JSON and text search.
const LACKING: [&str; 18] = [
    "<->", "<#>", "<=>", "<+>", "<~>", "<%>", "->", "->>", "#>", "#>>", "#-", "?", "?&", "?|", "@?", "@@", "OVERLAPS",
    "!",
];

impl Binder {
    /// Applies a prefix operator to one operand, or an infix operator to two.
    pub(in crate::postgres) fn operator(&self, symbol: &str, operands: Vec<Typed>) -> Result<Typed> {
        let function = match (symbol, operands.len()) {
            ("^", 2) => "power",
            ("@", 1) => "abs",
            ("|/", 1) => "sqrt",
            ("||/", 1) => "cbrt",
            ("^@", 2) => "starts_with",
            _ => symbol,
        };
        let call = &mut Call::new(self, function, operands);
        for family in [
            arithmetic,
            bitwise,
            datetime::operator,
            array::operator,
            concatenate,
            pattern::operator,
            math::bind,
            text::bind,
        ] {
            if let Some(value) = family(call)? {
                return Ok(value);
            }
        }
        Err(no_operator(symbol, &call.arguments))
    }
}

pub(in crate::postgres) fn no_operator(symbol: &str, operands: &[Typed]) -> Error {
    let symbol = symbol.replace("!=", "<>");
    let mut words: Vec<_> = operands.iter().map(Typed::type_name).collect();
    words.insert(operands.len() - 1, symbol.clone());
    let extended = operands.iter().any(|operand| matches!(operand.ty, Some(Vector(_) | Jsonb)));
    if LACKING.contains(&&*symbol) || extended && ["+", "-", "*", "||", "@>", "<@"].contains(&&*symbol) {
        return Error::unsupported(format_args!("the operator {}", words.join(" ")));
    }
    SqlState::UNDEFINED_FUNCTION
        .error(format!("operator does not exist: {}", words.join(" ")))
        .with_hint("No operator matches the given name and argument types. You might need to add explicit type casts.")
}

/// The type in which an operator takes its operands, if they are numbers. An untyped one takes the other's.
pub(super) fn number_type(call: &Call) -> Option<SqlType> {
    let mut types = call.arguments.iter().filter_map(|argument| argument.ty.as_ref());
    let first = types.next()?.clone();
    match types.try_fold(first, |so_far, next| operand_type(&so_far, next)).filter(is_number)? {
        Numeric(_) => Some(Numeric(None)),
        ty => Some(ty),
    }
}

pub(super) fn arithmetic(call: &mut Call) -> Result<Option<Typed>> {
    type Checked = fn(&dyn arrow::array::Datum, &dyn arrow::array::Datum) -> Result<ArrayRef, ArrowError>;
    let (name, operator, on_integers): (_, _, Checked) = match call.name() {
        "+" => ("add", Operator::Plus, checked::add),
        "-" => ("subtract", Operator::Minus, checked::sub),
        "*" => ("multiply", Operator::Multiply, checked::mul),
        "/" => ("divide", Operator::Divide, checked::div),
        "%" | "mod" => ("modulo", Operator::Modulo, checked::rem),
        _ => return Ok(None),
    };
    let Some(ty) = number_type(call) else { return Ok(None) };
    if matches!(operator, Operator::Plus | Operator::Minus) && call.fits(std::slice::from_ref(&ty)) {
        let [value] = call.take_exactly()?;
        return Ok(Some(if operator == Operator::Plus { value } else { negate(value) }));
    }
    if matches!((&ty, operator), (Real | Double, Operator::Modulo)) || !call.fits(&[ty.clone(), ty.clone()]) {
        return Ok(None);
    }
    let [left, right] = call.take_exactly()?;
    Ok(Some(match ty {
        Numeric(_) => numeric::arithmetic(name, left, operator, right),
        // Rounding a double's result gives exactly a real's.
        Real | Double => {
            let operands = [call.binder.implicit(left, &Double)?, call.binder.implicit(right, &Double)?];
            let result =
                Kernel::new(name, Double, move |arrays: &[ArrayRef]| on_floats(arrays, operator)).call(operands);
            call.binder.cast(result, &ty, Coercion::Assignment, None)?
        }
        _ => {
            let returns = ty.clone();
            let run =
                move |arrays: &[ArrayRef]| on_integers(&arrays[0], &arrays[1]).map_err(|error| overflow(error, &ty));
            Kernel::new(name, returns, run).call([left, right])
        }
    }))
}

fn overflow(error: ArrowError, ty: &SqlType) -> Error {
    if matches!(error, ArrowError::ArithmeticOverflow(_)) { out_of_range(ty) } else { error.into() }
}

fn on_floats(arrays: &[ArrayRef], operator: Operator) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|side| arrays[side].as_primitive::<Float64Type>());
    let result: Float64Array = try_binary(left, right, |a: f64, b: f64| {
        let result = match operator {
            Operator::Plus => a + b,
            Operator::Minus => a - b,
            Operator::Multiply => a * b,
            _ => a / b,
        };
        let scales = matches!(operator, Operator::Multiply | Operator::Divide);
        let error = match result {
            _ if result.is_normal() => return Ok(result),
            _ if operator == Operator::Divide && b == 0.0 && !a.is_nan() => division_by_zero(),
            _ if result.is_infinite() && a.is_finite() && b.is_finite() => out_of_range(&Double),
            0.0 if scales && a != 0.0 && b != 0.0 && b.is_finite() => underflow(),
            _ => return Ok(one_nan(result)),
        };
        Err(ArrowError::ExternalError(Box::new(error)))
    })?;
    Ok(std::sync::Arc::new(result))
}

/// Arrow sorts and compares NaNs by their bits, and processors differ in the sign that they give one.
pub(super) fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

pub(super) fn negate(value: Typed) -> Typed {
    let ty = value.sql_type().clone();
    let kernel = match ty.clone() {
        Real => Kernel::new("negate", ty, strict!(|value: f32| if value.is_nan() { value } else { -value })),
        Double => Kernel::new("negate", ty, strict!(|value: f64| one_nan(-value))),
        own => Kernel::new("negate", ty, move |arrays: &[ArrayRef]| {
            checked::neg(&arrays[0]).map_err(|e| overflow(e, &own))
        }),
    };
    kernel.call([value])
}

fn bitwise(call: &mut Call) -> Result<Option<Typed>> {
    let operator = match call.name() {
        "&" => Operator::BitwiseAnd,
        "|" => Operator::BitwiseOr,
        "#" | "~" => Operator::BitwiseXor,
        "<<" | ">>" => return shift(call),
        _ => return Ok(None),
    };
    let Some(ty) = number_type(call).filter(is_integer) else { return Ok(None) };
    if (call.name() == "~") != (call.arguments.len() == 1) {
        return Ok(None);
    } else if call.name() == "~" {
        call.arguments.push(Typed::untyped(Some("-1")));
    }
    call.fits(&[ty.clone(), ty.clone()]);
    let [left, right] = call.take_exactly()?;
    Ok(Some(Typed::new(binary(left.expr, operator, right.expr), ty)))
}

fn shift(call: &mut Call) -> Result<Option<Typed>> {
    let left = call.name() == "<<";
    if call.is(0, |ty| matches!(ty, TinyInt | SmallInt)) {
        Err(Error::unsupported("shifting a smallint"))
    } else if call.fits(&[Integer, Integer]) {
        let run = strict!(|bits: i32, by: i32| if left {
            bits.wrapping_shl(by as u32)
        } else {
            bits.wrapping_shr(by as u32)
        });
        call.kernel(Integer, run).map(Some)
    } else if call.fits(&[BigInt, Integer]) {
        let run = strict!(|bits: i64, by: i32| if left {
            bits.wrapping_shl(by as u32)
        } else {
            bits.wrapping_shr(by as u32)
        });
        call.kernel(BigInt, run).map(Some)
    } else {
        Ok(None)
    }
}

fn concatenate(call: &mut Call) -> Result<Option<Typed>> {
    let textual = |argument: &Typed| is_text(argument.sql_type());
    let has = |test: fn(&SqlType) -> bool| call.is(0, test) || call.is(1, test);
    let (bytes, arrays) = (has(|ty| *ty == Bytea), has(|ty| matches!(ty, Array(_))));
    let documents = has(|ty| matches!(ty, Jsonb | Vector(_))) && !has(is_text);
    if call.name() != "||" || arrays || documents {
        Ok(None)
    } else if bytes && call.fits(&[Bytea, Bytea]) {
        call.kernel(Bytea, strict!(|left: &[u8], right: &[u8]| [left, right].concat())).map(Some)
    } else if call.arguments.iter().any(textual) {
        let mut text = || call.binder.cast(call.arguments.remove(0), &Text, Coercion::Explicit, None);
        Ok(Some(Typed::new(binary(text()?.expr, Operator::StringConcat, text()?.expr), Text)))
    } else {
        Ok(None)
    }
}
