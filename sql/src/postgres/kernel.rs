//! Turns a Rust closure over arrays into an expression. The binder has chosen the types, so a kernel has no overloads.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, NullArray, PrimitiveArray, StringArray, make_array,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{
    DataType, Decimal128Type, FieldRef, Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use lakewire_catalog::SqlType;

use super::typed::Typed;
use crate::Result;

pub(super) trait Run: Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static {}
impl<F: Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static> Run for F {}

pub(super) struct Kernel {
    /// With the types, this must decide what `run` does: DataFusion merges calls that compare equal.
    name: String,
    takes: Vec<Option<SqlType>>,
    returns: SqlType,
    signature: Signature,
    repeats_constants: bool,
    rewrite: Option<Rewrite>,
    run: Box<dyn Run>,
}

/// What the optimizer may put in a call's place, once parameters and the time are known.
type Rewrite = fn(&[Expr], &SimplifyContext) -> Option<Expr>;

impl Kernel {
    /// `run` gets one array for each argument, all of one length, or a single array of NULLs if there are none.
    /// It may return any Arrow type with the layout of `returns`, such as `i64` for a timestamp.
    pub fn new(name: impl Into<String>, returns: SqlType, run: impl Run) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self {
            name: name.into(),
            takes: Vec::new(),
            returns,
            signature,
            repeats_constants: true,
            rewrite: None,
            run: Box::new(run),
        }
    }

    pub fn volatility(mut self, volatility: Volatility) -> Self {
        self.signature.volatility = volatility;
        self
    }

    /// Passes a constant argument as an array of one value, where a copy for each row would be costly.
    pub fn sharing_constants(self) -> Self {
        Self { repeats_constants: false, ..self }
    }

    pub fn rewriting(self, rewrite: Rewrite) -> Self {
        Self { rewrite: Some(rewrite), ..self }
    }

    /// Computes the value now if that is possible. A failure is left for execution, which may never get there.
    pub fn call(mut self, arguments: impl IntoIterator<Item = Typed>) -> Typed {
        let (arguments, takes): (Vec<_>, _) = arguments.into_iter().map(|value| (value.expr, value.ty)).unzip();
        self.takes = takes;
        if arguments.is_empty() {
            self.signature.type_signature = TypeSignature::Nullary;
        }
        let returns = self.returns.clone();
        if self.signature.volatility == Volatility::Immutable
            && let Some(constants) = arguments.iter().map(|e| e.as_literal()?.to_array().ok()).collect::<Option<_>>()
            && let Ok(value) = self.evaluate(constants, 1).and_then(|array| Typed::from_array(&array, &returns))
        {
            return value;
        }
        let function = Arc::new(ScalarUDF::new_from_impl(self));
        Typed::new(Expr::ScalarFunction(ScalarFunction::new_udf(function, arguments)), returns)
    }

    fn evaluate(&self, mut arrays: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        if arrays.is_empty() {
            arrays.push(Arc::new(NullArray::new(rows)));
        }
        relabel((self.run)(&arrays)?, &self.returns)
    }

    fn identity(&self) -> (&str, &[Option<SqlType>], &SqlType) {
        (&self.name, &self.takes, &self.returns)
    }
}

/// The same bytes as another type.
pub(super) fn relabel(array: ArrayRef, ty: &SqlType) -> Result<ArrayRef> {
    let wanted = ty.arrow();
    if *array.data_type() == wanted {
        return Ok(array);
    }
    Ok(make_array(array.to_data().into_builder().data_type(wanted).build()?))
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.returns.arrow())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        Ok(Arc::new(self.returns.field(&self.name)))
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> DataFusionResult<ExprSimplifyResult> {
        let rewritten = self.rewrite.and_then(|rewrite| rewrite(&arguments, context));
        Ok(rewritten.map_or(ExprSimplifyResult::Original(arguments), ExprSimplifyResult::Simplified))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let constant = self.signature.volatility != Volatility::Volatile
            && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if constant { 1 } else { call.number_rows };
        let copies = if self.repeats_constants { rows } else { 1 };
        let arrays = call.args.into_iter().map(|argument| argument.into_array(copies));
        let result = self.evaluate(arrays.collect::<DataFusionResult<_>>()?, rows)?;
        Ok(if constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity().fmt(f)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Makes a kernel's closure from the code for one row. A NULL argument gives NULL, and so does returning `None`.
macro_rules! strict {
    (|$($argument:ident: $ty:ty),*| $body:expr) => {
        move |arrays: &[arrow::array::ArrayRef]| -> $crate::Result<arrow::array::ArrayRef> {
            let mut unread = arrays.iter();
            $(let $argument = <$ty as $crate::postgres::kernel::Input>::reader(unread.next().expect("one for each"));)*
            $crate::postgres::kernel::each_row(arrays, |row| {
                $(let $argument: $ty = $argument(row);)*
                Ok($body)
            })
        }
    };
}
pub(super) use strict;

pub(super) fn each_row<T: Output>(arrays: &[ArrayRef], compute: impl Fn(usize) -> Result<T>) -> Result<ArrayRef> {
    let nulls = arrays.iter().fold(None, |nulls, array| NullBuffer::union(nulls.as_ref(), array.nulls()));
    let mut values = Vec::with_capacity(arrays[0].len());
    for row in 0..arrays[0].len() {
        let null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        values.push(if null { None } else { Some(compute(row)?) });
    }
    Ok(T::array(values))
}

/// A Rust type in which a kernel reads values.
pub(super) trait Input<'a> {
    fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self;
}

/// A Rust type in which a kernel returns values.
pub(super) trait Output: Sized {
    fn array(values: Vec<Option<Self>>) -> ArrayRef;
}

macro_rules! fixed_width {
    ($($native:ty: $arrow:ty),*) => {$(
        impl<'a> Input<'a> for $native {
            fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self {
                let data = array.to_data();
                let values = ScalarBuffer::<Self>::new(data.buffers()[0].clone(), data.offset(), data.len());
                move |row| values[row]
            }
        }

        impl Output for $native {
            fn array(values: Vec<Option<Self>>) -> ArrayRef {
                Arc::new(PrimitiveArray::<$arrow>::from_iter(values))
            }
        }
    )*};
}
fixed_width!(i32: Int32Type, i64: Int64Type, i128: Decimal128Type, f32: Float32Type, f64: Float64Type);
fixed_width!(IntervalMonthDayNano: IntervalMonthDayNanoType);

impl<'a> Input<'a> for &'a str {
    fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self {
        let texts = array.as_string::<i32>();
        move |row| texts.value(row)
    }
}

impl<'a> Input<'a> for &'a [u8] {
    fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self {
        let bytes = array.as_binary::<i32>();
        move |row| bytes.value(row)
    }
}

/// The elements of one array value.
impl<'a> Input<'a> for ArrayRef {
    fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self {
        let lists = array.as_list::<i32>();
        move |row| lists.value(row)
    }
}

macro_rules! collected {
    ($($value:ty: $array:ty),*) => {$(
        impl Output for $value {
            fn array(values: Vec<Option<Self>>) -> ArrayRef {
                Arc::new(<$array>::from_iter(values))
            }
        }
    )*};
}
collected!(bool: BooleanArray, String: StringArray, &str: StringArray, Vec<u8>: BinaryArray);

impl<T: Output> Output for Option<T> {
    fn array(values: Vec<Option<Self>>) -> ArrayRef {
        T::array(values.into_iter().map(Option::flatten).collect())
    }
}
