//! `LIKE`, `SIMILAR TO` and regular expressions, whose patterns are translated to those that Arrow matches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::kernels::regexp::{regexp_is_match, regexp_match};
use datafusion::functions::regex::regexpreplace::regexp_replace;
use datafusion::logical_expr::{Expr, Like};
use lakewire_catalog::SqlType::{self, *};

use super::call::Call;
use super::lists::lists_of_texts;
use crate::postgres::errors::invalid_argument;
use crate::postgres::kernel::{Kernel, strict};
use crate::postgres::typed::Typed;
use crate::{Error, Result, SqlState};

pub(super) fn operator(call: &mut Call) -> Result<Option<Typed>> {
    let symbol = call.name().trim_start_matches('!').trim_end_matches('*');
    if !matches!(symbol, "~" | "~~") || !call.fits(&[Text, Text]) {
        return Ok(None);
    }
    let (negated, ignore_case) = (call.name().starts_with('!'), call.name().ends_with('*'));
    call.arguments[0] = call.binder.printed(call.arguments[0].clone())?;
    let [text, pattern] = call.take_exactly()?;
    let test = if symbol == "~" {
        is_match(text, regex(pattern, Typed::text(if ignore_case { "i" } else { "" }))).expr
    } else {
        let pattern = Kernel::new("like_pattern", Text, strict!(|pattern: &str| like(pattern, "\\")?)).call([pattern]);
        Expr::Like(Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, ignore_case))
    };
    Ok(Some(Typed::boolean(if negated { !test } else { test })))
}

pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    let (no_flags, texts) = ([Typed::text("")], SqlType::array_of(Text));
    let text_and_regex =
        |call: &mut Call| call.take_exactly().map(|[text, pattern, flags]| [text, regex(pattern, flags)]);
    Ok(Some(match call.name() {
        "like_escape" if call.fits(&[Text, Text]) => {
            call.kernel(Text, strict!(|pattern: &str, escape: &str| like(pattern, escape)?))?
        }
        "similar_to_escape" if call.fits_with(&[Text, Text], &[Typed::text("\\")]) => {
            call.kernel(Text, strict!(|pattern: &str, escape: &str| similar(pattern, escape)?))?
        }
        "regexp_like" if call.fits_with(&[Text, Text, Text], &no_flags) => {
            let [text, regex] = text_and_regex(call)?;
            is_match(text, regex)
        }
        "regexp_match" if call.fits_with(&[Text, Text, Text], &no_flags) => {
            Kernel::new(call.name(), texts, |arrays: &[ArrayRef]| {
                Ok(lists_of_texts(groups(arrays)?.iter().map(borrow)))
            })
            .call(text_and_regex(call)?)
        }
        "substring" if call.arguments.len() == 2 && call.fits_with(&[Text, Text, Text], &no_flags) => {
            let run = |arrays: &[ArrayRef]| {
                let firsts = groups(arrays)?.into_iter().map(|groups| groups?.swap_remove(0));
                Ok(Arc::new(StringArray::from_iter(firsts)) as ArrayRef)
            };
            Kernel::new(call.name(), Text, run).call(text_and_regex(call)?)
        }
        "regexp_replace" if call.fits_with(&[Text, Text, Text, Text], &no_flags) => {
            call.kernel(Text, |arrays: &[ArrayRef]| {
                let regexes = strict!(|pattern: &str, flags: &str| translate(pattern, &flags.replace('g', ""))?);
                let regexes = regexes(&[arrays[1].clone(), arrays[3].clone()])?;
                let scopes = strict!(|flags: &str| if flags.contains('g') { "g" } else { "s" })(&arrays[3..])?;
                let replacements = strict!(|replacement: &str| template(replacement))(&arrays[2..3])?;
                replace(&arrays[0], &regexes, &replacements, &scopes)
            })?
        }
        "regexp_split_to_array" if call.fits_with(&[Text, Text, Text], &no_flags) => {
            let run = |arrays: &[ArrayRef]| {
                Ok(lists_of_texts(mark_matches(arrays)?.as_string::<i32>().iter().map(|marked| marked.map(split))))
            };
            Kernel::new(call.name(), texts, run).call(text_and_regex(call)?)
        }
        "regexp_count" if call.arguments.len() == 2 && call.fits_with(&[Text, Text, Text], &no_flags) => {
            let count = strict!(|marked: &str| (marked.matches('\0').count() / 2) as i32);
            Kernel::new(call.name(), Integer, move |arrays: &[ArrayRef]| count(&[mark_matches(arrays)?]))
                .call(text_and_regex(call)?)
        }
        _ => return Ok(None),
    }))
}

fn regex(pattern: Typed, flags: Typed) -> Typed {
    Kernel::new("regex", Text, strict!(|pattern: &str, flags: &str| translate(pattern, flags)?)).call([pattern, flags])
}

fn is_match(text: Typed, regex: Typed) -> Typed {
    let run = |arrays: &[ArrayRef]| {
        let matches =
            regexp_is_match(arrays[0].as_string::<i32>(), arrays[1].as_string::<i32>(), None::<&StringArray>)?;
        Ok(Arc::new(matches) as ArrayRef)
    };
    Kernel::new("matches", Boolean, run).call([text, regex])
}

fn replace(texts: &ArrayRef, regexes: &ArrayRef, replacements: &ArrayRef, flags: &ArrayRef) -> Result<ArrayRef> {
    let [texts, regexes, replacements, flags] =
        [texts, regexes, replacements, flags].map(|array| array.as_string::<i32>());
    Ok(regexp_replace::<i32, _>(texts, regexes, replacements, Some(flags))?)
}

/// Puts a NUL, which no text holds, on both sides of each match.
fn mark_matches(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let repeated = |text| Arc::new(StringArray::new_repeated(text, arrays[0].len())) as ArrayRef;
    replace(&arrays[0], &arrays[1], &repeated("\0${0}\0"), &repeated("g"))
}

/// The text between matches. An empty match at either end does not split.
fn split(marked: &str) -> Vec<Option<&str>> {
    let inner = marked.strip_prefix("\0\0").unwrap_or(marked);
    let ends_in_empty_match = inner.rsplit('\0').take(2).all(str::is_empty) && inner.ends_with("\0\0");
    inner[..inner.len() - if ends_in_empty_match { 2 } else { 0 }].split('\0').step_by(2).map(Some).collect()
}

type Groups = Option<Vec<Option<String>>>;

/// Each row's captured groups, or its whole match if there are none.
fn groups(arrays: &[ArrayRef]) -> Result<Vec<Groups>> {
    let (matches, regexes) = (regexp_match(&arrays[0], &arrays[1], None)?, arrays[1].as_string::<i32>());
    let rows = matches.as_list::<i32>().iter().enumerate().map(|(row, groups)| {
        let Some(groups) = groups else { return Ok(None) };
        // Arrow leaves out the groups that took no part, which would shift the others.
        if groups.len() < regexes.value(row).matches("(?<").count().max(1) {
            return Err(Error::unsupported("a match in which a parenthesized group takes no part"));
        }
        Ok(Some(groups.as_string::<i32>().iter().map(|group| group.map(str::to_owned)).collect()))
    });
    rows.collect()
}

fn borrow(groups: &Groups) -> Option<Vec<Option<&str>>> {
    Some(groups.as_ref()?.iter().map(Option::as_deref).collect())
}

/// Rewrites a regular expression for the `regex` crate. Capturing groups get names, so that they can be counted.
fn translate(pattern: &str, flags: &str) -> Result<String> {
    let (mut ignore_case, mut by_line) = (false, false);
    for flag in flags.chars() {
        match flag {
            'i' | 'c' => ignore_case = flag == 'i',
            'n' | 'm' | 's' => by_line = flag != 's',
            'g' => return Err(invalid_argument("this function does not support the \"global\" option")),
            _ => return Err(Error::unsupported(format_args!("the regular expression option \"{flag}\""))),
        }
    }
    let mut regex = format!("(?{}{})", if by_line { "m" } else { "s" }, if ignore_case { "i" } else { "" });
    let mut characters = pattern.chars().peekable();
    // Where the open bracket expression's members start.
    let mut bracket = None;
    while let Some(character) = characters.next() {
        match (character, bracket) {
            ('\\', _) => match characters.next() {
                Some('y') => regex += r"\b",
                Some('Y') => regex += r"\B",
                Some('m') => regex += r"\b{start}",
                Some('M') => regex += r"\b{end}",
                Some('Z') => regex += r"\z",
                Some('b') => regex += r"\x08",
                Some('B') => regex += r"\\",
                Some(plain) if matches!(plain, '<' | '>') || !plain.is_ascii() => regex.push(plain),
                escaped => regex.extend(['\\'].into_iter().chain(escaped)),
            },
            ('[', None) => {
                regex.push('[');
                regex.extend(characters.next_if_eq(&'^').map(|_| if by_line { r"^\n" } else { "^" }));
                bracket = Some(regex.len());
            }
            ('[', Some(_)) if characters.next_if_eq(&':').is_some() => {
                let class: String = characters.by_ref().take_while(|character| *character != ']').collect();
                match class.as_str() {
                    "alpha:" => regex += r"\p{Alphabetic}",
                    "alnum:" => regex += r"\p{Alphabetic}0-9",
                    "upper:" => regex += r"\p{Uppercase}",
                    "lower:" => regex += r"\p{Lowercase}",
                    _ => regex += &format!("[:{class}]"),
                }
            }
            (']', Some(start)) if regex.len() > start => {
                regex.push(']');
                bracket = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => regex.extend(['\\', character]),
            ('{', None) if !characters.peek().is_some_and(char::is_ascii_digit) => regex += r"\{",
            ('(', None) if characters.peek() != Some(&'?') => regex += &format!("(?<g{}>", regex.len()),
            _ => regex.push(character),
        }
    }
    Ok(regex)
}

/// Rewrites a replacement text for the `regex` crate.
fn template(replacement: &str) -> String {
    let (mut template, mut characters) = (String::new(), replacement.chars().peekable());
    while let Some(character) = characters.next() {
        match (character, characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\'))) {
            (_, Some('&')) => template += "${0}",
            (_, Some(group @ '1'..='9')) => template += &format!("${{{group}}}"),
            // An empty group keeps DataFusion from reading the backslash together with a digit after it.
            ('\\', _) => template += r"\${none}",
            ('$', _) => template += "$$",
            _ => template.push(character),
        }
    }
    template
}

fn escape_character(escape: &str) -> Result<Option<char>> {
    match escape.chars().count() {
        0 | 1 => Ok(escape.chars().next()),
        _ => Err(SqlState::INVALID_ESCAPE_SEQUENCE.error("invalid escape string")),
    }
}

/// A `LIKE` pattern with the backslash as its escape character, and only where one is needed.
fn like(pattern: &str, escape: &str) -> Result<String> {
    let (escape, mut result, mut characters) = (escape_character(escape)?, String::new(), pattern.chars());
    while let Some(mut character) = characters.next() {
        let escaped = Some(character) == escape;
        if escaped {
            let dangling =
                || SqlState::INVALID_ESCAPE_SEQUENCE.error("LIKE pattern must not end with escape character");
            character = characters.next().ok_or_else(dangling)?;
        }
        result.extend((character == '\\' || escaped && matches!(character, '%' | '_')).then_some('\\'));
        result.push(character);
    }
    Ok(result)
}

/// The regular expression for a `SIMILAR TO` pattern.
fn similar(pattern: &str, escape: &str) -> Result<String> {
    let (escape, mut regex, mut characters) = (escape_character(escape)?, "^(?:".to_owned(), pattern.chars());
    let mut in_bracket = false;
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => regex.extend(characters.next().into_iter().flat_map(|next| ['\\', next])),
            '\\' => regex += r"\\",
            '%' if !in_bracket => regex += ".*",
            '_' if !in_bracket => regex.push('.'),
            '(' if !in_bracket => regex += "(?:",
            '.' | '^' | '$' if !in_bracket => regex.extend(['\\', character]),
            _ => {
                in_bracket = character == '[' || in_bracket && (character != ']' || regex.ends_with(':'));
                regex.push(character);
            }
        }
    }
    Ok(regex + ")$")
}
