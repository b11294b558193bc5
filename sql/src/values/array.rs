//! Arrays of one dimension: `{1,NULL,"a b"}`.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayBuilder, ArrayRef, ListArray, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use lakewire_catalog::SqlType;

use super::{format_rows, is_space, trim};
use crate::{Error, Result, SqlState};

pub fn parse_column(texts: &StringArray, element: &SqlType, zone: Tz) -> Result<ArrayRef> {
    let mut elements = StringBuilder::new();
    let mut lengths = Vec::with_capacity(texts.len());
    for text in texts {
        let before = elements.len();
        if let Some(text) = text {
            split(text, &mut elements)?;
        }
        lengths.push(elements.len() - before);
    }
    let values = super::parse_column(&elements.finish(), element, zone)?;
    let field = Arc::new(Field::new_list_field(element.arrow(), true));
    Ok(Arc::new(ListArray::new(field, OffsetBuffer::from_lengths(lengths), values, texts.nulls().cloned())))
}

fn split(text: &str, elements: &mut StringBuilder) -> Result<()> {
    let malformed = || SqlState::INVALID_TEXT_REPRESENTATION.error(format!("malformed array literal: \"{text}\""));
    let literal = trim(text);
    if literal.starts_with('[') && literal.contains("]=") {
        return Err(Error::unsupported("an array with explicit bounds"));
    }
    let inner = literal.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    if trim(inner).is_empty() {
        return Ok(());
    }
    if trim(inner).starts_with('{') {
        return Err(Error::unsupported("a multidimensional array"));
    }
    let mut rest = inner;
    let mut element = String::new();
    loop {
        element.clear();
        let (is_null, tail) = read_element(rest.trim_start_matches(is_space), &mut element).ok_or_else(malformed)?;
        elements.append_option((!is_null).then_some(&element));
        match tail.trim_start_matches(is_space) {
            "" => return Ok(()),
            tail => rest = tail.strip_prefix(',').ok_or_else(malformed)?,
        }
    }
}

/// Gives whether the element is NULL, and the text after it.
fn read_element<'a>(text: &'a str, element: &mut String) -> Option<(bool, &'a str)> {
    if let Some(quoted) = text.strip_prefix('"') {
        let mut characters = quoted.chars();
        loop {
            match characters.next()? {
                '"' => return Some((false, characters.as_str())),
                '\\' => element.push(characters.next()?),
                other => element.push(other),
            }
        }
    }
    let mut characters = text.chars();
    let mut escaped_up_to = 0;
    while !characters.as_str().starts_with(',') {
        match characters.next() {
            None => break,
            Some('"' | '{' | '}') => return None,
            Some('\\') => {
                element.push(characters.next()?);
                escaped_up_to = element.len();
            }
            Some(other) => element.push(other),
        }
    }
    element.truncate(element.trim_end_matches(is_space).len().max(escaped_up_to));
    (!element.is_empty()).then(|| (escaped_up_to == 0 && element.eq_ignore_ascii_case("null"), characters.as_str()))
}

pub fn format_column(lists: &ListArray, element: &SqlType, zone: Tz) -> Result<StringArray> {
    let offsets = lists.value_offsets();
    let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
    let elements = super::format_column(&lists.values().slice(first, last - first), element, zone)?;
    let is_nested = matches!(element, SqlType::Array(_));
    format_rows(lists, |row, out| {
        let positions = offsets[row] as usize - first..offsets[row + 1] as usize - first;
        out.push('{');
        for (index, position) in positions.enumerate() {
            out.push_str(if index > 0 { "," } else { "" });
            match elements.is_valid(position).then(|| elements.value(position)) {
                None => out.push_str("NULL"),
                Some(text) if is_nested || !needs_quotes(text) => out.push_str(text),
                Some(text) => quote(text, out),
            }
        }
        out.push('}');
        Ok(())
    })
}

fn needs_quotes(text: &str) -> bool {
    text.is_empty()
        || text.eq_ignore_ascii_case("null")
        || text.contains(|c| matches!(c, '"' | '\\' | '{' | '}' | ',') || is_space(c))
}

fn quote(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        if matches!(character, '"' | '\\') {
            out.push('\\');
        }
        out.push(character);
    }
    out.push('"');
}
