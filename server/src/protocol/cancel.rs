//! A CancelRequest arrives on a connection of its own, and names its target by a number and a secret.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lakewire_sql::{Canceller, Result, SqlState};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Reaches a statement both in the session and where the session cannot see it: while it waits for the client.
pub struct Interrupt {
    secret: i32,
    session: Canceller,
    is_raised: AtomicBool,
    wake: Notify,
}

impl Interrupt {
    fn raise(&self) {
        self.is_raised.store(true, Ordering::SeqCst);
        self.session.cancel();
        self.wake.notify_waiters();
    }

    /// Forgets a request that came while nothing ran.
    pub fn clear(&self) {
        self.is_raised.store(false, Ordering::SeqCst);
    }

    pub fn check(&self) -> Result<()> {
        match self.is_raised.load(Ordering::SeqCst) {
            true => Err(SqlState::QUERY_CANCELED.error("canceling statement due to user request")),
            false => Ok(()),
        }
    }

    /// Resolves only with the error of a cancelled statement.
    pub async fn raised(&self) -> lakewire_sql::Error {
        loop {
            let woken = self.wake.notified();
            match self.check() {
                Ok(()) => woken.await,
                Err(error) => return error,
            }
        }
    }
}

/// The connections that have logged in.
#[derive(Default)]
pub struct Backends(Mutex<HashMap<i32, Arc<Interrupt>>>);

impl Backends {
    pub fn register(&self, session: Canceller) -> Backend<'_> {
        let secret = rand::random();
        let interrupt = Arc::new(Interrupt { secret, session, is_raised: false.into(), wake: Notify::new() });
        let mut backends = self.0.lock();
        let id = std::iter::repeat_with(|| rand::random_range(1..i32::MAX)).find(|id| !backends.contains_key(id));
        let id = id.expect("the search has no end");
        backends.insert(id, interrupt.clone());
        Backend { backends: self, id, secret, interrupt }
    }

    /// A wrong number or secret gets no answer, as in PostgreSQL.
    pub fn cancel(&self, id: i32, secret: i32) {
        if let Some(interrupt) = self.0.lock().get(&id).filter(|interrupt| interrupt.secret == secret) {
            interrupt.raise();
        }
    }

    pub fn cancel_all(&self) {
        self.0.lock().values().for_each(|interrupt| interrupt.raise());
    }
}

/// A connection's entry, removed when this is dropped.
pub struct Backend<'a> {
    backends: &'a Backends,
    pub id: i32,
    pub secret: i32,
    pub interrupt: Arc<Interrupt>,
}

impl Drop for Backend<'_> {
    fn drop(&mut self) {
        self.backends.0.lock().remove(&self.id);
    }
}
