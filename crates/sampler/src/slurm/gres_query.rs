//! Runs `slurmd -G` without letting it touch the slurmd that is running.
//!
//! `slurmd -G` goes through most of a real start before it prints. Left to itself it replaces the
//! socket of auth/slurm, rewrites the spool's hwloc file and the cached config, opens the log, and
//! under cgroup v2 makes or joins slurmstepd's scope and resets its limits. So it gets a config
//! directory of its own, in which the spool is private and cgroups are off.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use gpuacct_slurm::command::succeeded;
use gpuacct_slurm::gres::{self, Table};
use gpuacct_slurm::slurmd_options::SlurmdOptions;
use gpuacct_slurm::{conf, node_size};

use super::installation::Slurm;
use super::slurmd::Slurmd;

/// With `AutoDetect=nvml` it starts the driver, which can take half a minute.
const TIMEOUT_S: u64 = 60;
const NVIDIA_MAJOR: u32 = 195;

/// Neither does anything when it is loaded. Older releases lack the first, and newer builds can
/// lack the second.
const INERT_CGROUP_PLUGINS: [&str; 2] = ["disabled", "cgroup/v1"];

/// The node's GRES list. The private directory is made under `scratch`, and removed again.
pub fn table(slurm: &Slurm, node: &str, scratch: &Path) -> Result<Table> {
    let conf = slurm.conf_file().context("no slurm.conf was found; set SLURM_CONF")?;
    let dir = tempfile::Builder::new().prefix("slurmd-G").tempdir_in(scratch)?;
    mirror(&conf, dir.path()).context("cannot make a private config for slurmd -G")?;
    let private = slurm.with_conf(dir.path().join("slurm.conf"));
    let running = Slurmd::of(node).map(|slurmd| slurmd.options).unwrap_or_default();

    let run = |cgroup_plugin| {
        fs::write(dir.path().join("cgroup.conf"), format!("CgroupPlugin={cgroup_plugin}\n"))?;
        // With this variable, auth/slurm leaves its socket alone.
        let environment = [("SLURM_CONFIG_FETCH", "1")];
        anyhow::Ok(private.run("slurmd", &arguments(node, &running), &environment, TIMEOUT_S)?)
    };
    let mut output = run(INERT_CGROUP_PLUGINS[0])?;
    if !output.status.success() && output.stderr.to_ascii_lowercase().contains("cgroup") {
        output = run(INERT_CGROUP_PLUGINS[1])?;
    }
    let output = succeeded("slurmd", output)?;
    let table = Table::parse(&(output.stderr + &output.stdout), minor_of);
    let size = |words: Vec<_>| {
        node_size::of(&words, node, running.hardware.as_deref(), table.gpus.len() as u32)
    };
    Ok(Table { node_size: conf::words(&conf).map(size), ..table })
}

/// Without `-D`, 24.11.0 to 24.11.2 go into the background and print nothing. The running slurmd's
/// `-F` is never passed on, since that registers with slurmctld.
fn arguments<'a>(node: &'a str, running: &'a SlurmdOptions) -> Vec<&'a str> {
    let mut words = vec!["-G", "-D", "-L", "/dev/null", "-N", node];
    if running.is_dynamic {
        words.push("-Z");
        words.extend(running.hardware.iter().flat_map(|hardware| ["--conf", hardware]));
    }
    words
}

/// Fills `dir` with links to the files beside `conf`, and a slurm.conf that moves the spool.
fn mirror(conf: &Path, dir: &Path) -> std::io::Result<()> {
    let conf = std::path::absolute(conf)?;
    for entry in fs::read_dir(conf.with_file_name(""))? {
        let entry = entry?;
        if entry.file_name() != "slurm.conf" && entry.file_name() != "cgroup.conf" {
            symlink(entry.path(), dir.join(entry.file_name()))?;
        }
    }
    let spool = dir.join("gpuacct-spool");
    fs::create_dir(&spool)?;
    // Of two settings of one key, the later counts.
    let own = format!("\n\nSlurmdSpoolDir=\"{}\"\n", spool.display());
    fs::write(dir.join("slurm.conf"), [fs::read(conf)?, own.into_bytes()].concat())
}

/// The minor number of a GPU's device file, which can be a link or have any name.
fn minor_of(path: &str) -> Option<u32> {
    let device = std::fs::metadata(path).ok().filter(|found| found.file_type().is_char_device());
    match device.map(|found| found.rdev()) {
        Some(rdev) if rustix::fs::major(rdev) == NVIDIA_MAJOR => Some(rustix::fs::minor(rdev)),
        _ => gres::number_after(path, "nvidia"),
    }
}
