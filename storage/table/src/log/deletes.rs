//! The content of a delete block: one Avro record that lists keys, each with a partition and an ordering value.

use arrow::array::{Array, StringArray, StringBuilder};

use super::CONTENT_VERSION;
use crate::avro::binary::{Fault, Input, put_bytes, put_long, unscaled};
use crate::read::Value;
use crate::{Error, Result};

/// The branches of the union of ordering values.
mod branch {
    pub const NULL: i64 = 0;
    pub const BOOLEAN: i64 = 1;
    pub const INT: i64 = 2;
    pub const LONG: i64 = 3;
    pub const FLOAT: i64 = 4;
    pub const DOUBLE: i64 = 5;
    pub const BYTES: i64 = 6;
    pub const STRING: i64 = 7;
    pub const DATE: i64 = 8;
    pub const DECIMAL: i64 = 9;
    pub const TIME: i64 = 10;
    pub const TIMESTAMP: i64 = 11;
    pub const ARRAY: i64 = 12;
}

/// A delete's value of one ordering field, before the field's type is known.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ordinal {
    Null,
    /// In the unit that the column has on disk.
    Plain(Value),
    Microseconds(i64),
    /// With [`Self::DECIMAL_SCALE`] digits after the point.
    Decimal(i128),
}

impl Ordinal {
    pub const DECIMAL_SCALE: u32 = 15;
}

pub(crate) struct Deletes {
    pub keys: StringArray,
    /// For each key, a value for each ordering field. With none, the delete always takes effect.
    pub ordering: Vec<Vec<Ordinal>>,
}

pub(super) fn encode(partition: &str, keys: &StringArray, out: &mut Vec<u8>) {
    if !keys.is_empty() {
        put_long(out, keys.len() as i64);
    }
    for key in keys.iter().flatten() {
        for text in [key, partition] {
            put_long(out, 1);
            put_bytes(out, text.as_bytes());
        }
        // Hudi's sign for a delete that needs no comparison.
        put_long(out, branch::INT);
        put_long(out, 0);
    }
    put_long(out, 0);
}

pub(super) fn decode(content: &[u8], path: &str) -> Result<Deletes> {
    let (mut input, damaged) = (Input(content), |fault| Error::damaged(path, fault));
    match input.java_int().map_err(damaged)? {
        CONTENT_VERSION => read_list(input).map_err(damaged),
        1 | 2 => Err(Error::Unsupported(format!("a delete block in Kryo's encoding, as in \"{path}\","))),
        _ => Err(damaged("a delete block has an unknown version")),
    }
}

fn read_list(mut input: Input) -> Result<Deletes, Fault> {
    if input.java_int()? as usize != input.0.len() {
        return Err("the lengths of a delete block disagree");
    }
    let (mut keys, mut ordering) = (StringBuilder::with_capacity(0, 0), Vec::new());
    input.items(|input| {
        if input.is_null(0)? {
            return Err("a delete has no key");
        }
        keys.append_value(input.text()?);
        if !input.is_null(0)? {
            let _partition = input.bytes()?;
        }
        ordering.push(read_ordering(input)?);
        Ok(())
    })?;
    input.end().map(|()| Deletes { keys: keys.finish(), ordering })
}

fn read_ordering(input: &mut Input) -> Result<Vec<Ordinal>, Fault> {
    let mut ordinals = Vec::new();
    match input.long()? {
        branch::NULL => {}
        branch::ARRAY if input.is_null(0)? => {}
        branch::ARRAY => input.items(|input| {
            let branch = input.long()?;
            read_ordinal(branch, input).map(|ordinal| ordinals.push(ordinal))
        })?,
        branch => match read_ordinal(branch, input)? {
            Ordinal::Plain(Value::Integer(0)) if branch == branch::INT => {}
            ordinal => ordinals.push(ordinal),
        },
    }
    Ok(ordinals)
}

fn read_ordinal(branch: i64, input: &mut Input) -> Result<Ordinal, Fault> {
    Ok(Ordinal::Plain(match branch {
        branch::NULL => return Ok(Ordinal::Null),
        branch::TIMESTAMP => return input.long().map(Ordinal::Microseconds),
        branch::DECIMAL => return unscaled(input.bytes()?).map(Ordinal::Decimal),
        branch::BOOLEAN => Value::Integer(input.take(1)?[0].into()),
        branch::INT | branch::LONG | branch::DATE | branch::TIME => Value::Integer(input.long()?.into()),
        branch::FLOAT => Value::Float(f32::from_le_bytes(input.array()?).into()),
        branch::DOUBLE => Value::Float(f64::from_le_bytes(input.array()?)),
        branch::BYTES | branch::STRING => Value::Bytes(input.bytes()?.into()),
        _ => return Err("a delete has an ordering value of an unknown type"),
    }))
}
