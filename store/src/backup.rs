//! A consistent copy of the database, taken while it is in use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;

use crate::error::{Error, Result};
use crate::paths::{beside, uri};

/// Copies the database. `target` appears only once it is complete and on disk, and only its owner
/// can read it.
pub fn copy(connection: &Connection, target: &Path) -> Result<()> {
    let io_error = |cause: io::Error| Error::Io { path: target.to_owned(), cause };
    let partial = beside(target, &format!(".partial{}", std::process::id()));
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&partial)
        .map_err(io_error)?;
    let finish = || {
        file.sync_all()?;
        fs::rename(&partial, target)?;
        File::open(std::path::absolute(target)?.with_file_name(""))?.sync_all()
    };
    let copied = connection.execute("VACUUM INTO ?", [uri(&partial, "")]).map_err(Error::from);
    copied.and_then(|_| finish().map_err(io_error)).inspect_err(|_| drop(fs::remove_file(&partial)))
}
