//! One open connection, and the permits that limit how many requests users may have under way.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tokio::sync::Notify;

const PERMITS_PER_USER: usize = 8;
const PERMITS_IN_ALL: usize = 64;

pub struct Connection {
    pub peer: SocketAddr,
    /// Whether it has sent a request's header, and so is not just taking up room.
    pub has_spoken: AtomicBool,
    /// Its user's permit. It is held until the reply has been sent, which frees the reply's memory.
    permit: Mutex<Option<Permit>>,
    /// Its right to stay open between requests.
    pub lasting: OnceLock<Permit>,
    /// These signal that a request has come, and that its reply is ready to be sent.
    pub asked: Notify,
    pub replied: Notify,
}

impl Connection {
    pub fn new(peer: SocketAddr) -> Self {
        Self {
            peer,
            has_spoken: AtomicBool::new(false),
            permit: Mutex::default(),
            lasting: OnceLock::new(),
            asked: Notify::new(),
            replied: Notify::new(),
        }
    }

    /// Gives back the permit that it held, and holds this one.
    pub fn hold(&self, permit: Option<Permit>) {
        *self.permit.lock().unwrap_or_else(PoisonError::into_inner) = permit;
    }
}

/// How many permits each uid holds.
#[derive(Clone, Default)]
pub struct Permits(Arc<Mutex<HashMap<u32, usize>>>);

/// The right to have one request under way, or one connection open between requests. Dropping it gives it back.
pub struct Permit {
    uid: u32,
    permits: Permits,
}

impl Permits {
    /// A permit, unless this user or all users together hold too many.
    pub fn take(&self, uid: u32) -> Option<Permit> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if held.get(&uid) >= Some(&PERMITS_PER_USER)
            || held.values().sum::<usize>() >= PERMITS_IN_ALL
        {
            return None;
        }
        *held.entry(uid).or_default() += 1;
        Some(Permit { uid, permits: self.clone() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut held = self.permits.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.entry(self.uid).and_modify(|count| *count -= 1);
        held.retain(|_, count| *count > 0);
    }
}
