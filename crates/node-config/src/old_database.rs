//! A database that a host wrote for itself, before it had a collector.
//!
//! Once the collector has all of it, the file becomes private and gets a receipt, `FILE.sent`. It
//! stays where an earlier release would look for it. If that release writes to it again, the receipt
//! no longer fits.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::Sampler;
use crate::destination::DEFAULT_DATABASE;

/// The old databases that a host with a collector has yet to send. `database` is the config's.
pub fn unsent(database: Option<&Path>, sampler: &Sampler) -> Vec<PathBuf> {
    // A collector makes its file private, so one that others can read is not the collector's.
    let named = database.filter(|file| file.metadata().is_ok_and(|it| it.mode() & 0o044 != 0));
    let default = Path::new(DEFAULT_DATABASE);
    // With both elsewhere, this is a second installation, such as a test's.
    let is_apart = database.is_some() && sampler.state_dir("node").parent() != default.parent();
    let default = Some(default).filter(|_| database != Some(default) && !is_apart);
    let files = named.into_iter().chain(default);
    files.filter(|file| file.is_file() && !is_sent(file)).map(Path::to_owned).collect()
}

pub fn is_sent(file: &Path) -> bool {
    fs::read_to_string(beside(file, ".sent")).is_ok_and(|stored| stored == receipt(file))
}

/// The size and time of the file and of its log. A write changes one of them.
pub fn receipt(file: &Path) -> String {
    let stamp = |it: fs::Metadata| format!("{} {}.{}\n", it.len(), it.mtime(), it.mtime_nsec());
    parts(file).iter().take(2).filter_map(|part| part.metadata().ok()).map(stamp).collect()
}

/// Notes that the collector has the file as it was when `receipt` was taken.
pub fn mark_sent(file: &Path, receipt: &str) -> io::Result<()> {
    for part in parts(file).iter().filter(|part| part.exists()) {
        fs::set_permissions(part, Permissions::from_mode(0o600))?;
    }
    fs::write(beside(file, ".sent"), receipt)?;
    fs::set_permissions(beside(file, ".sent"), Permissions::from_mode(0o644))
}

/// The main file, its log and the log's index, with links followed.
pub fn parts(file: &Path) -> [PathBuf; 3] {
    let real = file.canonicalize().unwrap_or_else(|_| file.into());
    ["", "-wal", "-shm"].map(|suffix| beside(&real, suffix))
}

fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
