//! The users who want no digest.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use gpuacct_config::Notify;

/// The names in the config, and those of the owners of the files in its directory.
pub fn users(config: &Notify) -> Result<HashSet<String>> {
    let mut names = HashSet::from_iter(config.no_digest.iter().cloned());
    if let Some(dir) = &config.no_digest_dir {
        let uids = owners(dir).with_context(|| {
            format!(
                "no digest is sent until {} can be read (`no_digest_dir` under [notify])",
                dir.display()
            )
        })?;
        let found = uids.into_iter().filter_map(uzers::get_user_by_uid);
        names.extend(found.map(|user| user.name().to_string_lossy().into_owned()));
    }
    Ok(names)
}

/// The owner counts and not the file's name, so that nobody can opt another user out. Links are not
/// followed.
fn owners(dir: &Path) -> io::Result<HashSet<u32>> {
    let mut uids = HashSet::new();
    for entry in dir.read_dir()? {
        match entry?.metadata() {
            Ok(file) => uids.extend([file.uid()]),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(uids)
}
