//! Turns text into tokens, a piece at a time, so that a statement is refused before its tokens fill the memory.
//!
//! A long list of plain numbers in `ARRAY[...]` or `ARRAY(...)` becomes one token, a number with commas in it, which
//! no text can give otherwise. An embedding's numbers would each take hundreds of bytes as tokens and nodes.

use std::ops::Range;

use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, Value, ValueWithSpan};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::grammar::Grammar;
use crate::{Result, SqlState};

/// About what a token takes in all: itself, its part of the tree, and the tree's copy while it is planned.
pub(crate) const TOKEN_BYTES: usize = 512;
/// For text other than a client's statement, such as a view's query or a search's filter.
const MAX_INNER_TOKENS: usize = 1 << 22;
const PIECE_BYTES: usize = 32 << 10;
const MIN_PACKED: usize = 16;

/// Without white space and comments.
pub(super) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    tokenize_at_most(sql, MAX_INNER_TOKENS)
}

pub(super) fn tokenize_at_most(sql: &str, max_tokens: usize) -> Result<Vec<TokenWithSpan>> {
    in_pieces(sql, max_tokens, PIECE_BYTES)
}

fn in_pieces(sql: &str, max_tokens: usize, piece_bytes: usize) -> Result<Vec<TokenWithSpan>> {
    let (mut tokens, mut piece) = (Vec::new(), Vec::new());
    let (mut rest, mut origin) = (sql, Location::new(1, 1));
    // How much of the rest is known to have no place for a cut.
    let mut uncut = 0;
    while !rest.is_empty() {
        let limit = rest.ceil_char_boundary(piece_bytes.max(2 * uncut));
        let list = find_list(rest, uncut..limit);
        let end = list.as_ref().map_or(limit, |list| list.start);
        piece.clear();
        let outcome = Tokenizer::new(&Grammar, &rest[..end]).tokenize_with_location_into_buf(&mut piece);
        let mut taken = end;
        if end == rest.len() {
            outcome.map_err(|error| SqlState::SYNTAX_ERROR.error(format!("syntax error: {}", error.message)))?;
        } else if let Some(last) = piece.iter().rposition(|token| ends_piece(&token.token)) {
            // What follows it may be cut short, and is read again.
            piece.truncate(last + 1);
            taken = offset(rest, piece[last].span.end);
        } else {
            uncut = (uncut * 2).max(end).min(rest.len());
            continue;
        }
        let kept = piece.drain(..).filter(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens.extend(kept.map(|TokenWithSpan { token, span }| {
            TokenWithSpan::new(token, Span::new(from(origin, span.start), from(origin, span.end)))
        }));
        origin = after(origin, &rest[..taken]);
        // Only now is it known that the list is not inside a string or a comment.
        if let Some(list) = list.filter(|list| list.start == taken)
            && let [.., word, bracket] = tokens.as_slice()
            && matches!(&word.token, Token::Word(word) if word.keyword == Keyword::ARRAY)
            && matches!(bracket.token, Token::LParen | Token::LBracket)
        {
            taken = list.end;
            let span = Span::new(origin, after(origin, &rest[list.clone()]));
            tokens.push(TokenWithSpan::new(Token::Number(rest[list].split_ascii_whitespace().collect(), false), span));
            origin = span.end;
        }
        (rest, uncut) = (&rest[taken..], 0);
        if tokens.len() > max_tokens {
            return Err(SqlState::PROGRAM_LIMIT_EXCEEDED
                .error(format!("the statement has more than {max_tokens} words, values and signs"))
                .with_hint("Load rows with COPY, or send them in several queries."));
        }
    }
    Ok(tokens)
}

/// No token depends on what lies across one of these.
fn ends_piece(token: &Token) -> bool {
    matches!(token, Token::Comma | Token::LParen | Token::LBracket | Token::Whitespace(Whitespace::Space))
}

/// The byte at which a location lies in the text.
pub(super) fn offset(text: &str, Location { line, column }: Location) -> usize {
    let start: usize = text.split_inclusive('\n').take((line as usize).saturating_sub(1)).map(str::len).sum();
    start + text[start..].chars().take((column as usize).saturating_sub(1)).map(char::len_utf8).sum::<usize>()
}

/// A location in a piece that starts at `origin`, as one in the whole text.
fn from(origin: Location, Location { line, column }: Location) -> Location {
    Location::new(origin.line + line - 1, if line == 1 { origin.column + column - 1 } else { column })
}

fn after(origin: Location, text: &str) -> Location {
    let last_line = text.rsplit('\n').next().unwrap_or(text);
    from(origin, Location::new(text.matches('\n').count() as u64 + 1, last_line.chars().count() as u64 + 1))
}

/// What is inside the first array of many plain numbers whose bracket opens in the range.
fn find_list(text: &str, range: Range<usize>) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    range.into_iter().find_map(|at| {
        let close = match bytes[at] {
            b'(' => b')',
            b'[' => b']',
            _ => return None,
        };
        bytes[..at].trim_ascii_end().last_chunk::<5>().filter(|word| word.eq_ignore_ascii_case(b"array"))?;
        let (mut rest, mut count) = (&bytes[at + 1..], 1);
        while let Some((next, more)) = past_number(rest.trim_ascii_start())?.trim_ascii_start().split_first() {
            if *next != b',' {
                return (*next == close && count >= MIN_PACKED).then(|| at + 1..bytes.len() - more.len() - 1);
            }
            (rest, count) = (more, count + 1);
        }
        None
    })
}

/// What follows a number such as `7`, `-0.25` or `1.5e-7`.
fn past_number(text: &[u8]) -> Option<&[u8]> {
    fn past_digits(mut text: &[u8]) -> Option<&[u8]> {
        text.first().filter(|first| first.is_ascii_digit())?;
        while let [b'0'..=b'9', rest @ ..] = text {
            text = rest;
        }
        Some(text)
    }
    let mut rest = past_digits(if let [b'-', rest @ ..] = text { rest } else { text })?;
    if let [b'.', fraction @ ..] = rest {
        rest = past_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => past_digits(exponent),
        _ => Some(rest),
    }
}

/// The numbers of an array, with their signs, if they were made one token.
pub(crate) fn packed_numbers(elements: &[Expr]) -> Option<impl Iterator<Item = &str>> {
    let [Expr::Value(ValueWithSpan { value: Value::Number(list, _), .. })] = elements else { return None };
    list.contains(',').then(|| list.split(','))
}

/// The elements that the parser would have made of such an array.
pub(crate) fn unpacked(elements: &[Expr]) -> Option<Vec<Expr>> {
    let number = |digits: &str| Expr::value(Value::Number(digits.to_owned(), false));
    let element = |text: &str| match text.strip_prefix('-') {
        Some(digits) => Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(number(digits)) },
        None => number(text),
    };
    Some(packed_numbers(elements)?.map(element).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each token, with its span unless it is part of a list of numbers.
    fn spelled_out(tokens: Vec<TokenWithSpan>) -> Vec<(Token, Option<Span>)> {
        let plain = |TokenWithSpan { token, span }| match token {
            Token::Whitespace(_) => Vec::new(),
            Token::Number(list, _) if list.contains(',') => {
                Tokenizer::new(&Grammar, &list).tokenize().unwrap().into_iter().map(|token| (token, None)).collect()
            }
            Token::Number(..) | Token::Comma | Token::Minus => vec![(token, None)],
            _ => vec![(token, Some(span))],
        };
        tokens.into_iter().flat_map(plain).collect()
    }

    #[test]
    fn pieces_and_packed_lists_give_the_tokens_of_the_whole_text() {
        let list = "1, -0.5,\n2e-3 ,4E5,".repeat(4) + "7";
        let arrays = [format!("ARRAY[{list}]"), format!("array ({list})"), format!("array({list}]")];
        let others = "'|''|\"|--|/*|*/|$$|$a$|E'\\|\n|\r\n| | |,|(|é|x|.|_|1|e|-|<|;|array[|array[1,2]".split('|');
        let parts = Vec::from_iter(others.map(String::from).chain(arrays.into_iter().cycle().take(9)));
        let config = ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        };
        proptest!(config, |(parts in prop::collection::vec(select(parts), 0..12), piece in 1..200usize)| {
            let sql = parts.concat();
            let whole = Tokenizer::new(&Grammar, &sql).tokenize_with_location();
            prop_assert_eq!(in_pieces(&sql, usize::MAX, piece).ok().map(spelled_out), whole.ok().map(spelled_out));
        });
        assert_eq!(tokenize(&format!("ARRAY[{list}]")).unwrap().len(), 4);
    }
}
