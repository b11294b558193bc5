//! What the commits in a range of completion times did.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};

use super::{CommitChanges, check_not_cleaned, load, past};
use crate::read::{Comparison, Filter, Predicate, RowTest, Value};
use crate::timeline::{Instant, InstantTime, Layout, archive};
use crate::{Error, HudiColumn, META_COLUMNS, Result, Snapshot};

/// Judges a row by its commit time.
type TimeTest = Box<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Range {
    /// Exclusive. `None` is from the earliest commit.
    pub start: Option<InstantTime>,
    /// Inclusive. `None` is up to the latest.
    pub end: Option<InstantTime>,
}

pub struct Changes {
    current: Arc<Snapshot>,
    /// The table at the end of the range.
    pub latest: Arc<Snapshot>,
    start: Option<InstantTime>,
}

impl Changes {
    pub fn new(current: &Arc<Snapshot>, Range { start, end }: Range) -> Result<Self> {
        if let Some((start, end)) = start.zip(end).filter(|(start, end)| end < start) {
            return Err(Error::Invalid(format!("the end time {end} is before the start time {start}")));
        }
        let latest = match end {
            Some(end) => past(current, end, |instant| instant.completed <= Some(end))?,
            None => current.clone(),
        };
        Ok(Self { current: current.clone(), latest, start })
    }

    /// The range's writes on the active timeline.
    fn active(&self) -> impl Iterator<Item = Instant> {
        self.latest.timeline.completed_writes().copied().filter(|write| write.completed > self.start)
    }

    /// The range's archived writes. Only for the second layout.
    fn archived(&self) -> Result<Vec<Instant>> {
        let mut instants = archive::instants(&*self.latest.storage.store, &self.latest.folder)?;
        instants.retain(|instant| instant.is_completed_write() && instant.completed > self.start);
        Ok(instants)
    }

    /// Narrows a scan of [`Self::latest`] to the rows that the range wrote. `columns` must hold the meta columns.
    pub fn keep_written_rows(&self, filter: &mut Filter, columns: &[HudiColumn]) -> Result<()> {
        let Some(start) = self.start else { return Ok(()) };
        if !self.latest.config.has_meta_fields() {
            return Err(Error::Unsupported("latest_state after a start time, on a table without meta fields,".into()));
        }
        let column = columns.iter().position(|column| column.name == META_COLUMNS[0]);
        let column = column.ok_or_else(|| Error::Other("the scan lacks the commit time".into()))?;
        let (earliest, is_wanted): (String, TimeTest) = match self.latest.timeline.layout {
            Layout::V1 => (start.to_string(), Box::new(move |time| InstantTime::parse(time) > Some(start))),
            Layout::V2 => {
                let writes = self.active().chain(self.archived()?);
                let mut times: Vec<String> = writes.map(|write| write.requested.to_string()).collect();
                times.sort_unstable();
                let earliest = times.first().cloned().unwrap_or_else(|| start.to_string());
                (earliest, Box::new(move |time| times.binary_search_by(|known| known.as_str().cmp(time)).is_ok()))
            }
        };
        let value = Value::Bytes(earliest.as_bytes().into());
        let bound = Predicate::Compare { column, comparison: Comparison::GreaterOrEqual, value };
        let test = move |values: Vec<ArrayRef>, _| {
            Ok(values[0].as_string::<i32>().iter().map(|time| time.map(&is_wanted)).collect())
        };
        filter.add(columns, Predicate::And(vec![bound, Predicate::Unknown]), || {
            Ok(RowTest { columns: vec![column], test: Box::new(test) })
        })
    }

    /// Each commit's changes, in the order of completion, worked out as they are asked for.
    pub fn by_commit(&self) -> Result<impl Iterator<Item = Result<CommitChanges>> + Send + use<>> {
        let Snapshot { storage, folder, timeline, .. } = &*self.current;
        let reaches_archive = match timeline.layout {
            Layout::V1 => {
                self.start < timeline.first_write().map(|first| first.requested)
                    && archive::exists(&*storage.store, folder, Layout::V1)?
            }
            Layout::V2 => !self.archived()?.is_empty(),
        };
        if reaches_archive {
            return Err(Error::Unsupported("cdc from a time where the timeline has been archived".into()));
        }
        let mut commits: Vec<Instant> = self.active().collect();
        commits.sort_by_key(|commit| commit.completed);
        // The cleaner keeps the state just before the earliest commit that it retains.
        let oldest = commits.iter().map(|commit| commit.requested).min();
        oldest.map_or(Ok(()), |oldest| check_not_cleaned(&self.current, oldest))?;
        let mut state = load(&self.current, timeline.only_writes(|write| write.completed <= self.start))?;
        Ok(commits.into_iter().map(move |commit| {
            let after = load(&state, state.timeline.with(commit))?;
            CommitChanges::new(commit, &std::mem::replace(&mut state, after.clone()), &after)
        }))
    }
}
