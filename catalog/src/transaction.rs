//! A transaction: changes to names and to any number of tables, seen by its own statements, and committed as one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lakewire_table::{DataFile, Snapshot, Staged, Stager, TableView};
use parking_lot::Mutex;

use crate::commit::conflict;
use crate::indexes::NewIndex;
use crate::new_table::NewTable;
use crate::view::Pinned;
use crate::{Catalog, CatalogTable, CatalogView, Definition, LockMode, Names, Result, TableColumns, TableState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// A snapshot for each statement.
    #[default]
    ReadCommitted,
    /// One for the transaction.
    RepeatableRead,
    /// Also fails at commit if a table that it read has changed.
    Serializable,
}

/// Is applied again whenever the names under it have changed, so it must do nothing but change them.
type NameChange = Arc<dyn Fn(&mut Names) -> Result<()> + Send + Sync>;

/// All that a transaction has done. A savepoint is an earlier one of these.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    names: Vec<NameChange>,
    pub tables: Vec<TableWork>,
    pub new_tables: Vec<Arc<NewTable>>,
    pub new_indexes: Vec<Arc<NewIndex>>,
}

#[derive(Clone)]
pub(crate) struct TableWork {
    pub table: Arc<CatalogTable>,
    pub staged: Arc<Staged>,
    /// The committed columns that the work began on, and those that it leaves.
    pub began_on: Arc<TableColumns>,
    pub columns: Arc<TableColumns>,
    /// The staged rows repeat no key of this snapshot.
    pub checked: Arc<Snapshot>,
    /// Whether a statement chose to insert because it found no row with some record key.
    pub relies_on_absent_keys: bool,
}

#[derive(Clone)]
pub struct Savepoint(Arc<Changes>);

impl Changes {
    pub fn of(&self, table: &CatalogTable) -> Option<&TableWork> {
        self.tables.iter().find(|work| work.table.is(table))
    }

    pub fn changes_names(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn apply_to(&self, names: &Names) -> Result<Names> {
        let mut names = names.clone();
        self.names.iter().try_for_each(|change| change(&mut names)).map(|()| names)
    }
}

/// Dropping it rolls it back.
pub struct Transaction {
    pub(crate) catalog: Arc<Catalog>,
    id: u64,
    isolation: Isolation,
    pub(crate) changes: Arc<Changes>,
    /// Set by the first statement, unless READ COMMITTED.
    pub(crate) pinned: Option<(Arc<Names>, Arc<Pinned>)>,
    pub(crate) reads: Option<Arc<Mutex<Vec<Arc<CatalogTable>>>>>,
    /// The names with our changes, and the version that those were applied to.
    own_names: Option<(u64, Arc<Names>)>,
    has_begun: bool,
    holds_locks: bool,
}

fn unique_number() -> u64 {
    /// Above every revision that a catalog will reach.
    static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Transaction {
    pub fn new(catalog: Arc<Catalog>, isolation: Isolation) -> Self {
        let (id, changes) = (unique_number(), Arc::default());
        Self {
            catalog,
            id,
            isolation,
            changes,
            pinned: None,
            reads: None,
            own_names: None,
            has_begun: false,
            holds_locks: false,
        }
    }

    pub fn isolation(&self) -> Isolation {
        self.isolation
    }

    /// Returns false, changing nothing, if a statement has already run at another level.
    pub fn set_isolation(&mut self, isolation: Isolation) -> bool {
        if !self.has_begun {
            self.isolation = isolation;
        }
        self.isolation == isolation
    }

    /// For the next statement.
    pub fn view(&mut self) -> Result<Arc<CatalogView>> {
        if !self.has_begun && self.isolation != Isolation::ReadCommitted {
            self.pinned = Some(self.pin()?);
            self.reads = (self.isolation == Isolation::Serializable).then(Arc::default);
        }
        self.has_begun = true;
        self.view_for_planning()
    }

    /// Does not count as the transaction's first statement.
    pub fn view_for_planning(&mut self) -> Result<Arc<CatalogView>> {
        let committed = self.pinned.as_ref().map_or_else(|| self.catalog.names(), |(names, _)| Ok(names.clone()))?;
        let names = match &self.own_names {
            _ if !self.changes.changes_names() => committed.clone(),
            Some((version, names)) if *version == committed.version => names.clone(),
            _ => {
                let mut names = self.changes.apply_to(&committed)?;
                names.revision = unique_number();
                self.own_names.insert((committed.version, Arc::new(names))).1.clone()
            }
        };
        Ok(Arc::new(CatalogView {
            names,
            catalog: self.catalog.clone(),
            head: self.pinned.is_none().then_some(committed.version),
            changes: self.changes.clone(),
            pinned: self.pinned.as_ref().map(|(_, snapshots)| snapshots.clone()),
            reads: self.reads.clone(),
            states: Mutex::default(),
        }))
    }

    /// Every table's snapshot, as there is no telling which the transaction will read.
    fn pin(&self) -> Result<(Arc<Names>, Arc<Pinned>)> {
        const MAX_PASSES: usize = 1000;
        let mut before = None;
        for _ in 0..MAX_PASSES {
            let names = self.catalog.names()?;
            // A table that cannot be read says so when it is asked for.
            let snapshot = |entry| self.catalog.table(entry).hudi.snapshot().ok();
            let pinned: Pinned =
                names.tables().filter_map(|entry| Some((entry.id.clone(), snapshot(entry)?))).collect();
            // Two passes that agree show the tables as they all were at the moment between them.
            let agrees = |before: &Pinned| {
                pinned.iter().all(|(id, now)| before.get(id).is_some_and(|then| then.has_same_commits(now)))
            };
            if (pinned.len() < 2 || before.as_ref().is_some_and(agrees)) && self.catalog.is_head(names.version)? {
                return Ok((names, Arc::new(pinned)));
            }
            before = Some(pinned);
        }
        Err(conflict("the tables change too often to be seen at one moment"))
    }

    /// Waits for the table, and holds it until the transaction ends. A view taken before may be out of date.
    pub fn lock(&mut self, table: &CatalogTable, mode: LockMode, is_cancelled: &dyn Fn() -> bool) -> Result<()> {
        self.holds_locks = true;
        table.entry.as_ref().map_or(Ok(()), |entry| self.catalog.locks.acquire(self.id, &entry.id, mode, is_cancelled))
    }

    /// The change is tried at once. It runs again at commit, on the names as they then are.
    pub fn change_names(&mut self, change: impl Fn(&mut Names) -> Result<()> + Send + Sync + 'static) -> Result<()> {
        let view = self.view()?;
        let mut names = Names::clone(&view.names);
        let effect = names.effect_of(&change)?;
        names.revision = unique_number();
        self.own_names = Some((names.version, Arc::new(names)));
        // By then a name may stand for another table, or a schema may hold more.
        let same_change = move |names: &mut Names| match names.effect_of(&change)? == effect {
            true => Ok(()),
            false => Err(conflict("another transaction has changed the tables that these names stand for")),
        };
        Arc::make_mut(&mut self.changes).names.push(Arc::new(same_change));
        Ok(())
    }

    fn work(&mut self, table: &Arc<CatalogTable>, state: &TableState) -> &mut TableWork {
        let tables = &mut Arc::make_mut(&mut self.changes).tables;
        let place = tables.iter().position(|work| work.table.is(table)).unwrap_or_else(|| {
            let (began_on, columns, checked) =
                (state.columns.clone(), state.columns.clone(), state.view.snapshot.clone());
            tables.push(TableWork {
                table: table.clone(),
                staged: Arc::default(),
                began_on,
                columns,
                checked,
                relies_on_absent_keys: false,
            });
            tables.len() - 1
        });
        &mut tables[place]
    }

    /// Takes in a statement's changes to a table, if they repeat no key. `state` is what the stager was made from.
    pub fn stage(
        &mut self,
        table: &Arc<CatalogTable>,
        state: &TableState,
        stager: Stager,
        is_upsert: bool,
    ) -> Result<()> {
        let (staged, added) = stager.finish()?;
        if staged.is_empty() && self.changes.of(table).is_none() {
            return Ok(());
        }
        // Against the latest snapshot, so that what the commit would refuse fails here.
        let latest = table.hudi.snapshot()?;
        let view = TableView::new(latest.clone(), Arc::new(staged))?;
        state.columns.check_keys(&view, &added, !Arc::ptr_eq(&latest, &state.view.snapshot))?;
        let work = self.work(table, state);
        // The view has checked the earlier rows against its snapshot.
        (work.staged, work.checked) = (view.tidied()?, state.view.snapshot.clone());
        work.relies_on_absent_keys |= is_upsert;
        Ok(())
    }

    /// Gives the table other columns, indexes or properties. Rows that must change with them are staged afterwards.
    pub fn redefine(&mut self, table: &Arc<CatalogTable>, state: &TableState, definition: Definition) -> Result<()> {
        state.view.snapshot.check_writable()?;
        definition.check()?;
        self.rename_indexes(table, &state.columns.definition, &definition)?;
        let (stored, work) = (definition.stored_columns(), self.work(table, state));
        work.checked = state.view.snapshot.clone();
        work.columns = Arc::new(TableColumns::new(&state.view.snapshot, &stored, definition));
        Arc::make_mut(&mut work.staged).set_columns(&state.view.snapshot, stored.into());
        Ok(())
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint(self.changes.clone())
    }

    /// Locks taken since stay, unless nothing at all is left to protect.
    pub fn roll_back_to(&mut self, savepoint: &Savepoint) {
        if !Arc::ptr_eq(&self.changes, &savepoint.0) {
            (self.changes, self.own_names) = (savepoint.0.clone(), None);
        }
        if self.changes.tables.is_empty() && !self.changes.changes_names() {
            self.release_locks();
        }
    }

    fn release_locks(&mut self) {
        if std::mem::take(&mut self.holds_locks) {
            self.catalog.locks.release(self.id);
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.release_locks();
    }
}

impl TableColumns {
    /// Fails if a live row of `added` has another's unique key. `is_concurrent` says that the view has commits which
    /// the writer could not see.
    pub(crate) fn check_keys(&self, view: &Arc<TableView>, added: &[Arc<DataFile>], is_concurrent: bool) -> Result<()> {
        for index in self.indexes.iter().filter(|index| index.is_unique && !added.is_empty()) {
            if let Some(values) = view.find_duplicate(index, added)? {
                return Err(self.duplicate_key(index, values, is_concurrent));
            }
        }
        Ok(())
    }
}
