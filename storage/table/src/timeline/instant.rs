//! Times on the timeline, and the names of its files.

use std::fmt;
use std::time::SystemTime;

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};

const FORMAT: &str = "%Y%m%d%H%M%S%3f";

/// `yyyyMMddHHmmssSSS` as a number, which sorts as Hudi's text does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstantTime(u64);

impl InstantTime {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 17 && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok().map(Self))?
    }

    /// Later than `latest`, even if the clock stepped back.
    pub(crate) fn next(now: SystemTime, latest: Self) -> Self {
        let of = |time: NaiveDateTime| Self::parse(&time.format(FORMAT).to_string());
        let following = NaiveDateTime::parse_from_str(&latest.to_string(), FORMAT)
            .ok()
            .and_then(|latest| of(latest + TimeDelta::milliseconds(1)))
            .unwrap_or(Self(latest.0 + 1));
        of(DateTime::<Utc>::from(now).naive_utc()).unwrap_or_default().max(following)
    }
}

impl fmt::Display for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:017}", self.0)
    }
}

/// One action on a table, in the furthest state that it has reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Instant {
    /// When it began. Names its data files.
    pub requested: InstantTime,
    /// When it became visible.
    pub completed: Option<InstantTime>,
    pub action: String,
}

impl Instant {
    /// Reads `<T>.<action>.requested`, `<T>[.<action>].inflight` or `<T>_<C>.<action>`.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let (times, rest) = name.split_once('.')?;
        let (requested, completed) = match times.split_once('_') {
            Some((requested, completed)) => (requested, Some(InstantTime::parse(completed)?)),
            None => (times, None),
        };
        let action = match (completed, rest.split_once('.')) {
            (Some(_), None) => rest,
            (None, None) if rest == "inflight" => "commit",
            (None, Some((action, "requested" | "inflight"))) => action,
            _ => return None,
        };
        Some(Self { requested: InstantTime::parse(requested)?, completed, action: action.into() })
    }

    pub fn requested_file(&self) -> String {
        format!("{}.{}.requested", self.requested, self.action)
    }

    pub fn inflight_file(&self) -> String {
        match self.action.as_str() {
            "commit" => format!("{}.inflight", self.requested),
            action => format!("{}.{action}.inflight", self.requested),
        }
    }

    pub fn completed_file(&self) -> Option<String> {
        Some(format!("{}_{}.{}", self.requested, self.completed?, self.action))
    }

    /// Whether it has added or replaced data files.
    pub fn is_completed_write(&self) -> bool {
        self.completed.is_some() && matches!(self.action.as_str(), "commit" | "deltacommit" | "replacecommit")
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
}
