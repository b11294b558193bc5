//! Vectors. Every way in goes through [`VectorBuilder`], so a vector column holds only finite, complete vectors.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, Float32Array, Float64Array, Int8Array, LargeListArray,
    NullBufferBuilder, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Int8Type};
use lakewire_catalog::SqlType;
use lakewire_table::{VectorElement, VectorType};

use super::number::{Float, format_float, format_integer};
use super::{format_rows, internal, invalid_syntax, trim};
use crate::{Error, Result, SqlState};

enum Elements {
    Float(Vec<f32>),
    Double(Vec<f64>),
    Int8(Vec<i8>),
}

/// Builds a column of type `SqlType::Vector(to)`. After an error it must be dropped.
pub struct VectorBuilder {
    to: Option<VectorType>,
    elements: Elements,
    /// Used only where the type has no dimension.
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl VectorBuilder {
    pub fn new(to: Option<VectorType>, rows: usize) -> Self {
        let capacity = to.map_or(0, |to| rows * to.dimension as usize);
        let elements = match element_of(to) {
            VectorElement::Float => Elements::Float(Vec::with_capacity(capacity)),
            VectorElement::Double => Elements::Double(Vec::with_capacity(capacity)),
            VectorElement::Int8 => Elements::Int8(Vec::with_capacity(capacity)),
        };
        Self { to, elements, lengths: Vec::new(), nulls: NullBufferBuilder::new(rows) }
    }

    pub fn push_null(&mut self) {
        let filler = self.to.map_or(0, |to| to.dimension as usize);
        match &mut self.elements {
            Elements::Float(elements) => elements.resize(elements.len() + filler, 0.0),
            Elements::Double(elements) => elements.resize(elements.len() + filler, 0.0),
            Elements::Int8(elements) => elements.resize(elements.len() + filler, 0),
        }
        self.end_row(0, false);
    }

    /// Takes `f32` or `f64`. With `f32` into a FLOAT column it compiles to a vectorised copy and check.
    #[inline]
    pub fn push<T: Into<f64>>(&mut self, vector: impl ExactSizeIterator<Item = T> + Clone) -> Result<()> {
        let dimension = vector.len();
        check_dimension(dimension, self.to)?;
        let mut wide = vector.map(Into::into);
        let fits = match &mut self.elements {
            Elements::Float(elements) => {
                elements.extend(wide.clone().map(|value| value as f32));
                all_finite(&elements[elements.len() - dimension..])
            }
            Elements::Double(elements) => {
                elements.extend(wide.clone());
                wide.clone().all(f64::is_finite)
            }
            Elements::Int8(elements) => {
                elements.extend(wide.clone().map(|value| value as i8));
                wide.clone().all(|value| f64::from(value as i8) == value)
            }
        };
        if !fits {
            return wide.try_for_each(|value| check_element(value, element_of(self.to)));
        }
        self.end_row(dimension, true);
        Ok(())
    }

    fn end_row(&mut self, length: usize, is_valid: bool) {
        if self.to.is_none() {
            self.lengths.push(length);
        }
        self.nulls.append(is_valid);
    }

    pub fn finish(mut self) -> ArrayRef {
        let values: ArrayRef = match self.elements {
            Elements::Float(elements) => Arc::new(Float32Array::from(elements)),
            Elements::Double(elements) => Arc::new(Float64Array::from(elements)),
            Elements::Int8(elements) => Arc::new(Int8Array::from(elements)),
        };
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        let nulls = self.nulls.finish();
        match self.to {
            Some(to) => Arc::new(FixedSizeListArray::new(field, to.dimension as i32, values, nulls)),
            None => Arc::new(LargeListArray::new(field, OffsetBuffer::from_lengths(self.lengths), values, nulls)),
        }
    }
}

fn element_of(vector: Option<VectorType>) -> VectorElement {
    vector.map_or(VectorElement::Float, |vector| vector.element)
}

/// Has no early exit, so that it vectorises.
fn all_finite(values: &[f32]) -> bool {
    const EXPONENT: u32 = 0x7f80_0000;
    // Adding one to an exponent of all ones carries into the sign bit.
    values.iter().fold(0, |carries, value| carries | ((value.to_bits() & EXPONENT) + (1 << 23))) >> 31 == 0
}

fn check_dimension(dimension: usize, to: Option<VectorType>) -> Result<()> {
    if dimension == 0 {
        return Err(SqlState::DATA_EXCEPTION.error("vector must have at least 1 dimension"));
    }
    if dimension > VectorType::MAX_DIMENSION as usize {
        let message = format!("vector cannot have more than {} dimensions", VectorType::MAX_DIMENSION);
        return Err(SqlState::PROGRAM_LIMIT_EXCEEDED.error(message));
    }
    match to {
        Some(to) if to.dimension as usize != dimension => {
            Err(SqlState::DATA_EXCEPTION.error(format!("expected {} dimensions, got {dimension}", to.dimension)))
        }
        _ => Ok(()),
    }
}

#[cold]
fn check_element(value: f64, element: VectorElement) -> Result<()> {
    let (state, message) = match element {
        _ if value.is_nan() => (SqlState::DATA_EXCEPTION, "NaN not allowed in vector".into()),
        _ if value.is_infinite() => (SqlState::DATA_EXCEPTION, "infinite value not allowed in vector".into()),
        VectorElement::Float if (value as f32).is_infinite() => {
            (SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("\"{value:e}\" is out of range for type vector"))
        }
        VectorElement::Int8 if !(-128.0..=127.0).contains(&value) => {
            (SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("{value} is out of range for an INT8 vector (-128 to 127)"))
        }
        VectorElement::Int8 if value.fract() != 0.0 => {
            (SqlState::DATA_EXCEPTION, format!("an INT8 vector takes whole numbers, got {value}"))
        }
        _ => return Ok(()),
    };
    Err(state.error(message))
}

pub fn null_element() -> Error {
    SqlState::NULL_VALUE_NOT_ALLOWED.error("NULL element not allowed in vector")
}

/// Turns lists of any kind and of any numbers into `SqlType::Vector(to)`. A NULL list stays NULL.
pub fn to_vector(array: &ArrayRef, to: Option<VectorType>) -> Result<ArrayRef> {
    let target = SqlType::Vector(to);
    if *array.data_type() == target.arrow() && array.as_fixed_size_list_opt().is_some_and(is_plainly_valid) {
        return Ok(array.clone());
    }
    let element = match array.data_type() {
        DataType::Null => return Ok(arrow::array::new_null_array(&target.arrow(), array.len())),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    };
    let Some(element) = element.filter(|element| element.is_numeric() || element.is_null()) else {
        let from = SqlType::from_arrow(array.data_type()).map_or(array.data_type().to_string(), |ty| ty.to_string());
        return Err(SqlState::CANNOT_COERCE.error(format!("cannot cast type {from} to {target}")));
    };
    let lists = cast(array, &DataType::new_large_list(element.clone(), true)).map_err(internal)?;
    let mut builder = VectorBuilder::new(to, 0);
    for list in lists.as_list::<i64>().iter() {
        match list {
            None => builder.push_null(),
            Some(list) if list.logical_null_count() > 0 => return Err(null_element()),
            Some(list) => match list.as_primitive_opt::<Float32Type>() {
                Some(floats) => builder.push(floats.values().iter().copied())?,
                None => builder.push(doubles(&list)?.values().iter().copied())?,
            },
        }
    }
    Ok(builder.finish())
}

fn is_plainly_valid(vectors: &FixedSizeListArray) -> bool {
    let elements = vectors.values();
    check_dimension(vectors.value_length() as usize, None).is_ok()
        && elements.null_count() == 0
        && match elements.data_type() {
            DataType::Float32 => all_finite(elements.as_primitive::<Float32Type>().values()),
            DataType::Float64 => elements.as_primitive::<Float64Type>().values().iter().all(|value| value.is_finite()),
            _ => true,
        }
}

fn doubles(numbers: &ArrayRef) -> Result<Float64Array> {
    // Arrow divides a decimal by a power of ten, which can miss the nearest float; reading its digits cannot.
    let doubles = match numbers.data_type() {
        DataType::Decimal128(..) => cast(numbers, &DataType::Utf8).and_then(|digits| cast(&digits, &DataType::Float64)),
        _ => cast(numbers, &DataType::Float64),
    };
    Ok(doubles.map_err(internal)?.as_primitive().clone())
}

pub fn parse_column(texts: &StringArray, to: Option<VectorType>) -> Result<ArrayRef> {
    match element_of(to) {
        // Reading 64 bits first would round twice.
        VectorElement::Float => parse_as::<f32>(texts, to),
        VectorElement::Double | VectorElement::Int8 => parse_as::<f64>(texts, to),
    }
}

fn parse_as<T: Float>(texts: &StringArray, to: Option<VectorType>) -> Result<ArrayRef> {
    let mut builder = VectorBuilder::new(to, texts.len());
    let mut vector = Vec::<T>::new();
    for text in texts {
        match text {
            None => builder.push_null(),
            Some(text) => {
                split(text, &mut vector)?;
                builder.push(vector.iter().copied())?;
            }
        }
    }
    Ok(builder.finish())
}

fn split<T: Float>(text: &str, vector: &mut Vec<T>) -> Result<()> {
    let between = |open, close| trim(text).strip_prefix(open)?.strip_suffix(close);
    let inner = between('[', ']').or_else(|| between('{', '}')).ok_or_else(|| invalid_syntax("vector", text))?;
    vector.clear();
    if trim(inner).is_empty() {
        return Ok(());
    }
    let mut start = 0;
    for end in memchr::memchr_iter(b',', inner.as_bytes()).chain([inner.len()]) {
        let number = inner[start..end].trim_ascii();
        start = end + 1;
        match number.parse::<T>() {
            Ok(value) if value.into().is_infinite() && number.bytes().any(|byte| byte.is_ascii_digit()) => {
                let message = format!("\"{number}\" is out of range for type vector");
                return Err(SqlState::NUMERIC_VALUE_OUT_OF_RANGE.error(message));
            }
            Ok(value) => vector.push(value),
            Err(_) if number.eq_ignore_ascii_case("null") => return Err(null_element()),
            Err(_) => return Err(invalid_syntax("vector", text)),
        }
    }
    Ok(())
}

pub fn format_column(vectors: &ArrayRef, ty: Option<VectorType>) -> Result<StringArray> {
    let element = element_of(ty);
    // A DOUBLE vector is a `float8[]` to clients.
    let (open, close) = if element == VectorElement::Double { ('{', '}') } else { ('[', ']') };
    format_rows(vectors, |row, out| {
        let vector = match ty {
            Some(_) => vectors.as_fixed_size_list().value(row),
            None => vectors.as_list::<i64>().value(row),
        };
        out.push(open);
        match element {
            VectorElement::Float => join(vector.as_primitive::<Float32Type>().iter(), format_float, out),
            VectorElement::Double => join(vector.as_primitive::<Float64Type>().iter(), format_float, out),
            VectorElement::Int8 => join(vector.as_primitive::<Int8Type>().iter(), format_integer, out),
        }
        out.push(close);
        Ok(())
    })
}

fn join<T>(elements: impl Iterator<Item = Option<T>>, format: impl Fn(T, &mut String), out: &mut String) {
    for (index, element) in elements.enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        match element {
            Some(element) => format(element, out),
            None => out.push_str("NULL"),
        }
    }
}
