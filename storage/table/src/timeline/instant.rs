//! Times on the timeline, and the names of its files.

use std::fmt;
use std::time::SystemTime;

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};

use super::Layout;

const FORMAT: &str = "%Y%m%d%H%M%S%3f";

/// `yyyyMMddHHmmssSSS`, or `yyyyMMddHHmmss` from before Hudi 0.10, as a number that sorts as Hudi's text does: twice
/// the seventeen digits, less one for the short form.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstantTime(i64);

impl InstantTime {
    pub fn parse(text: &str) -> Option<Self> {
        let digits = || text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse::<i64>().ok())?;
        match text.len() {
            17 => Some(Self(digits()? * 2)),
            14 => Some(Self(digits()? * 2000 - 1)),
            _ => None,
        }
    }

    pub(crate) fn at(time: NaiveDateTime) -> Option<Self> {
        Self::parse(&time.format(FORMAT).to_string())
    }

    pub(crate) fn date_time(self) -> Option<NaiveDateTime> {
        NaiveDateTime::parse_from_str(&format!("{:0<17}", self.to_string()), FORMAT).ok()
    }

    /// Later than `latest`, even if the clock stepped back.
    pub(crate) fn next(now: SystemTime, latest: Self) -> Self {
        let following = latest
            .date_time()
            .and_then(|latest| Self::at(latest + TimeDelta::milliseconds(1)))
            .unwrap_or(Self((latest.0 | 1) + 1));
        Self::at(DateTime::<Utc>::from(now).naive_utc()).unwrap_or_default().max(following)
    }
}

impl fmt::Display for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 % 2 {
            0 => write!(f, "{:017}", self.0 / 2),
            _ => write!(f, "{:014}", (self.0 + 1) / 2000),
        }
    }
}

impl fmt::Debug for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A compaction completes as a commit, a log compaction as a delta commit, and a clustering as a replace commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Commit,
    DeltaCommit,
    ReplaceCommit,
    Compaction,
    LogCompaction,
    Clustering,
    Clean,
    Rollback,
    Restore,
    Savepoint,
    Indexing,
}

impl Action {
    const NAMES: [(Self, &str); 11] = [
        (Self::Commit, "commit"),
        (Self::DeltaCommit, "deltacommit"),
        (Self::ReplaceCommit, "replacecommit"),
        (Self::Compaction, "compaction"),
        (Self::LogCompaction, "logcompaction"),
        (Self::Clustering, "clustering"),
        (Self::Clean, "clean"),
        (Self::Rollback, "rollback"),
        (Self::Restore, "restore"),
        (Self::Savepoint, "savepoint"),
        (Self::Indexing, "indexing"),
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|known| known.1 == name).map(|known| known.0)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|known| known.0 == self).expect("every action has a name").1
    }

    /// Whether it adds or replaces data files.
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Clean | Self::Rollback | Self::Restore | Self::Savepoint | Self::Indexing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Requested,
    Inflight,
    Completed,
}

/// One action on a table, in the furthest state that it has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Instant {
    /// When it began. Names its data files.
    pub requested: InstantTime,
    /// When it became visible. The first layout does not record that, so there it is the requested time.
    pub completed: Option<InstantTime>,
    pub action: Action,
}

impl Instant {
    /// Reads `<T>.<action>.requested`, `<T>[.<action>].inflight`, and the layout's `<T>_<C>.<action>` or `<T>.<action>`.
    pub fn from_file_name(name: &str, layout: Layout) -> Option<(Self, State)> {
        let (times, rest) = name.split_once('.')?;
        let (action, state) = match rest.split_once('.') {
            Some((action, "requested")) => (action, State::Requested),
            Some((action, "inflight")) => (action, State::Inflight),
            Some(_) => return None,
            None if rest == "inflight" => ("commit", State::Inflight),
            None => (rest, State::Completed),
        };
        let (requested, completed) = match (state, layout) {
            (State::Completed, Layout::V1) => (times, Some(InstantTime::parse(times)?)),
            (State::Completed, Layout::V2) => {
                let (requested, completed) = times.split_once('_')?;
                (requested, Some(InstantTime::parse(completed)?))
            }
            _ => (times, None),
        };
        Some((Self { requested: InstantTime::parse(requested)?, completed, action: Action::from_name(action)? }, state))
    }

    pub fn requested_file(&self) -> String {
        format!("{}.{}.requested", self.requested, self.action.name())
    }

    pub fn inflight_file(&self) -> String {
        match self.action {
            Action::Commit => format!("{}.inflight", self.requested),
            action => format!("{}.{}.inflight", self.requested, action.name()),
        }
    }

    /// In the layout that we write.
    pub fn completed_file(&self) -> Option<String> {
        Some(format!("{}_{}.{}", self.requested, self.completed?, self.action.name()))
    }

    /// Whether it has added or replaced data files.
    pub fn is_completed_write(&self) -> bool {
        self.completed.is_some() && self.action.is_write()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_time_is_a_real_time_after_a_clock_that_stepped_back() {
        let latest = InstantTime::parse("20261231235959999").unwrap();
        assert_eq!(InstantTime::next(SystemTime::UNIX_EPOCH, latest).to_string(), "20270101000000000");
    }

    #[test]
    fn times_of_both_precisions_sort_and_print_as_their_text() {
        let texts = ["00000000000000", "20200101115959999", "20200101120000", "20200101120000000", "20200101120001"];
        let times = texts.map(|text| InstantTime::parse(text).unwrap());
        assert!(times.is_sorted_by(|earlier, later| earlier < later));
        assert_eq!(times.map(|time| time.to_string()), texts);
    }
}
