//! Puts a backup in the place of the database, and keeps what was there.
//!
//! The backup's bytes go into the database's own file, under a lock that SQLite respects. So a
//! program that opens the database meanwhile waits or fails, and never writes to a file that has been
//! moved away. The header comes last, so a restore that is killed leaves a file that is refused.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, OFlags};

use crate::backup::{self, Backup};
use crate::connect::beside;
use crate::error::{Error, Result};

const HEADER_BYTES: usize = 100;
/// Long enough for a report or a batch of records to finish.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// A whole copy of a backup, beside the database that it is to replace.
pub struct Restore {
    pub(crate) copy: Backup,
    pub(crate) database: PathBuf,
}

impl Restore {
    /// Replaces the database, which no other program may have open. What it held is kept in `kept`,
    /// which must not exist. Returns false if there was nothing to keep.
    pub fn apply(self, kept: &Path) -> Result<bool> {
        backup::require_new_name(kept)?;
        let io_error = |cause| Error::Io { path: self.database.clone(), cause };
        // Closing any other descriptor of this file would drop the lock.
        let file = open_or_create(&self.database).map_err(io_error)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
            if Instant::now() > deadline {
                return Err(Error::Request(format!(
                    "{} is in use, and was left untouched; stop the collector, or whatever else has it open",
                    self.database.display()
                )));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        let has_data = file.metadata().map_err(io_error)?.len() > 0;
        if has_data {
            self.keep(&file, kept).map_err(|cause| Error::Backup { path: kept.into(), cause })?;
        }
        self.overwrite(&file).map_err(io_error)?;
        Ok(has_data)
    }

    /// Copies the bytes, since the database may be too damaged for SQLite to read.
    fn keep(&self, file: &File, kept: &Path) -> io::Result<()> {
        let save = |mut source: &File, target: &Path| {
            let mut copy = tempfile::NamedTempFile::new_in(backup::directory_of(target)?)?;
            io::copy(&mut source, copy.as_file_mut())?;
            copy.as_file().sync_all()?;
            copy.persist(target).map(drop).map_err(io::Error::from)
        };
        save(file, kept)?;
        if let Some(log) = unless_missing(File::open(beside(&self.database, "-wal")))? {
            save(&log, &beside(kept, "-wal"))?;
        }
        File::open(backup::directory_of(kept)?)?.sync_all()
    }

    fn overwrite(&self, mut file: &File) -> io::Result<()> {
        let mut source = self.copy.file();
        let mut header = [0; HEADER_BYTES];
        file.write_all_at(&header, 0)?;
        file.sync_all()?;
        // SQLite would apply the old log to the new pages.
        for suffix in ["-wal", "-shm", "-journal"] {
            unless_missing(fs::remove_file(beside(&self.database, suffix)))?;
        }
        File::open(backup::directory_of(&self.database)?)?.sync_all()?;
        source.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
        file.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
        io::copy(&mut source, &mut file)?;
        file.set_len(source.metadata()?.len())?;
        file.sync_all()?;
        source.read_exact_at(&mut header, 0)?;
        file.write_all_at(&header, 0)?;
        file.sync_all()
    }
}

/// A new file is private, and belongs to the owner of its directory. A link is refused, because the
/// collector's user could have made it.
fn open_or_create(path: &Path) -> io::Result<File> {
    let is_new = !path.exists();
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    let file = options.custom_flags(OFlags::NOFOLLOW.bits() as i32).open(path)?;
    let directory = backup::directory_of(path)?.metadata()?;
    if is_new && rustix::process::geteuid().is_root() {
        std::os::unix::fs::fchown(&file, Some(directory.uid()), Some(directory.gid()))?;
    }
    Ok(file)
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
