//! CREATE and DROP, in Spark's forms and PostgreSQL's.

use datafusion::sql::sqlparser::ast::{DataType, Query};
use datafusion::sql::sqlparser::tokenizer::Token;
use lakewire_catalog::{Column, RelationKind};

use super::Name;
use super::tokens::Tokens;
use crate::postgres::{Spelling, sql_type};
use crate::{Error, Result, SqlState};

const CONSTRAINTS: [&str; 6] = ["CONSTRAINT", "PRIMARY KEY", "UNIQUE", "CHECK", "FOREIGN KEY", "REFERENCES"];

#[derive(Clone, Debug)]
pub(crate) enum Ddl {
    CreateTable(CreateTable),
    CreateView(CreateView),
    CreateSchema { name: String, if_not_exists: bool },
    Drop { kind: DropKind, names: Vec<Name>, if_exists: bool, cascade: bool },
}

#[derive(Clone, Debug)]
pub(crate) struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    pub using_hudi: bool,
    pub columns: Option<Vec<Column>>,
    pub partitioned_by: Vec<String>,
    pub location: Option<String>,
    pub properties: Vec<(String, String)>,
    pub query: Option<Box<Query>>,
    /// For the query's first columns.
    pub column_names: Vec<String>,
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

/// A column whose type has no meaning yet, as `USING hudi` comes later and decides it.
struct WrittenColumn {
    name: String,
    data_type: Option<DataType>,
    nullable: bool,
}

impl Tokens<'_> {
    pub(super) fn create(&mut self) -> Result<Ddl> {
        let or_replace = self.take("OR REPLACE");
        if self.take("VIEW") {
            self.create_view(or_replace)
        } else if !or_replace && self.take_any(&["TABLE", "EXTERNAL TABLE"]) {
            self.create_table()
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
            LANGUAGE LOCAL MATERIALIZED OPERATOR OWNED POLICY PROCEDURE PUBLICATION RECURSIVE ROLE RULE SEQUENCE SERVER \
            STATISTICS SUBSCRIPTION TABLE TABLESPACE TEMP TEMPORARY TRIGGER TYPE UNIQUE UNLOGGED USER";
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

    fn create_table(&mut self) -> Result<Ddl> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name()?);
        let mut written = if *self.peek() == Token::LParen { self.parenthesized(Self::column)? } else { Vec::new() };
        let (mut using_hudi, mut location, mut properties, mut partitions) = (false, None, Vec::new(), Vec::new());
        loop {
            if !using_hudi && self.take("USING") {
                match self.dotted()?.join(".").to_ascii_lowercase().as_str() {
                    "hudi" | "org.apache.hudi" => using_hudi = true,
                    other => return Err(Error::unsupported(format!("a table USING {other}"))),
                }
            } else if partitions.is_empty() && self.take("PARTITIONED BY") {
                partitions = self.parenthesized(Self::column)?;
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
        written.extend(partitions.into_iter().filter(|column| column.data_type.is_some()));
        let spelling = if using_hudi { Spelling::Spark } else { Spelling::Postgres };
        let (mut columns, mut column_names) = (Vec::new(), Vec::new());
        for WrittenColumn { name, data_type, nullable } in written {
            match (data_type, &query) {
                (Some(data_type), None) => {
                    let data_type =
                        sql_type(&data_type, spelling).map_err(|error| error.about(format!("column \"{name}\"")))?;
                    columns.push(Column { name, data_type, nullable });
                }
                (None, Some(_)) => column_names.push(name),
                (None, None) => return Err(SqlState::SYNTAX_ERROR.error(format!("column \"{name}\" has no type"))),
                (Some(_), Some(_)) => {
                    let fault =
                        format!("column \"{name}\" cannot be given a type in CREATE TABLE AS; cast it in the query");
                    return Err(SqlState::SYNTAX_ERROR.error(fault));
                }
            }
        }
        let columns = Some(columns).filter(|columns| !columns.is_empty());
        let table = CreateTable {
            name,
            if_not_exists,
            using_hudi,
            columns,
            partitioned_by,
            location,
            properties,
            query,
            column_names,
        };
        Ok(Ddl::CreateTable(table))
    }

    fn column(&mut self) -> Result<WrittenColumn> {
        self.refuse_constraint()?;
        self.refuse("CREATE TABLE with", &["LIKE", "EXCLUDE USING"])?;
        let mut column = WrittenColumn { name: self.identifier()?, data_type: None, nullable: true };
        if matches!(self.peek(), Token::Comma | Token::RParen) {
            return Ok(column);
        }
        self.refuse("type", &["STRUCT", "MAP"])?;
        column.data_type = Some(self.parser.parse_data_type()?);
        column.nullable = self.take("NULL") || !self.take("NOT NULL");
        self.refuse_constraint()?;
        self.refuse("a column's", &["DEFAULT", "GENERATED", "COLLATE", "COMMENT", "STORAGE", "COMPRESSION"])?;
        Ok(column)
    }

    fn refuse_constraint(&self) -> Result<()> {
        self.refuse("", &CONSTRAINTS).map_err(|error| match self.sees("PRIMARY KEY") {
            true => {
                error.with_hint("TBLPROPERTIES (primaryKey = 'id') sets Hudi's record key, which allows duplicates.")
            }
            false => error,
        })
    }

    /// Spark lets a key be bare, dotted or quoted, and leaves out the `=` at will.
    fn property(&mut self) -> Result<(String, String)> {
        let key = self.string().map_or_else(|| self.dotted().map(|parts| parts.join(".")), Ok)?;
        self.take_token(Token::Eq);
        Ok((key, self.value()?))
    }

    pub(super) fn drop(&mut self) -> Result<Ddl> {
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
            DropKind::Schema => tokens.identifier().map(super::Name::bare),
            DropKind::Relation(_) => tokens.name(),
        })?;
        let cascade = !self.take("RESTRICT") && self.take("CASCADE");
        self.refuse("DROP ...", &["PURGE"])?;
        Ok(Ddl::Drop { kind, names, if_exists, cascade })
    }
}
