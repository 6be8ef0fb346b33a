//! The sampler runs as root, so it follows no path that a user controls.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use gpuacct_node_config::NodeConfig;
use gpuacct_record::doctor::Fixable;

const MAX_LINKS: usize = 16;

pub fn is_ours(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

/// Refuses a file or directory that anyone but root could have written.
pub fn check_owner(path: &Path, found: &Metadata) -> Result<()> {
    let open_to_others = found.mode() & 0o002 != 0 || found.mode() & 0o020 != 0 && found.gid() != 0;
    let path = path.display();
    ensure!(
        is_ours(found.uid()) && !open_to_others,
        Fixable::new(
            format!("{path} can be changed by users other than root"),
            format!("run `chown root {path}; chmod go-w {path}`")
        )
    );
    Ok(())
}

/// Refuses a path that leads through somebody else's symbolic link.
pub fn check_links(path: &Path) -> Result<()> {
    let mut pending = vec![path.to_owned()];
    for _ in 0..MAX_LINKS {
        let Some(path) = pending.pop() else { return Ok(()) };
        for place in path.ancestors() {
            let Some(link) = fs::symlink_metadata(place).ok().filter(Metadata::is_symlink) else {
                continue;
            };
            let problem = format!("{} is a symbolic link that root does not own", place.display());
            ensure!(is_ours(link.uid()), Fixable::new(problem, "remove it, or use another path"));
            pending.push(place.with_file_name(fs::read_link(place)?));
        }
    }
    bail!(Fixable::new(
        format!("{} leads through too many symbolic links", path.display()),
        "use a direct path"
    ))
}

/// Loads the config, unless others can write it. It names a library to load, so they could act as root.
pub fn load_config(
    path: Option<&Path>,
) -> Result<(NodeConfig, Vec<gpuacct_node_config::file::Error>)> {
    let path = gpuacct_node_config::file::locate_again(path);
    let path = path.as_deref();
    if let Some((path, found)) = path.and_then(|path| Some((path, fs::metadata(path).ok()?))) {
        check_links(path)?;
        check_owner(path, &found)?;
    }
    Ok(NodeConfig::load(path)?)
}
