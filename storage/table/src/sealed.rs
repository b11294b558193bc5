//! The wrapper of every file of our own: JSON with a format version and a checksum.
//!
//! ```text
//! {"format":1,"crc32":2743272264,"body":{...}}
//! ```

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Result, Store};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Sealed {
    format: u32,
    /// Of the body's text.
    crc32: u32,
    body: Box<RawValue>,
}

pub fn encode(body: &impl Serialize) -> Vec<u8> {
    let body = serde_json::value::to_raw_value(body).expect("our files hold plain data");
    let sealed = Sealed { format: FORMAT, crc32: crc32fast::hash(body.get().as_bytes()), body };
    serde_json::to_vec(&sealed).expect("our files hold plain data")
}

pub fn read<T: DeserializeOwned>(store: &dyn Store, path: &str) -> Result<T> {
    let sealed: Sealed = serde_json::from_slice(&store.get(path)?).map_err(|cause| Error::damaged(path, cause))?;
    if sealed.format != FORMAT {
        return Err(Error::Unsupported(format!("format {} of file \"{path}\"", sealed.format)));
    }
    if sealed.crc32 != crc32fast::hash(sealed.body.get().as_bytes()) {
        return Err(Error::damaged(path, "its checksum does not match"));
    }
    serde_json::from_str(sealed.body.get()).map_err(|cause| Error::damaged(path, cause))
}
