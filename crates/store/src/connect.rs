//! Connects to a database file, and names the files beside it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::error::Result;

pub const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// A `file:` URI. Every byte is escaped, so that no character of the name reads as an option.
pub fn uri(path: &Path, options: &str) -> String {
    let escaped: String = path.as_os_str().as_bytes().iter().map(|b| format!("%{b:02x}")).collect();
    format!("file:{escaped}{options}")
}

/// `path` with `suffix` added to its name.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// A connection that cannot write. `options` are those of SQLite's URIs.
pub fn connect_for_reading(path: &Path, options: &str) -> Result<Connection> {
    let connection = Connection::open_with_flags(uri(path, options), flags(false))?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

/// Puts the file in WAL mode, if it is not. When two writers try at once, SQLite fails one of them
/// without waiting, so this does the waiting.
pub fn switch_to_wal(connection: &Connection) -> Result<()> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    let is_busy =
        |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    loop {
        match connection.execute_batch("PRAGMA journal_mode = WAL") {
            Err(error) if is_busy(&error) && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Whether it reads the file together with its log, and so can share it with writers.
pub fn uses_log(connection: &Connection) -> rusqlite::Result<bool> {
    connection.pragma_query_value(
        None,
        "journal_mode",
        |row| Ok(row.get_ref(0)?.as_str()? == "wal"),
    )
}

pub fn flags(write: bool) -> OpenFlags {
    let mode =
        if write { OpenFlags::SQLITE_OPEN_READ_WRITE } else { OpenFlags::SQLITE_OPEN_READ_ONLY };
    mode | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX
}
