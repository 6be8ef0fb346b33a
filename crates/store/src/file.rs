//! Creates and opens the file, and refuses one that is not ours or not safe to write.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::connect::{BUSY_TIMEOUT, beside, connect_for_reading, flags, switch_to_wal, uri};
use crate::error::{Error, Result};
use crate::migrate;
use crate::store::Store;

const NETWORK_FILE_SYSTEMS: [(u32, &str); 12] = [
    (0x0000_6969, "NFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x00c3_6400, "CephFS"),
    (0xff53_4d42, "CIFS"),
    (0xfe53_4d42, "SMB"),
    (0x5346_414f, "AFS"),
    (0xaad7_aaea, "PanFS"),
    (0x1803_1977, "WekaFS"),
    (0x0102_1997, "9P"),
    (0x6573_5546, "a FUSE file system"),
];

/// Who may read the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Everyone, if this writer creates the file. An existing file keeps its mode.
    Everyone,
    /// Only its owner. An existing file is closed to others, with its log and the copies beside it.
    Owner,
}

impl Store {
    /// Opens the database for writing. It creates or upgrades the database as needed.
    pub fn open_for_writing(path: &Path, access: Access) -> Result<Self> {
        let io_error = |cause| Error::Io { path: path.to_owned(), cause };
        refuse_network_file_system(path)?;
        create_if_missing(path, access).map_err(io_error)?;
        check_header(path)?;
        // Asked outright, since SQLite would quietly fall back to reading.
        File::options().write(true).open(path).map_err(io_error)?;

        if access == Access::Owner {
            make_private(path).map_err(io_error)?;
        }

        let mut connection = Connection::open_with_flags(uri(path, ""), flags(true))?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // Leaves the -wal and -shm files in place: readers need them and may not create them.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // FULL, because nodes delete their copy once a commit returns.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;")?;
        migrate::upgrade(&mut connection, path)?;
        switch_to_wal(&connection)?;
        connection.execute_batch(
            "PRAGMA journal_size_limit = 67108864;
             PRAGMA cache_size = -65536; SELECT count(*) FROM sqlite_schema;",
        )?;
        Self::new(connection)
    }

    /// Whether a writer would accept the file system that `path` is on.
    pub fn check_place(path: &Path) -> Result<()> {
        refuse_network_file_system(path)
    }

    /// A further connection, for reading only, in a process that has the file open already.
    pub fn reader(&self) -> Result<Self> {
        let path = Path::new(self.connection.path().unwrap_or_default());
        Ok(Self::new(connect_for_reading(path, "")?)?.sharing(&self.exports))
    }

    pub fn in_memory() -> Result<Self> {
        let mut connection = Connection::open_in_memory()?;
        migrate::upgrade_unnamed(&mut connection)?;
        Self::new(connection)
    }

    /// Closes the database. It moves what it can from the log into the main file, without
    /// waiting for readers.
    pub fn close(self) -> Result<()> {
        self.connection.busy_timeout(Duration::ZERO)?;
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }
}

fn refuse_network_file_system(path: &Path) -> Result<()> {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let nearest = absolute.ancestors().find_map(|place| rustix::fs::statfs(place).ok());
    match nearest.and_then(|found| network_kind(found.f_type as u32)) {
        Some(kind) => Err(Error::NetworkFileSystem { path: path.to_owned(), kind }),
        None => Ok(()),
    }
}

fn network_kind(magic: u32) -> Option<&'static str> {
    NETWORK_FILE_SYSTEMS.iter().find(|(known, _)| *known == magic).map(|(_, kind)| *kind)
}

/// Creates the file and its directories, with modes that do not depend on the umask.
/// SQLite gives its side files the main file's mode.
fn create_if_missing(path: &Path, access: Access) -> io::Result<()> {
    let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.exists();
    let missing: Vec<&Path> = path.ancestors().skip(1).take_while(is_missing).collect();
    for dir in missing.into_iter().rev() {
        fs::create_dir_all(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
    }
    let mode = if access == Access::Everyone { 0o644 } else { 0o600 };
    match File::options().write(true).create_new(true).mode(mode).open(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(mode)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

fn make_private(path: &Path) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let suffixes = ["", "-wal", "-shm", "-journal"].map(String::from).into_iter();
    for file in suffixes.chain(migrate::backup_suffixes()).map(|suffix| beside(&path, &suffix)) {
        // A link is not followed, since whoever can write the directory may have put it there.
        if file
            .symlink_metadata()
            .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o077 != 0)
        {
            fs::set_permissions(file, Permissions::from_mode(0o600))?;
        }
    }
    Ok(())
}

/// Checks that the file is ours before SQLite sees it, since merely opening another program's database
/// can change it. Closing a file drops a process's locks on it, so no connection may be open yet.
pub fn check_header(path: &Path) -> Result<()> {
    let mut header = Vec::new();
    let read = fs::metadata(path).and_then(|found| match found.is_file() {
        true => File::open(path)?.take(100).read_to_end(&mut header),
        false => Err(io::Error::other("it is not a file")),
    });
    let word = |at: usize| header.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
    match read {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Error::Missing(path.into())),
        Err(cause) => Err(Error::Io { path: path.to_owned(), cause }),
        Ok(0) => Ok(()),
        Ok(_) if header.starts_with(b"SQLite format 3\0") && word(68) == Some(migrate::APP_ID) => {
            migrate::refuse_newer(word(60).unwrap_or(0), path)
        }
        Ok(_) => Err(Error::Foreign(path.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_file_systems_are_told_from_local_ones() {
        let nfs = 0x6969;
        let ext4 = 0xef53;
        let xfs = 0x5846_5342;
        assert_eq!([nfs, ext4, xfs].map(network_kind), [Some("NFS"), None, None]);
    }
}
