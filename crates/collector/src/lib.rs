//! `gpuacct serve`: the store's ingest and queries, over HTTP inside TLS.
//!
//! `connections` admits a client, `handshake` learns its uid, and `handler` says what it may do. Records
//! and changes go to the one `writer`, which commits them in groups. A `query` gets its rights from
//! `access`, waits for one of the `turns`, and runs on one of the `readers`. All of them follow the
//! config file through `settings`.
//!
//! One thread moves bytes. Credentials, the writer and the queries each have threads of their own. Users
//! have their own share of everything, apart from the nodes', so that no query can stall ingest.

#![forbid(unsafe_code)]

mod access;
mod body;
mod clock;
mod connection;
mod connections;
mod handler;
mod handshake;
mod logger;
mod metrics;
mod query;
mod readers;
mod serve;
mod settings;
mod slurm_accounts;
mod surveys;
mod turns;
mod write_failure;
mod writer;

pub use serve::run;
