//! CREATE INDEX and DROP INDEX.

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewire_catalog::IndexKind;

use super::{Ddl, WrittenIndex};
use crate::dialect::Name;
use crate::dialect::tokens::Tokens;
use crate::{Error, Result};

/// PostgreSQL's name and Hudi's two for what is a value index here.
const METHODS: [&str; 3] = ["btree", "record_index", "secondary_index"];

#[derive(Clone, Debug)]
pub(crate) struct CreateIndex {
    pub table: Name,
    pub index: WrittenIndex,
    pub if_not_exists: bool,
}

impl Tokens<'_> {
    pub(super) fn create_index(&mut self) -> Result<Ddl> {
        let kind = if self.take("UNIQUE") { IndexKind::Unique } else { IndexKind::Plain };
        self.expect("INDEX")?;
        self.take("CONCURRENTLY");
        let if_not_exists = self.take("IF NOT EXISTS");
        let name = (if_not_exists || !self.sees("ON")).then(|| self.identifier()).transpose()?;
        self.expect("ON")?;
        let table = self.indexed_table()?;
        if self.take("USING") {
            let method = self.identifier()?;
            if !METHODS.contains(&method.as_str()) {
                return Err(Error::unsupported(format!("an index USING {method}")));
            }
        }
        let columns = self.parenthesized(Self::indexed_column)?;
        self.distinct_nulls()?;
        self.refuse("CREATE INDEX ...", &["INCLUDE", "WITH", "OPTIONS", "TABLESPACE", "WHERE"])?;
        Ok(Ddl::CreateIndex(CreateIndex { table, index: WrittenIndex { name, kind, columns }, if_not_exists }))
    }

    fn indexed_table(&mut self) -> Result<Name> {
        self.take_any(&["TABLE", "ONLY"]);
        self.name()
    }

    fn indexed_column(&mut self) -> Result<String> {
        if *self.peek() == Token::LParen || self.parser.peek_nth_token_ref(1).token == Token::LParen {
            return Err(Error::unsupported("an index on an expression"));
        }
        let name = self.identifier()?;
        // No query takes its order from an index.
        self.take_any(&["ASC", "DESC"]);
        self.take_any(&["NULLS FIRST", "NULLS LAST"]);
        match self.word_at(0) {
            "" => Ok(name),
            word => Err(Error::unsupported(format!("{word} after an index's column"))),
        }
    }

    pub(super) fn drop_index(&mut self) -> Result<Ddl> {
        self.take("CONCURRENTLY");
        let (if_exists, names) = (self.take("IF EXISTS"), self.separated(Token::Comma, Self::name)?);
        let table = self.take("ON").then(|| self.indexed_table()).transpose()?;
        // Nothing can depend on an index.
        self.cascade();
        Ok(Ddl::DropIndex { names, table, if_exists })
    }
}
