//! The SQLite database. All of the project's SQL is here and in `sql/`.
//!
//! `ingest` writes and `answer` reads, and neither uses the other. Both stand on `derived`, which
//! works sums and bills out from `tables`. The rules themselves are in the crates `analysis` and
//! `billing`, and the store feeds them rows.
//!
//! A writer opens a [`Store`] through `file`, which has `migrate` bring it up to date. Everything
//! else goes through a [`ReadOnlyFile`]. Each question or change is one transaction, a `db::Db`.

#![forbid(unsafe_code)]

mod answer;
mod backup;
mod connect;
mod cores;
mod db;
mod derived;
mod error;
mod exports;
mod file;
mod ingest;
mod losses;
mod merge_source;
mod migrate;
mod read_only;
mod restore;
mod rollup_kind;
mod sheet;
mod site;
mod sorted_lines;
mod store;
mod tables;
#[cfg(test)]
mod tests;

pub use error::{Error, Result};
pub use file::Access;
pub use ingest::{BegunClose, IngestResults, PreparedClose};
pub use losses::Losses;
pub use read_only::ReadOnlyFile;
pub use restore::Restore;
pub use site::Site;
pub use store::Store;
