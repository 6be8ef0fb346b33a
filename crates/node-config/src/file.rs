//! Finds the config file, and reads its text.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub const DEFAULT_PATH: &str = "/etc/gpuacct/gpuacct.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Each bracket or dot can begin a table, for which the parser takes 1.4 KB.
const MAX_TABLE_MARKS: usize = 100_000;

/// Never quotes the file, which root may be reading on a user's behalf.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
}

/// `--config`, else `$GPUACCT_CONFIG`, else the default if that file exists.
pub fn locate(flag: Option<&Path>) -> Option<PathBuf> {
    let variable = || std::env::var_os("GPUACCT_CONFIG").filter(|path| !path.is_empty());
    // An unreadable default must be reported, not replaced by built-in values.
    let default = || Some(PathBuf::from(DEFAULT_PATH)).filter(|p| p.try_exists().unwrap_or(true));
    flag.map(Path::to_owned).or_else(|| variable().map(PathBuf::from)).or_else(default)
}

/// The file that a daemon reads now, if [`locate`] gave it `at_start`. The default one can come and go.
pub fn locate_again(at_start: Option<&Path>) -> Option<PathBuf> {
    locate(at_start.filter(|path| *path != Path::new(DEFAULT_PATH)))
}

/// Where the file's relative paths start. Hooks, daemons and users all run in different directories.
pub fn directory_of(file: &Path) -> PathBuf {
    std::path::absolute(file).unwrap_or_else(|_| file.to_owned()).with_file_name("")
}

/// The text of a config file.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let text = gpuacct_units::decode::text(&read(path, MAX_FILE_BYTES)?);
    if text.matches(['[', '{', '.']).count() > MAX_TABLE_MARKS {
        let cause = format!("it has more than the limit of {MAX_TABLE_MARKS} brackets and dots");
        return Err(Error::Read { path: path.into(), cause: io::Error::other(cause) });
    }
    Ok(text)
}

/// The bytes of a file, if there are at most `limit_bytes`.
pub fn read(path: &Path, limit_bytes: u64) -> Result<Vec<u8>, Error> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(limit_bytes + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit_bytes {
            return Err(io::Error::other(format!(
                "it is larger than the limit of {} MiB",
                limit_bytes >> 20
            )));
        }
        Ok(bytes)
    };
    read().map_err(|cause| Error::Read { path: path.to_owned(), cause })
}
