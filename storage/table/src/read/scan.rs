//! Prunes a snapshot down to the row groups that may hold a match, and selects the rows in each.

use std::sync::Arc;

use super::{Counter, Counters, Filter, Positions};
use crate::file::Footer;
use crate::index::{IndexSpec, Lookup};
use crate::keys::PartitionValues;
use crate::mask::Mask;
use crate::slice::{FileSlice, LiveFile};
use crate::view::Home;
use crate::{Error, HudiColumn, Result, Storage, TableView};

pub struct ScanRequest {
    pub view: Arc<TableView>,
    /// Every column that the read may name, meta columns too. Elsewhere a column is a place in this list.
    pub columns: Arc<[HudiColumn]>,
    pub filter: Filter,
    /// Those that the filter may use.
    pub indexes: Arc<[IndexSpec]>,
    pub counters: Arc<Counters>,
    /// Asked before each row group.
    pub is_cancelled: Box<dyn Fn() -> bool + Send + Sync>,
}

impl ScanRequest {
    fn may_pass_in(&self, partition: &PartitionValues) -> bool {
        let Self { columns, filter, .. } = self;
        // Only the default partition leaves a choice of values. Each column's choice is tried on its own.
        let known = |column: usize| partition.iter().find(|(name, _)| *name == columns[column].name);
        let certain =
            |column: usize| known(column).and_then(|(_, choices)| choices.first().filter(|_| choices.len() == 1));
        partition.iter().all(|(name, choices)| {
            let bounds =
                |choice, column: usize| if columns[column].name == *name { Some(choice) } else { certain(column) };
            choices.iter().any(|choice| filter.may_pass(|column| bounds(choice, column)))
        })
    }

    fn add_files(
        &self,
        files: &[LiveFile],
        slice: Option<&Arc<FileSlice>>,
        lookup: Option<&Lookup>,
        blocks: &mut Vec<Block>,
    ) -> Result<()> {
        let mut passed_over = files.len();
        let add = |place: usize| {
            passed_over -= 1;
            self.add_row_groups(self.view.less_deleted(files[place].clone()), slice, lookup, blocks)
        };
        match lookup {
            Some(lookup) => lookup.visit_holders(&self.view.snapshot.storage, files, add)?,
            None => (0..files.len()).try_for_each(add)?,
        }
        self.counters.add(Counter::Files, files.len());
        self.counters.add(Counter::FilesPrunedByIndex, passed_over);
        Ok(())
    }

    fn add_row_groups(
        &self,
        LiveFile { file, mask }: LiveFile,
        slice: Option<&Arc<FileSlice>>,
        lookup: Option<&Lookup>,
        blocks: &mut Vec<Block>,
    ) -> Result<()> {
        let Self { view, columns, filter, counters, is_cancelled, .. } = self;
        if is_cancelled() {
            return Err(Error::Cancelled);
        }
        let footer = file.footer(&view.snapshot.storage)?;
        if !filter.may_pass(|column| footer.statistics(&columns[column]).map(|statistics| &statistics.file)) {
            counters.add(Counter::FilesPrunedByStatistics, 1);
            return Ok(());
        }
        let found = lookup.map_or(Ok(None), |lookup| lookup.positions(&view.snapshot, &file, &footer))?;
        let home = Home { file, slice: slice.cloned() };
        let mut add = |row_group: usize, candidates, mask| {
            if filter.may_pass(|column| Some(&footer.statistics(&columns[column])?.row_groups[row_group])) {
                blocks.push(Block { home: home.clone(), footer: footer.clone(), row_group, mask, candidates });
            } else {
                counters.add(Counter::RowGroupsPruned, 1);
            }
        };
        if let Some(mut found) = found {
            found.retain(|position| mask.as_ref().is_none_or(|mask| !mask.dead.contains(*position)));
            if found.is_empty() {
                counters.add(Counter::FilesPrunedByIndex, 1);
                return Ok(());
            }
            let (mut rest, mut passed_over) = (&found[..], footer.row_groups());
            while let Some(first) = rest.first() {
                let row_group = footer.locate(*first).0;
                let (start, end) = (footer.start(row_group), footer.start(row_group + 1));
                let inside;
                (inside, rest) = rest.split_at(rest.partition_point(|position| *position < end));
                add(row_group, Positions::Only(inside.iter().map(|position| position - start).collect()), None);
                passed_over -= 1;
            }
            counters.add(Counter::RowGroupsPrunedByIndex, passed_over);
        } else {
            (0..footer.row_groups()).for_each(|group| add(group, Positions::All(footer.rows(group)), mask.clone()));
        }
        counters.add(Counter::RowGroups, footer.row_groups());
        Ok(())
    }
}

/// A row group that pruning has left.
pub(super) struct Block {
    pub home: Home,
    pub footer: Arc<Footer>,
    pub row_group: usize,
    mask: Option<Arc<Mask>>,
    /// All its rows, or those that an index has found.
    candidates: Positions,
}

impl Block {
    pub fn rows(&self) -> usize {
        self.footer.rows(self.row_group)
    }
}

/// Its blocks are numbered in the snapshot's order, which is what breaks ties the same way on every run.
pub struct Scan {
    pub(super) request: ScanRequest,
    pub(super) blocks: Vec<Block>,
}

impl Scan {
    pub fn new(request: ScanRequest) -> Result<Arc<Self>> {
        let mut blocks = Vec::new();
        let lookup = Lookup::choose(&request.indexes, &request.columns, &request.filter);
        let add = |files: &[_], slice: Option<&_>| request.add_files(files, slice, lookup.as_ref(), &mut blocks);
        let pruned = request.view.visit_lists(|values| request.may_pass_in(values), add)?;
        request.counters.add(Counter::Lookups, lookup.iter().len());
        request.counters.add(Counter::Files, pruned);
        request.counters.add(Counter::FilesPrunedByPartition, pruned);
        Ok(Arc::new(Self { request, blocks }))
    }

    /// Every row group of these files, with no filter.
    pub(crate) fn of_files(
        view: &Arc<TableView>,
        columns: Arc<[HudiColumn]>,
        files: impl IntoIterator<Item = LiveFile>,
    ) -> Result<Self> {
        let request = ScanRequest {
            view: view.clone(),
            columns,
            filter: Filter::default(),
            indexes: Arc::default(),
            counters: Arc::default(),
            is_cancelled: Box::new(|| false),
        };
        let mut blocks = Vec::new();
        files.into_iter().try_for_each(|live| request.add_row_groups(live, None, None, &mut blocks))?;
        Ok(Self { request, blocks })
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The live rows of a block that pass the filter.
    pub fn select(&self, block: usize) -> Result<Positions> {
        self.check_cancelled()?;
        let (ScanRequest { columns, filter, .. }, Block { footer, row_group, mask, candidates, .. }) =
            (&self.request, &self.blocks[block]);
        let group = footer.start(*row_group)..footer.start(*row_group + 1);
        let positions = filter.select(
            candidates.clone(),
            |column| Some(&footer.statistics(&columns[column])?.row_groups[*row_group]),
            |column| self.whole_column(block, column),
            |rows| match mask {
                Some(mask) => mask.remove_from(rows, group),
                None => rows,
            },
        )?;
        self.count(Counter::RowsSelected, positions.len());
        Ok(positions)
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.request.view.snapshot.storage
    }

    pub(super) fn count(&self, counter: Counter, count: usize) {
        self.request.counters.add(counter, count);
    }

    pub(super) fn check_cancelled(&self) -> Result<()> {
        if (self.request.is_cancelled)() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
