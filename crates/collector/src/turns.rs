//! Shares the reading threads fairly between users.
//!
//! Nobody knows beforehand how long a query will take, so each starts with a short turn. If it is
//! still going when that ends, it needs a long turn. So long queries never hold every thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const SHORT_TIME: Duration = Duration::from_millis(100);
const SHORT_TURNS: usize = 4;
const SHORT_TURNS_PER_USER: usize = 1;
const LONG_TURNS: usize = 4;
const LONG_TURNS_PER_USER: usize = 2;
/// How many turns can be held at once.
pub const ALL_TURNS: usize = SHORT_TURNS + LONG_TURNS;

/// The turns of one length. A user queues for a share of their own first, and only then among the
/// other users. So many queries of one user do not lengthen the others' queue.
struct Lane {
    shared: Arc<Semaphore>,
    per_user: usize,
    users: Mutex<HashMap<u32, Weak<Semaphore>>>,
}

/// A place in a lane: one of the user's share, and one of all.
type Place = [OwnedSemaphorePermit; 2];

impl Lane {
    fn new(in_all: usize, per_user: usize) -> Arc<Self> {
        Arc::new(Self {
            shared: Arc::new(Semaphore::new(in_all)),
            per_user,
            users: Mutex::default(),
        })
    }

    fn share_of(&self, uid: u32) -> Arc<Semaphore> {
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        users.retain(|_, share| share.strong_count() > 0);
        users.get(&uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(self.per_user));
            users.insert(uid, Arc::downgrade(&share));
            share
        })
    }

    async fn wait(&self, uid: u32) -> Place {
        let own = self.share_of(uid).acquire_owned().await;
        let shared = self.shared.clone().acquire_owned().await;
        [own, shared].map(|permit| permit.expect("a lane is never closed"))
    }

    fn take_if_free(&self, uid: u32) -> Option<Place> {
        let own = self.share_of(uid).try_acquire_owned().ok()?;
        Some([own, self.shared.clone().try_acquire_owned().ok()?])
    }
}

/// Hands out turns.
pub struct Turns {
    short: Arc<Lane>,
    long: Arc<Lane>,
}

/// The right to use a reading thread. Dropping it gives it back.
pub struct Turn {
    uid: u32,
    _place: Place,
    /// When a short turn ends, and where to get a long one.
    end: Option<(Instant, Arc<Lane>)>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            short: Lane::new(SHORT_TURNS, SHORT_TURNS_PER_USER),
            long: Lane::new(LONG_TURNS, LONG_TURNS_PER_USER),
        }
    }
}

impl Turns {
    pub async fn short(&self, uid: u32) -> Turn {
        let place = self.short.wait(uid).await;
        Turn { uid, _place: place, end: Some((Instant::now() + SHORT_TIME, self.long.clone())) }
    }

    pub async fn long(&self, uid: u32) -> Turn {
        Turn { uid, _place: self.long.wait(uid).await, end: None }
    }
}

impl Turn {
    /// Whether its holder may go on. A short turn that has ended becomes a long one, if one is free.
    pub fn lasts(&mut self, now: Instant) -> bool {
        let Some((_, long)) = self.end.as_ref().filter(|(end, _)| now >= *end) else { return true };
        let Some(place) = long.take_if_free(self.uid) else { return false };
        *self = Self { uid: self.uid, _place: place, end: None };
        true
    }
}

#[cfg(test)]
mod tests {
    use std::pin::{Pin, pin};
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn granted(wait: Pin<&mut impl Future<Output = Turn>>) -> Option<Turn> {
        match wait.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(turn) => Some(turn),
            Poll::Pending => None,
        }
    }

    /// Starts a query that outlasts its short turn. None if it has to stop.
    fn long_query(turns: &Turns, uid: u32) -> Option<Turn> {
        let mut turn = granted(pin!(turns.short(uid))).expect("a short turn is free");
        turn.lasts(Instant::now() + SHORT_TIME).then_some(turn)
    }

    #[test]
    fn long_queries_leave_every_short_turn_free() {
        let turns = Turns::default();
        let of_one: Vec<_> = (0..8).filter_map(|_| long_query(&turns, 1)).collect();
        let of_others: Vec<_> = (2..10).filter_map(|uid| long_query(&turns, uid)).collect();
        assert_eq!([of_one.len(), of_others.len()], [2, 2]);

        let now = Instant::now();
        let mut short: Vec<_> = (1..10).filter_map(|uid| granted(pin!(turns.short(uid)))).collect();
        assert_eq!(short.len(), SHORT_TURNS);
        assert!(short.iter_mut().all(|turn| turn.lasts(now)));
    }

    #[test]
    fn a_user_with_many_queries_waits_behind_a_user_with_one() {
        let turns = Turns::default();
        let mut running = Vec::from([2, 2, 1, 1].map(|uid| long_query(&turns, uid)));
        let mut again = pin!(turns.long(1));
        let mut newcomer = pin!(turns.long(3));
        assert!(granted(again.as_mut()).is_none());
        assert!(granted(newcomer.as_mut()).is_none());

        running.pop();
        assert!(granted(again.as_mut()).is_none());
        drop(granted(newcomer).unwrap());
        assert!(granted(again).is_some());
    }
}
