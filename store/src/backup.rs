//! A consistent copy of the database, taken while it is in use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;

use crate::file::{beside, uri};
use crate::{Error, Result, Store};

impl Store {
    /// Refuses to replace a file.
    pub fn back_up(database: &Path, target: &Path) -> Result<()> {
        if target.symlink_metadata().is_ok() {
            return Err(Error::Request(format!("{} exists; give a new name", target.display())));
        }
        Self::read(database, |store| copy(&store.connection, target))
    }
}

/// `target` appears only once it is whole and on disk. Only its owner can read it.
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
