//! Prunes a snapshot down to the row groups that may hold a match, and selects the rows in each.

use std::sync::Arc;

use super::{Counter, Counters, Filter, Positions};
use crate::file::Footer;
use crate::snapshot::Partition;
use crate::{Error, HudiColumn, Result, Snapshot, Storage};

pub struct ScanRequest {
    pub snapshot: Arc<Snapshot>,
    /// Every column that the read may name, meta columns too. Elsewhere a column is a place in this list.
    pub columns: Arc<[HudiColumn]>,
    pub filter: Filter,
    pub counters: Arc<Counters>,
    /// Asked before each row group.
    pub is_cancelled: Box<dyn Fn() -> bool + Send + Sync>,
}

/// A row group that pruning has left.
pub(super) struct Block {
    pub footer: Arc<Footer>,
    pub row_group: usize,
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
        let mut scan = Self { request, blocks: Vec::new() };
        let snapshot = scan.request.snapshot.clone();
        for partition in &snapshot.partitions {
            scan.count(Counter::Files, partition.files.len());
            if !scan.may_pass_in(partition) {
                scan.count(Counter::FilesPrunedByPartition, partition.files.len());
                continue;
            }
            for file in &partition.files {
                scan.check_cancelled()?;
                let footer = Footer::of(&snapshot.storage, &file.path)?;
                let rows: usize = (0..footer.row_groups()).map(|row_group| footer.rows(row_group)).sum();
                if let Some(committed) = file.rows.filter(|committed| *committed != rows as u64) {
                    return Err(Error::damaged(
                        &file.path,
                        format!("it has {rows} rows, but its commit wrote {committed}"),
                    ));
                }
                scan.add_row_groups(footer);
            }
        }
        Ok(Arc::new(scan))
    }

    fn may_pass_in(&self, partition: &Partition) -> bool {
        let ScanRequest { columns, filter, .. } = &self.request;
        // Only the default partition leaves a choice of values. Each column's choice is tried on its own.
        let known = |column: usize| partition.values.iter().find(|(name, _)| *name == columns[column].name);
        let certain =
            |column: usize| known(column).and_then(|(_, choices)| choices.first().filter(|_| choices.len() == 1));
        partition.values.iter().all(|(name, choices)| {
            let bounds =
                |choice, column: usize| if columns[column].name == *name { Some(choice) } else { certain(column) };
            choices.iter().any(|choice| filter.may_pass(|column| bounds(choice, column)))
        })
    }

    fn add_row_groups(&mut self, footer: Arc<Footer>) {
        let ScanRequest { columns, filter, counters, .. } = &self.request;
        if !filter.may_pass(|column| footer.statistics(&columns[column]).map(|statistics| &statistics.file)) {
            return counters.add(Counter::FilesPrunedByStatistics, 1);
        }
        counters.add(Counter::RowGroups, footer.row_groups());
        for row_group in 0..footer.row_groups() {
            if filter.may_pass(|column| Some(&footer.statistics(&columns[column])?.row_groups[row_group])) {
                self.blocks.push(Block { footer: footer.clone(), row_group });
            } else {
                counters.add(Counter::RowGroupsPruned, 1);
            }
        }
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The rows of a block that pass the filter.
    pub fn select(&self, block: usize) -> Result<Positions> {
        self.check_cancelled()?;
        let (ScanRequest { columns, filter, .. }, Block { footer, row_group }) = (&self.request, &self.blocks[block]);
        let positions = filter.select(
            footer.rows(*row_group),
            |column| Some(&footer.statistics(&columns[column])?.row_groups[*row_group]),
            |column| footer.column(self.storage(), *row_group, &columns[column]),
        )?;
        self.count(Counter::RowsSelected, positions.len());
        Ok(positions)
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.request.snapshot.storage
    }

    pub(super) fn count(&self, counter: Counter, count: usize) {
        self.request.counters.add(counter, count);
    }

    pub(super) fn check_cancelled(&self) -> Result<()> {
        if (self.request.is_cancelled)() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
