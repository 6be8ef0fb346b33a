//! The SQLite database. All of the project's SQL is here and in `sql/`.

#![forbid(unsafe_code)]

mod answer;
mod apply;
mod backup;
mod columns;
mod compat;
mod detail;
mod file;
mod import;
mod ingest;
mod inventory;
mod ledger;
mod migrate;
mod names;
mod rollup;
#[cfg(test)]
mod rollup_tests;
mod runs;
mod settle;
mod statements;
mod stays;
#[cfg(test)]
mod tests;
mod tidy;
mod verdicts;

use std::io;
use std::path::PathBuf;

use rusqlite::Connection;

pub use answer::Site;
pub use compat::*;
pub use file::Access;
pub use ingest::IngestResults;

#[derive(Debug)]
pub struct Store {
    connection: Connection,
    names: names::Names,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no database at {0}; it appears with the first GPU job. If it is elsewhere, give --db, or set `database` or `[collector] url` in the config"
    )]
    Missing(PathBuf),
    #[error("{0} is not a gpuacct database, and was left untouched; give another path")]
    Foreign(PathBuf),
    #[error(
        "{path} is from a newer release (format {version}), and was left untouched; upgrade gpuacct"
    )]
    Newer { path: PathBuf, version: u32 },
    #[error("{0} is in an older format; the sampler or collector upgrades it when it next writes")]
    Older(PathBuf),
    #[error(
        "{path} is on {kind}, where SQLite's locks are unsafe; keep the database on a local disk, and run `gpuacct serve` there for other hosts"
    )]
    NetworkFileSystem { path: PathBuf, kind: &'static str },
    #[error("cannot use the database {path}: {cause}{}", advice_on(cause))]
    Io { path: PathBuf, cause: io::Error },
    #[error("database error: {0}")]
    Sqlite(rusqlite::Error),
    /// The request cannot be answered as it stands; the text says why.
    #[error("{0}")]
    Request(String),
}

fn advice_on(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "; its writer must own it and its directory, and the users of a collector need `url` under [collector]"
        }
        _ => "",
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Sqlite(cause)
    }
}

pub type Result<T> = std::result::Result<T, Error>;
