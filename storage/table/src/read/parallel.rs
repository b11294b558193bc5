//! Spreads work over the cores, unless it is so short that waking a thread would take longer.
//!
//! The caller always works too, and never waits for a helper that has not begun: a long search by someone else can
//! fill the pool without holding up a short one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

/// A few times what it takes to wake a thread.
const WORTH_SHARING: Duration = Duration::from_micros(120);

struct Job<S, New, Step> {
    items: usize,
    next: AtomicUsize,
    new_state: New,
    step: Step,
    progress: Mutex<Progress<S>>,
    done: Condvar,
}

struct Progress<S> {
    working: usize,
    results: Vec<Result<S>>,
}

/// Calls `step` for each of `0..items`, each thread with a state of its own, and returns the states. With `is_long`
/// helpers start at once; otherwise only when the items done so far show that it pays.
pub(super) fn fold<S, New, Step>(items: usize, is_long: bool, new_state: New, step: Step) -> Result<Vec<S>>
where
    S: Send + 'static,
    New: Fn() -> S + Send + Sync + 'static,
    Step: Fn(&mut S, usize) -> Result<()> + Send + Sync + 'static,
{
    let progress = Mutex::new(Progress { working: 0, results: Vec::new() });
    let job = Arc::new(Job { items, next: AtomicUsize::new(0), new_state, step, progress, done: Condvar::new() });
    let (start, mut is_shared) = (Instant::now(), false);
    job.work(|item| {
        let left = items - item - 1;
        if !is_shared && (is_long || item > 0 && start.elapsed().mul_f64(left as f64 / item as f64) > WORTH_SHARING) {
            is_shared = true;
            for _ in 0..left.min(rayon::current_num_threads() - 1) {
                let job = job.clone();
                rayon::spawn(move || job.work(|_| ()));
            }
        }
    });
    // Helpers are on their last item, which usually ends sooner than this thread could sleep and wake.
    let waiting = Instant::now();
    while job.progress.lock().working > 0 && waiting.elapsed() < WORTH_SHARING {
        std::thread::yield_now();
    }
    let mut progress = job.progress.lock();
    job.done.wait_while(&mut progress, |progress| progress.working > 0);
    std::mem::take(&mut progress.results).into_iter().collect()
}

impl<S, New: Fn() -> S, Step: Fn(&mut S, usize) -> Result<()>> Job<S, New, Step> {
    fn work(&self, mut before_item: impl FnMut(usize)) {
        let claim = || Some(self.next.fetch_add(1, Ordering::Relaxed)).filter(|item| *item < self.items);
        let first = {
            let mut progress = self.progress.lock();
            let Some(first) = claim() else { return };
            progress.working += 1;
            first
        };
        let result = catch_unwind(AssertUnwindSafe(|| {
            let mut state = (self.new_state)();
            for item in std::iter::once(first).chain(std::iter::from_fn(claim)) {
                before_item(item);
                (self.step)(&mut state, item)?;
            }
            Ok(state)
        }));
        // After a failure the other threads take no further item.
        self.next.store(self.items, Ordering::Relaxed);
        let mut progress = self.progress.lock();
        progress.results.push(result.unwrap_or_else(|_| Err(Error::Other("a thread of the read panicked".into()))));
        progress.working -= 1;
        self.done.notify_one();
    }
}
