//! Checks that Slurm's daemons have been restarted since their files were set up.

use std::fs;
use std::path::{Path, PathBuf};

use gpuacct_record::doctor::Diagnosis;

use super::programs;
use super::slurm::implies_alloc;

/// The directories in /proc of this host's processes with this name.
pub fn processes_named(name: &str) -> impl Iterator<Item = PathBuf> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    processes.filter(move |dir| {
        fs::read_to_string(dir.join("comm")).is_ok_and(|it| it.trim_end() == name)
    })
}

/// Whether slurmd runs here, or is meant to.
pub fn has_slurmd() -> bool {
    processes_named("slurmd").next().is_some()
        || Path::new("/etc/systemd/system/multi-user.target.wants/slurmd.service").exists()
}

/// Checks that the running daemons use Slurm's files, which the caller has found to be right. With
/// `is_local`, slurmctld is not asked.
pub fn check(diagnosis: &mut Diagnosis, is_local: bool) {
    let maps: Vec<_> =
        processes_named("slurmd").filter_map(|dir| fs::read(dir.join("maps")).ok()).collect();
    let has_plugin = |maps: &Vec<u8>| String::from_utf8_lossy(maps).contains("gpuacct");
    if !maps.is_empty() && !maps.iter().any(has_plugin) {
        let message = "the running slurmd has not loaded the plugin";
        let fix = "restart slurmd; if that does not help, its log says why";
        // During a rollout, a failing health check would drain every node not yet restarted.
        if is_local {
            diagnosis.warn("plugin", message, fix)
        } else {
            diagnosis.fail("plugin", message, fix)
        }
    }
    let config = (!is_local).then(|| programs::ask_scontrol(&["show", "config"])).flatten();
    let flags = config.as_deref().and_then(|config| {
        config.lines().find_map(|line| line.strip_prefix("PrologFlags")?.split('=').nth(1))
    });
    if flags.is_some_and(|flags| !implies_alloc(&flags.trim().to_ascii_lowercase(), None)) {
        diagnosis.fail(
            "prolog",
            "the running slurmctld has other PrologFlags",
            "restart slurmctld and slurmd",
        );
    }
}
