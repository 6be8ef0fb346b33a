//! What keeps a database without a collector private and whole: who may read its file, and which of
//! Slurm's nodes are missing from it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gpuacct_record::doctor::Fixable;
use gpuacct_slurm::conf::{self, Conf};
use gpuacct_slurm::private_data::PrivateData;
use gpuacct_slurm::{node_lines, sinfo};
use gpuacct_store::{Access, ReadOnlyFile};
use gpuacct_units::text;

/// Who may read the file that this process is about to write. Nothing ever opens a file up again.
pub fn access(file: &Path) -> Access {
    let exists = file.exists();
    if exists && !others_can_read(file) {
        return Access::Owner;
    }
    match PrivateData::of_this_host() {
        PrivateData::HidesNothing => Access::Everyone,
        // An outage of slurmdbd must not lock users out for good.
        PrivateData::Unknown if exists => Access::Everyone,
        PrivateData::Unknown | PrivateData::Hides(_) => Access::Owner,
    }
}

/// Whether its mode lets anyone but its owner read it.
pub fn others_can_read(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 != 0)
}

/// Says which of Slurm's GPU nodes have never written to the file. None if all have, or if that
/// cannot be told.
pub fn missing_nodes(file: &ReadOnlyFile) -> Option<Fixable> {
    let conf = Conf::read(&conf::conf_file(None)?).ok()?;
    let mut nodes = node_lines::gpu_nodes(&conf);
    // Nodes that register by themselves are not in the file.
    if conf.value("MaxNodeCount").is_some() {
        nodes.extend(sinfo::ask().unwrap_or_default().into_keys());
    }
    if nodes.is_empty() {
        return None;
    }
    let missing = file.read(|store| store.never_heard_from(&nodes)).ok()?;
    (!missing.is_empty()).then(|| {
        Fixable::new(
            format!(
                "{} has no records from {} of Slurm's {} ({}), so jobs there are missing or unmeasured",
                file.path().display(),
                missing.len(),
                text::count(nodes.len(), "GPU node"),
                text::some_of(&missing)
            ),
            "nodes can share a database only through a collector, so remove `database` from the config and run `gpuacct setup`",
        )
    })
}
