//! Splits text into statements, and parses all but DDL and COPY.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::lexer::{tokenize, tokenize_at_most};
use super::lift::lift_vectors;
use super::tokens::Tokens;
use super::{Change, Command, ExplainOptions, Name, SetValue};
use crate::{Error, Result};

/// A longer statement is mostly its data, and will not be seen again.
const MAX_SHAPE_BYTES: usize = 8 << 10;

/// The first words of PostgreSQL's and Spark's other statements.
const OTHER_STATEMENTS: &str = "ANALYZE CHECKPOINT CLOSE CLUSTER COMMENT DECLARE DESCRIBE DISCARD DO \
    EXECUTE FETCH GRANT IMPORT LISTEN LOAD LOCK MOVE NOTIFY PREPARE REASSIGN REFRESH REINDEX REVOKE \
    SECURITY UNLISTEN VACUUM";

#[derive(Clone)]
pub struct Statement {
    pub(crate) command: Arc<Command>,
    /// What its plan can be cached under: its tokens, less the lifted vectors.
    pub(crate) shape: Option<Arc<[Token]>>,
    pub(crate) lifted_vectors: Arc<[String]>,
}

pub(crate) fn parse_statements(sql: &str, max_tokens: usize) -> Result<Vec<Statement>> {
    let mut tokens = tokenize_at_most(sql, max_tokens)?.into_iter().peekable();
    let mut statements = Vec::new();
    while tokens.peek().is_some() {
        let mut own: Vec<_> = tokens.by_ref().take_while(|token| token.token != Token::SemiColon).collect();
        if !own.is_empty() {
            let lifted_vectors = lift_vectors(&mut own).into();
            let shape = shape(&own);
            statements.push(Statement { command: whole(sql, own, Tokens::command)?.into(), shape, lifted_vectors });
        }
    }
    Ok(statements)
}

fn shape(tokens: &[TokenWithSpan]) -> Option<Arc<[Token]>> {
    let size = |token: &TokenWithSpan| match &token.token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.len(),
        Token::DollarQuotedString(quoted) => quoted.value.len(),
        Token::Number(digits, _) => digits.len().max(4),
        _ => 4,
    };
    (tokens.iter().map(size).sum::<usize>() <= MAX_SHAPE_BYTES)
        .then(|| tokens.iter().map(|token| token.token.clone()).collect())
}

/// A view's query, and its lifted vectors.
pub(crate) fn parse_query(sql: &str) -> Result<(Query, Vec<String>)> {
    lifting(sql, |tokens| Ok(*tokens.query()?))
}

/// One expression and nothing more, and its lifted vectors.
pub(crate) fn parse_expression(sql: &str) -> Result<(Expr, Vec<String>)> {
    lifting(sql, |tokens| Ok(tokens.parser.parse_expr()?))
}

/// A table's name, as given in a string.
pub(crate) fn parse_name(text: &str) -> Result<Name> {
    whole(text, tokenize(text)?, Tokens::name)
}

fn lifting<'a, T>(sql: &'a str, parse: impl FnOnce(&mut Tokens<'a>) -> Result<T>) -> Result<(T, Vec<String>)> {
    let mut tokens = tokenize(sql)?;
    let vectors = lift_vectors(&mut tokens);
    Ok((whole(sql, tokens, parse)?, vectors))
}

fn whole<'a, T>(
    sql: &'a str,
    tokens: Vec<TokenWithSpan>,
    parse: impl FnOnce(&mut Tokens<'a>) -> Result<T>,
) -> Result<T> {
    let mut tokens = Tokens::new(sql, tokens)?;
    let parsed = parse(&mut tokens)?;
    tokens.expect_token(Token::EOF).map(|()| parsed)
}

impl Tokens<'_> {
    fn command(&mut self) -> Result<Command> {
        if self.sees_change() {
            return self.change().map(Command::Change);
        } else if let Some(command) = self.transaction_command()? {
            return Ok(Command::Transaction(command));
        }
        let first = self.word_at(0).to_ascii_uppercase();
        if matches!(first.as_str(), "SELECT" | "WITH" | "VALUES") || *self.peek() == Token::LParen {
            return self.query().map(Command::Query);
        }
        let parse = match first.as_str() {
            "EXPLAIN" => Self::explain,

            "CALL" => Self::call,
            "COPY" => Self::copy,
            "CREATE" => |tokens: &mut Self| tokens.create().map(Command::Ddl),
            "ALTER" => |tokens: &mut Self| tokens.alter().map(Command::Ddl),
            "DROP" => |tokens: &mut Self| tokens.drop().map(Command::Ddl),
            "SET" => Self::set,
            "TABLE" => |tokens: &mut Self| {
                let sql = format!("SELECT * FROM {}", tokens.remaining_text());
                while tokens.parser.next_token().token != Token::EOF {}
                Ok(Command::Query(parse_query(&sql)?.0.into()))
            },
            "SHOW" => |tokens: &mut Self| {
                if tokens.take_any(&["INDEXES FROM", "INDEXES IN"]) {
                    tokens.take("TABLE");
                    return tokens.name().map(Command::ShowIndexes);
                }
                tokens.refuse("SHOW", &["TABLES", "PARTITIONS", "CREATE", "ALL"])?;
                tokens.setting_name().map(Command::Show)
            },
            "RESET" => |tokens: &mut Self| tokens.all_or(Self::setting_name).map(Command::Reset),
            "DEALLOCATE" => |tokens: &mut Self| {
                tokens.take("PREPARE");
                tokens.all_or(Self::identifier).map(Command::Deallocate)
            },
            other if OTHER_STATEMENTS.split_whitespace().any(|known| known == other) => {
                return Err(Error::unsupported(other));
            }
            _ => return Err(self.unexpected()),
        };
        self.parser.advance_token();
        parse(self)
    }

    fn all_or(&mut self, name: fn(&mut Self) -> Result<String>) -> Result<Option<String>> {
        if self.take("ALL") { Ok(None) } else { name(self).map(Some) }
    }

    fn explain(&mut self) -> Result<Command> {
        let (mut analyze, mut summary) = (self.take_any(&["ANALYZE", "ANALYSE"]), None);
        if !analyze && super::grammar::opens_list(&self.parser, 0) {
            self.parenthesized(|tokens| {
                match tokens.identifier()?.as_str() {
                    "analyze" | "analyse" => analyze = tokens.flag("ANALYZE")?,
                    "summary" => summary = Some(tokens.flag("SUMMARY")?),
                    "format" if tokens.take("TEXT") => {}
                    // These are always off.
                    option @ ("costs" | "timing" | "buffers" | "verbose") if !tokens.flag(option)? => {}
                    option => return Err(Error::unsupported(format!("EXPLAIN option {}", option.to_uppercase()))),
                }
                Ok(())
            })?;
        }
        self.refuse("EXPLAIN", &["VERBOSE", "CREATE"])?;
        let summary = summary.unwrap_or(analyze);
        if self.sees_change() && !self.sees("TRUNCATE") {
            return Ok(Command::Change(Change::Rows(self.row_change()?, Some(ExplainOptions { analyze, summary }))));
        }
        Ok(Command::Explain { query: self.query()?, analyze, summary })
    }

    fn setting_name(&mut self) -> Result<String> {
        let phrases = [
            ("TIME ZONE", "timezone"),
            ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
            ("SESSION AUTHORIZATION", "session_authorization"),
        ];
        match phrases.into_iter().find(|(words, _)| self.take(words)) {
            Some((_, name)) => Ok(name.into()),
            None => Ok(self.dotted()?.join(".")),
        }
    }

    fn set(&mut self) -> Result<Command> {
        self.refuse("SET", &["ROLE", "SESSION AUTHORIZATION", "CONSTRAINTS"])?;
        if self.take("SESSION CHARACTERISTICS AS TRANSACTION") {
            return Ok(Command::SetDefaultModes(self.transaction_modes()));
        }
        let is_local = self.take("LOCAL");
        if !is_local {
            self.take("SESSION");
        }
        let phrases = [("TIME ZONE", "timezone"), ("SCHEMA", "search_path"), ("NAMES", "client_encoding")];
        let name = match phrases.into_iter().find(|(words, _)| self.take(words)) {
            Some((_, name)) => name.into(),
            None => {
                let name = self.dotted()?.join(".");
                if !self.take("TO") {
                    self.expect_token(Token::Eq)?;
                }
                name
            }
        };
        let value = match self.take("DEFAULT") || name == "timezone" && self.take("LOCAL") {
            true => SetValue::Default,
            false => SetValue::List(self.separated(Token::Comma, Self::value)?),
        };
        Ok(Command::Set { name, value, is_local })
    }
}
