//! Paths of earlier releases, for programs that were written against them. Nothing here uses them.

pub use crate::ingest::IngestResults as Verdicts;

/// Now [`gpuacct_protocol::change`].
pub mod change {
    pub use gpuacct_protocol::change::{ChangeOutcome as Outcome, *};
}

/// Now [`gpuacct_protocol::query`].
pub mod query {
    pub use gpuacct_protocol::query::{Dimension as Key, Heartbeats as Pulses, JobPage as Page, *};

    pub use crate::Site;
}
