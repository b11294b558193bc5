//! What all tables share: the outside world, passed in so that a test can replace it, and the memory budget.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::SystemTime;

use uuid::Uuid;

use crate::cache::Cache;
use crate::index::Backlog;
use crate::store::{LocalStore, Store};

pub struct Storage {
    pub store: Arc<dyn Store>,
    pub clock: Box<dyn Fn() -> SystemTime + Send + Sync>,
    pub new_id: Box<dyn Fn() -> Uuid + Send + Sync>,
    pub(crate) cache: Cache,
    pub(crate) backlog: Arc<Backlog>,
    /// The bytes of rows that all writers together may hold before they write some out.
    pub(crate) write_budget: usize,
    pub(crate) write_buffered: AtomicUsize,
}

impl Storage {
    /// The local disk, the system clock and random ids.
    pub fn local(cache_bytes: usize, write_bytes: usize) -> Self {
        Self {
            store: Arc::new(LocalStore),
            clock: Box::new(SystemTime::now),
            new_id: Box::new(Uuid::new_v4),
            cache: Cache::new(cache_bytes),
            backlog: Arc::default(),
            write_budget: write_bytes,
            write_buffered: AtomicUsize::new(0),
        }
    }

    /// The same over another store.
    pub fn with_store(self, store: Arc<dyn Store>) -> Self {
        Self { store, ..self }
    }
}
