//! What belongs to no one table: the names of schemas, tables and views, and the roles. Plain values and rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Binding, Error, Result, SeenColumn, View};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelationName {
    pub schema: String,
    pub name: String,
}

impl RelationName {
    /// Another name in the same schema.
    pub fn sibling(&self, name: &str) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }
}

impl fmt::Display for RelationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    View,
}

impl fmt::Display for RelationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Table { "table" } else { "view" })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Table(TableEntry),
    View(View),
}

impl Relation {
    pub fn kind(&self) -> RelationKind {
        if matches!(self, Self::Table(_)) { RelationKind::Table } else { RelationKind::View }
    }
}

/// Only says where the table is: all else about it is in its folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableEntry {
    /// Tells the table from a later one with the same name and folder.
    pub id: String,
    pub folder: Folder,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Folder {
    /// From the warehouse, which may be moved. Dropping the table deletes it.
    Managed(String),
    /// Named by `LOCATION`. Dropping the table keeps it.
    External(String),
}

/// What SCRAM-SHA-256 needs to check a password.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub salted_password: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Role {
    pub is_superuser: bool,
    pub credential: Option<Credential>,
}

/// A commit that is stashed in its table's folder, and is to be published if it is still there.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub folder: Folder,
    pub commit: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Names {
    /// The number of its entry in the catalog's log.
    pub(crate) version: u64,
    /// Differs whenever the names or the roles do.
    pub revision: u64,
    /// The commits whose commit point this entry is.
    pub(crate) decisions: Vec<Decision>,
    schemas: BTreeMap<String, BTreeMap<String, Relation>>,
    /// The names of each table's indexes, by its id. They are in its schema, and say no more than where to look.
    indexes: BTreeMap<String, BTreeSet<String>>,
    pub roles: BTreeMap<String, Role>,
}

impl Names {
    /// Those of a new warehouse.
    pub(crate) fn initial() -> Self {
        Self {
            version: 0,
            revision: 0,
            decisions: Vec::new(),
            schemas: BTreeMap::from([("public".into(), BTreeMap::new())]),
            indexes: BTreeMap::new(),
            roles: BTreeMap::from([("postgres".into(), Role { is_superuser: true, credential: None })]),
        }
    }

    pub fn has_schema(&self, schema: &str) -> bool {
        self.schemas.contains_key(schema)
    }

    pub fn relation(&self, name: &RelationName) -> Option<&Relation> {
        self.schemas.get(&name.schema)?.get(&name.name)
    }

    pub fn relations(&self) -> impl Iterator<Item = (RelationName, &Relation)> {
        self.schemas.iter().flat_map(|(schema, relations)| {
            relations.iter().map(|(name, found)| (RelationName { schema: schema.clone(), name: name.clone() }, found))
        })
    }

    pub fn create_schema(&mut self, schema: &str) -> Result<()> {
        if self.has_schema(schema) {
            return Err(Error::SchemaExists(schema.into()));
        }
        self.schemas.insert(schema.into(), BTreeMap::new());
        Ok(())
    }

    pub fn check_free(&self, name: &RelationName) -> Result<()> {
        match self.relation(name).is_some() || self.table_of_index(name).is_some() {
            true => Err(Error::RelationExists(name.name.clone())),
            false if self.has_schema(&name.schema) => Ok(()),
            false => Err(Error::NoSchema(name.schema.clone())),
        }
    }

    pub fn table_of_index(&self, index: &RelationName) -> Option<RelationName> {
        let holders = self.indexes.iter().filter(|(_, names)| names.contains(&index.name));
        holders.filter_map(|(id, _)| self.name_of(id)).find(|table| table.schema == index.schema)
    }

    fn name_of(&self, table_id: &str) -> Option<RelationName> {
        let is_it = |relation: &Relation| matches!(relation, Relation::Table(entry) if entry.id == table_id);
        self.relations().find(|(_, relation)| is_it(relation)).map(|(name, _)| name)
    }

    pub(crate) fn rename_indexes(&mut self, table_id: &str, removed: &[String], added: &[String]) -> Result<()> {
        let dropped = || lakewire_table::Error::Conflict("the table was dropped during the write".into());
        let table = self.name_of(table_id).ok_or_else(dropped)?;
        self.indexes.entry(table_id.into()).or_default().retain(|name| !removed.contains(name));
        added.iter().try_for_each(|name| self.check_free(&table.sibling(name)))?;
        self.indexes.entry(table_id.into()).or_default().extend(added.iter().cloned());
        Ok(())
    }

    pub(crate) fn add(&mut self, name: &RelationName, relation: Relation) -> Result<()> {
        self.check_free(name)?;
        self.schemas.entry(name.schema.clone()).or_default().insert(name.name.clone(), relation);
        Ok(())
    }

    pub fn create_view(&mut self, name: &RelationName, view: View, or_replace: bool) -> Result<()> {
        if let Some(missing) = view.dependencies().find(|needed| self.relation(needed).is_none()) {
            return Err(Error::NoRelation(missing.to_string()));
        }
        if let Some(old) = self.relation(name).filter(|_| or_replace) {
            let Relation::View(old) = old else { return Err(Error::WrongKind(name.name.clone(), RelationKind::View)) };
            if !view.columns.starts_with(&old.columns) {
                return Err(Error::InvalidDefinition("cannot drop, rename or retype the columns of a view".into()));
            }
            let dependents = self.with_dependents(BTreeSet::from([name.clone()]));
            if view.dependencies().any(|needed| dependents.contains(needed)) {
                return Err(Error::InvalidDefinition(format!("view \"{}\" would depend on itself", name.name)));
            }
            self.remove(name);
        }
        self.add(name, Relation::View(view))
    }

    /// Within its schema. The views on it follow.
    pub fn rename(&mut self, name: &RelationName, to: &str) -> Result<()> {
        let to = name.sibling(to);
        self.check_free(&to)?;
        let relation = self.remove(name).ok_or_else(|| Error::NoRelation(name.name.clone()))?;
        self.bindings_to(name).for_each(|(_, binding)| binding.relation = to.clone());
        self.add(&to, relation)
    }

    /// Tells the views on a table the new names of its columns, and the `unaffected` ones to do without the `lost`.
    pub fn follow_columns(
        &mut self,
        table: &RelationName,
        renames: &[(String, String)],
        lost: &[String],
        unaffected: &[RelationName],
    ) {
        for (view, binding) in self.bindings_to(table) {
            for SeenColumn { name_now, .. } in &mut binding.columns {
                name_now.take_if(|name| lost.contains(name) && unaffected.contains(&view));
                if let Some((_, new)) = renames.iter().find(|(old, _)| name_now.as_ref() == Some(old)) {
                    *name_now = Some(new.clone());
                }
            }
        }
    }

    /// Each with the name of its view.
    fn bindings_to(&mut self, target: &RelationName) -> impl Iterator<Item = (RelationName, &mut Binding)> {
        let mut found = Vec::new();
        for (schema, relations) in &mut self.schemas {
            for (name, relation) in relations {
                let Relation::View(view) = relation else { continue };
                let name = RelationName { schema: schema.clone(), name: name.clone() };
                let bindings = view.bindings.values_mut().filter(|binding| binding.relation == *target);
                found.extend(bindings.map(|binding| (name.clone(), binding)));
            }
        }
        found.into_iter()
    }

    /// The relations and all the views that stand on them.
    pub fn with_dependents(&self, mut found: BTreeSet<RelationName>) -> BTreeSet<RelationName> {
        loop {
            let stands_on_found = |relation: &Relation| match relation {
                Relation::View(view) => view.dependencies().any(|needed| found.contains(needed)),
                Relation::Table(_) => false,
            };
            let more: Vec<_> = self
                .relations()
                .filter(|(name, relation)| stands_on_found(relation) && !found.contains(name))
                .collect();
            if more.is_empty() {
                return found;
            }
            found.extend(more.into_iter().map(|(name, _)| name));
        }
    }

    fn remove(&mut self, name: &RelationName) -> Option<Relation> {
        self.schemas.get_mut(&name.schema)?.remove(&name.name)
    }

    pub fn drop_relations(&mut self, names: &[RelationName], kind: RelationKind, cascade: bool) -> Result<()> {
        for name in names {
            if self.relation(name).ok_or_else(|| Error::NoRelation(name.name.clone()))?.kind() != kind {
                return Err(Error::WrongKind(name.name.clone(), kind));
            }
            let mut dependents = self.with_dependents(BTreeSet::from([name.clone()])).into_iter();
            if let Some(dependent) = dependents.find(|other| !cascade && !names.contains(other)) {
                return Err(Error::HasDependents { dropped: format!("{kind} {}", name.name), dependent });
            }
        }
        self.remove_with_dependents(names.iter().cloned().collect());
        Ok(())
    }

    pub fn drop_schema(&mut self, schema: &str, cascade: bool) -> Result<()> {
        let members: BTreeSet<_> =
            self.relations().map(|(name, _)| name).filter(|name| name.schema == schema).collect();
        if let Some(dependent) = members.first().filter(|_| !cascade) {
            return Err(Error::HasDependents { dropped: format!("schema {schema}"), dependent: dependent.clone() });
        }
        self.remove_with_dependents(members);
        self.schemas.remove(schema).map(drop).ok_or_else(|| Error::NoSchema(schema.into()))
    }

    fn remove_with_dependents(&mut self, names: BTreeSet<RelationName>) {
        for name in self.with_dependents(names) {
            if let Some(Relation::Table(entry)) = self.remove(&name) {
                self.indexes.remove(&entry.id);
            }
        }
    }

    /// Applies a change. Gives the relations that it added or removed, each with its table's id.
    pub(crate) fn effect_of(
        &mut self,
        change: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Vec<(RelationName, Option<String>)>> {
        let identities = |names: &Self| -> BTreeSet<_> {
            let id =
                |relation: &Relation| if let Relation::Table(entry) = relation { Some(entry.id.clone()) } else { None };
            names.relations().map(|(name, relation)| (name, id(relation))).collect()
        };
        let before = identities(self);
        change(self)?;
        Ok(before.symmetric_difference(&identities(self)).cloned().collect())
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &TableEntry> {
        self.schemas.values().flat_map(BTreeMap::values).filter_map(|relation| match relation {
            Relation::Table(entry) => Some(entry),
            Relation::View(_) => None,
        })
    }
}
