//! Bytes as text, for `encode` and `decode`.

use crate::postgres::errors::invalid_argument;
use crate::{Error, Result};

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

pub(super) fn encode(bytes: &[u8], encoding: &str) -> Result<String> {
    let mut text = String::new();
    match encoding.to_ascii_lowercase().as_str() {
        "hex" => text = hex::encode(bytes),
        "escape" => bytes.iter().for_each(|byte| match byte {
            0 | 128.. => text += &format!("\\{byte:03o}"),
            b'\\' => text += "\\\\",
            _ => text.push(char::from(*byte)),
        }),
        "base64" => {
            for (position, group) in bytes.chunks(3).enumerate() {
                let bits = group.iter().fold(0, |bits, byte| bits << 8 | usize::from(*byte)) << (8 * (3 - group.len()));
                text.extend(
                    (0..4).map(|at| if at > group.len() { '=' } else { BASE64[bits >> (18 - 6 * at) & 63].into() }),
                );
                // Lines have 76 characters.
                text.extend((position % 19 == 18 && group.len() == 3).then_some('\n'));
            }
        }
        _ => return Err(invalid_argument(format!("unrecognized encoding: \"{encoding}\""))),
    }
    Ok(text)
}

pub(super) fn decode(text: &str, encoding: &str) -> Result<Vec<u8>> {
    let invalid = || invalid_argument(format!("invalid {encoding} data"));
    let dense: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    match encoding.to_ascii_lowercase().as_str() {
        "hex" => hex::decode(dense).map_err(|_| invalid()),
        "escape" => Err(Error::unsupported("decode() of the escape format")),
        "base64" => dense.chunks(4).try_fold(Vec::new(), |mut bytes, group| {
            let digits = group.strip_suffix(b"==").or(group.strip_suffix(b"=")).unwrap_or(group);
            let bits = digits
                .iter()
                .try_fold(0, |bits, digit| Some(bits << 6 | BASE64.iter().position(|known| known == digit)? as u32));
            let bits = bits.filter(|_| group.len() == 4).ok_or_else(invalid)? << (6 * (4 - digits.len()));
            bytes.extend_from_slice(&bits.to_be_bytes()[1..digits.len()]);
            Ok(bytes)
        }),
        _ => Err(invalid_argument(format!("unrecognized encoding: \"{encoding}\""))),
    }
}
