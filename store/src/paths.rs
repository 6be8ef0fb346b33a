//! File names for SQLite.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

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
