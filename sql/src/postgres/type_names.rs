//! The names by which PostgreSQL and Spark know each type.

use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef};
use lakewire_catalog::SqlType;
use lakewire_table::{VectorElement, VectorType};

use super::errors::invalid_argument;
use super::numeric::MAX_DIGITS;
use crate::{Error, Result, SqlState};

/// Whose meaning to take for the names that both dialects have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Postgres,
    /// `TIMESTAMP` has a time zone, `FLOAT` has 32 bits, and a bare `DECIMAL` is `(10,0)`.
    Spark,
}

/// PostgreSQL's limit on the declared length of a character type.
const MAX_LENGTH: i64 = 10_485_760;

/// Types that one of the dialects has and we lack.
const LACKING: &str = "serial smallserial bigserial serial2 serial4 serial8 struct map variant blob money xml bit \
    varbit inet cidr macaddr macaddr8 point line lseg box path polygon circle tsvector tsquery timetz oid xid regclass \
    regtype regproc regnamespace regrole record jsonpath halfvec sparsevec int4range int8range numrange tsrange \
    tstzrange daterange pg_lsn";

pub fn sql_type(data_type: &ast::DataType, spelling: Spelling) -> Result<SqlType> {
    use ArrayElemTypeDef::*;
    match data_type {
        ast::DataType::Array(AngleBracket(element) | SquareBracket(element, _) | Parenthesis(element)) => {
            array_of(sql_type(element, spelling)?)
        }
        _ => scalar(data_type, spelling),
    }
}

pub(super) fn array_of(element: SqlType) -> Result<SqlType> {
    match element {
        SqlType::Array(_) => Err(Error::unsupported("an array of arrays")),
        SqlType::Vector(_) => Err(Error::unsupported("an array of vectors")),
        element => Ok(SqlType::array_of(element)),
    }
}

/// Works on the printed name, as the parser knows some names as keywords and leaves the others as identifiers.
fn scalar(data_type: &ast::DataType, spelling: Spelling) -> Result<SqlType> {
    use SqlType::*;
    let written = data_type.to_string().to_lowercase().replace('"', "");
    let (name, modifiers) = match written.split_once('(').and_then(|(head, rest)| Some((head, rest.rsplit_once(')')?)))
    {
        Some((head, (inside, tail))) => (format!("{head}{tail}"), inside.split(',').map(str::trim).collect()),
        None => (written.clone(), Vec::new()),
    };
    let name = name.trim_start_matches("pg_catalog.");
    if matches!(name, "vector" | "public.vector") {
        return vector(&modifiers);
    }
    let first_word = name.split([' ', '<']).next().unwrap_or(name);
    if LACKING.split_whitespace().any(|lacking| lacking == first_word) || name == "time with time zone" {
        return Err(Error::unsupported(format_args!("type {name}")));
    }
    let bad_modifier = || SqlState::SYNTAX_ERROR.error(format!("invalid type modifier in \"{written}\""));
    let numbers: Vec<i64> =
        modifiers.iter().map(|text| text.parse().map_err(|_| bad_modifier())).collect::<Result<_>>()?;
    let spark = spelling == Spelling::Spark;
    let plain = match (name, numbers.as_slice()) {
        ("numeric" | "decimal" | "dec", []) => return Ok(Numeric((spark && name != "numeric").then_some((10, 0)))),
        ("numeric" | "decimal" | "dec", [precision]) => return numeric(*precision, 0),
        ("numeric" | "decimal" | "dec", [precision, scale]) => return numeric(*precision, *scale),
        ("varchar" | "character varying" | "char varying", [n]) => return Ok(Varchar(Some(length(*n)?))),
        ("char" | "character" | "bpchar", [n]) => return Ok(Char(length(*n)?)),
        ("float", [1..=24]) => return Ok(Real),
        ("float", [25..=53]) => return Ok(Double),
        ("float", [_]) => return Err(invalid_argument("precision for type float must be between 1 and 53 bits")),
        ("bool" | "boolean", _) => Boolean,
        ("tinyint" | "byte", _) => TinyInt,
        ("smallint" | "int2" | "short", _) => SmallInt,
        ("integer" | "int" | "int4", _) => Integer,
        ("bigint" | "int8" | "long", _) => BigInt,
        ("float", _) if spark => Real,
        ("real" | "float4", _) => Real,
        ("double precision" | "double" | "float8" | "float", _) => Double,
        ("text" | "string" | "name" | "bpchar", _) => Text,
        ("varchar" | "character varying" | "char varying", _) => Varchar(None),
        ("char" | "character", _) => Char(1),
        ("bytea" | "binary", _) => Bytea,
        ("date", _) => Date,
        ("time" | "time without time zone", _) => Time,
        ("timestamp", _) if spark => TimestampTz,
        ("timestamp" | "timestamp without time zone" | "timestamp_ntz", _) => Timestamp,
        ("timestamptz" | "timestamp with time zone" | "timestamp_ltz", _) => TimestampTz,
        ("interval", _) => Interval,
        ("uuid", _) => Uuid,
        ("json", _) => Json,
        ("jsonb", _) => Jsonb,
        _ if first_word == "interval" => return Err(Error::unsupported(format_args!("type {name}"))),
        _ => return Err(SqlState::UNDEFINED_OBJECT.error(format!("type \"{name}\" does not exist"))),
    };
    match (&plain, numbers.as_slice()) {
        (_, []) | (Time | Timestamp | TimestampTz | Interval, [(6..)]) => Ok(plain),
        (Time | Timestamp | TimestampTz | Interval, [_]) => Err(Error::unsupported(format_args!("type {written}"))
            .with_hint("Times are kept to the microsecond; leave the precision out.")),
        _ => Err(bad_modifier()),
    }
}

fn numeric(precision: i64, scale: i64) -> Result<SqlType> {
    if !(1..=1000).contains(&precision) {
        Err(invalid_argument(format!("NUMERIC precision {precision} must be between 1 and 1000")))
    } else if precision > MAX_DIGITS.into() {
        Err(Error::unsupported(format_args!("numeric with more than {MAX_DIGITS} digits")))
    } else if !(0..=precision).contains(&scale) {
        Err(Error::unsupported("numeric with a scale below zero or above its precision"))
    } else {
        Ok(SqlType::Numeric(Some((precision as u8, scale as u8))))
    }
}

fn length(length: i64) -> Result<u32> {
    match length {
        1..=MAX_LENGTH => Ok(length as u32),
        _ => Err(invalid_argument(format!("length for a character type must be between 1 and {MAX_LENGTH}"))),
    }
}

fn vector(modifiers: &[&str]) -> Result<SqlType> {
    let (dimension, element) = match modifiers {
        [] => return Ok(SqlType::Vector(None)),
        [dimension] => (dimension, &"float"),
        [dimension, element] | [dimension, element, "fixed_bytes"] => (dimension, element),
        _ => return Err(invalid_argument("type vector takes a dimension, an element type and FIXED_BYTES")),
    };
    let most = VectorType::MAX_DIMENSION;
    let dimension = (dimension.parse().ok().filter(|dimension| (1..=most).contains(dimension)))
        .ok_or_else(|| invalid_argument(format!("dimensions for type vector must be between 1 and {most}")))?;
    let element = VectorElement::from_name(element).ok_or_else(|| {
        invalid_argument(format!("elements of a vector are FLOAT, DOUBLE or INT8, not \"{element}\""))
    })?;
    Ok(SqlType::Vector(Some(VectorType { dimension, element })))
}

/// The name in `pg_type`, which a cast gives to its column.
pub(super) fn catalog_name(ty: &SqlType) -> String {
    use SqlType::*;
    match ty {
        Boolean => "bool",
        TinyInt | SmallInt => "int2",
        Integer => "int4",
        BigInt => "int8",
        Real => "float4",
        Double => "float8",
        Varchar(_) => "varchar",
        Char(_) => "bpchar",
        Time => "time",
        Timestamp => "timestamp",
        TimestampTz => "timestamptz",
        Array(element) => return catalog_name(element),
        other => return base_name(other),
    }
    .to_owned()
}

/// The name without length, precision or dimension, as in PostgreSQL's messages and `pg_typeof`.
pub(super) fn base_name(ty: &SqlType) -> String {
    match ty {
        SqlType::Array(element) => base_name(element) + "[]",
        _ => ty.to_string().split('(').next().unwrap_or_default().to_owned(),
    }
}
