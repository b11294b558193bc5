//! What is derived from one base file alone. Hudi never changes such a file, so nothing here goes stale.

use std::any::Any;
use std::sync::Arc;

use lakewire_search::Metric;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use crate::{HudiColumn, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    Footer,
    /// The rows of a file that is decoded whole.
    Decoded,
    Column(Chunk),
    VectorLayout(Chunk),
    Codes(Chunk, Metric),
    /// Of a value index on these columns.
    Segment(Arc<[HudiColumn]>),
    /// The same for so many files, of which this is the last.
    Bundle(Arc<[HudiColumn]>, usize),
}

/// One top-level column of one row group, by their places in the file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Chunk {
    pub row_group: usize,
    pub column: usize,
}

pub(crate) trait Cached: Any + Send + Sync {
    fn size(&self) -> usize;
}

type Key = (Arc<str>, Item);
type Value = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Value> for BySize {
    fn weight(&self, _: &Key, (_, size): &Value) -> u64 {
        const BOOKKEEPING: usize = 256;
        (size + BOOKKEEPING) as u64
    }
}

pub(crate) struct Cache(quick_cache::sync::Cache<Key, Value, BySize>);

impl Cache {
    pub fn new(bytes: usize) -> Self {
        // One shard: each would get an equal part of the budget, and refuse an item larger than that.
        let options =
            OptionsBuilder::new().shards(1).estimated_items_capacity(10_000).weight_capacity(bytes as u64).build();
        let options = options.expect("both capacities are set");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self(quick_cache::sync::Cache::with_options(options, BySize, hasher, lifecycle))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity() as usize
    }

    pub fn get<T: Cached>(&self, path: &Arc<str>, item: Item) -> Option<Arc<T>> {
        self.0.get(&(path.clone(), item))?.0.downcast().ok()
    }

    pub fn put<T: Cached>(&self, path: &Arc<str>, item: Item, value: Arc<T>) {
        let size = value.size();
        self.0.insert((path.clone(), item), (value, size));
    }

    /// Callers that ask for the same item at once wait for one of them to make it.
    pub fn get_or_make<T: Cached>(
        &self,
        path: &Arc<str>,
        item: Item,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let (value, _) = self.0.get_or_insert_with(&(path.clone(), item), || {
            make().map(|made| {
                let size = made.size();
                (Arc::new(made) as _, size)
            })
        })?;
        Ok(value.downcast().expect("each kind of item has one type"))
    }

    /// Frees the memory of a table that is gone.
    pub fn forget_folder(&self, folder: &str) {
        self.0.retain(|(path, _), _| !path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/')));
    }
}
