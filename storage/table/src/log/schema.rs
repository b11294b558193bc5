//! The schemas of recent blocks. Writing or parsing one costs far more than a block of one row does.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use parking_lot::RwLock;

use super::seal::Seal;
use crate::avro::{self, AvroField, Form};
use crate::{Error, HudiColumn, META_COLUMNS, Result};

struct Recent<T>(RwLock<VecDeque<Arc<T>>>);

impl<T> Recent<T> {
    const CAPACITY: usize = 128;

    const fn new() -> Self {
        Self(RwLock::new(VecDeque::new()))
    }

    fn find_or_make(&self, is_wanted: impl Fn(&T) -> bool, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some(found) = self.0.read().iter().find(|known| is_wanted(known)) {
            return Ok(found.clone());
        }
        let (made, mut known) = (Arc::new(make()?), self.0.write());
        known.truncate(Self::CAPACITY - 1);
        known.push_front(made.clone());
        Ok(made)
    }
}

pub(super) struct WriteSchema {
    table_name: String,
    own_columns: Vec<HudiColumn>,
    /// With a blank seal.
    pub text: String,
    pub fields: Vec<AvroField>,
}

impl WriteSchema {
    pub fn of(table_name: &str, own_columns: &[HudiColumn], path: &str) -> Result<Arc<Self>> {
        static RECENT: Recent<WriteSchema> = Recent::new();
        RECENT.find_or_make(
            |known| known.table_name == table_name && known.own_columns == own_columns,
            || {
                let columns = [&META_COLUMNS.map(HudiColumn::meta), own_columns].concat();
                let text = Seal::blank(&avro::write_schema(&avro::valid_name(table_name), &columns));
                let fields = avro::read_fields(&text, path)?;
                Ok(Self { table_name: table_name.into(), own_columns: own_columns.into(), text, fields })
            },
        )
    }
}

pub(super) struct ReadSchema {
    unsealed: Box<[u8]>,
    pub fields: Vec<AvroField>,
    pub arrow: SchemaRef,
}

impl ReadSchema {
    pub fn of(text: &[u8], path: &str) -> Result<Arc<Self>> {
        static RECENT: Recent<ReadSchema> = Recent::new();
        let unsealed = Seal::find(text, 0).map_or(text, |(_, before)| before);
        RECENT.find_or_make(
            |known| *known.unsealed == *unsealed,
            || {
                let fields =
                    avro::read_fields(str::from_utf8(text).map_err(|cause| Error::damaged(path, cause))?, path)?;
                let loose =
                    fields.iter().map(|field| Field::new(&field.name, field.slot.value.arrow(Form::Loose), true));
                Ok(Self { unsealed: unsealed.into(), arrow: Schema::new(Vec::from_iter(loose)).into(), fields })
            },
        )
    }
}
