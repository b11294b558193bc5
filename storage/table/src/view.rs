//! What one statement sees of a table: a snapshot, with its transaction's own changes on top.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use crate::file::DataFile;
use crate::index::{self, IndexSpec};
use crate::keys::{PartitionValues, partition_values};
use crate::mask::Mask;
use crate::slice::{FileSlice, LiveFile};
use crate::write::Streamed;
use crate::{Error, HudiColumn, Result, Snapshot};

/// A transaction's changes to one table. Cheap to clone, and a clone is a savepoint.
#[derive(Clone, Default)]
pub struct Staged {
    /// The table's new columns, if they change.
    pub(crate) columns: Option<Arc<[HudiColumn]>>,
    /// By partition, oldest first.
    pub(crate) files: BTreeMap<Arc<str>, Vec<Arc<DataFile>>>,
    /// By the path of a data file, committed or staged.
    pub(crate) deleted: HashMap<Arc<str>, Arc<Deleted>>,
    pub(crate) replaced: Option<Arc<Replaced>>,
    pub(crate) streamed: Option<Arc<Streamed>>,
}

#[derive(Clone)]
pub(crate) struct Deleted {
    pub home: Home,
    pub positions: RoaringBitmap,
}

/// A data file, and its slice unless it is staged.
#[derive(Clone)]
pub(crate) struct Home {
    pub file: Arc<DataFile>,
    pub slice: Option<Arc<FileSlice>>,
}

/// The partitions whose committed rows are all gone.
#[derive(Clone)]
pub(crate) struct Replaced {
    /// `None` for the whole table.
    pub partitions: Option<HashSet<Arc<str>>>,
    /// Rows committed after this would be lost without having been seen.
    pub seen: Arc<Snapshot>,
}

impl Staged {
    pub fn is_empty(&self) -> bool {
        self.columns.is_none() && self.files.is_empty() && self.deleted.is_empty() && self.replaced.is_none()
    }

    pub fn files(&self) -> Vec<Arc<DataFile>> {
        self.files.values().flatten().cloned().collect()
    }

    pub fn set_columns(&mut self, snapshot: &Snapshot, columns: Arc<[HudiColumn]>) {
        self.columns = Some(columns).filter(|columns| columns != snapshot.columns());
    }

    /// Whether it only adds and deletes rows, and has no instant yet.
    pub fn can_be_joined(&self) -> bool {
        self.columns.is_none() && self.replaced.is_none() && self.streamed.is_none()
    }

    /// Two transactions' changes as one. Both must be such as can be joined.
    pub fn joined(&self, later: &Self) -> Result<Self> {
        let mut joined = self.clone();
        for (partition, files) in &later.files {
            joined.files.entry(partition.clone()).or_default().extend(files.iter().cloned());
        }
        let mut deleted = later.deleted.iter();
        match deleted.all(|(path, rows)| joined.deleted.insert(path.clone(), rows.clone()).is_none()) {
            true => Ok(joined),
            false => Err(conflict()),
        }
    }

    pub(crate) fn replaces(&self, partition: &str) -> bool {
        self.replaced
            .as_ref()
            .is_some_and(|replaced| replaced.partitions.as_ref().is_none_or(|some| some.contains(partition)))
    }
}

fn conflict() -> Error {
    Error::Conflict("could not serialize access due to concurrent update".into())
}

impl Snapshot {
    pub fn has_same_commits(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.timeline.completed_writes().eq(other.timeline.completed_writes())
    }

    pub fn check_writable(&self) -> Result<()> {
        self.config.check_writable()
    }
}

pub struct TableView {
    pub snapshot: Arc<Snapshot>,
    pub(crate) staged: Arc<Staged>,
    numbered: Mutex<Numbered>,
}

/// A row's id is its file's place here and its position in that file. Files are added as scans meet them.
#[derive(Default)]
struct Numbered {
    homes: Vec<Home>,
    /// By path.
    numbers: HashMap<Arc<str>, u32>,
}

impl TableView {
    /// Without staged changes.
    pub fn of(snapshot: Arc<Snapshot>) -> Arc<Self> {
        Arc::new(Self { snapshot, staged: Arc::default(), numbered: Mutex::default() })
    }

    /// Fails with a conflict if another writer has since changed a row that the staged changes delete.
    pub fn new(snapshot: Arc<Snapshot>, staged: Arc<Staged>) -> Result<Arc<Self>> {
        for Deleted { home, positions } in staged.deleted.values().map(Arc::as_ref) {
            let Some(then) = &home.slice else { continue };
            let now = snapshot.slice(&then.partition, &then.file_id).ok_or_else(conflict)?;
            if !Arc::ptr_eq(then, now) {
                let files = now.files(&snapshot)?;
                let file = files.iter().find(|live| live.file.path == home.file.path).ok_or_else(conflict)?;
                if file.mask.as_ref().is_some_and(|mask| !mask.dead.is_disjoint(positions)) {
                    return Err(conflict());
                }
            }
        }
        if let Some(Replaced { seen, .. }) = staged.replaced.as_deref()
            && !seen.has_same_commits(&snapshot)
        {
            return Err(conflict());
        }
        Ok(Arc::new(Self { snapshot, staged, numbered: Mutex::default() }))
    }

    /// The table's own columns, without Hudi's meta columns.
    pub fn columns(&self) -> &Arc<[HudiColumn]> {
        self.staged.columns.as_ref().unwrap_or(self.snapshot.columns())
    }

    /// A unique key that a live row of `added` shares with another live row.
    pub fn find_duplicate(
        self: &Arc<Self>,
        index: &IndexSpec,
        added: &[Arc<DataFile>],
    ) -> Result<Option<Vec<ArrayRef>>> {
        index::find_duplicate(self, index, added)
    }

    /// For planning only.
    pub fn estimated_rows(&self) -> u64 {
        self.snapshot.estimated_rows() + self.staged.files.values().flatten().filter_map(|file| file.rows).sum::<u64>()
    }

    /// Visits the files of the wanted partitions, in an order that is the same for every read of this view. Returns
    /// how many files the other partitions have.
    pub(crate) fn visit_files(
        &self,
        is_wanted: impl Fn(&PartitionValues) -> bool,
        mut visit: impl FnMut(LiveFile, Option<&Arc<FileSlice>>) -> Result<()>,
    ) -> Result<usize> {
        self.visit_lists(is_wanted, |files, slice| {
            files.iter().try_for_each(|live| visit(self.less_deleted(live.clone()), slice))
        })
    }

    /// The same a slice at a time, and then each partition's staged files. The masks lack the staged deletes.
    pub(crate) fn visit_lists(
        &self,
        is_wanted: impl Fn(&PartitionValues) -> bool,
        mut visit: impl FnMut(&[LiveFile], Option<&Arc<FileSlice>>) -> Result<()>,
    ) -> Result<usize> {
        let (snapshot, mut passed_over) = (&self.snapshot, 0);
        for partition in snapshot.partitions.iter().filter(|partition| !self.staged.replaces(&partition.path)) {
            if !is_wanted(&partition.values) {
                passed_over +=
                    partition.slices.iter().map(|slice| slice.base.iter().len() + slice.logs.len()).sum::<usize>();
                continue;
            }
            for slice in &partition.slices {
                visit(&slice.files(snapshot)?, Some(slice))?;
            }
        }
        for (partition, files) in &self.staged.files {
            if !is_wanted(&partition_values(&snapshot.config, self.columns(), partition)) {
                passed_over += files.len();
                continue;
            }
            visit(&Vec::from_iter(files.iter().map(|file| LiveFile { file: file.clone(), mask: None })), None)?;
        }
        Ok(passed_over)
    }

    pub(crate) fn less_deleted(&self, live: LiveFile) -> LiveFile {
        let Some(deleted) = self.staged.deleted.get(&live.file.path) else { return live };
        let dead = live.mask.map_or_else(|| deleted.positions.clone(), |mask| &mask.dead | &deleted.positions);
        LiveFile { file: live.file, mask: Some(Arc::new(Mask::new(dead))) }
    }

    /// The id of a file's first row. Ids mean nothing in another view.
    pub(crate) fn first_row_id(&self, home: &Home) -> i64 {
        let Numbered { homes, numbers } = &mut *self.numbered.lock();
        let number = numbers.entry(home.file.path.clone()).or_insert_with(|| {
            homes.push(home.clone());
            homes.len() as u32 - 1
        });
        i64::from(*number) << 32
    }

    pub(crate) fn locate(&self, row_id: i64) -> Option<(Home, u32)> {
        Some((self.numbered.lock().homes.get(usize::try_from(row_id >> 32).ok()?)?.clone(), row_id as u32))
    }
}
