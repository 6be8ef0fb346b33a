//! Long statements that are being fetched a page at a time.
//!
//! A statement is worked out once, and its later pages wait here. So they are quick, and all come
//! from one snapshot.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpuacct_protocol::query::{Chargeback, Statement, Viewer};

use crate::sorted_lines::SortedLines;

/// The limits on what waits. A statement that is dropped is worked out again if it is asked for.
const MAX_EXPORTS: usize = 8;
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// The rest of one statement.
pub struct Export {
    /// All of the statement but its lines.
    pub statement: Statement,
    pub lines: SortedLines,
}

struct Waiting {
    viewer: Viewer,
    /// The question that asks for its next page.
    question: Chargeback,
    since: Instant,
    export: Export,
}

/// The unfinished statements of one database. Its clones share them.
#[derive(Clone, Default)]
pub struct Exports(Arc<Mutex<Vec<Waiting>>>);

impl std::fmt::Debug for Exports {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Exports")
    }
}

impl Exports {
    fn waiting(&self) -> MutexGuard<'_, Vec<Waiting>> {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.retain(|one| one.since.elapsed() < MAX_PAUSE);
        waiting
    }

    /// The statement whose next page `question` asks for, if it is waiting.
    pub(crate) fn take(&self, viewer: &Viewer, question: &Chargeback) -> Option<Export> {
        let mut waiting = self.waiting();
        let at =
            waiting.iter().rposition(|one| one.viewer == *viewer && one.question == *question)?;
        Some(waiting.remove(at).export)
    }

    pub(crate) fn keep(&self, viewer: &Viewer, question: Chargeback, export: Export) {
        let mut waiting = self.waiting();
        if waiting.len() == MAX_EXPORTS {
            waiting.remove(0);
        }
        waiting.push(Waiting { viewer: viewer.clone(), question, since: Instant::now(), export });
    }
}
