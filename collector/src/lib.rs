//! `gpuacct serve`: the store's ingest and queries over HTTP.
//!
//! One thread moves bytes. MUNGE, the writer and the queries each have threads of their own. Users
//! have their own share of everything, apart from the nodes', so that no query can stall ingest.

#![forbid(unsafe_code)]

mod access;
mod clock;
mod connection;
mod connections;
mod handler;
mod json;
mod logger;
mod metrics;
mod permits;
mod query;
mod readers;
mod refusal;
mod serve;
mod settings;
mod slurm_accounts;
mod turns;
mod writer;

pub use serve::run;
