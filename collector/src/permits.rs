//! Limits how many requests users may have under way.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

const PER_USER: usize = 8;
const IN_ALL: usize = 64;

/// How many permits each uid holds.
#[derive(Clone, Default)]
pub struct Permits(Arc<Mutex<HashMap<u32, usize>>>);

/// The right to have one request under way. Dropping it gives it back.
pub struct Permit {
    uid: u32,
    permits: Permits,
}

impl Permits {
    /// A permit, unless this user or all users together hold too many.
    pub fn take(&self, uid: u32) -> Option<Permit> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if held.get(&uid) >= Some(&PER_USER) || held.values().sum::<usize>() >= IN_ALL {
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
