//! A cursor over one statement's tokens, in the terms of our own grammar.

use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::Name;
use super::depth::check_depth;
use super::lexer::offset;
use crate::{Error, Result, SqlState};

/// PostgreSQL's limit. It cuts a longer name short, where we refuse it.
pub(crate) const MAX_NAME_BYTES: usize = 63;

/// Drops the `ONLY` before a table, as no table has children, and refuses what the parser would misread.
fn adapt(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    use Keyword::{BETWEEN, FROM, JOIN, NoKeyword, ONLY, SYMMETRIC, UPDATE};
    let (mut before, mut is_symmetric) = (NoKeyword, false);
    tokens.retain(|token| {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { NoKeyword };
        let pair = (std::mem::replace(&mut before, keyword), keyword);
        is_symmetric |= pair == (BETWEEN, SYMMETRIC);
        !matches!(pair, (FROM | JOIN | UPDATE, ONLY))
    });
    if is_symmetric { Err(Error::unsupported("BETWEEN SYMMETRIC")) } else { Ok(()) }
}

pub(super) struct Tokens<'a> {
    pub parser: Parser<'static>,
    /// All the text that was sent, and where in it this statement ends.
    sql: &'a str,
    end: Location,
}

impl<'a> Tokens<'a> {
    pub fn new(sql: &'a str, mut tokens: Vec<TokenWithSpan>) -> Result<Self> {
        check_depth(&tokens)?;
        adapt(&mut tokens)?;
        let end = tokens.last().map_or(Location::empty(), |last| last.span.end);
        Ok(Self { parser: super::grammar::parser(tokens), sql, end })
    }

    pub fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    /// The unquoted word so far ahead, or nothing.
    pub fn word_at(&self, ahead: usize) -> &str {
        match &self.parser.peek_nth_token_ref(ahead).token {
            Token::Word(word) if word.quote_style.is_none() => &word.value,
            _ => "",
        }
    }

    /// Whether these words, with blanks between them, come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.word_at(ahead).eq_ignore_ascii_case(word))
    }

    /// Passes over the words if they come next.
    pub fn take(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        seen
    }

    pub fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.take(words))
    }

    pub fn take_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.take_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Fails with 0A000 if one of these clauses comes next.
    pub fn refuse(&self, context: &str, clauses: &[&str]) -> Result<()> {
        match clauses.iter().find(|words| self.sees(words)) {
            Some(words) => Err(Error::unsupported(format!("{context} {words}").trim())),
            None => Ok(()),
        }
    }

    pub fn unexpected(&self) -> Error {
        SqlState::SYNTAX_ERROR.error(match self.peek() {
            Token::EOF => "syntax error at end of input".into(),
            token => format!("syntax error at or near \"{token}\""),
        })
    }

    pub fn identifier(&mut self) -> Result<String> {
        let name = match self.peek() {
            Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
            Token::Word(word) if !word.value.is_empty() => word.value.clone(),
            _ => return Err(self.unexpected()),
        };
        if name.len() > MAX_NAME_BYTES {
            return Err(SqlState::NAME_TOO_LONG.error(format!("name \"{name}\" is longer than {MAX_NAME_BYTES} bytes")));
        }
        self.parser.advance_token();
        Ok(name)
    }

    pub fn dotted(&mut self) -> Result<Vec<String>> {
        self.separated(Token::Period, Self::identifier)
    }

    pub fn name(&mut self) -> Result<Name> {
        match self.dotted()?.as_slice() {
            [table] => Ok(Name::bare(table.as_str())),
            [schema, table] => Ok(Name::partial(schema.as_str(), table.as_str())),
            [database, schema, table] => Ok(Name::full(database.as_str(), schema.as_str(), table.as_str())),
            parts => Err(SqlState::SYNTAX_ERROR.error(format!("too many dotted names: {}", parts.join(".")))),
        }
    }

    pub fn string(&mut self) -> Option<String> {
        let text = match self.peek() {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(quoted) => quoted.value.clone(),
            _ => return None,
        };
        self.parser.advance_token();
        Some(text)
    }

    /// The value of a setting or an option: a string, a signed number or a word.
    pub fn value(&mut self) -> Result<String> {
        let sign = if self.take_token(Token::Minus) { "-" } else { "" };
        if let Token::Number(digits, _) = self.peek() {
            let number = format!("{sign}{digits}");
            self.parser.advance_token();
            return Ok(number);
        }
        if !sign.is_empty() {
            return Err(self.unexpected());
        }
        self.string().map_or_else(|| self.identifier(), Ok)
    }

    /// An option's value, which is true if it is left out.
    pub fn flag(&mut self, option: &str) -> Result<bool> {
        if matches!(self.peek(), Token::Comma | Token::RParen) {
            return Ok(true);
        }
        match self.value()?.to_ascii_lowercase().as_str() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            other => Err(SqlState::SYNTAX_ERROR.error(format!("{option} requires a Boolean value, not \"{other}\""))),
        }
    }

    pub fn separated<T>(&mut self, separator: Token, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let items = self.separated(Token::Comma, item)?;
        self.expect_token(Token::RParen).map(|()| items)
    }

    /// `(a, b)` if that comes next.
    pub fn column_names(&mut self) -> Result<Vec<String>> {
        if super::grammar::opens_list(&self.parser, 0) { self.parenthesized(Self::identifier) } else { Ok(Vec::new()) }
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        Ok(self.parser.parse_query()?)
    }

    /// The statement's text from the next token on.
    pub fn remaining_text(&self) -> &'a str {
        let offset = |location| offset(self.sql, location);
        &self.sql[offset(self.parser.peek_token_ref().span.start)..offset(self.end)]
    }
}
