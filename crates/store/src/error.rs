//! What can go wrong with the database, and how to fix it.

use std::path::PathBuf;
use std::{fmt, io};

use gpuacct_record::doctor::Fixable;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the database could not be opened, read or changed.
#[derive(Debug)]
pub enum Error {
    Missing(PathBuf),
    /// The file is not a gpuacct database.
    Foreign(PathBuf),
    Newer {
        path: PathBuf,
        version: u32,
    },
    /// The temporary copy for a dry run, or for reading an older format, could not be made.
    NoPrivateCopy {
        path: PathBuf,
        cause: rusqlite::Error,
    },
    /// A backup could not be written to this path.
    Backup {
        path: PathBuf,
        cause: io::Error,
    },
    NetworkFileSystem {
        path: PathBuf,
        kind: &'static str,
    },
    Io {
        path: PathBuf,
        cause: io::Error,
    },
    Sqlite(rusqlite::Error),
    /// The request cannot be answered as it stands. The text says why.
    Request(String),
    /// Some usage has no price. The text may name a job.
    NoPrice(String),
    /// The site's mapping or its awards cannot be read.
    SiteFile(String),
    /// What a closed month has stored cannot be read.
    DamagedMonth(String),
}

impl Error {
    /// The problem and its fix apart, for `doctor`. None if no fix is known.
    pub fn fixable(&self) -> Option<Fixable> {
        Some(Fixable::new(self.problem(), self.fix()?))
    }

    /// Whether a collector tells it to whoever asked. The others are about its file, and go in its log.
    pub fn is_for_asker(&self) -> bool {
        matches!(
            self,
            Self::Request(_) | Self::NoPrice(_) | Self::SiteFile(_) | Self::DamagedMonth(_)
        )
    }

    /// Whether SQLite has found its own pages damaged.
    pub(crate) fn is_corruption(&self) -> bool {
        let corrupt = Some(rusqlite::ErrorCode::DatabaseCorrupt);
        matches!(self, Self::Sqlite(cause) if cause.sqlite_error_code() == corrupt)
    }

    fn problem(&self) -> String {
        match self {
            Self::Missing(path) => format!("there is no database at {}", path.display()),
            Self::Foreign(path) => {
                format!("{} is not a gpuacct database, and was left untouched", path.display())
            }
            Self::Newer { path, version } => format!(
                "{} is from a newer release (format {version}), and was left untouched",
                path.display()
            ),
            Self::NoPrivateCopy { path, cause } => {
                format!("cannot make a temporary copy of {}: {cause}", path.display())
            }
            Self::Backup { path, cause } => {
                format!("cannot write the backup {}: {cause}", path.display())
            }
            Self::NetworkFileSystem { path, kind } => {
                format!("{} is on {kind}, where SQLite's locks are unsafe", path.display())
            }
            Self::Io { path, cause } => {
                format!("cannot use the database {}: {cause}", path.display())
            }
            Self::Sqlite(cause) => format!("database error: {cause}"),
            Self::Request(why) | Self::NoPrice(why) | Self::SiteFile(why) => why.clone(),
            Self::DamagedMonth(cause) => format!("a closed month cannot be read ({cause})"),
        }
    }

    fn fix(&self) -> Option<&'static str> {
        Some(match self {
            Self::Missing(_) => {
                "it appears with the first GPU job. If it is elsewhere, give --db, or set `database` or `[collector] url` in the config"
            }
            Self::Foreign(_) => "give another path",
            Self::Newer { .. } => "upgrade gpuacct",
            Self::NoPrivateCopy { .. } => {
                "a dry run and an older format need one, so set TMPDIR to a directory with room for it"
            }
            Self::Sqlite(_) if self.is_corruption() => "keep the file, and restore a backup",
            Self::DamagedMonth(_) => "restore a backup",
            Self::NetworkFileSystem { .. } => {
                "keep the database on a local disk, and run `gpuacct serve` there for other hosts"
            }
            Self::Io { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => {
                "its writer must own it and its directory. It is closed to other users if it is a collector's, or if Slurm has PrivateData. \
                 They see their own jobs through a collector, which `gpuacct setup` starts if the config has no `database`"
            }
            Self::Backup { .. }
            | Self::Io { .. }
            | Self::Sqlite(_)
            | Self::Request(_)
            | Self::NoPrice(_)
            | Self::SiteFile(_) => {
                return None;
            }
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fixable() {
            Some(fixable) => fixable.fmt(f),
            None => f.write_str(&self.problem()),
        }
    }
}

impl std::error::Error for Error {}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Sqlite(cause)
    }
}
