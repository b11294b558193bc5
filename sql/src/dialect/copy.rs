//! `COPY ... FROM STDIN`, with its options in the present form and the old one.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::Tokens;
use super::{Command, CopyFormat};
use crate::{Error, Result, SqlState};

impl Tokens<'_> {
    pub(super) fn copy(&mut self) -> Result<Command> {
        if *self.peek() == Token::LParen {
            return Err(Error::unsupported("COPY TO"));
        }
        let (table, columns) = (self.name()?, self.column_names()?);
        self.refuse("COPY", &["TO", "FROM PROGRAM"])?;
        self.expect("FROM")?;
        if self.string().is_some() {
            return Err(Error::unsupported("COPY from a file on the server").with_hint("Use psql's \\copy."));
        }
        self.expect("STDIN")?;
        self.take("WITH");
        let options =
            if *self.peek() == Token::LParen { self.parenthesized(Self::copy_option)? } else { self.old_options()? };
        self.refuse("COPY ...", &["WHERE", "FORCE"])?;
        Ok(Command::CopyFromClient { table, columns, format: copy_format(options)? })
    }

    fn copy_option(&mut self) -> Result<(String, String)> {
        let name = self.identifier()?;
        let value = match name.as_str() {
            "header" if self.sees("MATCH") => return Err(Error::unsupported("COPY option HEADER MATCH")),
            "header" | "freeze" => self.flag(&name)?.to_string(),
            "format" | "delimiter" | "null" | "quote" | "escape" | "encoding" => self.value()?,
            other => return Err(Error::unsupported(format!("COPY option {}", other.to_uppercase()))),
        };
        Ok((name, value))
    }

    fn old_options(&mut self) -> Result<Vec<(String, String)>> {
        let mut options = Vec::new();
        loop {
            let word = self.word_at(0).to_ascii_lowercase();
            if self.take_any(&["BINARY", "CSV"]) {
                options.push(("format".into(), word));
            } else if self.take_any(&["HEADER", "FREEZE"]) {
                options.push((word, true.to_string()));
            } else if self.take_any(&["DELIMITER", "NULL", "QUOTE", "ESCAPE", "ENCODING"]) {
                self.take("AS");
                options.push((word, self.value()?));
            } else {
                return Ok(options);
            }
        }
    }
}

fn copy_format(listed: Vec<(String, String)>) -> Result<CopyFormat> {
    let invalid = |message: String| SqlState::INVALID_PARAMETER_VALUE.error(message);
    let count = listed.len();
    let mut options: HashMap<String, String> = listed.into_iter().collect();
    if options.len() < count {
        return Err(SqlState::SYNTAX_ERROR.error("conflicting or redundant options"));
    }
    // It spares PostgreSQL a later vacuum, and changes no row.
    options.remove("freeze");
    if let Some(encoding) = options.remove("encoding").filter(|name| !crate::session::is_utf8(name)) {
        return Err(Error::unsupported(format!("COPY in encoding {encoding}")));
    }
    let name = options.remove("format").unwrap_or_else(|| "text".into());
    let is_binary = name == "binary";
    let header = !is_binary && options.remove("header").is_some_and(|value| value == "true");
    let null = if is_binary { None } else { options.remove("null") };
    let mut byte = |option: &str, default: u8| match options.remove(option).as_ref().map(String::as_bytes) {
        None => Ok(default),
        Some(&[byte]) if byte != b'\n' && byte != b'\r' => Ok(byte),
        Some(_) => Err(invalid(format!("COPY {option} must be a single one-byte character, and no line break"))),
    };
    let format = match name.as_str() {
        "binary" => CopyFormat::Binary,
        "text" => CopyFormat::Text { delimiter: byte("delimiter", b'\t')?, null: null.unwrap_or("\\N".into()), header },
        "csv" => {
            let (delimiter, quote) = (byte("delimiter", b',')?, byte("quote", b'"')?);
            CopyFormat::Csv { delimiter, null: null.unwrap_or_default(), header, quote, escape: byte("escape", quote)? }
        }
        other => return Err(invalid(format!("COPY format \"{other}\" not recognized"))),
    };
    if let Some(option) = options.keys().min() {
        return Err(SqlState::SYNTAX_ERROR.error(format!("cannot specify {} in {name} mode", option.to_uppercase())));
    }
    match &format {
        CopyFormat::Text { delimiter, .. } if matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') => {
            Err(invalid(format!("COPY delimiter cannot be \"{}\"", char::from(*delimiter))))
        }
        CopyFormat::Csv { delimiter, quote, .. } if delimiter == quote => {
            Err(invalid("COPY delimiter and quote must be different".into()))
        }
        CopyFormat::Text { delimiter, null, .. } | CopyFormat::Csv { delimiter, null, .. }
            if null.bytes().any(|byte| [*delimiter, b'\n', b'\r'].contains(&byte)) =>
        {
            Err(invalid("COPY null representation cannot hold the delimiter or a line break".into()))
        }
        _ => Ok(format),
    }
}
