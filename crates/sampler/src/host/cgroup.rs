//! A job's CPU time and peak host memory, from cgroup v1 or v2.
//!
//! Slurm's paths differ by release and build, so they are learned from the job's own processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuacct_record::HostUsage;
use serde::{Deserialize, Serialize};

use super::{Process, kernel_text};

pub const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// A task that has only just been started may not be in its cgroups yet.
const MAX_LOOKS_AT_STEP: usize = 3;

/// A line of `/proc/PID/cgroup`. `controllers` is empty for v2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    controllers: String,
    path: String,
}

pub fn parse_membership(text: &str) -> Vec<Membership> {
    let line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        Some(Membership { controllers: controllers.into(), path: path.into() })
    };
    text.lines().filter_map(line).collect()
}

impl Membership {
    /// The job's path and the step's name. The first match counts: below a step, or in a tree of
    /// their own, users may be able to name cgroups.
    pub fn job_and_step(&self) -> Option<(&str, Option<&str>)> {
        let (job, step) = match self.path.find("/step_") {
            Some(at) => (&self.path[..at], self.path[at + 1..].split('/').next()),
            None if self.path.rsplit('/').next()?.starts_with("job_") => (&*self.path, None),
            None => return None,
        };
        let is_slurms =
            job.contains("slurm") && !job.starts_with("/user.slice") && !job.contains("..");
        is_slurms.then_some((job, step))
    }
}

fn under(root: &Path, controller: &str, path: &str) -> PathBuf {
    root.join(controller).join(path.trim_start_matches('/'))
}

pub fn is_frozen(root: &Path, memberships: &[Membership]) -> bool {
    let read = |controller, path, file| {
        kernel_text(&under(root, controller, path).join(file)).unwrap_or_default()
    };
    memberships.iter().any(|Membership { controllers, path }| match controllers.as_str() {
        "" => read("", path, "cgroup.events").contains("frozen 1"),
        "freezer" => read("freezer", path, "freezer.state").starts_with("FROZEN"),
        _ => false,
    })
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostMeter {
    /// The job's path, which in v1 is the same under every controller.
    path: Option<String>,
    /// Without an extern step, Slurm removes the cgroup between steps and makes it again.
    inode: u64,
    earlier_cpu_ms: u64,
    usage: HostUsage,
    /// A step for each time that its task's cgroups were looked at.
    #[serde(skip)]
    looks: Vec<Process>,
}

impl HostMeter {
    /// Learns the job's path from its steps. Where Slurm uses no cgroups, it soon stops looking.
    pub fn find_among(&mut self, steps: &[Process]) {
        self.looks.retain(|step| steps.contains(step));
        for &step in steps {
            let looks = self.looks.iter().filter(|&&seen| seen == step).count();
            if self.path.is_none() && looks < MAX_LOOKS_AT_STEP {
                self.looks.extend(step.has_task().then_some(step));
                self.place(&step.step_cgroups());
            }
        }
    }

    fn place(&mut self, memberships: &[Membership]) {
        let found = memberships.iter().find_map(Membership::job_and_step);
        self.path = self.path.take().or(found.map(|(job, _)| job.to_owned()));
    }

    /// Keeps the last values once the cgroup has gone.
    pub fn read(&mut self, root: &Path) -> HostUsage {
        let Some(path) = &self.path else { return self.usage };
        let text = |controller, file| kernel_text(&under(root, controller, path).join(file));
        let number = |controller, file| text(controller, file)?.trim().parse::<u64>().ok();

        let v2_cpu_us = text("", "cpu.stat").and_then(|stat| {
            stat.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse::<u64>().ok())
        });
        let cpu = (v2_cpu_us.map(|us| ("", us / 1000)))
            .or_else(|| Some(("cpuacct", number("cpuacct", "cpuacct.usage")? / 1_000_000)));
        if let Some((controller, cpu_ms)) = cpu
            && let Ok(directory) = fs::metadata(under(root, controller, path))
        {
            let known_ms = self.usage.cpu_ms.unwrap_or(0);
            if directory.ino() != self.inode || self.earlier_cpu_ms + cpu_ms < known_ms {
                (self.inode, self.earlier_cpu_ms) = (directory.ino(), known_ms);
            }
            self.usage.cpu_ms = Some(self.earlier_cpu_ms + cpu_ms);
        }

        // Kernels before 5.19 keep no peak in v2, so there it is sampled.
        let peak_bytes = (number("", "memory.peak").or_else(|| number("", "memory.current")))
            .or_else(|| number("memory", "memory.max_usage_in_bytes"));
        self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(peak_bytes);
        self.usage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, file: &str, text: &str) {
        let path = root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn placed(membership: &str) -> HostMeter {
        let mut meter = HostMeter::default();
        meter.place(&parse_membership(membership));
        meter
    }

    #[test]
    fn v1_is_found_under_a_multiple_slurmd_path() {
        let root = tempfile::tempdir().unwrap();
        let job = "slurm_n1/uid_5/job_9";
        write(root.path(), &format!("cpuacct/{job}/cpuacct.usage"), "2500000000\n");
        write(root.path(), &format!("memory/{job}/memory.max_usage_in_bytes"), "4096\n");
        let usage = placed(&format!("3:cpu,cpuacct:/\n2:freezer:/{job}\n0::/")).read(root.path());
        assert_eq!(usage, HostUsage { cpu_ms: Some(2500), peak_memory_bytes: Some(4096) });
    }

    #[test]
    fn v2_is_found_without_a_job_id_in_its_name_and_survives_being_made_again() {
        let root = tempfile::tempdir().unwrap();
        let job = "system.slice/slurmstepd.scope/sEKNKTV3WPV500";
        let mut meter = placed(&format!("0::/{job}/step_0/user/task_0"));
        write(root.path(), &format!("{job}/cpu.stat"), "usage_usec 3000000\nuser_usec 1\n");
        write(root.path(), &format!("{job}/memory.peak"), "900\n");
        meter.read(root.path());

        fs::remove_dir_all(root.path().join(job)).unwrap();
        assert_eq!(meter.read(root.path()).cpu_ms, Some(3000));
        write(root.path(), &format!("{job}/cpu.stat"), "usage_usec 1000000\n");
        write(root.path(), &format!("{job}/memory.current"), "100\n");
        let usage = meter.read(root.path());
        assert_eq!(usage, HostUsage { cpu_ms: Some(4000), peak_memory_bytes: Some(900) });
    }

    #[test]
    fn without_a_job_cgroup_both_are_unknown() {
        for membership in ["0::/system.slice/slurmd.service", "0::/user.slice/slurm/job_1/step_0"] {
            assert_eq!(placed(membership).read(Path::new("/sys/fs/cgroup")), HostUsage::default());
        }
    }
}
