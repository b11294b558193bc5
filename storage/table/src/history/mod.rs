//! A table's past. Data files never change, so an earlier state is the snapshot of a shorter timeline.
//!
//! ```text
//! commit A   requested 10 ---------------- completed 16
//! commit B         requested 12 -- completed 14
//! ```
//!
//! Time travel goes by requested time, as in Hudi: as of 11 there is A alone. Changes go by completion time, so that a
//! reader who has seen all up to 14 still gets A. The first timeline layout has only requested times.

mod changes;
mod instants;
mod rows;
mod slices;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use changes::{Changes, Range};
use chrono::{DateTime, NaiveDateTime, Utc};
pub use instants::{InstantSummary, WriteTotals, commits, instants};
use parking_lot::Mutex;
pub use rows::{ChangedRows, CommitChanges};
pub use slices::{SliceSummary, file_slices};

use crate::timeline::{Action, Instant, InstantTime, Timeline, archive, services};
use crate::{Error, Result, Snapshot};

/// Reads a time in the timeline's zone. Hudi tells the formats apart by their length.
pub fn parse_time(text: &str) -> Result<InstantTime> {
    const FORMATS: [&str; 2] = ["00000000000000000", "0000-00-00 00:00:00.000"];
    let fits = |format: &str| {
        text.bytes()
            .zip(format.bytes())
            .all(|(byte, slot)| if slot == b'0' { byte.is_ascii_digit() } else { byte == slot })
    };
    let is_well_formed = match text.len() {
        14 | 17 => fits(FORMATS[0]),
        10 | 19 | 23 => fits(FORMATS[1]),
        _ => false,
    };
    let digits = format!("{:0<17}", text.replace(|letter: char| !letter.is_ascii_digit(), ""));
    InstantTime::parse(&digits).filter(|time| is_well_formed && time.date_time().is_some()).ok_or_else(|| {
        Error::Invalid(format!(
            "\"{text}\" is not a time of the form yyyyMMddHHmmss[SSS], yyyy-MM-dd HH:mm:ss[.SSS] or yyyy-MM-dd"
        ))
    })
}

/// A reading of the clock in the timeline's zone.
pub fn local_time(time: NaiveDateTime) -> Result<InstantTime> {
    InstantTime::at(time).ok_or_else(|| Error::Invalid(format!("the time {time} is out of range")))
}

/// A moment on this table's timeline.
pub fn absolute_time(snapshot: &Snapshot, time: DateTime<Utc>) -> Result<InstantTime> {
    match snapshot.config.timeline_is_utc() {
        true => local_time(time.naive_utc()),
        false => {
            Err(Error::Unsupported("a time with a zone, on a timeline that keeps its writer's local time,".into()))
        }
    }
}

/// The table after the commits that were requested up to and including `time`. Before the first it is empty.
pub fn as_of(current: &Arc<Snapshot>, time: InstantTime) -> Result<Arc<Snapshot>> {
    let is_wanted = |instant: &Instant| instant.requested <= time;
    for pending in
        current.timeline.instants().iter().filter(|instant| instant.completed.is_none() && is_wanted(instant))
    {
        if services::changes_rows(current, pending)? && !crate::write::is_abandoned(current, pending.requested)? {
            let commit = pending.requested;
            return Err(Error::Invalid(format!("cannot read as of {time}: commit {commit} has not finished")));
        }
    }
    past(current, time, is_wanted)
}

/// The base files alone, as if no log had been written on them.
pub fn read_optimized(snapshot: &Snapshot) -> Arc<Snapshot> {
    Arc::new(snapshot.without_logs())
}

/// The snapshot of the wanted writes, which are those up to `time` by one of their two times.
fn past(current: &Arc<Snapshot>, time: InstantTime, is_wanted: impl Fn(&Instant) -> bool) -> Result<Arc<Snapshot>> {
    if current.timeline.completed_writes().all(&is_wanted) {
        return Ok(current.clone());
    }
    if current.timeline.first_write().is_some_and(|first| !is_wanted(first))
        && archive::exists(&*current.storage.store, &current.folder, current.timeline.layout)?
    {
        return Err(Error::Unsupported(format!("reading as of {time}, where the timeline has been archived,")));
    }
    check_not_cleaned(current, time)?;
    current.recent.get_or_load(current, current.timeline.only_writes(is_wanted))
}

/// Without this check the files of archived commits, which nothing names, could be missing unnoticed.
fn check_not_cleaned(current: &Snapshot, time: InstantTime) -> Result<()> {
    let mut cleans = current.timeline.instants().iter().filter(|instant| instant.action == Action::Clean);
    let Some(clean) = cleans.rfind(|clean| clean.completed.is_some()) else { return Ok(()) };
    match services::earliest_retained(current, clean)? {
        Some(earliest) if time < earliest => {
            Err(Error::Invalid(format!("cannot read as of {time}: the files from before {earliest} have been cleaned")))
        }
        _ => Ok(()),
    }
}

/// The past snapshots last asked for, handed on from each current snapshot to the next.
#[derive(Clone, Default)]
pub(crate) struct Recent(Arc<Mutex<Vec<Arc<Snapshot>>>>);

impl Recent {
    /// Enough for a query that compares a few times. Each holds the merged logs of its slices.
    const KEPT: usize = 4;

    fn get_or_load(&self, current: &Snapshot, timeline: Timeline) -> Result<Arc<Snapshot>> {
        let known = self.0.lock().clone();
        let is_same = |known: &&Arc<Snapshot>| known.timeline == timeline && known.config == current.config;
        if let Some(same) = known.iter().find(is_same) {
            return Ok(same.clone());
        }
        let before =
            known.iter().filter_map(|known| Some((timeline.completed_since(&known.timeline)?.len(), &**known)));
        let closest = before.min_by_key(|(distance, _)| *distance).map_or(current, |(_, closest)| closest);
        let snapshot = load(closest, timeline)?;
        let mut kept = self.0.lock();
        kept.insert(0, snapshot.clone());
        kept.truncate(Self::KEPT);
        Ok(snapshot)
    }
}

fn load(other: &Snapshot, timeline: Timeline) -> Result<Arc<Snapshot>> {
    let mut snapshot = Snapshot::load(&other.storage, &other.folder, timeline, Some(other))?;
    // It may be put in that list, and would then keep itself alive.
    snapshot.recent = Recent::default();
    Ok(Arc::new(snapshot))
}
