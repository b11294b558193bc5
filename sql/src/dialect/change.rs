//! The statements that change rows.

use datafusion::sql::sqlparser::ast::Query;

use super::Name;
use super::tokens::Tokens;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// With no source, one row of defaults.
    Insert { table: Name, columns: Vec<String>, source: Option<Box<Query>> },
}

impl Tokens<'_> {
    /// Whether such a statement comes next.
    pub(super) fn sees_change(&self) -> bool {
        ["INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE"].into_iter().any(|verb| self.sees(verb))
    }

    pub(super) fn change(&mut self) -> Result<Change> {
        if !self.take("INSERT") {
            return Err(Error::unsupported(self.word_at(0).to_uppercase()));
        }
        self.refuse("INSERT", &["OVERWRITE"])?;
        self.expect("INTO")?;
        self.take("TABLE");
        let (table, columns) = (self.name()?, self.column_names()?);
        self.refuse("INSERT ...", &["PARTITION", "OVERRIDING", "BY NAME", "AS"])?;
        let source = if columns.is_empty() && self.take("DEFAULT VALUES") { None } else { Some(self.query()?) };
        self.refuse("INSERT ...", &["ON CONFLICT", "RETURNING"])?;
        Ok(Change::Insert { table, columns, source })
    }
}
