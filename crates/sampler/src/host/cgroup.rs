//! A job's CPU time, host memory and waits for I/O, from cgroup v1 or v2.
//!
//! Slurm's paths differ by release and build, so they are learned from the job's own processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuacct_record::HostUsage;
use gpuacct_units::millis::BootMs;
use serde::{Deserialize, Serialize};

use super::input::{Counters, InputMeter};
use super::{Process, kernel_text, keyed_number};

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
    /// The page cache and kernel memory at the last reading. It stays unknown for a job that an older
    /// sampler began to measure, since that job may have had its peak already.
    #[serde(default)]
    cache_bytes: Option<u64>,
    #[serde(default)]
    pub(super) input: InputMeter,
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
    pub fn read(&mut self, root: &Path, now_ms: BootMs, is_starved: bool) -> HostUsage {
        if let Some(path) = &self.path.clone() {
            let cgroup = Cgroup { root, path };
            let counters = Counters {
                cpu_ms: self.read_cpu(cgroup),
                io_stall_ms: is_starved.then(|| cgroup.io_stall_ms()).flatten(),
            };
            self.input.count(now_ms, counters, is_starved);
            self.read_memory(cgroup);
        }
        self.usage.input = self.input.usage();
        self.usage
    }

    fn read_cpu(&mut self, cgroup: Cgroup) -> Option<u64> {
        let v2_us = cgroup.text("", "cpu.stat").and_then(|stat| keyed_number(&stat, "usage_usec"));
        let (controller, cpu_ms) = (v2_us.map(|us| ("", us / 1000))).or_else(|| {
            Some(("cpuacct", cgroup.number("cpuacct", "cpuacct.usage")? / 1_000_000))
        })?;
        let inode = fs::metadata(under(cgroup.root, controller, cgroup.path)).ok()?.ino();
        let known_ms = self.usage.cpu_ms.unwrap_or(0);
        if inode != self.inode || self.earlier_cpu_ms + cpu_ms < known_ms {
            (self.inode, self.earlier_cpu_ms) = (inode, known_ms);
        }
        self.usage.cpu_ms = Some(self.earlier_cpu_ms + cpu_ms);
        self.usage.cpu_ms
    }

    fn read_memory(&mut self, cgroup: Cgroup) {
        let Some(now) = cgroup.memory(&V2).or_else(|| cgroup.memory(&V1)) else { return };
        let usage = &mut self.usage;
        if usage.peak_memory_bytes.is_none() {
            self.cache_bytes = Some(0);
        }
        if let Some((own_bytes, last_cache_bytes)) = now.own_bytes.zip(self.cache_bytes) {
            let cache_bytes = now.all_bytes.unwrap_or(now.peak_bytes).saturating_sub(own_bytes);
            // The kernel keeps a peak only with the cache. What the cache does not explain of a new
            // one is a spike between two readings.
            let is_new = Some(now.peak_bytes) > usage.peak_memory_bytes;
            let spike =
                is_new.then(|| now.peak_bytes.saturating_sub(cache_bytes.max(last_cache_bytes)));
            usage.peak_without_cache_bytes =
                usage.peak_without_cache_bytes.max(spike).max(Some(own_bytes));
            self.cache_bytes = Some(cache_bytes);
        }
        usage.peak_memory_bytes = usage.peak_memory_bytes.max(Some(now.peak_bytes));
    }
}

/// The names that a version of cgroups has for a job's memory.
struct MemoryNames {
    controller: &'static str,
    peak: &'static str,
    current: &'static str,
    /// These two are keys of `memory.stat`.
    anonymous: &'static str,
    shared: &'static str,
}

const V1: MemoryNames = MemoryNames {
    controller: "memory",
    peak: "memory.max_usage_in_bytes",
    current: "memory.usage_in_bytes",
    anonymous: "total_rss",
    shared: "total_shmem",
};
const V2: MemoryNames = MemoryNames {
    controller: "",
    peak: "memory.peak",
    current: "memory.current",
    anonymous: "anon",
    shared: "shmem",
};

struct Memory {
    peak_bytes: u64,
    all_bytes: Option<u64>,
    /// Anonymous and shared memory. Data loaders keep their batches in the latter.
    own_bytes: Option<u64>,
}

/// A job's cgroup, under every controller.
#[derive(Clone, Copy)]
struct Cgroup<'a> {
    root: &'a Path,
    path: &'a str,
}

impl Cgroup<'_> {
    fn text(self, controller: &str, file: &str) -> Option<String> {
        kernel_text(&under(self.root, controller, self.path).join(file))
    }

    fn number(self, controller: &str, file: &str) -> Option<u64> {
        self.text(controller, file)?.trim().parse().ok()
    }

    fn memory(self, names: &MemoryNames) -> Option<Memory> {
        let all_bytes = self.number(names.controller, names.current);
        // Kernels before 5.19 keep no peak in v2, so there it is sampled.
        let peak_bytes = self.number(names.controller, names.peak).or(all_bytes)?;
        let own_bytes = self.text(names.controller, "memory.stat").and_then(|stat| {
            keyed_number(&stat, names.anonymous)?.checked_add(keyed_number(&stat, names.shared)?)
        });
        Some(Memory { peak_bytes, all_bytes, own_bytes })
    }

    fn io_stall_ms(self) -> Option<u64> {
        let pressure = self.text("", "io.pressure")?;
        let some = pressure.lines().find(|line| line.starts_with("some "))?;
        Some(some.rsplit_once("total=")?.1.parse::<u64>().ok()? / 1000)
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
        let usage = placed(&format!("3:cpu,cpuacct:/\n2:freezer:/{job}\n0::/")).read(
            root.path(),
            BootMs(0),
            true,
        );
        assert_eq!((usage.cpu_ms, usage.peak_memory_bytes), (Some(2500), Some(4096)));
        assert_eq!(usage.peak_without_cache_bytes, None);
    }

    #[test]
    fn v2_is_found_without_a_job_id_in_its_name_and_survives_being_made_again() {
        let root = tempfile::tempdir().unwrap();
        let job = "system.slice/slurmstepd.scope/sEKNKTV3WPV500";
        let mut meter = placed(&format!("0::/{job}/step_0/user/task_0"));
        write(root.path(), &format!("{job}/cpu.stat"), "usage_usec 3000000\nuser_usec 1\n");
        write(root.path(), &format!("{job}/memory.peak"), "900\n");
        meter.read(root.path(), BootMs(0), true);

        fs::remove_dir_all(root.path().join(job)).unwrap();
        assert_eq!(meter.read(root.path(), BootMs(0), true).cpu_ms, Some(3000));
        write(root.path(), &format!("{job}/cpu.stat"), "usage_usec 1000000\n");
        write(root.path(), &format!("{job}/memory.current"), "100\n");
        let usage = meter.read(root.path(), BootMs(0), true);
        assert_eq!((usage.cpu_ms, usage.peak_memory_bytes), (Some(4000), Some(900)));
    }

    /// The peaks with and without the cache, after readings of the kernel's peak, the anonymous
    /// memory and the cache. There are always 5 bytes of shared memory too.
    fn peaks(names: &MemoryNames, mut meter: HostMeter, readings: &[[u64; 3]]) -> [Option<u64>; 2] {
        let root = tempfile::tempdir().unwrap();
        let MemoryNames { controller, anonymous, shared, .. } = names;
        meter.place(&parse_membership("0::/slurm/job_9"));
        for [peak, own, cache] in readings {
            let stat = format!("rss 0\n{anonymous}_thp 1\n{anonymous} {own}\n{shared} 5\n");
            let current = (own + 5 + cache).to_string();
            for (file, text) in
                [(names.peak, peak.to_string()), (names.current, current), ("memory.stat", stat)]
            {
                write(&root.path().join(controller), &format!("slurm/job_9/{file}"), &text);
            }
            meter.read(root.path(), BootMs(0), false);
        }
        [meter.usage.peak_memory_bytes, meter.usage.peak_without_cache_bytes]
    }

    #[test]
    fn the_page_cache_is_left_out_but_shared_memory_and_a_short_spike_are_not() {
        for names in [&V1, &V2] {
            let peaks = |readings| peaks(names, HostMeter::default(), readings);
            assert_eq!(peaks(&[[25, 20, 0], [925, 20, 900], [925, 10, 0]]), [Some(925), Some(25)]);
            assert_eq!(peaks(&[[125, 20, 100], [500, 20, 100]]), [Some(500), Some(400)]);
        }
    }

    #[test]
    fn a_job_from_an_older_checkpoint_keeps_its_peak_with_the_cache() {
        let json =
            r#"{"path":null,"inode":0,"earlier_cpu_ms":0,"usage":{"peak_memory_bytes":900}}"#;
        let meter = serde_json::from_str(json).unwrap();
        assert_eq!(peaks(&V2, meter, &[[900, 20, 0]]), [Some(900), None]);
    }

    #[test]
    fn v2_tells_how_long_the_job_waited_for_io() {
        let root = tempfile::tempdir().unwrap();
        let mut meter = placed("0::/slurm/job_9");
        for (at_ms, total) in [(0, 1_000_000), (10_000, 7_000_000)] {
            let text = format!("some avg10=0.00 total={total}\nfull avg10=0.00 total=1\n");
            write(root.path(), "slurm/job_9/io.pressure", &text);
            meter.read(root.path(), BootMs(at_ms), true);
        }
        assert_eq!(meter.usage.input.values(), [None, Some(600), None, None]);
    }

    #[test]
    fn without_a_job_cgroup_both_are_unknown() {
        for membership in ["0::/system.slice/slurmd.service", "0::/user.slice/slurm/job_1/step_0"] {
            assert_eq!(
                placed(membership).read(Path::new("/sys/fs/cgroup"), BootMs(0), true),
                HostUsage::default()
            );
        }
    }
}
