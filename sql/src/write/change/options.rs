//! Hudi's options for `INSERT`. A session's setting comes before the table's property.

use lakewire_catalog::TableColumns;

use crate::postgres::change::Duplicates;
use crate::session::Settings;
use crate::{Error, Result};

pub(crate) struct WriteOption {
    pub name: &'static str,
    choices: &'static [&'static str],
}

pub(crate) const INSERT_OPERATION: WriteOption =
    WriteOption { name: "hoodie.spark.sql.insert.into.operation", choices: &["insert", "bulk_insert", "upsert"] };
pub(crate) const DUPLICATE_POLICY: WriteOption =
    WriteOption { name: "hoodie.datasource.insert.dup.policy", choices: &["none", "drop", "fail"] };
pub(crate) const OVERWRITE_MODE: WriteOption =
    WriteOption { name: "hoodie.datasource.overwrite.mode", choices: &["static", "dynamic"] };
pub(crate) const SPARK_OVERWRITE_MODE: WriteOption =
    WriteOption { name: "spark.sql.sources.partitionOverwriteMode", ..OVERWRITE_MODE };

impl WriteOption {
    /// The choice that a value spells. Empty text leaves the option unset.
    pub fn choice(&self, value: &str) -> Option<&'static str> {
        self.choices.iter().chain(&[""]).copied().find(|choice| choice.eq_ignore_ascii_case(value))
    }
}

/// What `INSERT OVERWRITE` replaces.
#[derive(Clone, Copy)]
pub(super) enum Overwrite {
    /// The partitions that the statement names, or else the table.
    Static,
    /// The partitions that get rows.
    Dynamic,
}

pub(super) struct WriteOptions<'a> {
    pub settings: &'a Settings,
    pub columns: &'a TableColumns,
}

impl WriteOptions<'_> {
    fn get(&self, option: &WriteOption) -> Result<Option<&'static str>> {
        let set = Some(self.settings.get(option.name)?).filter(|value| !value.is_empty());
        let Some(value) = set.or_else(|| self.columns.definition.property(option.name)) else { return Ok(None) };
        let refusal = || Error::unsupported(format!("table property {} = '{value}'", option.name));
        Ok(Some(option.choice(value).ok_or_else(refusal)?).filter(|choice| !choice.is_empty()))
    }

    pub fn duplicates(&self) -> Result<Duplicates> {
        Ok(match (self.get(&INSERT_OPERATION)?, self.get(&DUPLICATE_POLICY)?) {
            (Some("upsert"), _) => Duplicates::Upsert,
            (_, Some("drop")) => Duplicates::Drop,
            (_, Some("fail")) => Duplicates::Fail,
            _ => Duplicates::Keep,
        })
    }

    pub fn overwrite(&self) -> Result<Overwrite> {
        let is_dynamic = self.get(&OVERWRITE_MODE)?.or(self.get(&SPARK_OVERWRITE_MODE)?) == Some("dynamic");
        Ok(if is_dynamic && !self.columns.partitioned_by.is_empty() { Overwrite::Dynamic } else { Overwrite::Static })
    }
}
