//! The one type table: each SQL type with its Arrow type in queries, its Hudi type on disk and its OID on the wire.
//!
//! Where two SQL types share an Arrow type (`varchar(n)` and `text`), field metadata tells them apart. An expression
//! that loses the metadata has the plainer type, whose values are a superset.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use lakewire_table::{HudiType, VectorElement, VectorType};
use serde::{Deserialize, Serialize};

/// The field metadata key that holds a type which the Arrow type alone does not give.
pub const TYPE_KEY: &str = "lakewire.type";

/// Extension types have no fixed OID in PostgreSQL; these are the first that it would hand out.
const VECTOR_OIDS: (u32, u32) = (16_384, 16_385);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlType {
    Boolean,
    /// Spark's 8-bit integer; `smallint` on the wire.
    TinyInt,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    /// Precision and scale. Without them a value prints with no trailing zeros.
    Numeric(Option<(u8, u8)>),
    Text,
    Varchar(Option<u32>),
    /// Held without its trailing blanks, which is how PostgreSQL compares it, and padded on output.
    Char(u32),
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Jsonb,
    /// `None` is pgvector's `vector` with no dimension.
    Vector(Option<VectorType>),
    Array(Box<SqlType>),
}

/// What the protocol says of a type.
#[derive(Clone, Copy, Debug)]
pub struct WireType {
    pub oid: u32,
    pub array_oid: u32,
    /// Bytes of a value, or -1 where that varies.
    pub size: i16,
}

impl SqlType {
    /// Precision and scale that hold an unconstrained `numeric` in queries.
    pub const UNCONSTRAINED_NUMERIC: (u8, u8) = (38, 18);

    /// One type for each OID, and with it for each Arrow type that needs no metadata.
    const PLAIN: [Self; 20] = [
        Self::Boolean,
        Self::SmallInt,
        Self::Integer,
        Self::BigInt,
        Self::Real,
        Self::Double,
        Self::Numeric(None),
        Self::Text,
        Self::Varchar(None),
        Self::Bytea,
        Self::Date,
        Self::Time,
        Self::Timestamp,
        Self::TimestampTz,
        Self::Interval,
        Self::Uuid,
        Self::Json,
        Self::Jsonb,
        Self::Vector(None),
        Self::TinyInt,
    ];

    pub fn array_of(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    /// The type's values on disk.
    pub fn hudi(&self) -> HudiType {
        match self {
            Self::Boolean => HudiType::Boolean,
            Self::TinyInt | Self::SmallInt | Self::Integer => HudiType::Int,
            Self::BigInt | Self::Time => HudiType::Long,
            Self::Real => HudiType::Float,
            Self::Double => HudiType::Double,
            Self::Numeric(Some((precision, scale))) => HudiType::Decimal { precision: *precision, scale: *scale },
            Self::Text | Self::Varchar(_) | Self::Char(_) | Self::Json | Self::Jsonb => HudiType::String,
            Self::Numeric(None) | Self::Interval | Self::Uuid => HudiType::String,
            Self::Bytea => HudiType::Bytes,
            Self::Date => HudiType::Date,
            // A wall-clock time is stored as if in UTC, since hudi-rs cannot open a table with a local timestamp.
            Self::Timestamp | Self::TimestampTz => HudiType::Timestamp,
            Self::Vector(Some(vector)) => HudiType::Vector(*vector),
            Self::Vector(None) => HudiType::Array(Box::new(HudiType::Float)),
            Self::Array(element) => HudiType::Array(Box::new(element.hudi())),
        }
    }

    /// The type of a column for which there is only Hudi's schema.
    pub fn from_hudi(stored: &HudiType) -> Self {
        match stored.arrow() {
            nested if crate::nested::is_json(&nested) => Self::Jsonb,
            plain => Self::from_arrow(&plain).expect("every Hudi type has a SQL type"),
        }
    }

    /// The type's values in queries.
    pub fn arrow(&self) -> DataType {
        match self {
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Numeric(None) => {
                DataType::Decimal128(Self::UNCONSTRAINED_NUMERIC.0, Self::UNCONSTRAINED_NUMERIC.1 as i8)
            }
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => HudiType::LocalTimestamp.arrow(),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Vector(None) => DataType::new_large_list(DataType::Float32, true),
            Self::Array(element) => DataType::List(Arc::new(Field::new_list_field(element.arrow(), true))),
            held_as_stored => held_as_stored.hudi().arrow(),
        }
    }

    /// The plainest type that holds an Arrow type's values. Its own [`Self::arrow`] may differ, and a cast gets there.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Null | DataType::Utf8View | DataType::LargeUtf8 => Self::Text,
            DataType::BinaryView | DataType::LargeBinary => Self::Bytea,
            DataType::UInt8 => Self::SmallInt,
            DataType::UInt16 => Self::Integer,
            DataType::UInt32 | DataType::UInt64 => Self::BigInt,
            DataType::Decimal128(precision, scale) => Self::Numeric(Some((*precision, u8::try_from(*scale).ok()?))),
            DataType::Date64 => Self::Date,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::TimestampTz,
            DataType::Duration(_) | DataType::Interval(_) => Self::Interval,
            DataType::Dictionary(_, values) => Self::from_arrow(values)?,
            DataType::FixedSizeList(item, size) => match VectorElement::from_arrow(item.data_type()) {
                Some(element) if *size > 0 => Self::Vector(Some(VectorType { dimension: *size as u32, element })),
                _ => Self::array_of(Self::from_arrow(item.data_type())?),
            },
            DataType::LargeList(item) if *item.data_type() == DataType::Float32 => Self::Vector(None),
            DataType::List(item) | DataType::LargeList(item) => Self::array_of(Self::from_arrow(item.data_type())?),
            other => Self::PLAIN.into_iter().find(|plain| plain.arrow() == *other)?,
        })
    }

    /// A nullable field of this type.
    pub fn field(&self, name: impl Into<String>) -> Field {
        let field = Field::new(name, self.arrow(), true);
        if Self::from_arrow(field.data_type()).as_ref() == Some(self) {
            return field;
        }
        let tag = serde_json::to_string(self).expect("a type is plain data");
        field.with_metadata(HashMap::from([(TYPE_KEY.to_owned(), tag)]))
    }

    /// The inverse of [`Self::field`]. Metadata that outlived a change of Arrow type is ignored.
    pub fn from_field(field: &Field) -> Option<Self> {
        let tagged = field.metadata().get(TYPE_KEY).and_then(|tag| serde_json::from_str::<Self>(tag).ok());
        tagged.filter(|tagged| tagged.arrow() == *field.data_type()).or_else(|| Self::from_arrow(field.data_type()))
    }

    pub fn wire(&self) -> WireType {
        let (oid, array_oid, size) = match self {
            Self::Boolean => (16, 1000, 1),
            Self::TinyInt | Self::SmallInt => (21, 1005, 2),
            Self::Integer => (23, 1007, 4),
            Self::BigInt => (20, 1016, 8),
            Self::Real => (700, 1021, 4),
            Self::Double => (701, 1022, 8),
            Self::Numeric(_) => (1700, 1231, -1),
            Self::Text => (25, 1009, -1),
            Self::Varchar(_) => (1043, 1015, -1),
            Self::Char(_) => (1042, 1014, -1),
            Self::Bytea => (17, 1001, -1),
            Self::Date => (1082, 1182, 4),
            Self::Time => (1083, 1183, 8),
            Self::Timestamp => (1114, 1115, 8),
            Self::TimestampTz => (1184, 1185, 8),
            Self::Interval => (1186, 1187, 16),
            Self::Uuid => (2950, 2951, 16),
            Self::Json => (114, 199, -1),
            Self::Jsonb => (3802, 3807, -1),
            // pgvector's type would round these to 32 bits.
            Self::Vector(Some(VectorType { element: VectorElement::Double, .. })) => {
                return Self::array_of(Self::Double).wire();
            }
            Self::Vector(_) => (VECTOR_OIDS.0, VECTOR_OIDS.1, -1),
            Self::Array(element) => {
                let oid = element.wire().array_oid;
                (oid, oid, -1)
            }
        };
        WireType { oid, array_oid, size }
    }

    /// The type that a client means by an OID.
    pub fn from_oid(oid: u32) -> Option<Self> {
        Self::PLAIN.into_iter().find_map(|plain| match plain.wire() {
            wire if wire.oid == oid => Some(plain),
            wire if wire.array_oid == oid => Some(Self::array_of(plain)),
            _ => None,
        })
    }

    /// PostgreSQL's `typmod`: the declared length, precision or dimension, or -1.
    pub fn modifier(&self) -> i32 {
        const HEADER: i32 = 4;
        match self {
            Self::Numeric(Some((precision, scale))) => (i32::from(*precision) << 16 | i32::from(*scale)) + HEADER,
            Self::Varchar(Some(length)) | Self::Char(length) => *length as i32 + HEADER,
            Self::Vector(Some(vector)) if vector.element != VectorElement::Double => vector.dimension as i32,
            Self::Array(element) => element.modifier(),
            _ => -1,
        }
    }
}

/// The name as PostgreSQL's messages spell it.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::TinyInt => "tinyint",
            Self::SmallInt => "smallint",
            Self::Integer => "integer",
            Self::BigInt => "bigint",
            Self::Real => "real",
            Self::Double => "double precision",
            Self::Numeric(None) => "numeric",
            Self::Numeric(Some((precision, scale))) => return write!(f, "numeric({precision},{scale})"),
            Self::Text => "text",
            Self::Varchar(None) => "character varying",
            Self::Varchar(Some(length)) => return write!(f, "character varying({length})"),
            Self::Char(length) => return write!(f, "character({length})"),
            Self::Bytea => "bytea",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::TimestampTz => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Vector(None) => "vector",
            Self::Vector(Some(vector)) => return f.write_str(&vector.to_string().to_lowercase()),
            Self::Array(element) => return write!(f, "{element}[]"),
        })
    }
}

/// A column of a table, a view or a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub data_type: SqlType,
    pub nullable: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: SqlType) -> Self {
        Self { name: name.into(), data_type, nullable: true }
    }

    pub fn field(&self) -> Field {
        self.data_type.field(&self.name)
    }
}
