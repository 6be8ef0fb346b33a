//! What nodes, users and the database agree on.
//!
//! A [`query::Question`] reads and a [`change::Change`] writes. Each is a type that names the type of
//! its reply, and a local file and a collector take the same ones. [`wire`] has the collector's
//! routes and versions. [`Client`] posts to them, with both directions authenticated by MUNGE, and
//! knows nothing of questions or changes.

pub mod change;
mod client;
#[allow(unsafe_code)]
mod munge;
pub mod query;
pub mod wire;

pub use client::{Client, Greeting};
pub use munge::{Munge, is_service_user};
pub use wire::RecordOutcome;
