//! The column types that Hudi can store, and the Arrow arrays in which this crate hands them over.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::avro::{AvroType, Form, reshape};

/// The columns that Hudi puts before a table's own in every base file.
pub const META_COLUMNS: [&str; 5] = [
    "_hoodie_commit_time",
    "_hoodie_commit_seqno",
    "_hoodie_record_key",
    "_hoodie_partition_path",
    "_hoodie_file_name",
];

/// A column that a scan makes up: a number that names the row to a change in the same statement.
pub const ROW_ID_COLUMN: &str = "_hoodie_row_id";

/// The zone of every zoned timestamp array.
pub const UTC: &str = "+00:00";

/// The type of a vector's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum VectorElement {
    Float,
    Double,
    Int8,
}

impl VectorElement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Int8 => "INT8",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Float, Self::Double, Self::Int8].into_iter().find(|element| element.name().eq_ignore_ascii_case(name))
    }

    pub fn arrow(self) -> DataType {
        match self {
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Int8 => DataType::Int8,
        }
    }

    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        [Self::Float, Self::Double, Self::Int8].into_iter().find(|element| element.arrow() == *data_type)
    }

    pub fn width(self) -> usize {
        match self {
            Self::Float => 4,
            Self::Double => 8,
            Self::Int8 => 1,
        }
    }
}

/// `VECTOR(dimension, element)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Serialize, Deserialize)]
pub struct VectorType {
    pub dimension: u32,
    pub element: VectorElement,
}

impl VectorType {
    pub const MAX_DIMENSION: u32 = 16_000;

    /// The bytes of one vector.
    pub fn size(self) -> usize {
        self.dimension as usize * self.element.width()
    }
}

impl fmt::Display for VectorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element {
            VectorElement::Float => write!(f, "VECTOR({})", self.dimension),
            element => write!(f, "VECTOR({}, {})", self.dimension, element.name()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HudiType {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Bytes,
    Date,
    /// An instant, in microseconds.
    Timestamp,
    /// A wall-clock reading with no zone, in microseconds.
    LocalTimestamp,
    Vector(VectorType),
    Array(Box<HudiType>),
    /// A type that only other engines declare, kept as they declared it: a record, a map, an enum, a timestamp in
    /// milliseconds (handed over in microseconds) and so on.
    Declared(Arc<AvroType>),
}

impl HudiType {
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Self::LocalTimestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Vector(vector) => {
                DataType::new_fixed_size_list(vector.element.arrow(), vector.dimension as i32, true)
            }
            Self::Array(element) => DataType::List(Arc::new(Field::new_list_field(element.arrow(), true))),
            Self::Declared(declared) => declared.arrow(Form::Loose),
        }
    }
}

/// A column as Hudi's schema has it. Its name is a valid Avro name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HudiColumn {
    pub name: String,
    pub data_type: HudiType,
    pub nullable: bool,
}

impl HudiColumn {
    pub fn row_id() -> Self {
        Self { name: ROW_ID_COLUMN.into(), data_type: HudiType::Long, nullable: true }
    }

    /// The values as they will read back once written. Fails for one that the column's Avro type lacks.
    pub(crate) fn fit(&self, values: &ArrayRef) -> Result<ArrayRef> {
        match &self.data_type {
            HudiType::Declared(declared) => Ok(reshape(&declared.exact(values, &self.name)?, values.data_type())?),
            _ => Ok(values.clone()),
        }
    }

    pub fn meta(name: &str) -> Self {
        Self { name: name.into(), data_type: HudiType::String, nullable: true }
    }
}
