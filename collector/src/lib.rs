//! `gpuacct serve`: the store's ingest and queries over HTTP.
//!
//! One thread moves bytes. MUNGE, the writer and the queries each have threads of their own. Users
//! have their own share of everything, apart from the nodes', so that no query can stall ingest.

#![forbid(unsafe_code)]

mod access;
mod compat;
mod connections;
mod handler;
mod metrics;
mod readers;
mod serve;
mod stale;
mod writer;

pub use compat::*;
pub use serve::run;
