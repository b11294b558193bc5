//! A column that can be searched or can hold queries: a VECTOR, or a plain array of float, double or tinyint.

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::DFSchema;
use lakewire_catalog::SqlType;
use lakewire_table::{VectorElement, VectorType};

use crate::call::invalid;
use crate::{Error, Result, SqlState, values};

#[derive(Clone)]
pub(super) struct VectorColumn {
    pub name: String,
    /// In its relation.
    pub place: usize,
    pub element: VectorElement,
    /// `None` where rows may differ in length.
    pub dimension: Option<u32>,
}

impl VectorColumn {
    /// Matches the name in any case, as Hudi does, unless a column has it exactly.
    pub fn find(schema: &DFSchema, name: &str, relation: &str) -> Result<Self> {
        let matching = |same: fn(&str, &str) -> bool| -> Vec<usize> {
            (0..schema.fields().len()).filter(|place| same(schema.field(*place).name(), name)).collect()
        };
        let exact = matching(|a, b| a == b);
        let place = match if exact.is_empty() { matching(|a, b| a.to_lowercase() == b.to_lowercase()) } else { exact }[..]
        {
            [place] => place,
            [] => {
                return Err(SqlState::UNDEFINED_COLUMN
                    .error(format!("column \"{name}\" of relation \"{relation}\" does not exist")));
            }
            _ => return Err(SqlState::AMBIGUOUS_COLUMN.error(format!("column reference \"{name}\" is ambiguous"))),
        };
        let field = schema.field(place);
        let (element, dimension) = match field.data_type() {
            DataType::FixedSizeList(item, size) => (VectorElement::from_arrow(item.data_type()), Some(*size as u32)),
            DataType::List(item) | DataType::LargeList(item) => (VectorElement::from_arrow(item.data_type()), None),
            _ => (None, None),
        };
        let element = element.ok_or_else(|| {
            let found =
                SqlType::from_field(field).map_or_else(String::new, |found| format!("is of type {found}, but "));
            let wanted = "must be a vector, or an array of real, double precision or tinyint";
            SqlState::DATATYPE_MISMATCH.error(format!("column \"{}\" {found}{wanted}", field.name()))
        })?;
        Ok(Self { name: field.name().clone(), place, element, dimension })
    }

    pub fn about(&self) -> impl Fn(Error) -> Error {
        |error| error.about(format_args!("column \"{}\"", self.name))
    }

    /// The type for a query vector that is a parameter: one that rounds it no further than the column does.
    pub fn parameter_type(&self) -> SqlType {
        match (self.element, self.dimension) {
            (element @ VectorElement::Double, Some(dimension)) => {
                SqlType::Vector(Some(VectorType { dimension, element }))
            }
            (VectorElement::Double, None) => SqlType::array_of(SqlType::Double),
            _ => SqlType::Vector(None),
        }
    }

    /// Query vectors for this column, none of them NULL, in 64 bits; and their dimension.
    pub fn queries(&self, vectors: &ArrayRef) -> Result<(Vec<f64>, usize)> {
        let found = match vectors.data_type() {
            DataType::Utf8 => vectors.as_string::<i32>().value(0).split(',').count(),
            DataType::List(_) => vectors.as_list::<i32>().value_length(0) as usize,
            DataType::LargeList(_) => vectors.as_list::<i64>().value_length(0) as usize,
            DataType::FixedSizeList(_, size) => *size as usize,
            _ => return Err(SqlState::DATATYPE_MISMATCH.error("it must be a vector or an array of numbers")),
        };
        let dimension = self.dimension.unwrap_or(found.clamp(1, VectorType::MAX_DIMENSION as usize) as u32);
        let wide = VectorType { dimension, element: VectorElement::Double };
        let wide = match vectors.as_string_opt() {
            Some(texts) => values::parse_column(texts, &SqlType::Vector(Some(wide)), lakewire_table::UTC.parse()?),
            None => values::to_vector(vectors, Some(wide)),
        };
        let wide = wide.map_err(|error| match found == dimension as usize {
            true => error,
            false => self.about()(error),
        })?;
        let elements = wide.as_fixed_size_list().values().as_primitive::<Float64Type>().values();
        match elements.iter().find(|value| self.element == VectorElement::Int8 && f64::from(**value as i8) != **value) {
            Some(value) => {
                Err(self.about()(invalid(format!("{value} is not an INT8, a whole number from -128 to 127"))))
            }
            None => Ok((elements.to_vec(), dimension as usize)),
        }
    }

    /// A batch of this column's values with one length. As in Hudi, a plain array may hold NaN.
    pub fn fixed(&self, values: &ArrayRef, dimension: usize) -> Result<FixedSizeListArray> {
        if let Some(vectors) = values.as_fixed_size_list_opt() {
            return Ok(vectors.clone());
        }
        let rows: Box<dyn Iterator<Item = Option<ArrayRef>>> = match values.as_list_opt::<i32>() {
            Some(lists) => Box::new(lists.iter()),
            None => Box::new(values.as_list::<i64>().iter()),
        };
        for row in rows.flatten() {
            if row.len() != dimension {
                let fault = format!("a row has {} dimensions, but the query has {dimension}", row.len());
                return Err(self.about()(SqlState::DATA_EXCEPTION.error(fault)));
            }
            if row.null_count() > 0 {
                return Err(self.about()(values::null_element()));
            }
        }
        let fixed = DataType::new_fixed_size_list(self.element.arrow(), dimension as i32, true);
        Ok(cast_with_options(values, &fixed, &CastOptions::default())?.as_fixed_size_list().clone())
    }
}
