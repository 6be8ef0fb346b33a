//! Remembers the last failure to write to the database, for `doctor`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpuacct_link::wire::WriteFailure;

/// Some records can be stored while others fail, and a node tries again every minute. So only a
/// commit this long after a failure shows that it is over.
const OVER_AFTER_MS: i64 = 150_000;

#[derive(Clone, Default)]
pub struct LastFailure(Arc<Mutex<Option<WriteFailure>>>);

impl LastFailure {
    pub fn note_failure(&self, why: impl ToString, now_ms: i64) {
        *self.lock() = Some(WriteFailure { at_ms: now_ms, why: why.to_string() });
    }

    pub fn note_commit(&self, now_ms: i64) {
        self.lock().take_if(|failure| now_ms - failure.at_ms >= OVER_AFTER_MS);
    }

    pub fn get(&self) -> Option<WriteFailure> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Option<WriteFailure>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_failure_is_told_until_every_node_has_tried_again() {
        let last = LastFailure::default();
        last.note_failure("disk\nfull", 1_000);
        last.note_commit(61_000);
        let told = WriteFailure::from_header(&last.get().unwrap().to_header()).unwrap();
        assert_eq!((told.at_ms, &*told.why), (1_000, "disk?full"));
        last.note_commit(1_000 + OVER_AFTER_MS);
        assert!(last.get().is_none());
    }
}
