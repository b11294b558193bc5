//! PostgreSQL's dialect for sqlparser, with what Hudi adds to queries.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{Array, Expr};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

thread_local! {
    /// How many more expressions this thread's parser may begin. Where one reading fails it tries another, at each
    /// level, so a fault inside nested `CAST`s would take exponential time.
    static ATTEMPTS: Cell<usize> = const { Cell::new(0) };
}

/// To be used up at once, on this thread.
pub(super) fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    ATTEMPTS.set(10_000 + 4 * tokens.len());
    Parser::new(&Grammar).with_tokens_with_locations(tokens)
}

#[derive(Debug)]
pub(super) struct Grammar;

macro_rules! as_postgres {
    ($($method:ident($($argument:ident: $type:ty)?) -> $returns:ty;)* $(@ $flag:ident)*) => {
        $(fn $method(&self $(, $argument: $type)?) -> $returns { POSTGRES.$method($($argument)?) })*
        $(fn $flag(&self) -> bool { POSTGRES.$flag() })*
    };
}

impl Dialect for Grammar {
    /// The parser also asks for its dialect by type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(attempts) = ATTEMPTS.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        ATTEMPTS.set(attempts);
        // Spark's `ARRAY(1.0, 2.0)`.
        if !parser.peek_keyword(Keyword::ARRAY) || !opens_list(parser, 1) {
            return None;
        }
        parser.advance_token();
        parser.advance_token();
        Some(parser.parse_comma_separated0(Parser::parse_expr, Token::RParen).and_then(|elem| {
            parser.expect_token(&Token::RParen)?;
            Ok(Expr::Array(Array { elem, named: true }))
        }))
    }

    fn parse_infix(&self, parser: &mut Parser, operand: &Expr, _: u8) -> Option<Result<Expr, ParserError>> {
        is_isnull(&parser.peek_token_ref().token).then(|| {
            parser.advance_token();
            Ok(Expr::IsNull(Box::new(operand.clone())))
        })
    }

    /// pgvector's `<=>` binds as PostgreSQL's other operators do, not as MySQL's comparison.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match &parser.peek_token_ref().token {
            token if is_isnull(token) => Some(Ok(POSTGRES.prec_value(Precedence::Is))),
            Token::Spaceship => Some(Ok(POSTGRES.prec_value(Precedence::PgOther))),
            _ => POSTGRES.get_next_precedence(parser),
        }
    }

    /// `ON CONFLICT` may follow a select list.
    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        *keyword != Keyword::ON && POSTGRES.is_column_alias(keyword, parser)
    }

    /// `TIMESTAMP AS OF`.
    fn supports_table_versioning(&self) -> bool {
        true
    }

    as_postgres! {
        identifier_quote_style(identifier: &str) -> Option<char>;
        is_delimited_identifier_start(letter: char) -> bool;
        is_identifier_start(letter: char) -> bool;
        is_identifier_part(letter: char) -> bool;
        is_custom_operator_part(letter: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;
        prec_value(precedence: Precedence) -> u8;
        @allow_extract_custom @allow_extract_single_quotes @supports_array_typedef_with_brackets
        @supports_bitwise_shift_operators @supports_comma_separated_trim @supports_empty_projections
        @supports_factorial_operator @supports_filter_during_aggregation @supports_geometric_types
        @supports_group_by_expr @supports_interval_options @supports_named_fn_args_with_colon_operator
        @supports_nested_comments @supports_notnull_operator
        @supports_numeric_literal_underscores @supports_select_wildcard_with_alias @supports_string_escape_constant
        @supports_unicode_string_literal @supports_xml_expressions
    }
}

/// The parser has no such keyword.
pub(super) fn is_isnull(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull"))
}

/// Whether the token so far ahead is a parenthesis that does not open a query.
pub(super) fn opens_list(parser: &Parser, ahead: usize) -> bool {
    let token = |offset: usize| &parser.peek_nth_token_ref(ahead + offset).token;
    let first_inside = (1..).map(token).find(|token| **token != Token::LParen);
    *token(0) == Token::LParen
        && !matches!(first_inside, Some(Token::Word(word)) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::VALUES))
}
