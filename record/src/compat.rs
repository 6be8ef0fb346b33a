//! Names of earlier releases, for programs that were written against them. Nothing here uses them.

pub use crate::device::Heartbeat as Pulse;
use crate::doctor::Diagnosis;
pub use crate::job::FactsSource as Source;
pub use crate::progress::{ProgressReply as Receipt, ProgressUpdate as Telling};

impl Diagnosis {
    /// Adds a problem, and takes what follows the error's last semicolon as its fix.
    pub fn fail_with(&mut self, topic: &str, error: impl std::fmt::Display, fix: &str) {
        let error = format!("{error:#}");
        let (message, fix) = error.rsplit_once("; ").unwrap_or((&error, fix));
        self.fail(topic, message, fix);
    }
}
