//! Where files live. Calls block: a search reads single vectors by offset, and a thread hop would cost more than
//! the read.

mod local;

use std::ops::Range;
use std::time::SystemTime;

pub use local::LocalStore;

use crate::Result;

pub struct Entry {
    pub name: String,
    pub is_folder: bool,
}

/// Paths are absolute, with `/` between their parts. A change is durable once the call that completes it returns.
pub trait Store: Send + Sync {
    /// A folder's entries, in no order. A missing folder has none.
    fn list(&self, folder: &str) -> Result<Vec<Entry>>;
    /// When a file, or a folder's list of entries, last changed. `None` if there is no such path.
    fn modified(&self, path: &str) -> Result<Option<SystemTime>>;
    fn open(&self, path: &str) -> Result<Box<dyn Object>>;
    /// Makes a file appear whole or not at all, with its folders. Returns false, changing nothing, if it exists.
    fn put_new(&self, path: &str, bytes: &[u8]) -> Result<bool>;
    /// Makes an empty file in a folder that exists. It need not outlast a power cut. `twin` is another empty file,
    /// which it may be a second name of: that is much quicker than a file of its own.
    fn touch(&self, path: &str, twin: &str) -> Result<()>;
    /// The number last set for a lock's file, or 0. It need not outlast a power cut either.
    fn counter(&self, lock: &str) -> Result<u64>;
    fn set_counter(&self, lock: &str, value: u64) -> Result<()>;
    /// Starts a large file, which may be seen half written.
    fn upload(&self, path: &str) -> Result<Box<dyn Upload>>;
    /// Makes a folder and its parents. Returns false if it exists.
    fn create_folder(&self, path: &str) -> Result<bool>;
    /// Keeps the machine's other users out of a folder.
    fn restrict(&self, folder: &str) -> Result<()>;
    /// Removes a file, or a folder with all in it. A missing path is no error.
    fn delete(&self, path: &str) -> Result<()>;
    /// Waits for the named lock, against threads and processes alike, and holds it until the guard is dropped.
    fn lock(&self, path: &str) -> Result<Box<dyn Send>>;
    /// Whether someone holds the named lock. `None` if its file is not there.
    fn is_held(&self, lock: &str) -> Result<Option<bool>>;
    /// Removes a lock's file. After a power cut it may be back.
    fn discard_lock(&self, lock: &str) -> Result<()>;
    /// The one spelling of a path, which need not exist, with no links or `..`.
    fn canonical(&self, path: &str) -> Result<String>;

    fn get(&self, path: &str) -> Result<Vec<u8>> {
        let object = self.open(path)?;
        let mut bytes = Vec::new();
        object.read(0..object.size()?, &mut bytes)?;
        Ok(bytes)
    }
}

pub trait Object: Send + Sync {
    fn size(&self) -> Result<u64>;
    /// Replaces the buffer's contents with the range. A range past the end is an error.
    fn read(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<()>;
}

pub trait Upload: Send {
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    fn finish(&mut self) -> Result<()>;
}
