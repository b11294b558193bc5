//! CREATE TABLE, and the columns and keys that ALTER TABLE also declares.

use datafusion::sql::sqlparser::ast::{DataType, Query};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::Token;
use lakewire_catalog::IndexKind;

use super::Ddl;
use crate::dialect::Name;
use crate::dialect::grammar::Grammar;
use crate::dialect::tokens::Tokens;
use crate::{Error, Result, SqlState};

#[derive(Clone, Debug)]
pub(crate) struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    pub using_hudi: bool,
    /// With a query, only the names of its first columns.
    pub columns: Vec<WrittenColumn>,
    pub keys: Vec<WrittenIndex>,
    pub partitioned_by: Vec<String>,
    pub location: Option<String>,
    pub properties: Vec<(String, String)>,
    pub query: Option<Box<Query>>,
}

/// A column whose type has no meaning yet: that depends on whether its table is `USING hudi`.
#[derive(Clone, Debug)]
pub(crate) struct WrittenColumn {
    pub name: String,
    pub data_type: Option<DataType>,
    pub nullable: bool,
    /// As it was typed.
    pub default: Option<String>,
}

/// An index, or a primary or unique key.
#[derive(Clone, Debug)]
pub(crate) struct WrittenIndex {
    pub name: Option<String>,
    pub kind: IndexKind,
    pub columns: Vec<String>,
}

impl Tokens<'_> {
    pub(super) fn create_table(&mut self) -> Result<Ddl> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name()?);
        let (mut columns, mut keys) = (Vec::new(), Vec::new());
        if *self.peek() == Token::LParen {
            self.parenthesized(|tokens| {
                tokens.refuse("CREATE TABLE with", &["LIKE"])?;
                match tokens.table_key()? {
                    Some(key) => keys.push(key),
                    None => columns.push(tokens.column(&mut keys)?),
                }
                Ok(())
            })?;
        }
        let (mut using_hudi, mut location, mut properties, mut partitions) = (false, None, Vec::new(), Vec::new());
        loop {
            if !using_hudi && self.take("USING") {
                match self.dotted()?.join(".").to_ascii_lowercase().as_str() {
                    "hudi" | "org.apache.hudi" => using_hudi = true,
                    other => return Err(Error::unsupported(format!("a table USING {other}"))),
                }
            } else if partitions.is_empty() && self.take("PARTITIONED BY") {
                partitions = self.parenthesized(|tokens| tokens.column(&mut keys))?;
            } else if location.is_none() && self.take("LOCATION") {
                location = Some(self.string().ok_or_else(|| self.unexpected())?);
            } else if self.take_any(&["TBLPROPERTIES", "OPTIONS"]) {
                properties.extend(self.parenthesized(Self::property)?);
            } else {
                break;
            }
        }
        let others =
            ["PARTITION", "INHERITS", "WITH", "TABLESPACE", "ON COMMIT", "COMMENT", "CLUSTERED BY", "LIKE", "OF"];
        self.refuse("CREATE TABLE ...", &others)?;
        let query = if self.take("AS") { Some(self.query()?) } else { None };
        self.take("WITH DATA");
        self.refuse("CREATE TABLE ...", &["WITH NO DATA"])?;

        // Spark also lets the partition clause declare a column.
        let partitioned_by = partitions.iter().map(|column| column.name.clone()).collect();
        columns.extend(partitions.into_iter().filter(|column| column.data_type.is_some()));
        if query.is_some()
            && let Some(typed) = columns.iter().find(|column| column.data_type.is_some())
        {
            let fault =
                format!("column \"{}\" cannot be given a type in CREATE TABLE AS; cast it in the query", typed.name);
            return Err(SqlState::SYNTAX_ERROR.error(fault));
        }
        let table =
            CreateTable { name, if_not_exists, using_hudi, columns, keys, partitioned_by, location, properties, query };
        Ok(Ddl::CreateTable(table))
    }

    /// The keys that it declares are added to `keys`.
    pub(super) fn column(&mut self, keys: &mut Vec<WrittenIndex>) -> Result<WrittenColumn> {
        let (name, mut nullable, mut default) = (self.identifier()?, None, None);
        if matches!(self.peek(), Token::Comma | Token::RParen) {
            return Ok(WrittenColumn { name, data_type: None, nullable: true, default });
        }
        let data_type = Some(self.column_type()?);
        let repeated = |what: &str| SqlState::SYNTAX_ERROR.error(format!("{what} for column \"{name}\""));
        loop {
            let constraint = self.constraint_name()?;
            if let Some(kind) = self.key_kind()? {
                keys.push(WrittenIndex { name: constraint, kind, columns: vec![name.clone()] });
                self.key_options()?;
            } else if self.take("DEFAULT") {
                if default.replace(self.default_text()?).is_some() {
                    return Err(repeated("multiple default values specified"));
                }
            } else if let Some((_, allows)) =
                [("NULL", true), ("NOT NULL", false)].iter().find(|(words, _)| self.take(words))
            {
                if nullable.replace(*allows) == Some(!allows) {
                    return Err(repeated("conflicting NULL/NOT NULL declarations"));
                }
            } else if constraint.is_some() {
                return Err(self.unexpected());
            } else {
                self.refuse(
                    "a column's",
                    &["GENERATED", "COLLATE", "COMMENT", "STORAGE", "COMPRESSION", "FIRST", "AFTER"],
                )?;
                return Ok(WrittenColumn { name, data_type, nullable: nullable.unwrap_or(true), default });
            }
        }
    }

    pub(super) fn column_type(&mut self) -> Result<DataType> {
        self.refuse("type", &["STRUCT", "MAP"])?;
        Ok(self.parser.parse_data_type()?)
    }

    pub(super) fn default_text(&mut self) -> Result<String> {
        let rest = |tokens: &Self| if *tokens.peek() == Token::EOF { "" } else { tokens.remaining_text() };
        let text = rest(self);
        // It ends before `NOT NULL`, which would be an operator anywhere else.
        self.parser.parse_subexpr(Grammar.prec_value(Precedence::Is))?;
        Ok(text[..text.len() - rest(self).len()].trim_end().into())
    }

    /// `None` if a column comes next.
    pub(super) fn table_key(&mut self) -> Result<Option<WrittenIndex>> {
        let name = self.constraint_name()?;
        let Some(kind) = self.key_kind()? else {
            return if name.is_some() { Err(self.unexpected()) } else { Ok(None) };
        };
        self.refuse("a key", &["USING INDEX"])?;
        let columns = self.parenthesized(Self::identifier)?;
        self.key_options().map(|()| Some(WrittenIndex { name, kind, columns }))
    }

    fn constraint_name(&mut self) -> Result<Option<String>> {
        self.take("CONSTRAINT").then(|| self.identifier()).transpose()
    }

    fn key_kind(&mut self) -> Result<Option<IndexKind>> {
        self.refuse("", &["CHECK", "FOREIGN KEY", "REFERENCES", "EXCLUDE USING"])?;
        if self.take("UNIQUE") {
            return self.distinct_nulls().map(|()| Some(IndexKind::UniqueConstraint));
        }
        Ok(self.take("PRIMARY KEY").then_some(IndexKind::PrimaryKey))
    }

    pub(super) fn distinct_nulls(&mut self) -> Result<()> {
        self.take("NULLS DISTINCT");
        self.refuse("", &["NULLS NOT DISTINCT"])
    }

    fn key_options(&mut self) -> Result<()> {
        while self.take_any(&["NOT DEFERRABLE", "INITIALLY IMMEDIATE"]) {}
        self.refuse("a key's", &["DEFERRABLE", "INITIALLY DEFERRED", "INCLUDE", "WITH", "USING INDEX", "NOT VALID"])
    }

    /// Spark lets a key be bare, dotted or quoted.
    pub(super) fn property_key(&mut self) -> Result<String> {
        self.string().map_or_else(|| self.dotted().map(|parts| parts.join(".")), Ok)
    }

    /// Spark leaves out the `=` at will.
    pub(super) fn property(&mut self) -> Result<(String, String)> {
        let key = self.property_key()?;
        self.take_token(Token::Eq);
        Ok((key, self.value()?))
    }
}
