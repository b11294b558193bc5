//! Finds where rows of text or CSV end, in data that arrives in pieces.
//!
//! A line ends with `\n`, `\r\n` or `\r`, whichever the first line used. An escaped or quoted one is data.

use lakewire_sql::{Error, Result};
use memchr::memchr3;

use super::bad_format;
use super::fields::Quoting;

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Lf,
    Cr,
    CrLf,
}

#[derive(Default)]
pub struct LineScanner {
    quoting: Option<Quoting>,
    ending: Option<Ending>,
    after_cr: bool,
    after_escape: bool,
    in_quotes: bool,
    /// Line breaks so far, quoted ones too, so that errors agree with an editor.
    breaks: u64,
}

impl LineScanner {
    pub fn new(quoting: Option<Quoting>) -> Self {
        Self { quoting, ..Self::default() }
    }

    /// The number of the line being scanned.
    pub fn line(&self) -> u64 {
        self.breaks + 1
    }

    /// Takes from `piece` the rest of the current row and its ending. If the row goes on, takes nothing of it, and
    /// expects the piece after this one next.
    pub fn take_row<'a>(&mut self, piece: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
        if self.after_cr
            && let Some(&next) = piece.first()
        {
            self.after_cr = false;
            match (*self.ending.get_or_insert(if next == b'\n' { Ending::CrLf } else { Ending::Cr }), next) {
                (Ending::CrLf, b'\n') => *piece = &piece[1..],
                (Ending::Cr, _) => {}
                _ => return Err(self.stray("carriage return")),
            }
        }
        let Some(end) = self.find_break(piece) else { return Ok(None) };
        match (piece[end], self.ending) {
            (b'\n', None | Some(Ending::Lf)) => self.ending = Some(Ending::Lf),
            (b'\n', _) => return Err(self.stray("newline")),
            (_, Some(Ending::Lf)) => return Err(self.stray("carriage return")),
            _ => self.after_cr = true,
        }
        self.breaks += 1;
        let row = &piece[..end];
        *piece = &piece[end + 1..];
        Ok(Some(row))
    }

    fn find_break(&mut self, piece: &[u8]) -> Option<usize> {
        let mut position = 0;
        loop {
            let rest = piece.get(position..).filter(|rest| !rest.is_empty())?;
            if std::mem::take(&mut self.after_escape) {
                position += usize::from(self.quoting.is_none_or(|csv| [csv.quote, csv.escape].contains(&rest[0])));
                continue;
            }
            let found = position
                + match self.quoting {
                    None => memchr3(b'\n', b'\r', b'\\', rest),
                    Some(csv) if self.in_quotes => memchr3(b'\n', csv.quote, csv.escape, rest),
                    Some(csv) => memchr3(b'\n', b'\r', csv.quote, rest),
                }?;
            match piece[found] {
                // A doubled quote closes and opens again, which comes to the same.
                byte if self.quoting.is_some_and(|csv| byte == csv.quote) => self.in_quotes = !self.in_quotes,
                b'\n' if self.in_quotes => self.breaks += 1,
                b'\n' | b'\r' => return Some(found),
                _ => self.after_escape = true,
            }
            position = found + 1;
        }
    }

    fn stray(&self, character: &str) -> Error {
        let kind = if self.quoting.is_some() { "unquoted" } else { "literal" };
        bad_format(format!("{kind} {character} found in data"))
    }
}
