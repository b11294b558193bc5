//! Chooses among a function's signatures. A family lists them in PostgreSQL's order of preference; the first fit wins.

use std::sync::Arc;

use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ReturnFieldArgs, ScalarUDF, Volatility, cast};
use lakewire_catalog::SqlType;

use crate::Result;
use crate::postgres::Binder;
use crate::postgres::coerce::{Coercion, is_implicit};
use crate::postgres::kernel::{Kernel, Run};
use crate::postgres::typed::Typed;

pub(super) struct Call<'a> {
    pub binder: &'a Binder,
    name: &'a str,
    pub arguments: Vec<Typed>,
    /// The last signature that fitted.
    signature: Vec<SqlType>,
    /// Whether a bare `numeric` in it stands for any scale.
    any_scale: bool,
}

impl<'a> Call<'a> {
    pub fn new(binder: &'a Binder, name: &'a str, arguments: Vec<Typed>) -> Self {
        Self { binder, name, arguments, signature: Vec::new(), any_scale: true }
    }

    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Whether the arguments convert implicitly to these types, as [`Self::take`] will then convert them.
    pub fn fits(&mut self, signature: &[SqlType]) -> bool {
        let converts = |(argument, to): (&Typed, _)| argument.ty.as_ref().is_none_or(|from| is_implicit(from, to));
        let fits = signature.len() == self.arguments.len() && self.arguments.iter().zip(signature).all(converts);
        if fits {
            (self.signature, self.any_scale) = (signature.to_vec(), true);
        }
        fits
    }

    /// Like [`Self::fits`], for a kernel that needs its numerics at one scale.
    pub fn fits_exactly(&mut self, signature: &[SqlType]) -> bool {
        let fits = self.fits(signature);
        self.any_scale = false;
        fits
    }

    /// Like [`Self::fits`], but the last arguments may be left out, and then have the given values.
    pub fn fits_with(&mut self, signature: &[SqlType], defaults: &[Typed]) -> bool {
        let given = self.arguments.len();
        let fits =
            (signature.len() - defaults.len()..=signature.len()).contains(&given) && self.fits(&signature[..given]);
        if fits {
            self.arguments.extend_from_slice(&defaults[defaults.len() - (signature.len() - given)..]);
            self.signature = signature.to_vec();
        }
        fits
    }

    /// The type of an argument, if it is there and has one.
    pub fn ty(&self, position: usize) -> Option<SqlType> {
        self.arguments.get(position)?.ty.clone()
    }

    pub fn is(&self, position: usize, test: impl Fn(&SqlType) -> bool) -> bool {
        self.ty(position).is_some_and(|ty| test(&ty))
    }

    /// The arguments, converted to the signature that fitted.
    pub fn take(&mut self) -> Result<Vec<Typed>> {
        let arguments = std::mem::take(&mut self.arguments).into_iter().zip(&self.signature);
        let converted = arguments.map(|(argument, to)| match self.any_scale {
            true => self.binder.cast_keeping_scale(argument, to, Coercion::Implicit),
            false => self.binder.implicit(argument, to),
        });
        converted.collect()
    }

    pub fn take_exactly<const N: usize>(&mut self) -> Result<[Typed; N]> {
        Ok(self.take()?.try_into().expect("the signature has this length"))
    }

    pub fn kernel(&mut self, returns: SqlType, run: impl Run) -> Result<Typed> {
        Ok(Kernel::new(self.name, returns, run).call(self.take()?))
    }

    /// For a kernel that depends on the session's time zone if it takes or gives a zoned timestamp.
    pub fn zoned_kernel(&mut self, returns: SqlType, run: impl Run) -> Result<Typed> {
        let zoned = self.signature.iter().chain([&returns]).any(|ty| *ty == SqlType::TimestampTz);
        let volatility = if zoned { Volatility::Stable } else { Volatility::Immutable };
        Ok(Kernel::new(self.name, returns, run).volatility(volatility).call(self.take()?))
    }

    /// Calls one of DataFusion's functions that is known to agree with PostgreSQL's on this signature.
    pub fn native(&mut self, function: Arc<ScalarUDF>, returns: SqlType) -> Result<Typed> {
        let (expr, own) = native(function, self.take()?)?;
        Ok(Typed::new(if *own.data_type() == returns.arrow() { expr } else { cast(expr, returns.arrow()) }, returns))
    }
}

/// A call with the casts that DataFusion would add later, and the field that it gives.
pub(super) fn native(function: Arc<ScalarUDF>, arguments: Vec<Typed>) -> Result<(Expr, arrow::datatypes::FieldRef)> {
    let given: Vec<_> = arguments.iter().map(|argument| Arc::new(argument.sql_type().field(""))).collect();
    let wanted = datafusion::logical_expr::type_coercion::functions::fields_with_udf(&given, function.as_ref())?;
    let arguments = arguments.into_iter().zip(&wanted).map(|(argument, field)| match field.data_type() {
        same if *same == argument.sql_type().arrow() => argument.expr,
        other => cast(argument.expr, other.clone()),
    });
    let arguments: Vec<_> = arguments.collect();
    let literals: Vec<_> = arguments.iter().map(Expr::as_literal).collect();
    let field =
        function.return_field_from_args(ReturnFieldArgs { arg_fields: &wanted, scalar_arguments: &literals })?;
    Ok((Expr::ScalarFunction(ScalarFunction::new_udf(function, arguments)), field))
}
