//! A consistent copy of the database, taken while it is in use.
//!
//! A copy is written as `TARGET.partialPID`, and gets its real name once it is complete and on
//! disk. If a kill leaves the partial file behind, the next copy to that target removes it.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use tempfile::NamedTempFile;

use crate::connect::{beside, uri};
use crate::error::{Error, Result};

/// Where SQLite's header has the journal mode, and the bytes that mean WAL.
const JOURNAL_MODE_OFFSET: u64 = 18;
const WAL_MODE: [u8; 2] = [2, 2];

/// A copy that does not have its name yet. Only its owner can read it, and dropping it removes it.
pub struct Backup {
    file: NamedTempFile,
    target: PathBuf,
}

impl Backup {
    /// Copies the database, in whatever format it is.
    pub fn of(connection: &Connection, target: &Path) -> Result<Self> {
        let io_error = |cause| Error::Backup { path: target.to_owned(), cause };
        let file = create_partial(target).map_err(io_error)?;
        connection.execute("VACUUM INTO ?", [uri(file.path(), "")])?;
        // VACUUM leaves WAL mode, so any reader of a restored copy would block its writers. The
        // pragma needs shared memory, which the network file system of a backup may lack.
        file.as_file().write_all_at(&WAL_MODE, JOURNAL_MODE_OFFSET).map_err(io_error)?;
        Ok(Self { file, target: target.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Gives the copy its name, in place of any file that has it.
    pub fn keep(self) -> Result<()> {
        let Self { file, target } = self;
        let keep = || {
            file.as_file().sync_all()?;
            file.persist(&target)?;
            File::open(directory_of(&target)?)?.sync_all()
        };
        keep().map_err(|cause| Error::Backup { path: target.clone(), cause })
    }
}

/// Fails if `target` exists.
pub fn require_new_name(target: &Path) -> Result<()> {
    require_missing(&[target.to_owned()]).and_then(|()| require_no_log(target))
}

/// Fails if there is a log of an earlier database of that name. SQLite would apply that log to the
/// copy, and so destroy it.
pub fn require_no_log(target: &Path) -> Result<()> {
    require_missing(&["-wal", "-journal"].map(|suffix| beside(target, suffix)))
}

fn require_missing(files: &[PathBuf]) -> Result<()> {
    match files.iter().find(|file| file.symlink_metadata().is_ok()) {
        Some(file) => Err(Error::Request(format!(
            "{} exists; move it away, or give a new name",
            file.display()
        ))),
        None => Ok(()),
    }
}

/// Fails if the directory of `target` does not exist.
pub fn require_directory(target: &Path) -> Result<()> {
    let listing = directory_of(target).and_then(std::fs::read_dir);
    listing.map(drop).map_err(|cause| Error::Backup { path: target.to_owned(), cause })
}

pub fn directory_of(file: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(file)?.with_file_name(""))
}

/// Removes what earlier copies to `target` have left, and creates this one's file.
fn create_partial(target: &Path) -> io::Result<NamedTempFile> {
    let directory = directory_of(target)?;
    let mut name = target.file_name().ok_or(io::ErrorKind::IsADirectory)?.to_owned();
    name.push(".partial");
    for entry in fs::read_dir(&directory)?.flatten() {
        if entry.file_name().as_bytes().strip_prefix(name.as_bytes()).is_some_and(is_pid_suffix) {
            let _ = fs::remove_file(entry.path());
        }
    }
    name.push(std::process::id().to_string());
    tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(directory)
}

/// Whether it ends the name of a partial file, or of that file's journal.
fn is_pid_suffix(suffix: &[u8]) -> bool {
    let pid = suffix.strip_suffix(b"-journal").unwrap_or(suffix);
    !pid.is_empty() && pid.iter().all(u8::is_ascii_digit)
}
