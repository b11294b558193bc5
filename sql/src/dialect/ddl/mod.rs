//! CREATE, ALTER and DROP, in Spark's forms and PostgreSQL's.

mod alter;
mod index;
mod table;

pub(crate) use alter::{AlterAction, AlterTable};
use datafusion::sql::sqlparser::tokenizer::Token;
pub(crate) use index::CreateIndex;
use lakewire_catalog::RelationKind;
pub(crate) use table::{CreateTable, WrittenColumn, WrittenIndex};

use super::Name;
use super::tokens::Tokens;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) enum Ddl {
    CreateTable(CreateTable),
    CreateView(CreateView),
    CreateIndex(CreateIndex),
    CreateSchema {
        name: String,
        if_not_exists: bool,
    },
    AlterTable(AlterTable),
    /// `ALTER TABLE`, `VIEW` or `INDEX`, for which `kind` is `None`.
    Rename {
        kind: Option<RelationKind>,
        name: Name,
        if_exists: bool,
        to: Name,
    },
    Drop {
        kind: DropKind,
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },
    DropIndex {
        names: Vec<Name>,
        table: Option<Name>,
        if_exists: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub column_names: Vec<String>,
    /// The query as it was typed.
    pub sql: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum DropKind {
    Schema,
    Relation(RelationKind),
}

impl Tokens<'_> {
    pub fn create(&mut self) -> Result<Ddl> {
        let or_replace = self.take("OR REPLACE");
        if self.take("VIEW") {
            self.create_view(or_replace)
        } else if !or_replace && self.take_any(&["TABLE", "EXTERNAL TABLE"]) {
            self.create_table()
        } else if !or_replace && (self.sees("INDEX") || self.sees("UNIQUE INDEX")) {
            self.create_index()
        } else if !or_replace && self.take("SCHEMA") {
            let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.identifier()?);
            self.refuse("CREATE SCHEMA ...", &["AUTHORIZATION", "CREATE", "LOCATION"])?;
            Ok(Ddl::CreateSchema { name, if_not_exists })
        } else {
            Err(self.unknown_object(if or_replace { "CREATE OR REPLACE" } else { "CREATE" }))
        }
    }

    fn unknown_object(&self, verb: &str) -> Error {
        const OBJECTS: &str = "AGGREGATE CAST COLLATION DATABASE DOMAIN EXTENSION FOREIGN FUNCTION GLOBAL GROUP INDEX \
            LANGUAGE LOCAL MATERIALIZED OPERATOR OWNED POLICY PROCEDURE PUBLICATION RECURSIVE ROLE RULE SCHEMA \
            SEQUENCE SERVER STATISTICS SUBSCRIPTION SYSTEM TABLE TABLESPACE TEMP TEMPORARY TRIGGER TYPE UNIQUE \
            UNLOGGED USER";
        match OBJECTS.split_whitespace().find(|object| self.sees(object)) {
            Some(object) => Error::unsupported(format!("{verb} {object}")),
            None => self.unexpected(),
        }
    }

    fn create_view(&mut self, or_replace: bool) -> Result<Ddl> {
        let (if_not_exists, name, column_names) = (self.take("IF NOT EXISTS"), self.name()?, self.column_names()?);
        self.refuse("CREATE VIEW ...", &["WITH"])?;
        self.expect("AS")?;
        let sql = if *self.peek() == Token::EOF { "" } else { self.remaining_text() }.to_owned();
        self.query()?;
        self.refuse("CREATE VIEW ...", &["WITH"])?;
        Ok(Ddl::CreateView(CreateView { name, or_replace, if_not_exists, column_names, sql }))
    }

    pub fn drop(&mut self) -> Result<Ddl> {
        if self.take("INDEX") {
            return self.drop_index();
        }
        let kinds = [
            ("TABLE", DropKind::Relation(RelationKind::Table)),
            ("VIEW", DropKind::Relation(RelationKind::View)),
            ("SCHEMA", DropKind::Schema),
        ];
        let Some((_, kind)) = kinds.into_iter().find(|(word, _)| self.take(word)) else {
            return Err(self.unknown_object("DROP"));
        };
        let if_exists = self.take("IF EXISTS");
        let names = self.separated(Token::Comma, |tokens| match kind {
            DropKind::Schema => tokens.identifier().map(Name::bare),
            DropKind::Relation(_) => tokens.name(),
        })?;
        let cascade = self.cascade();
        self.refuse("DROP ...", &["PURGE"])?;
        Ok(Ddl::Drop { kind, names, if_exists, cascade })
    }

    fn cascade(&mut self) -> bool {
        !self.take("RESTRICT") && self.take("CASCADE")
    }
}
