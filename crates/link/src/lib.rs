//! The way to the collector, for nodes and users alike.
//!
//! A connection starts with [`tls`], which keeps it secret. In the [`handshake`] that follows, each
//! end proves its uid with [`Credentials`] from MUNGE or auth/slurm. [`trust`] says which uids may be
//! the collector. Only then does the [`Client`] send an HTTP request, to one of the routes in [`wire`].
//!
//! Nothing here knows a question or a change: those are in `protocol`.

mod client;
mod credentials;
pub mod handshake;
pub mod tls;
mod transport;
pub mod trust;
pub mod wire;

pub use client::{Client, Greeting};
pub use credentials::{Credentials, Scheme, Verified};
pub use wire::RecordOutcome;

/// Property tests run on a fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
