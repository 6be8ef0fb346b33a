//! The store's ingest and queries over HTTP, with both directions authenticated by MUNGE.

mod client;
#[allow(unsafe_code)]
mod munge;
pub mod protocol;
#[cfg(feature = "server")]
pub mod server;

pub use client::{Client, Greeting};
pub use munge::Munge;

use gpuacct_config::Collector;

/// Root and the service user: they may send records, and only their replies are believed.
fn is_service(uid: u32, config: &Collector) -> bool {
    let named = || uzers::get_user_by_name(&config.user).map(|user| user.uid());
    uid == 0 || config.user.parse().ok().or_else(named) == Some(uid)
}
