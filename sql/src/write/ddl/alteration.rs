//! Works out what the actions of one ALTER TABLE make of a table: its new definition, and where the values of each
//! new column come from. Nothing is changed here.

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, DataType};
use lakewire_catalog::{Definition, SqlType};

use super::columns::{bind_default, place_of, set_default, type_of, typed, value_for};
use super::keys::{add_index, add_keys, check_free, check_indexable};
use super::{HeldTable, skip};
use crate::dialect::{AlterAction, WrittenColumn, WrittenIndex};
use crate::plan::null_of;
use crate::write::{Work, properties};
use crate::{Error, Result, SqlState, read};

pub(super) struct Alteration<'a> {
    held: &'a HeldTable,
    /// The table as it was.
    pub old_rows: LogicalPlan,
    pub definition: Definition,
    /// For each of the definition's columns.
    pub origins: Vec<Origin>,
    /// Whether files as they are would be misread under the new definition.
    pub rewrites: bool,
    /// The old places of the columns that were dropped with CASCADE.
    pub cascading: Vec<usize>,
}

pub(super) struct Origin {
    /// `None` for an added column.
    pub old_place: Option<usize>,
    /// From an old row.
    pub value: Expr,
}

impl<'a> Alteration<'a> {
    pub fn new(held: &'a HeldTable) -> Result<Self> {
        let old_rows = read::scan(held.table.clone(), &held.name.name, held.state.clone())?;
        let own = old_rows.schema().columns().into_iter().take(held.state.columns.own().len());
        let origins =
            own.enumerate().map(|(place, column)| Origin { old_place: Some(place), value: Expr::Column(column) });
        let (origins, definition) = (origins.collect(), held.definition().clone());
        Ok(Self { held, old_rows, definition, origins, rewrites: false, cascading: Vec::new() })
    }

    pub fn apply(&mut self, work: &mut Work, action: &AlterAction) -> Result<()> {
        let table = &self.held.name;
        match action {
            AlterAction::AddColumn { column, keys, if_not_exists } => match self.check_unused(&column.name) {
                Ok(()) => self.add_column(work, column, keys),
                Err(error) => skip(work, *if_not_exists, error),
            },
            AlterAction::DropColumn { column, if_exists, cascade } => match self.place_of(column) {
                Ok(place) => self.drop_column(place, *cascade),
                Err(error) => skip(work, *if_exists, error),
            },
            AlterAction::RenameColumn { column, to } => {
                let place = self.place_of(column)?;
                self.check_unused(to)?;
                self.rewrites |= self.definition.rename_column(place, to, self.role_of(place).is_some())?;
                Ok(())
            }
            AlterAction::SetType { column, data_type, using } => {
                self.set_type(work, self.place_of(column)?, data_type, using.as_deref())
            }
            AlterAction::SetDefault { column, default } => {
                let place = self.place_of(column)?;
                set_default(&work.resolver(), &mut self.definition, place, default.as_deref()).map(drop)
            }
            AlterAction::SetNullable { column, nullable } => self.set_nullable(self.place_of(column)?, *nullable),
            AlterAction::AddKey(key) => add_index(work, table, &mut self.definition, key).map(drop),
            AlterAction::DropConstraint { name, if_exists } => match self.constraint(name) {
                Ok(place) => {
                    self.definition.indexes_mut().remove(place);
                    Ok(())
                }
                Err(error) => skip(work, *if_exists, error),
            },
            AlterAction::RenameConstraint { name, to } => {
                let place = self.constraint(name)?;
                check_free(work, table, &self.definition, to)?;
                self.definition.indexes_mut()[place].name.clone_from(to);
                Ok(())
            }
            AlterAction::SetProperties(given) => {
                given.iter().try_for_each(|(key, value)| properties::set(&mut self.definition, key, value))
            }
            AlterAction::UnsetProperties { keys, if_exists } => {
                keys.iter().try_for_each(|key| properties::unset(&mut self.definition, key, *if_exists))
            }
            AlterAction::DropPartition(_) => Ok(()),
        }
    }

    fn place_of(&self, column: &str) -> Result<usize> {
        place_of(&self.definition, column, &self.held.name.name)
    }

    fn check_unused(&self, column: &str) -> Result<()> {
        let taken = || format!("column \"{column}\" of relation \"{}\" already exists", self.held.name.name);
        self.definition.place_of(column).map_or(Ok(()), |_| Err(SqlState::DUPLICATE_COLUMN.error(taken())))
    }

    fn constraint(&self, name: &str) -> Result<usize> {
        let missing = || format!("constraint \"{name}\" of relation \"{}\" does not exist", self.held.name.name);
        let found = self.definition.indexes().iter().position(|index| index.name == name && index.kind.is_constraint());
        found.ok_or_else(|| SqlState::UNDEFINED_OBJECT.error(missing()))
    }

    /// What `hoodie.properties`, which never changes, names the column as.
    fn role_of(&self, place: usize) -> Option<Role> {
        let (columns, old_place) = (&self.held.state.columns, self.origins[place].old_place?);
        let roles = [
            (Role::Partition, &columns.partitioned_by),
            (Role::Ordering, &columns.ordering),
            (Role::RecordKey, &columns.record_key),
        ];
        roles.into_iter().find(|(_, places)| places.contains(&old_place)).map(|(role, _)| role)
    }

    fn refusal(&self, change: &str, role: Role, place: usize) -> Error {
        let role = match role {
            Role::Partition => "partition",
            Role::Ordering => "ordering",
            Role::RecordKey => "record key",
        };
        Error::unsupported(format!("{change} {role} column \"{}\"", self.definition.column(place).name))
    }

    fn add_column(&mut self, work: &Work, written: &WrittenColumn, keys: &[WrittenIndex]) -> Result<()> {
        let (column, place) = (typed(written, self.definition.is_spark())?, self.origins.len());
        let null = null_of(&column)?;
        self.rewrites |= self.definition.add_column(column)?;
        let default = set_default(&work.resolver(), &mut self.definition, place, written.default.as_deref())?;
        self.rewrites |= default.is_some();
        self.origins.push(Origin { old_place: None, value: default.unwrap_or(null) });
        add_keys(work, &self.held.name, &mut self.definition, keys)
    }

    fn drop_column(&mut self, place: usize, cascade: bool) -> Result<()> {
        if let Some(role) = self.role_of(place) {
            return Err(self.refusal("dropping", role, place));
        }
        self.definition.drop_column(place);
        self.cascading.extend(self.origins.remove(place).old_place.filter(|_| cascade));
        Ok(())
    }

    fn set_type(&mut self, work: &Work, place: usize, written: &DataType, using: Option<&ast::Expr>) -> Result<()> {
        let (old, resolver) = (self.definition.column(place).clone(), work.resolver());
        let data_type = type_of(&old.name, written, self.definition.is_spark())?;
        self.rewrites |= using.is_some() || !keeps_values(&old.data_type, &data_type);
        let was_stored = self.definition.stored_type(place);
        self.definition.set_type(place, data_type.clone(), || work.transaction.new_id());
        let stored = self.definition.stored_type(place);
        // A rewrite spells every record key anew.
        let allows =
            |role: &Role| stored == was_stored || *role == Role::RecordKey && lakewire_table::can_spell(&stored);
        if let Some(role) = self.role_of(place).filter(|role| !allows(role)) {
            return Err(self.refusal(&format!("type {data_type} for"), role, place));
        }

        let (definition, column) = (&self.definition, self.definition.column(place));
        if definition.indexes().iter().any(|index| definition.places_in(index).contains(&place)) {
            check_indexable(column)?;
        }
        let not_automatic = |subject: &str, hint: &str| {
            let fault =
                format!("{subject} \"{}\" cannot be cast automatically to type {}", column.name, column.data_type);
            SqlState::DATATYPE_MISMATCH.error(fault).with_hint(hint)
        };
        self.origins[place].value = match using {
            Some(using) => value_for(&resolver, using, &self.old_rows, "USING expressions", column)?,
            None => (resolver.binder(&[]).coerce(
                self.origins[place].value.clone(),
                self.old_rows.schema(),
                &column.data_type,
            ))
            .map_err(|_| not_automatic("column", "Say how with USING."))?,
        };
        let default = definition.default_of(place).map(|sql| bind_default(&resolver, sql, column));
        default.transpose().map(drop).map_err(|_| not_automatic("default for column", "Drop the default first."))
    }

    fn set_nullable(&mut self, place: usize, nullable: bool) -> Result<()> {
        let (definition, record_key) = (&self.definition, &self.held.state.columns.record_key);
        if nullable && definition.primary_key().is_some_and(|key| definition.places_in(key).contains(&place)) {
            let fault = format!("column \"{}\" is in a primary key", definition.column(place).name);
            return Err(SqlState::INVALID_TABLE_DEFINITION.error(fault));
        } else if nullable
            && !definition.column(place).nullable
            && self.origins[place].old_place.is_some_and(|old| record_key.contains(&old))
        {
            return Err(self.refusal("allowing NULL in", Role::RecordKey, place));
        }
        self.definition.set_nullable(place, nullable);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Partition,
    Ordering,
    RecordKey,
}

/// Whether every value of one type is, just as it is stored, a value of the other.
fn keeps_values(from: &SqlType, to: &SqlType) -> bool {
    use SqlType::{Integer, SmallInt, Text, TinyInt, Varchar};
    match (from, to) {
        (Varchar(Some(shorter)), Varchar(Some(longer))) => shorter <= longer,
        (Text | Varchar(_), Text | Varchar(None)) | (TinyInt, SmallInt | Integer) | (SmallInt, Integer) => true,
        _ => from == to,
    }
}
