//! Functions of text and bytes. Positions count characters, from 1.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::functions::{crypto, string, unicode};
use lakewire_catalog::SqlType::*;

use super::call::Call;
use super::encoding::{decode, encode};
use super::lists::{element_type, lists_of_texts};
use crate::postgres::Binder;
use crate::postgres::coerce::{Coercion, is_text};
use crate::postgres::errors::invalid_argument;
use crate::postgres::kernel::{Kernel, strict};
use crate::postgres::typed::Typed;
use crate::{Error, Result, SqlState, values};

/// PostgreSQL's limit on one value.
const MAX_BYTES: usize = (1 << 30) - 1;

pub(super) fn bind(call: &mut Call) -> Result<Option<Typed>> {
    let blank = || Typed::text(" ");
    match call.name() {
        "length" | "char_length" | "character_length" if call.fits(&[Text]) => {
            call.native(unicode::character_length(), Integer)
        }
        "octet_length" if call.is(0, |ty| matches!(ty, Char(_))) => {
            call.arguments[0] = call.binder.printed(call.arguments[0].clone())?;
            return bind(call);
        }
        "octet_length" if call.fits(&[Text]) => call.native(string::octet_length(), Integer),
        "bit_length" if call.fits(&[Text]) => call.native(string::bit_length(), Integer),
        "length" | "octet_length" if call.fits(&[Bytea]) => {
            call.kernel(Integer, strict!(|bytes: &[u8]| bytes.len() as i32))
        }
        "lower" if call.fits(&[Text]) => call.kernel(Text, strict!(|text: &str| lower(text))),
        "upper" if call.fits(&[Text]) => call.kernel(Text, strict!(|text: &str| upper(text))),
        "initcap" if call.fits(&[Text]) => call.native(unicode::initcap(), Text),
        "reverse" if call.fits(&[Text]) => call.native(unicode::reverse(), Text),
        "ascii" if call.fits(&[Text]) => call.native(string::ascii(), Integer),
        "chr" if call.fits(&[Integer]) => call.kernel(
            Text,
            strict!(|code: i32| {
                let invalid =
                    || SqlState::PROGRAM_LIMIT_EXCEEDED.error(format!("{code} is not the code of a character"));
                char::from_u32(code as u32).filter(|_| code != 0).ok_or_else(invalid)?.to_string()
            }),
        ),
        "btrim" if call.fits_with(&[Text, Text], &[blank()]) => {
            call.kernel(Text, strict!(|text: &str, set: &str| text.trim_matches(|c| set.contains(c))))
        }
        "ltrim" if call.fits_with(&[Text, Text], &[blank()]) => {
            call.kernel(Text, strict!(|text: &str, set: &str| text.trim_start_matches(|c| set.contains(c))))
        }
        "rtrim" if call.fits_with(&[Text, Text], &[blank()]) => {
            call.kernel(Text, strict!(|text: &str, set: &str| text.trim_end_matches(|c| set.contains(c))))
        }
        "lpad" | "rpad" if call.fits_with(&[Text, Integer, Text], &[blank()]) => {
            let before = call.name() == "lpad";
            call.kernel(
                Text,
                strict!(|text: &str, length: i32, fill: &str| {
                    let length = check_size(length.max(0) as usize * 4)? / 4;
                    let padding: String =
                        fill.chars().cycle().take(length.saturating_sub(text.chars().count())).collect();
                    if before { padding + first(text, length) } else { first(text, length).to_owned() + &padding }
                }),
            )
        }
        "repeat" if call.fits(&[Text, Integer]) => call.kernel(
            Text,
            strict!(|text: &str, count: i32| {
                check_size(text.len() * count.max(0) as usize).map(|_| text.repeat(count.max(0) as usize))?
            }),
        ),
        "left" if call.fits(&[Text, Integer]) => call.native(unicode::left(), Text),
        "right" if call.fits(&[Text, Integer]) => call.native(unicode::right(), Text),
        "strpos" if call.fits(&[Text, Text]) => call.native(unicode::strpos(), Integer),
        "starts_with" if call.fits(&[Text, Text]) => {
            call.kernel(Boolean, strict!(|text: &str, prefix: &str| text.starts_with(prefix)))
        }
        "replace" if call.fits(&[Text, Text, Text]) => call.kernel(
            Text,
            strict!(|text: &str, from: &str, to: &str| {
                if from.is_empty() { text.to_owned() } else { text.replace(from, to) }
            }),
        ),
        "translate" if call.fits(&[Text, Text, Text]) => call.kernel(
            Text,
            strict!(|text: &str, from: &str, to: &str| {
                let map = |c| from.chars().position(|known| known == c).map_or(Some(c), |at| to.chars().nth(at));
                text.chars().filter_map(map).collect::<String>()
            }),
        ),
        // An untyped second argument makes `substring` a pattern match.
        "substring" if call.arguments.iter().skip(1).all(|argument| is_text(argument.sql_type())) => return Ok(None),
        "substr" | "substring" if call.fits(&[Text, Integer]) => {
            call.kernel(Text, strict!(|text: &str, start: i32| &text[first(text, (start.max(1) - 1) as usize).len()..]))
        }
        "substr" | "substring" if call.fits(&[Text, Integer, Integer]) => call.kernel(
            Text,
            strict!(|text: &str, start: i32, count: i32| {
                let range = range(start, count)?;
                &first(text, range.end)[first(text, range.start).len()..]
            }),
        ),
        "substr" | "substring" if call.fits_with(&[Bytea, Integer, Integer], &[Typed::constant(i32::MAX, Integer)]) => {
            call.kernel(
                Bytea,
                strict!(|bytes: &[u8], start: i32, count: i32| {
                    let range = range(start, count)?;
                    bytes[range.start.min(bytes.len())..range.end.min(bytes.len())].to_vec()
                }),
            )
        }
        "overlay" if call.fits(&[Text, Text, Integer]) => call.kernel(
            Text,
            strict!(|text: &str, new: &str, start: i32| overlay(text, new, start, new.chars().count() as i32)?),
        ),
        "overlay" if call.fits(&[Text, Text, Integer, Integer]) => call
            .kernel(Text, strict!(|text: &str, new: &str, start: i32, count: i32| overlay(text, new, start, count)?)),
        "split_part" if call.fits(&[Text, Text, Integer]) => call.kernel(
            Text,
            strict!(|text: &str, separator: &str, n: i32| {
                let parts: Vec<_> = if separator.is_empty() { vec![text] } else { text.split(separator).collect() };
                match n {
                    0 => return Err(invalid_argument("field position must not be zero")),
                    1.. => parts.get(n as usize - 1),
                    _ => parts.iter().nth_back(n.unsigned_abs() as usize - 1),
                }
                .map_or("", |part| *part)
            }),
        ),
        "string_to_array" if call.fits_with(&[Text, Text, Text], &[Typed::untyped(None)]) => {
            call.kernel(lakewire_catalog::SqlType::array_of(Text), string_to_array)
        }
        "array_to_string"
            if let Some(ty @ Array(_)) = call.ty(0)
                && call.fits_with(&[ty.clone(), Text, Text], &[Typed::untyped(None)]) =>
        {
            let zone = call.binder.zone();
            call.kernel(Text, move |arrays: &[ArrayRef]| {
                let (separators, fillers) = (arrays[1].as_string::<i32>(), arrays[2].as_string::<i32>());
                let rows = arrays[0].as_list::<i32>().iter().zip(separators).zip(fillers).map(
                    |((list, separator), filler)| {
                        let Some((list, separator)) = list.zip(separator) else { return Ok(None) };
                        let texts = values::format_column(&list, element_type(&ty), zone)?;
                        Ok(Some(texts.iter().filter_map(|text| text.or(filler)).collect::<Vec<_>>().join(separator)))
                    },
                );
                Ok(std::sync::Arc::new(StringArray::from(rows.collect::<Result<Vec<_>>>()?)) as ArrayRef)
            })
        }
        "concat" if !call.arguments.is_empty() => {
            with_printed(call, |texts| Ok(Some(texts.iter().flatten().copied().collect())))
        }
        "concat_ws" if call.arguments.len() > 1 && is_text(call.arguments[0].sql_type()) => {
            with_printed(call, |texts| {
                Ok(texts[0].map(|separator| texts[1..].iter().flatten().copied().collect::<Vec<_>>().join(separator)))
            })
        }
        "format" if call.arguments.first().is_some_and(|template| is_text(template.sql_type())) => {
            with_printed(call, |texts| texts[0].map(|template| format(template, &texts[1..])).transpose())
        }
        "quote_literal" if call.fits(&[Text]) => call.kernel(Text, strict!(|text: &str| quote(text))),
        "to_hex" if call.fits(&[Integer]) => call.kernel(Text, strict!(|number: i32| format!("{number:x}"))),
        "to_hex" if call.fits(&[BigInt]) => call.kernel(Text, strict!(|number: i64| format!("{number:x}"))),
        "md5" if call.fits(&[Text]) || call.fits(&[Bytea]) => call.native(crypto::md5(), Text),
        "sha224" if call.fits(&[Bytea]) => call.native(crypto::sha224(), Bytea),
        "sha256" if call.fits(&[Bytea]) => call.native(crypto::sha256(), Bytea),
        "sha384" if call.fits(&[Bytea]) => call.native(crypto::sha384(), Bytea),
        "sha512" if call.fits(&[Bytea]) => call.native(crypto::sha512(), Bytea),
        "encode" if call.fits(&[Bytea, Text]) => {
            call.kernel(Text, strict!(|bytes: &[u8], encoding: &str| encode(bytes, encoding)?))
        }
        "decode" if call.fits(&[Text, Text]) => {
            call.kernel(Bytea, strict!(|text: &str, encoding: &str| decode(text, encoding)?))
        }
        _ => return Ok(None),
    }
    .map(Some)
}

impl Binder {
    /// A value as a client would see it. Unlike a cast to text, this gives `t` for true and pads a `character(n)`.
    pub(super) fn printed(&self, value: Typed) -> Result<Typed> {
        let (Some(ty @ (Boolean | Char(_))), zone) = (value.ty.clone(), self.zone()) else {
            return self.cast(value, &Text, Coercion::Explicit, None);
        };
        let run = move |arrays: &[ArrayRef]| {
            Ok(std::sync::Arc::new(values::format_column(&arrays[0], &ty, zone)?) as ArrayRef)
        };
        Ok(Kernel::new("print", Text, run).call([value]))
    }
}

/// Calls a function of any number of values of any type, which sees them as text and sees NULLs.
fn with_printed(call: &mut Call, run: fn(&[Option<&str>]) -> Result<Option<String>>) -> Result<Typed> {
    let arguments = call.arguments.drain(..).map(|value| call.binder.printed(value)).collect::<Result<Vec<_>>>()?;
    let run = move |arrays: &[ArrayRef]| {
        let text = |array, row| AsArray::as_string::<i32>(array).iter().nth(row).flatten();
        let rows =
            (0..arrays[0].len()).map(|row| run(&arrays.iter().map(|array| text(array, row)).collect::<Vec<_>>()));
        Ok(std::sync::Arc::new(StringArray::from(rows.collect::<Result<Vec<_>>>()?)) as ArrayRef)
    };
    Ok(Kernel::new(call.name(), Text, run).call(arguments))
}

/// Character by character, as the C library does it: `ß` has no capital, and a final sigma no form of its own.
fn upper(text: &str) -> String {
    let one = |c: char| Some(c.to_uppercase()).filter(|mapped| mapped.len() == 1).and_then(|mut mapped| mapped.next());
    if text.is_ascii() { text.to_ascii_uppercase() } else { text.chars().map(|c| one(c).unwrap_or(c)).collect() }
}

fn lower(text: &str) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().filter_map(|c| c.to_lowercase().next()).collect()
    }
}

/// The first `count` characters.
fn first(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// From 0, for a start that counts from 1 and may lie before the text.
fn range(start: i32, count: i32) -> Result<std::ops::Range<usize>> {
    if count < 0 {
        return Err(SqlState::SUBSTRING_ERROR.error("negative substring length not allowed"));
    }
    let start = i64::from(start) - 1;
    Ok(start.max(0) as usize..(start + i64::from(count)).max(0) as usize)
}

fn overlay(text: &str, new: &str, start: i32, count: i32) -> Result<String> {
    let before = range(1, start.saturating_sub(1))?.end;
    let resume = (before as i64 + i64::from(count)).max(0) as usize;
    Ok([first(text, before), new, &text[first(text, resume).len()..]].concat())
}

fn check_size(bytes: usize) -> Result<usize> {
    if bytes > MAX_BYTES {
        Err(SqlState::PROGRAM_LIMIT_EXCEEDED.error("requested length too large"))
    } else {
        Ok(bytes)
    }
}

fn string_to_array(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let [texts, separators, nulls] = [0, 1, 2].map(|position| arrays[position].as_string::<i32>());
    Ok(lists_of_texts(texts.iter().zip(separators).zip(nulls).map(|((text, separator), null)| {
        let parts: Vec<_> = match (text?, separator) {
            ("", _) => Vec::new(),
            (text, None) => text.split_inclusive(|_| true).collect(),
            (text, Some("")) => vec![text],
            (text, Some(separator)) => text.split(separator).collect(),
        };
        Some(parts.into_iter().map(|part| Some(part).filter(|_| Some(part) != null)).collect())
    })))
}

fn quote(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

fn format(template: &str, values: &[Option<&str>]) -> Result<String> {
    let (mut result, mut characters, mut values) = (String::new(), template.chars(), values.iter());
    let mut next = || values.next().ok_or_else(|| invalid_argument("too few arguments for format()"));
    while let Some(character) = characters.next() {
        match (character == '%').then(|| characters.next()) {
            None | Some(Some('%')) => result.push(character),
            Some(Some('s')) => result += next()?.unwrap_or(""),
            Some(Some('L')) => result += &next()?.map_or_else(|| "NULL".to_owned(), quote),
            Some(_) => return Err(Error::unsupported("a format() specifier other than %s, %L and %%")),
        }
    }
    Ok(result)
}
