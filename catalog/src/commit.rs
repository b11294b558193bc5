//! Commits a transaction.
//!
//! One table commits by itself, under its own lock, together with whoever else is waiting to commit to it. Anything
//! more takes the warehouse's lock and then each table's, in the order of their paths, and its commit point is the
//! next entry of the catalog's log:
//!
//! ```text
//! write each table's files and stash its commit | put the entry, which lists the stashes | publish each
//! ```
//!
//! Whoever loads an entry first publishes what is left of it, and readers load the newest before they take snapshots.
//! So lakewire sees all or nothing, and other engines see each table change atomically.

use std::sync::Arc;

use lakewire_table::index::IndexSpec;
use lakewire_table::{Error as TableError, Prepared, Snapshot, Staged, TableLock, TableView};
use parking_lot::Mutex;

use crate::names::Decision;
use crate::transaction::TableWork;
use crate::{Catalog, CatalogTable, Error, Names, Result, Transaction};

/// The commits that wait for one table.
#[derive(Default)]
pub(crate) struct CommitQueue {
    waiting: Mutex<Vec<Arc<Waiting>>>,
    /// Held by the one who commits for all.
    leader: Mutex<()>,
}

struct Waiting {
    work: TableWork,
    outcome: Mutex<Option<Result<()>>>,
}

pub(crate) fn conflict(message: &str) -> Error {
    TableError::Conflict(message.into()).into()
}

/// A change of names that worked when it was made has met another transaction's.
fn lost_name(error: Error) -> Error {
    if matches!(error, Error::Table(_)) { error } else { conflict(&format!("{error}, after a concurrent change")) }
}

impl Transaction {
    /// Returns once the changes are visible and durable.
    pub fn commit(mut self) -> Result<()> {
        if self.changes.tables.is_empty() && !self.changes.changes_names() {
            return Ok(());
        }
        let names = self.view().map_err(lost_name)?.names.clone();
        // What the transaction itself dropped needs no commit; what another dropped fails below.
        let was_dropped_here =
            |work: &TableWork| self.changes.changes_names() && !work.table.is_in(&names) && self.dropped(&work.table);
        let works: Vec<&TableWork> =
            self.changes.tables.iter().filter(|work| !work.is_empty() && !was_dropped_here(work)).collect();
        let reads = self.reads.as_ref().map(|reads| reads.lock().clone()).unwrap_or_default();
        match works[..] {
            [] if !self.changes.changes_names() => Ok(()),
            [work] if !self.changes.changes_names() && reads.is_empty() && work.is_plain() => {
                self.catalog.commit_grouped(work)
            }
            _ => self.commit_together(&works, &reads),
        }
    }

    /// Whether a table that is not among our names would be there without our changes.
    fn dropped(&self, table: &CatalogTable) -> bool {
        self.changes.new_tables.iter().any(|new| new.table.is(table))
            || self.catalog.names().is_ok_and(|names| table.is_in(&names))
    }

    fn commit_together(&self, works: &[&TableWork], reads: &[Arc<CatalogTable>]) -> Result<()> {
        let catalog = &self.catalog;
        let warehouse_lock = catalog.lock()?;
        let before = catalog.reload()?;
        let mut after = self.changes.apply_to(&before).map_err(lost_name)?;

        let mut tables: Vec<&Arc<CatalogTable>> =
            works.iter().map(|work| &work.table).chain(reads.iter().filter(|read| read.is_in(&before))).collect();
        tables.sort_by_key(|table| table.hudi.folder());
        tables.dedup_by_key(|table| table.hudi.folder());
        if works.iter().any(|work| !work.table.is_in(&after)) {
            return Err(conflict("the table was dropped during the write"));
        }
        let locks = tables.iter().map(|table| table.hudi.lock()).collect::<Result<Vec<_>, _>>()?;
        let lock_of =
            |table: &CatalogTable| tables.iter().position(|locked| locked.is(table)).map(|place| &locks[place]);
        for read in reads {
            let pinned =
                self.pinned.as_ref().zip(read.entry.as_ref()).and_then(|((_, pinned), entry)| pinned.get(&entry.id));
            if pinned.is_some_and(|pinned| lock_of(read).is_none_or(|lock| !lock.snapshot.has_same_commits(pinned))) {
                return Err(conflict("could not serialize access due to read/write dependencies among transactions"));
            }
        }

        let mut prepared = Vec::new();
        for work in works {
            let lock = lock_of(&work.table).expect("locked above");
            work.recheck(&lock.snapshot, &work.staged)?;
            match work.prepare(lock, work.staged.clone())? {
                // Nobody can see a new table until it is named.
                commit if !work.table.is_in(&before) => commit.publish()?,
                commit => prepared.push((commit, &work.table)),
            }
        }
        if self.changes.changes_names() || prepared.len() > 1 {
            let decide = |(commit, table): &mut (Prepared, &Arc<CatalogTable>)| {
                Ok(Decision {
                    folder: table.entry.as_ref().expect("it has a name").folder.clone(),
                    commit: commit.stash()?,
                })
            };
            after.decisions = prepared.iter_mut().map(decide).collect::<Result<_>>()?;
            after.revision += u64::from(self.changes.changes_names());
            let written = catalog.append(&mut after);
            if matches!(written, Ok(()) | Err(Error::Table(TableError::CommitUnknown(_)))) {
                prepared.iter().for_each(|(commit, _)| commit.keep());
                self.changes.new_tables.iter().filter(|new| new.table.is_in(&after)).for_each(|new| new.keep());
            }
            written?;
        }
        prepared.into_iter().try_for_each(|(commit, _)| commit.publish())?;
        let after = catalog.remember(after, self.changes.new_tables.iter().map(|new| &new.table));
        drop((locks, warehouse_lock));

        // The commit stands whether or not its leftovers can be removed.
        for work in works {
            let _ = work.remove_dropped_indexes();
        }
        let _ = catalog.delete_dropped(&before, &after);
        Ok(())
    }
}

impl Catalog {
    fn commit_grouped(&self, work: &TableWork) -> Result<()> {
        let (queue, own) = (&work.table.commits, Arc::new(Waiting { work: work.clone(), outcome: Mutex::default() }));
        queue.waiting.lock().push(own.clone());
        let _leader = queue.leader.lock();
        if own.outcome.lock().is_none() {
            let mut group = Vec::new();
            let outcome = self.commit_group(&work.table, &mut group);
            for member in group {
                member.outcome.lock().get_or_insert_with(|| outcome.as_ref().map(drop).map_err(Error::for_another));
            }
        }
        own.outcome.lock().take().unwrap_or_else(|| Err(conflict("the commit that this one had joined was abandoned")))
    }

    /// Moves those who wait into `group`. One whose own changes are at fault gets its outcome here, and is left out.
    fn commit_group(&self, table: &CatalogTable, group: &mut Vec<Arc<Waiting>>) -> Result<()> {
        let locked = self.lock_named(table);
        *group = std::mem::take(&mut table.commits.waiting.lock());
        let lock = locked?;
        let mut joined: Option<Arc<Staged>> = None;
        for Waiting { work, outcome } in group.iter().map(Arc::as_ref) {
            let join = || {
                let with_ours = joined
                    .as_ref()
                    .map_or(Ok(work.staged.clone()), |others| others.joined(&work.staged).map(Arc::new))?;
                work.recheck(&lock.snapshot, &with_ours).map(|()| with_ours)
            };
            match join() {
                Ok(with_ours) => joined = Some(with_ours),
                Err(error) => *outcome.lock() = Some(Err(error)),
            }
        }
        let member = group.iter().find(|member| member.outcome.lock().is_none());
        member.zip(joined).map_or(Ok(()), |(member, staged)| Ok(member.work.prepare(&lock, staged)?.publish()?))
    }

    /// Locks a table at a moment when it has its name, and no decision about it is left to finish.
    fn lock_named(&self, table: &CatalogTable) -> Result<TableLock> {
        loop {
            // Loading the names may need the warehouse's lock, which comes before any table's.
            let names: Arc<Names> = self.names()?;
            if !table.is_in(&names) {
                return Err(conflict("the table was dropped during the write"));
            }
            let lock = table.hudi.lock()?;
            if self.is_head(names.version)? {
                return Ok(lock);
            }
        }
    }
}

impl TableWork {
    fn is_empty(&self) -> bool {
        self.staged.is_empty() && !self.redefines()
    }

    fn redefines(&self) -> bool {
        !Arc::ptr_eq(&self.began_on, &self.columns)
    }

    /// Whether it can share a commit.
    fn is_plain(&self) -> bool {
        !self.redefines() && self.staged.can_be_joined()
    }

    /// Fails unless the work, as part of `staged`, still holds on a later snapshot.
    pub fn recheck(&self, snapshot: &Arc<Snapshot>, staged: &Arc<Staged>) -> Result<()> {
        let is_unchanged = snapshot.has_same_commits(&self.checked);
        if is_unchanged && Arc::ptr_eq(staged, &self.staged) {
            return Ok(());
        }
        // New constraints were checked on the rows then seen.
        if self.redefines() || self.table.state_at(snapshot.clone())?.columns != self.began_on {
            return Err(conflict("another writer changed the table during the write"));
        }
        let (view, added) = (TableView::new(snapshot.clone(), staged.clone())?, self.staged.files());
        self.columns.check_keys(&view, &added, true)?;
        let record_key = IndexSpec::of_record_key(snapshot).filter(|_| self.relies_on_absent_keys && !added.is_empty());
        match record_key.map(|key| view.find_duplicate(&key, &added)).transpose()?.flatten() {
            Some(_) => Err(conflict("could not serialize access due to a concurrent insert of the same record key")),
            None => Ok(()),
        }
    }

    fn prepare<'a>(&self, lock: &'a TableLock, staged: Arc<Staged>) -> Result<Prepared<'a>> {
        let prepared = lock.prepare(staged, &self.columns.indexes)?;
        if self.redefines() {
            self.table.write_definition(&self.columns.definition, &prepared)?;
        }
        Ok(prepared)
    }

    fn remove_dropped_indexes(&self) -> Result<()> {
        let mut dropped =
            self.began_on.indexes.iter().filter(|old| !self.columns.indexes.iter().any(|index| index.id == old.id));
        Ok(dropped.try_for_each(|index| {
            lakewire_table::index::remove(&self.table.storage, self.table.hudi.folder(), &index.id)
        })?)
    }
}
