//! Paths of earlier releases, for programs that were written against them. Nothing here uses them.

pub use gpuacct_protocol::{Client, Greeting, Munge};

/// Now [`gpuacct_protocol::wire`].
pub mod protocol {
    pub use gpuacct_protocol::wire::{RecordOutcome as Verdict, *};
}

/// Now the crate itself.
pub mod server {
    pub use crate::run;
}
