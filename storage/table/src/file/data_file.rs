//! Immutable rows with positions: a base file, a block of a log file, or rows in memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use super::Footer;
use crate::cache::Item;
use crate::timeline::InstantTime;
use crate::{Result, Storage};

pub(crate) type Decoder = dyn Fn(&Storage) -> Result<RecordBatch> + Send + Sync;

pub struct DataFile {
    /// What is derived from it is cached under this.
    pub(crate) path: Arc<str>,
    /// Of the commit that wrote it.
    pub(crate) instant: InstantTime,
    /// Where that is known without reading it.
    pub(crate) rows: Option<u64>,
    source: Source,
    /// Spares a look in the cache, for as long as that keeps the footer.
    last_footer: Mutex<Weak<Footer>>,
}

enum Source {
    /// With what must last as long as the file is read.
    Parquet {
        _guard: Option<Box<dyn Send + Sync>>,
    },
    /// Decoded whole, again whenever the cache has let go of it.
    Encoded(Arc<Decoder>),
    Memory(RecordBatch, OnceLock<Arc<Footer>>),
}

impl DataFile {
    fn new(path: &str, instant: InstantTime, rows: Option<u64>, source: Source) -> Self {
        Self { path: path.into(), instant, rows, source, last_footer: Mutex::default() }
    }

    pub(crate) fn parquet(path: &str, instant: InstantTime, rows: Option<u64>) -> Self {
        Self::new(path, instant, rows, Source::Parquet { _guard: None })
    }

    /// A Parquet file that `guard` removes when the last reader is done.
    pub(crate) fn temporary(path: &str, rows: u64, guard: Box<dyn Send + Sync>) -> Self {
        let source = Source::Parquet { _guard: Some(guard) };
        Self::new(path, InstantTime::default(), Some(rows), source)
    }

    /// `name` starts with the table's folder, and must mean these rows for ever. Columns are matched by name.
    pub(crate) fn encoded(name: &str, instant: InstantTime, rows: Option<u64>, decoder: Arc<Decoder>) -> Self {
        Self::new(name, instant, rows, Source::Encoded(decoder))
    }

    pub(crate) fn memory(table_folder: &str, instant: InstantTime, rows: RecordBatch) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let path = format!("{table_folder}/(rows in memory {})", NEXT.fetch_add(1, Ordering::Relaxed));
        Self::new(&path, instant, Some(rows.num_rows() as u64), Source::Memory(rows, OnceLock::new()))
    }

    pub(crate) fn is_parquet(&self) -> bool {
        matches!(self.source, Source::Parquet { .. })
    }

    pub(crate) fn in_memory(&self) -> Option<&RecordBatch> {
        if let Source::Memory(rows, _) = &self.source { Some(rows) } else { None }
    }

    pub(crate) fn footer(&self, storage: &Storage) -> Result<Arc<Footer>> {
        if let Some(footer) = self.last_footer.lock().upgrade() {
            return Ok(footer);
        }
        let cached = |make: &dyn Fn() -> Result<Footer>| {
            let footer = storage.cache.get_or_make(&self.path, Item::Footer, make);
            footer.inspect(|footer| *self.last_footer.lock() = Arc::downgrade(footer))
        };
        match &self.source {
            Source::Parquet { .. } => cached(&|| Footer::of_parquet(storage, &self.path, self.rows)),
            Source::Encoded(decoder) => cached(&|| Footer::of_encoded(storage, &self.path, decoder)),
            Source::Memory(rows, footer) => {
                Ok(footer.get_or_init(|| Footer::of_memory(&self.path, rows).into()).clone())
            }
        }
    }
}
