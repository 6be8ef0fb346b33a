//! Sends the latest count at intervals, on a thread of its own, so that no output waits for it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpuacct_record::ProgressUpdate;

use super::route::{Failure, Route};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The count that has not been sent yet. Its clones share it.
#[derive(Clone)]
pub struct Tally {
    pending: Arc<Mutex<Option<u64>>>,
    adds: bool,
}

impl Tally {
    /// With `adds`, counts are summed. Otherwise each replaces the one before.
    pub fn new(adds: bool) -> Self {
        Self { pending: Arc::default(), adds }
    }

    pub fn put(&self, count: u64) {
        let mut pending = self.pending();
        *pending = Some(self.join(*pending, count));
    }

    /// Takes back a count that could not be sent. Newer ones may have come meanwhile.
    fn put_back(&self, count: u64) {
        let mut pending = self.pending();
        *pending = Some(pending.map_or(count, |newer| self.join(Some(count), newer)));
    }

    fn join(&self, older: Option<u64>, newer: u64) -> u64 {
        older.filter(|_| self.adds).unwrap_or(0).saturating_add(newer)
    }

    fn pending(&self) -> MutexGuard<'_, Option<u64>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The thread that sends a [`Tally`].
pub struct Sender {
    /// Dropping it tells the thread that no more counts will come.
    running: mpsc::Sender<()>,
    thread: JoinHandle<Result<(), Failure>>,
}

impl Sender {
    /// `update` names the job, the unit and the rank.
    pub fn start(route: Route, update: ProgressUpdate, tally: Tally) -> Result<Self, Failure> {
        let (running, ended) = mpsc::channel();
        let thread = thread::Builder::new()
            .spawn(move || keep_sending(&route, &update, &tally, &ended))
            .map_err(|error| Failure::Missed(error.to_string()))?;
        Ok(Self { running, thread })
    }

    /// Sends the last count.
    pub fn finish(self) -> Result<(), Failure> {
        drop(self.running);
        self.thread.join().unwrap_or_else(|_| Err(Failure::Missed("internal error".into())))
    }
}

fn keep_sending(
    route: &Route,
    update: &ProgressUpdate,
    tally: &Tally,
    ended: &mpsc::Receiver<()>,
) -> Result<(), Failure> {
    let send = || {
        let Some(count) = tally.pending().take() else { return Ok(()) };
        let outcome = route.send(&ProgressUpdate { count, ..update.clone() });
        match outcome {
            Err(Failure::Missed(_)) => tally.put_back(count),
            // Sending work to add a second time could count it twice.
            Err(Failure::Unconfirmed(_)) if !update.adds => tally.put_back(count),
            _ => {}
        }
        outcome
    };
    while ended.recv_timeout(route.interval()) == Err(RecvTimeoutError::Timeout) {
        if let refusal @ Err(Failure::Refused(_)) = send() {
            return refusal;
        }
    }
    for _ in 1..route.last_tries() {
        match send() {
            Err(Failure::Missed(_)) => thread::sleep(RETRY_PAUSE),
            outcome => return outcome,
        }
    }
    send()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_comes_back_is_added_or_gives_way_to_a_newer_total() {
        for (adds, expected) in [(true, 12), (false, 7)] {
            let tally = Tally::new(adds);
            tally.put(7);
            tally.put_back(5);
            assert_eq!(*tally.pending(), Some(expected));
        }
    }
}
