//! Bounds the depth of a statement's tree before it is parsed.
//!
//! The parser limits nesting, but builds chains such as `a OR b OR ...` in a loop, however long. Copying, printing and
//! dropping the tree recurse, and a stack that overflows ends the process. So every token counts as a level unless it
//! is known to add none, and a level stands for 4 KB of a connection's 16 MB of stack in a debug build.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::grammar::is_isnull;
use crate::{Result, SqlState};

const MAX_LEVELS: usize = 3000;
/// `UNION` and its kin take this much more stack than an operator.
const SET_OPERATION: usize = 5;
/// For what nests without the parser counting it, in large frames, and is never deep in a real statement.
const UNCOUNTED_NESTING: usize = 40;
const MAX_BRACKETS: usize = 100;

/// What lies between two brackets: items with commas between them.
#[derive(Default)]
struct Group {
    /// The levels of the chain that no comma ends.
    set_operations: usize,
    deepest_item: usize,
    /// Of the current item: its own levels, and those of its deepest group.
    chain: usize,
    inner: usize,
}

impl Group {
    fn levels(&self) -> usize {
        self.set_operations + self.deepest_item.max(self.chain + self.inner)
    }
}

pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::{AND, EXCEPT, INTERSECT, MINUS, OR, UNION};
    let (mut outer, mut group) = (Vec::new(), Group::default());
    // A statement that lacks closing brackets is parsed too, up to its end.
    let closing = std::iter::repeat_n(&Token::RParen, MAX_BRACKETS);
    let mut tokens = tokens.iter().map(|token| &token.token).chain(closing).peekable();
    let mut expects_operand = false;
    while let Some(token) = tokens.next() {
        let is_operand = std::mem::take(&mut expects_operand);
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                group.chain += usize::from(*token != Token::LParen);
                outer.push(std::mem::take(&mut group));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                if let Some(around) = outer.pop() {
                    let levels = std::mem::replace(&mut group, around).levels();
                    group.inner = group.inner.max(levels + 1);
                }
            }
            Token::Comma => {
                group.deepest_item = group.deepest_item.max(group.chain + group.inner);
                (group.chain, group.inner) = (0, 0);
            }
            Token::Word(word) if matches!(word.keyword, UNION | INTERSECT | EXCEPT | MINUS) => {
                group.set_operations += SET_OPERATION;
            }
            Token::Word(word) => {
                // Many names of columns are keywords, but what follows AND or OR is no operator.
                expects_operand = !is_operand && matches!(word.keyword, AND | OR);
                group.chain += levels(token, tokens.peek().copied()).saturating_sub(is_operand.into());
            }
            _ => group.chain += levels(token, None),
        }
        if outer.len() > MAX_BRACKETS || group.levels() > MAX_LEVELS {
            return Err(SqlState::STATEMENT_TOO_COMPLEX
                .error("statement is nested too deeply")
                .with_hint("Write a long chain of OR as an IN list, and one of UNION as VALUES."));
        }
    }
    Ok(())
}

fn levels(token: &Token, next: Option<&Token>) -> usize {
    use Keyword::*;
    match token {
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Period => 0,
        Token::Word(word) => match word.keyword {
            NoKeyword => is_isnull(token).into(),
            SELECT | ALL | AS | FROM | WHERE | WHEN | THEN | NULL | TRUE | FALSE => 0,
            INTERVAL if !matches!(next, Some(Token::SingleQuotedString(_))) => UNCOUNTED_NESTING,
            ARRAY if next == Some(&Token::Lt) => UNCOUNTED_NESTING,
            PIVOT | UNPIVOT => UNCOUNTED_NESTING,
            _ => 1,
        },
        _ => 1,
    }
}
