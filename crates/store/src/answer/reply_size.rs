//! Keeps count of a reply's size while it is built, so that one too large to send is given up early.

use std::io;

use gpuacct_link::wire::REPLY_TOO_LARGE;
use serde::Serialize;

use crate::error::{Error, Result};

/// No summary of a run that had GPUs is smaller than this as JSON.
pub const MIN_RUN_BYTES: usize = 600;
/// What a row of a report counts as. It is about the memory that the row takes until it is sent.
pub const GROUP_BYTES: usize = 200;

/// The bytes of JSON in a reply so far.
pub struct ReplySize {
    bytes: usize,
    max_bytes: usize,
}

impl ReplySize {
    pub fn up_to(max_bytes: usize) -> Self {
        Self { bytes: 0, max_bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts a part of the reply. It fails once the reply is too large.
    pub fn add(&mut self, part: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut *self, part)
            .map_err(|error| Error::Request(error.to_string()))?;
        self.require_room(0)
    }

    /// Fails unless so many more bytes would fit.
    pub fn require_room(&self, bytes: usize) -> Result<()> {
        if self.bytes.saturating_add(bytes) > self.max_bytes {
            return Err(Error::Request(REPLY_TOO_LARGE.into()));
        }
        Ok(())
    }
}

impl io::Write for ReplySize {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_analysis::run::RunSummary;
    use gpuacct_record::{JobFacts, Status};
    use gpuacct_units::period::Window;
    use gpuacct_units::usage::Usage;

    use super::*;

    #[test]
    fn no_reply_that_would_fit_is_refused_for_its_number_of_rows() {
        let run = RunSummary {
            job: JobFacts::default(),
            span: Window { start_ms: 0, end_ms: 0 },
            status: Status::Lost,
            usage: Some(Usage::default()),
            cost: None,
            program: None,
        };
        assert!(ReplySize::up_to(MIN_RUN_BYTES).add(&run).is_err());
        assert!(ReplySize::up_to(3 * MIN_RUN_BYTES).add(&run).is_ok());
    }
}
