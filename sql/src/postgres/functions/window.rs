//! `OVER (...)`, and the functions that exist only with it.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, cast, lit};
use datafusion::sql::sqlparser::ast::{self, NamedWindowExpr, WindowType};
use lakewire_catalog::SqlType::{self, *};

use super::aggregate::Clauses;
use super::call::Call;
use crate::postgres::coerce::{Coercion, common_type, is_integer, is_number};
use crate::postgres::compare::{peer_key, sort_key};
use crate::postgres::errors::{invalid_argument, refuse};
use crate::postgres::scope::{Scope, identifier};
use crate::postgres::select::sorted;
use crate::postgres::typed::{Typed, case};
use crate::{Error, Result, SqlState};

const FUNCTIONS: &str =
    "row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value";

pub(super) fn is_window_function(name: &str) -> bool {
    FUNCTIONS.split(' ').any(|known| known == name)
}

pub(super) fn bind(call: &mut Call, clauses: &Clauses) -> Result<Option<Typed>> {
    let Some(function) = call.binder.state.window_functions().get(call.name()) else { return Ok(None) };
    let mut ty = call.arguments.first().map_or(Text, |argument| argument.sql_type().clone());
    if let ("lag" | "lead", [value, _, default]) = (call.name(), call.arguments.as_slice()) {
        ty = common_type(call.name(), [value, default])?;
    }
    let returns = match call.name() {
        "row_number" | "rank" | "dense_rank" if call.fits(&[]) => BigInt,
        "percent_rank" | "cume_dist" if call.fits(&[]) => Double,
        "ntile" if call.fits(&[Integer]) => Integer,
        "first_value" | "last_value" | "lag" | "lead" if call.fits_exactly(&[ty.clone()]) => ty,
        "nth_value" | "lag" | "lead" if call.fits_exactly(&[ty.clone(), Integer]) => ty,
        "lag" | "lead" if call.fits_exactly(&[ty.clone(), Integer, ty.clone()]) => ty,
        _ => return Ok(None),
    };
    let mut arguments: Vec<_> = call.take()?.into_iter().map(|argument| argument.expr).collect();
    let count = arguments.get(usize::from(call.name() != "ntile"));
    refuse(&[(count.is_some_and(Expr::any_column_refs), "a count or offset that varies by row in a window function")])?;
    if let Some(Expr::Literal(ScalarValue::Int32(None | Some(..=0)), _)) = count
        && matches!(call.name(), "ntile" | "nth_value")
    {
        return Err(invalid_argument(format!("argument of {} must be greater than zero", call.name())));
    }
    // DataFusion takes a NULL offset for none.
    let given = count
        .filter(|count| count.as_literal().is_none_or(ScalarValue::is_null))
        .map(|count| count.clone().is_not_null());
    let over = |arguments| clauses.over(function.clone().into(), arguments);
    // DataFusion takes only a literal as the default.
    let column = match arguments.len() {
        3 if arguments[2].as_literal().is_none() => {
            let default = arguments.remove(2);
            case([(over(vec![lit(true), arguments[1].clone()]).is_null(), default)], Some(over(arguments)))
        }
        0 | 1 if matches!(call.name(), "row_number" | "rank" | "dense_rank" | "ntile") => {
            cast(over(arguments), returns.arrow())
        }
        _ => over(arguments),
    };
    Ok(Some(Typed::new(given.into_iter().fold(column, |column, given| case([(given, column)], None)), returns)))
}

impl Scope<'_> {
    pub(super) fn window(&self, over: &WindowType) -> Result<WindowFunctionParams> {
        let window = match over {
            WindowType::NamedWindow(name) => named(name, self.named_windows)?,
            WindowType::WindowSpec(window) => inherit(window, self.named_windows)?,
        };
        let settled = |expr| self.binder.settle(self.expr(expr)?);
        let partition_by =
            window.partition_by.iter().map(|expr| peer_key(settled(expr)?)).collect::<Result<Vec<_>>>()?;
        let mut values = window.order_by.iter().map(|key| settled(&key.expr)).collect::<Result<Vec<_>>>()?;
        // An offset must not carry a key out of its type, where DataFusion takes in the NULLs too.
        if let (Some(ast::WindowFrame { units: ast::WindowFrameUnits::Range, .. }), [key]) =
            (&window.window_frame, &mut *values)
            && is_integer(key.sql_type())
        {
            *key = self.binder.cast_keeping_scale(key.clone(), &Numeric(None), Coercion::Implicit)?;
        }
        let keys = values.iter().zip(&window.order_by).map(|(value, key)| sorted(value.clone(), key));
        let mut order_by = keys.collect::<Result<Vec<_>>>()?;
        for (key, value) in order_by.iter_mut().zip(&values) {
            key.expr = peer_key(value.clone())?;
        }
        let mut window_frame = match &window.window_frame {
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
            Some(frame) => self.frame(frame, &values)?,
        };
        // Without an offset the two mean the same, and DataFusion has RANGE only for some types.
        if window_frame.units == WindowFrameUnits::Range
            && values.first().is_some_and(|key| matches!(key.sql_type(), Time | Uuid | Bytea | Vector(_)))
        {
            window_frame =
                WindowFrame::new_bounds(WindowFrameUnits::Groups, window_frame.start_bound, window_frame.end_bound);
        }
        let invalid = |_| {
            SqlState::WINDOWING_ERROR.error("this frame needs ORDER BY, with exactly one column for a RANGE offset")
        };
        window_frame.regularize_order_bys(&mut order_by).map_err(invalid)?;
        let (args, filter, null_treatment) = (Vec::new(), None, None);
        Ok(WindowFunctionParams { args, partition_by, order_by, window_frame, filter, null_treatment, distinct: false })
    }

    fn frame(&self, frame: &ast::WindowFrame, keys: &[Typed]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::*;
        let (units, ty) = match (frame.units, keys.first().map(Typed::sql_type)) {
            (ast::WindowFrameUnits::Rows, _) => (WindowFrameUnits::Rows, Some(BigInt)),
            (ast::WindowFrameUnits::Groups, _) => (WindowFrameUnits::Groups, Some(BigInt)),
            (_, Some(Date | Timestamp | TimestampTz)) => (WindowFrameUnits::Range, Some(Interval)),
            (_, ty) => (WindowFrameUnits::Range, ty.cloned().filter(is_number)),
        };
        let offset = |amount: &Option<Box<ast::Expr>>| match amount {
            Some(amount) => self.frame_offset(amount, ty.as_ref(), units),
            None => Ok(ScalarValue::UInt64(None)),
        };
        let bound = |bound: &ast::WindowFrameBound| -> Result<(WindowFrameBound, u8)> {
            Ok(match bound {
                Preceding(amount) => (WindowFrameBound::Preceding(offset(amount)?), amount.is_some().into()),
                CurrentRow => (WindowFrameBound::CurrentRow, 2),
                Following(amount) => (WindowFrameBound::Following(offset(amount)?), 3 + u8::from(amount.is_none())),
            })
        };
        let ((start, start_rank), (end, end_rank)) =
            (bound(&frame.start_bound)?, bound(frame.end_bound.as_ref().unwrap_or(&CurrentRow))?);
        if start_rank > end_rank || start_rank == 4 || end_rank == 0 {
            return Err(SqlState::WINDOWING_ERROR.error("a window frame cannot start after it ends"));
        }
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    fn frame_offset(&self, amount: &ast::Expr, ty: Option<&SqlType>, units: WindowFrameUnits) -> Result<ScalarValue> {
        let ty = ty.ok_or_else(|| Error::unsupported("RANGE with an offset for this ordering"))?;
        let amount = self.plain("window frames").expr(amount)?;
        let value = self.binder.cast(amount.clone(), ty, Coercion::Assignment, None)?;
        let literal = value.literal().filter(|literal| !literal.is_null());
        let literal = literal.ok_or_else(|| Error::unsupported("a frame offset that is not a constant"))?.clone();
        if *ty != Interval && amount.ty.is_some() && !matches!(ty, Real | Double) {
            let (given, held) =
                self.binder.comparable(amount, datafusion::logical_expr::Operator::Eq, value.clone())?;
            refuse(&[(given != held, "a frame offset with more decimal places than the ordering")])?;
        }
        let key = sort_key(value)?;
        if key.as_literal().is_some_and(|key| ScalarValue::new_zero(&key.data_type()).is_ok_and(|zero| *key < zero)) {
            return Err(SqlState::INVALID_PRECEDING_OR_FOLLOWING_SIZE.error("a frame offset must not be negative"));
        }
        Ok(if units == WindowFrameUnits::Range {
            literal
        } else {
            literal.cast_to(&arrow::datatypes::DataType::UInt64)?
        })
    }
}

/// A definition may build only on those before it.
fn named(name: &ast::Ident, definitions: &[ast::NamedWindowDefinition]) -> Result<ast::WindowSpec> {
    let name = identifier(name);
    let position = definitions.iter().position(|definition| identifier(&definition.0) == name);
    let position =
        position.ok_or_else(|| SqlState::UNDEFINED_OBJECT.error(format!("window \"{name}\" does not exist")))?;
    match &definitions[position].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &definitions[..position]),
        NamedWindowExpr::WindowSpec(window) => inherit(window, &definitions[..position]),
    }
}

fn inherit(window: &ast::WindowSpec, definitions: &[ast::NamedWindowDefinition]) -> Result<ast::WindowSpec> {
    let Some(name) = &window.window_name else { return Ok(window.clone()) };
    let mut base = named(name, definitions)?;
    if !window.partition_by.is_empty()
        || base.window_frame.is_some()
        || !window.order_by.is_empty() && !base.order_by.is_empty()
    {
        return Err(
            SqlState::WINDOWING_ERROR.error(format!("cannot override a clause of window \"{}\"", identifier(name)))
        );
    }
    base.order_by.extend_from_slice(&window.order_by);
    Ok(ast::WindowSpec { window_frame: window.window_frame.clone(), ..base })
}
