//! What nodes, users and the database agree on: questions, changes and their replies. It also has
//! the client that sends them to a collector, with both directions authenticated by MUNGE.

pub mod change;
mod client;
pub mod credits;
pub mod imports;
#[allow(unsafe_code)]
mod munge;
pub mod query;
pub mod upkeep;
pub mod wire;

pub use client::{Client, Greeting};
pub use munge::{Munge, is_service_user};
pub use wire::RecordOutcome;
