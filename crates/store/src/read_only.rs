//! Reads a database file of any released format, and never changes it.
//!
//! Reports, dry runs and backups all come through here. They need no write permission, and take no
//! lock that a writer waits for. What needs a newer format, or tries a change out, gets a private
//! copy: a temporary file of SQLite's, which has no name and so cannot be left behind.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::backup::{self, Backup};
use crate::connect::{beside, connect_for_reading, uses_log};
use crate::error::{Error, Result};
use crate::exports::Exports;
use crate::file::check_header;
use crate::losses::{self, Losses};
use crate::migrate::{self, Format};
use crate::restore::Restore;
use crate::store::Store;

/// The size and time of the main file, and of its log. A write changes one of them.
type Stamp = [Option<(u64, SystemTime)>; 2];

/// Takes no locks. In exclusive mode, SQLite then keeps the index of the log in its own memory.
const WITHOUT_SHM: &str = "?vfs=unix-none";

/// A database file that is only read. It is opened anew for each question, unless [`Self::keep_open`] is called.
pub struct ReadOnlyFile {
    path: PathBuf,
    exports: Exports,
    /// Whether even the -shm file, where readers leave their marks, must stay as it is.
    is_untouched: bool,
    /// It is locked during each question, since opening the file would drop another thread's locks on it.
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// The open file, or the upgraded copy of an older one. It serves every question until the file changes.
    store: Option<(Stamp, Store)>,
    may_be_the_file: bool,
}

impl ReadOnlyFile {
    pub fn new(path: &Path) -> Self {
        let (exports, kept) = Default::default();
        Self { path: path.to_owned(), exports, is_untouched: false, kept }
    }

    /// The same, for a file whose -shm file is neither changed nor created. Its log is then read
    /// whole for each question.
    pub fn untouched(path: &Path) -> Self {
        Self { is_untouched: true, ..Self::new(path) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails unless the file has the header of a database that this release can read.
    pub fn check_format(&self) -> Result<()> {
        check_header(&self.path)?;
        let is_empty = self.stamp()[0].is_none_or(|(bytes, _)| bytes == 0);
        if is_empty { Err(Error::Foreign(self.path.clone())) } else { Ok(()) }
    }

    /// Whether the file stays open between questions, which saves a millisecond on each. While it does,
    /// it cannot be restored, and this process must open it in no other way.
    pub fn keep_open(&self, is_wanted: bool) {
        *self.kept() = Kept { store: None, may_be_the_file: is_wanted };
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `question` on the database.
    pub fn read<T>(&self, question: impl Fn(&Store) -> Result<T>) -> Result<T> {
        let mut kept = self.kept();
        kept.store.take_if(|(then, _)| *then != self.stamp());
        if let Some((_, store)) = &kept.store {
            return question(store);
        }
        self.with_connection(|connection, format| {
            let stamp @ [_, log] = self.stamp();
            // A connection without locks is good only for as long as `with_connection` watches the file.
            let has_locks = log.is_some() && !self.is_untouched && uses_log(&connection)?;
            let store = match format {
                Format::Current => Store::new(connection)?.sharing(&self.exports),
                Format::Older => self.upgraded_copy(&connection)?,
            };
            let answer = question(&store);
            let is_kept = format == Format::Older || kept.may_be_the_file && has_locks;
            kept.store = is_kept.then_some((stamp, store));
            answer
        })
    }

    /// A copy in this release's format, on which changes can be tried. It goes when it is dropped.
    pub fn private_copy(&self) -> Result<Store> {
        self.with_connection(|connection, _| self.upgraded_copy(&connection))
    }

    /// Copies the database as it is to `target`, which must not exist.
    pub fn back_up(&self, target: &Path) -> Result<()> {
        backup::require_new_name(target)?;
        self.back_up_over(target)
    }

    /// The same, in place of an earlier copy. That stays until the new one is complete.
    pub fn back_up_over(&self, target: &Path) -> Result<()> {
        backup::require_no_log(target)?;
        self.with_connection(|connection, _| Backup::of(&connection, target))?.keep()
    }

    /// Copies this file, which is a backup, so that it can take the place of `database`.
    pub fn prepare_restore(&self, database: &Path) -> Result<Restore> {
        let name = beside(database, ".restore");
        let copy = self.with_connection(|connection, _| Backup::of(&connection, &name))?;
        Ok(Restore { copy, database: database.to_owned() })
    }

    /// Fails where [`Self::back_up`] would fail at once. It writes nothing.
    pub fn check_backup(&self, target: &Path) -> Result<()> {
        backup::require_new_name(target)?;
        backup::require_directory(target)?;
        self.check_readable()
    }

    /// Fails unless the file is a database that this release can read.
    pub fn check_readable(&self) -> Result<()> {
        self.with_connection(|_, _| Ok(()))
    }

    /// What this database has lost since `copy` was made. None if that is no database, or is damaged.
    /// With `last_rows`, the answer is quick, and counts only among the jobs that were stored last.
    pub fn losses_since(&self, copy: &Self, last_rows: Option<u32>) -> Result<Option<Losses>> {
        let compared = self.with_connection(|database, _| {
            copy.with_connection(|copy, _| Ok(losses::between(&copy, &database, last_rows)?))
        });
        match compared {
            Err(_) if copy.is_worthless() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Whether the file is surely no sound database.
    fn is_worthless(&self) -> bool {
        let verdict = self.with_connection(|connection, _| {
            Ok(connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?)
        });
        match verdict {
            Ok(verdict) => verdict != "ok",
            Err(error) => {
                error.is_corruption() || matches!(error, Error::Missing(_) | Error::Foreign(_))
            }
        }
    }

    /// Runs `work` on a connection, and again if a writer may have spoilt what it read.
    fn with_connection<T>(
        &self,
        mut work: impl FnMut(Connection, Format) -> Result<T>,
    ) -> Result<T> {
        check_header(&self.path)?;
        let mut open_and_work = |options| {
            let connection = connect_for_reading(&self.path, options)?;
            if options == WITHOUT_SHM {
                connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
                connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
            }
            let format = migrate::format(&connection, &self.path)?;
            work(connection, format)
        };
        loop {
            let before @ [_, log] = self.stamp();
            let outcome = match log {
                Some(_) if !self.is_untouched => return open_and_work(""),
                Some(_) if self.side_file("-shm").exists() => {
                    return open_and_work("?readonly_shm=1");
                }
                Some(_) => open_and_work(WITHOUT_SHM),
                // A copy, or a file that sqlite3 last closed: everything is in the main file. Locks
                // would need the side files, so it is read without.
                None => open_and_work("?immutable=1"),
            };
            if self.stamp() == before {
                return outcome;
            }
        }
    }

    fn side_file(&self, suffix: &str) -> PathBuf {
        beside(&fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone()), suffix)
    }

    fn stamp(&self) -> Stamp {
        ["", "-wal"].map(|suffix| {
            let file = fs::metadata(self.side_file(suffix)).ok()?;
            Some((file.len(), file.modified().ok()?))
        })
    }

    fn upgraded_copy(&self, source: &Connection) -> Result<Store> {
        let make = || {
            let mut copy = Connection::open("")?;
            // All pages in one step, which makes them one snapshot.
            rusqlite::backup::Backup::new(source, &mut copy)?.run_to_completion(
                i32::MAX,
                Duration::from_millis(100),
                None,
            )?;
            migrate::upgrade_unnamed(&mut copy)?;
            Ok(Store::new(copy)?.sharing(&self.exports))
        };
        make().map_err(|error| match error {
            Error::Sqlite(cause) if lacks_room(&cause) => {
                Error::NoPrivateCopy { path: self.path.clone(), cause }
            }
            other => other,
        })
    }
}

fn lacks_room(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    matches!(error.sqlite_error_code(), Some(DiskFull | CannotOpen | SystemIoFailure))
}
