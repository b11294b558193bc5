//! Takes a search's literal query vector out of its statement. Hundreds of numbers would take longer to plan than to
//! search for, and without them every such search has the same shape, so one plan serves all.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::search::{QUERY_VECTOR, SINGLE_FUNCTION};

/// Starts the name that stands for a lifted vector. No statement can hold it: the protocol ends text with it.
const MARK: char = '\0';

/// Which of its statement's lifted vectors an argument stands for.
pub(crate) fn lifted_index(argument: &Expr) -> Option<usize> {
    let Expr::Identifier(name) = argument else { return None };
    name.value.strip_prefix(MARK)?.parse().ok()
}

/// Takes tokens without white space. Returns the vectors as `[1,2,3]` text.
pub(super) fn lift_vectors(tokens: &mut Vec<TokenWithSpan>) -> Vec<String> {
    let is_word = |token: &TokenWithSpan, name: &str| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name));
    let mut vectors = Vec::new();
    let mut place = 0;
    while place < tokens.len() {
        // The names of the table and the column come before it, and are single strings.
        let is_query_vector = match &tokens[..place] {
            [.., function, open, _, first, _, second] if is_word(function, SINGLE_FUNCTION) => {
                open.token == Token::LParen && first.token == Token::Comma && second.token == Token::Comma
            }
            [.., name, arrow] => arrow.token == Token::RArrow && is_word(name, QUERY_VECTOR),
            _ => false,
        };
        if is_query_vector
            && let Some((vector, length)) = literal(&tokens[place..])
            && tokens.get(place + length).is_some_and(|next| matches!(next.token, Token::Comma | Token::RParen))
        {
            tokens[place].token = Token::make_word(&format!("{MARK}{}", vectors.len()), Some('"'));
            tokens.drain(place + 1..place + length);
            vectors.push(vector);
        }
        place += 1;
    }
    vectors
}

/// The text and the number of tokens of `'[1,2]'`, `ARRAY[1, 2]` or `ARRAY(1, 2)`.
fn literal(tokens: &[TokenWithSpan]) -> Option<(String, usize)> {
    let close = match (&tokens.first()?.token, &tokens.get(1)?.token) {
        (Token::SingleQuotedString(text), _) => return Some((text.clone(), 1)),
        (Token::Word(word), Token::LBracket) if word.keyword == Keyword::ARRAY => Token::RBracket,
        (Token::Word(word), Token::LParen) if word.keyword == Keyword::ARRAY => Token::RParen,
        _ => return None,
    };
    let (mut text, mut place) = (String::from("["), 2);
    loop {
        if tokens.get(place)?.token == Token::Minus {
            text.push('-');
            place += 1;
        }
        match &tokens.get(place)?.token {
            Token::Number(digits, false) if !digits.contains('_') => text.push_str(digits),
            _ => return None,
        }
        match &tokens.get(place + 1)?.token {
            Token::Comma => text.push(','),
            end if *end == close => return Some((text + "]", place + 2)),
            _ => return None,
        }
        place += 2;
    }
}
