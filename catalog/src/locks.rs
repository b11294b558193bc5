//! Queues the writers of one server for their tables, and finds deadlocks. Readers never wait.
//!
//! Between servers there is no queue: a commit that lost to another's fails with a conflict.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

/// How soon a waiting statement notices that it was cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    /// Only adds rows. Keys are checked again at commit.
    Insert,
    /// Changes rows that exist.
    Update,
    /// Replaces rows wholesale, or changes the table's definition.
    Exclusive,
}

impl LockMode {
    fn excludes(self, other: Self) -> bool {
        self.max(other) == Self::Exclusive || self.min(other) == Self::Update
    }
}

struct Request {
    transaction: u64,
    mode: LockMode,
    is_granted: bool,
}

/// By table id, in order of arrival.
#[derive(Default)]
struct Queues(HashMap<String, Vec<Request>>);

impl Queues {
    /// Whom a transaction waits for, if it waits.
    fn blockers(&self, transaction: u64) -> Vec<u64> {
        let is_waiting = |request: &Request| request.transaction == transaction && !request.is_granted;
        let waiting = self.0.values().find_map(|queue| Some((queue, queue.iter().position(is_waiting)?)));
        let Some((queue, place)) = waiting else { return Vec::new() };
        // One who already holds the table goes first, or it would wait for those who wait for it.
        let holds = queue.iter().any(|request| request.transaction == transaction && request.is_granted);
        let blocks = |(index, other): &(usize, &Request)| {
            other.transaction != transaction
                && other.mode.excludes(queue[place].mode)
                && (other.is_granted || !holds && *index < place)
        };
        queue.iter().enumerate().filter(blocks).map(|(_, other)| other.transaction).collect()
    }

    fn waits_for_itself(&self, transaction: u64) -> bool {
        let (mut seen, mut next) = (HashSet::new(), self.blockers(transaction));
        while let Some(other) = next.pop() {
            if seen.insert(other) {
                next.extend(self.blockers(other));
            }
        }
        seen.contains(&transaction)
    }

    fn remove(&mut self, is_removed: impl Fn(&Request) -> bool) {
        self.0.retain(|_, queue| {
            queue.retain(|request| !is_removed(request));
            !queue.is_empty()
        });
    }
}

#[derive(Default)]
pub(crate) struct Locks {
    queues: Mutex<Queues>,
    changed: Condvar,
}

impl Locks {
    pub fn acquire(
        &self,
        transaction: u64,
        table: &str,
        mode: LockMode,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut queues = self.queues.lock();
        let queue = queues.0.entry(table.into()).or_default();
        if queue.iter().any(|request| request.transaction == transaction && request.mode >= mode) {
            return Ok(());
        }
        queue.push(Request { transaction, mode, is_granted: false });
        let is_ours = |request: &Request| request.transaction == transaction && !request.is_granted;
        while !queues.blockers(transaction).is_empty() {
            let failure = match queues.waits_for_itself(transaction) {
                true => Some(Error::Deadlock),
                false => is_cancelled().then(|| lakewire_table::Error::Cancelled.into()),
            };
            if let Some(failure) = failure {
                queues.remove(is_ours);
                self.changed.notify_all();
                return Err(failure);
            }
            self.changed.wait_for(&mut queues, CANCEL_CHECK);
        }
        let queue = queues.0.get_mut(table).expect("it holds our request");
        queue.iter_mut().filter(|request| is_ours(request)).for_each(|request| request.is_granted = true);
        Ok(())
    }

    pub fn release(&self, transaction: u64) {
        self.queues.lock().remove(|request| request.transaction == transaction);
        self.changed.notify_all();
    }
}
