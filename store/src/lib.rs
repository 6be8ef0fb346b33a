//! The SQLite database. All of the project's SQL is here and in `sql/`.
//!
//! `ingest` writes and `answer` reads, and neither uses the other. Both stand on `derived`, which
//! works sums and bills out from `tables`.

#![forbid(unsafe_code)]

mod answer;
mod backup;
mod db;
mod derived;
mod error;
mod exports;
mod file;
mod ingest;
mod migrate;
mod paths;
mod read_only;
mod rollup_kind;
mod site;
mod sorted_lines;
mod store;
mod tables;
#[cfg(test)]
mod tests;

pub use error::{Error, Result};
pub use file::Access;
pub use ingest::{BegunClose, IngestResults, PreparedClose};
pub use read_only::ReadOnlyFile;
pub use site::Site;
pub use store::Store;
