//! The way to the collector, for nodes and users alike.
//!
//! [`wire`] has the collector's routes, versions and limits. [`Client`] posts to them, and [`Munge`]
//! authenticates both directions. Nothing here knows a question or a change: those are in `protocol`.

mod client;
#[allow(unsafe_code)]
mod munge;
pub mod wire;

pub use client::{Client, Greeting};
pub use munge::{Munge, is_service_user};
pub use wire::RecordOutcome;
