//! The statements that change only names: schemas, DROP and RENAME TO.

use lakewire_catalog::{Error as CatalogError, LockMode, Relation, RelationKind, RelationName};

use super::{excuse, hold, no_relation, skip};
use crate::dialect::Name;
use crate::write::Work;
use crate::{Error, Result, SqlState};

pub(super) fn create_schema(work: &mut Work, name: &str, if_not_exists: bool) -> Result<()> {
    if name.starts_with("pg_") || name == "information_schema" {
        return Err(SqlState::RESERVED_NAME.error(format!("schema name \"{name}\" is reserved for the system")));
    }
    let name = name.to_owned();
    let created = work.transaction.change_names(move |names| names.create_schema(&name));
    excuse(work, if_not_exists, created).map(drop)
}

pub(super) fn drop_schemas(work: &mut Work, schemas: &[Name], if_exists: bool, cascade: bool) -> Result<()> {
    for schema in schemas.iter().map(|schema| schema.table().to_owned()) {
        let catalog = work.catalog().clone();
        for (_, relation) in catalog.names.relations().filter(|(name, _)| cascade && name.schema == schema) {
            if let Relation::Table(entry) = relation {
                work.lock(&catalog.table(entry), LockMode::Exclusive)?;
            }
        }
        match work.transaction.change_names(move |names| names.drop_schema(&schema, cascade)) {
            Err(error @ CatalogError::NoSchema(_)) => skip(work, if_exists, error)?,
            other => other?,
        }
    }
    Ok(())
}

pub(super) fn drop_relations(
    work: &mut Work,
    kind: RelationKind,
    written: &[Name],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let mut found = Vec::new();
    for name in written {
        match hold(work, name)? {
            Some((name, _)) => found.push(name),
            None => skip(
                work,
                if_exists,
                SqlState::UNDEFINED_TABLE.error(format!("{kind} \"{}\" does not exist", name.table())),
            )?,
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    Ok(work.transaction.change_names(move |names| names.drop_relations(&found, kind, cascade))?)
}

/// As in PostgreSQL, `ALTER TABLE` renames a view too.
pub(super) fn rename(work: &mut Work, kind: RelationKind, name: &Name, if_exists: bool, to: &Name) -> Result<()> {
    let Some((name, relation)) = hold(work, name)? else { return skip(work, if_exists, no_relation(name)) };
    if kind == RelationKind::View && relation.kind() != kind {
        return Err(CatalogError::WrongKind(name.name, kind).into());
    }
    let to = new_name(&name, to)?;
    Ok(work.transaction.change_names(move |names| names.rename(&name, &to))?)
}

/// Spark lets the schema be repeated.
pub(super) fn new_name(old: &RelationName, to: &Name) -> Result<String> {
    match to.catalog().is_none() && to.schema().is_none_or(|schema| schema == old.schema) {
        true => Ok(to.table().into()),
        false => Err(Error::unsupported("renaming into another schema")),
    }
}
