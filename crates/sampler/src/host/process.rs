//! Processes, and the jobs that they belong to.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::cgroup::{self, CGROUP_ROOT, Membership};
use super::kernel_text;

const MAX_ANCESTORS: usize = 64;

/// A process id together with its start time, since ids are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pid: u32,
    start_ticks: u64,
}

struct Stat {
    state: char,
    parent: u32,
    start_ticks: u64,
}

fn read(pid: u32, file: &str) -> Option<String> {
    kernel_text(Path::new(&format!("/proc/{pid}/{file}")))
}

fn stat(pid: u32) -> Option<Stat> {
    // The command's name comes before these, and can hold anything.
    let text = read(pid, "stat")?;
    let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
    Some(Stat {
        state: fields.first()?.chars().next()?,
        parent: fields.get(1)?.parse().ok()?,
        start_ticks: fields.get(19)?.parse().ok()?,
    })
}

fn membership(pid: u32) -> Vec<Membership> {
    cgroup::parse_membership(&read(pid, "cgroup").unwrap_or_default())
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        stat(pid).map(|stat| Self { pid, start_ticks: stat.start_ticks })
    }

    #[cfg(test)]
    pub fn imaginary(pid: u32) -> Self {
        Self { pid, start_ticks: 0 }
    }

    pub fn parent_of_this() -> Option<Self> {
        Self::find(std::os::unix::process::parent_id())
    }

    pub fn parent(self) -> Option<Self> {
        Self::find(stat(self.pid)?.parent)
    }

    pub fn pid(self) -> u32 {
        self.pid
    }

    /// Itself and its ancestors below init, from the youngest.
    pub fn lineage(self) -> Vec<Self> {
        let parent = |process: &Self| process.parent().filter(|parent| parent.pid > 1);
        std::iter::successors(Some(self), parent).take(MAX_ANCESTORS).collect()
    }

    /// The one of these slurmstepds whose step has this process in its cgroup.
    pub fn step_by_cgroup(self, mut steps: impl Iterator<Item = Self>) -> Option<Self> {
        let own = membership(self.pid);
        let own: Vec<_> = own.iter().filter_map(Membership::job_and_step).collect();
        let is_own = |theirs: &Membership| {
            theirs.job_and_step().is_some_and(|place| place.1.is_some() && own.contains(&place))
        };
        steps.find(|step| !own.is_empty() && step.step_cgroups().iter().any(is_own))
    }

    /// False for root's processes outside jobs, and for an MPS server.
    pub fn is_a_users(self) -> bool {
        Occupant::of(self.pid).is_some()
    }

    /// The running slurmd daemons, oldest first.
    pub fn slurmds() -> Vec<Self> {
        let is_slurmd = |pid| read(pid, "comm").is_some_and(|name| name == "slurmd\n");
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let named = (entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
            .filter(|&pid| is_slurmd(pid) && is_roots(pid))
            .filter_map(|pid| Some((Self::find(pid)?, read(pid, "cmdline")?)))
            // It may have become another program meanwhile.
            .filter(|(process, _)| is_slurmd(process.pid));
        daemons(named.collect())
    }

    /// Its words, each ended by a NUL. Reading it blocks while the process is stuck in a page fault.
    pub fn command_line(self) -> Option<String> {
        read(self.pid, "cmdline")
    }

    /// Its command line, without the program.
    pub fn arguments(self) -> Vec<String> {
        let line = self.command_line().unwrap_or_default();
        line.split_terminator('\0').skip(1).map(Into::into).collect()
    }

    /// A variable of the environment with which it was started.
    pub fn variable(self, name: &str) -> Option<String> {
        let value = |pair: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        read(self.pid, "environ")?.split('\0').find_map(value)
    }

    /// The name of its program.
    pub fn name(self) -> Option<String> {
        Some(read(self.pid, "comm")?.trim_end().to_owned())
    }

    /// The children of all its threads, even those that have ended and are not yet reaped.
    pub fn all_children(self) -> Vec<Self> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten();
        let lists = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
        let pids = lists.collect::<Vec<_>>().join(" ");
        pids.split_whitespace().filter_map(|pid| Self::find(pid.parse().ok()?)).collect()
    }

    /// Kills the children of this very process, and says whether it had any.
    pub fn kill_children() -> bool {
        let children = Self::find(std::process::id()).map(Self::all_children).unwrap_or_default();
        for pid in children.iter().filter_map(|child| Pid::from_raw(child.pid as i32)) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        !children.is_empty()
    }

    pub fn uid(self) -> Option<u32> {
        real_uid(self.pid)
    }

    pub fn is_roots(self) -> bool {
        is_roots(self.pid)
    }

    pub fn program(self) -> Option<std::path::PathBuf> {
        fs::read_link(format!("/proc/{}/exe", self.pid)).ok()
    }

    /// On the boot clock.
    pub fn start_ms(self) -> i64 {
        const TICK_MS: i64 = 10;
        self.start_ticks as i64 * TICK_MS
    }

    pub fn age_ms(self, boot_ms: i64) -> i64 {
        boot_ms - self.start_ms()
    }

    pub fn is_alive(self) -> bool {
        stat(self.pid).is_some_and(|stat| stat.start_ticks == self.start_ticks && stat.state != 'Z')
    }

    fn children(self) -> Vec<u32> {
        let list = read(self.pid, &format!("task/{}/children", self.pid)).unwrap_or_default();
        list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// For a slurmstepd: whether it has started a task.
    pub fn has_task(self) -> bool {
        !self.children().is_empty()
    }

    /// For a slurmstepd: the cgroups that it and its first task are in.
    pub fn step_cgroups(self) -> Vec<Membership> {
        self.children().into_iter().take(1).chain([self.pid]).flat_map(membership).collect()
    }

    /// For a slurmstepd: whether its first task is stopped or frozen. Users can cause that too.
    pub fn tasks_look_suspended(self) -> bool {
        self.children().first().is_some_and(|&task| {
            stat(task).is_some_and(|stat| stat.state == 'T')
                || cgroup::is_frozen(Path::new(CGROUP_ROOT), &membership(task))
        })
    }
}

/// Picks the daemons from the processes that are named slurmd, each given with its command line.
///
/// slurmd forks to start a step or a script. Such a copy has the command line of an older process,
/// or none while it ends, and its end must not be taken for a restart of slurmd.
fn daemons(mut named: Vec<(Process, String)>) -> Vec<Process> {
    let only_prints = |line: &str| line.split('\0').any(|word| matches!(word, "-C" | "-G" | "-V"));
    named.sort_by_key(|(process, _)| (process.start_ticks, process.pid));
    let mut lines = HashSet::new();
    named.retain(|(_, line)| !line.is_empty() && !only_prints(line) && lines.insert(line.clone()));
    named.into_iter().map(|(process, _)| process).collect()
}

/// Finds the job of a process, and remembers it a while: the driver names processes that have
/// just ended.
#[derive(Default)]
pub struct Owners(HashMap<u32, (Option<u32>, Instant)>);

impl Owners {
    const MEMORY: Duration = Duration::from_secs(10);

    pub fn of(&mut self, pid: u32) -> Option<u32> {
        if let Some((job_id, _)) = self.0.get(&pid).filter(|(_, at)| at.elapsed() < Self::MEMORY) {
            return *job_id;
        }
        let job_id = job_by_cgroup(pid).or_else(|| job_by_ancestry(pid));
        let job_id = job_id.or_else(|| self.0.get(&pid).filter(|_| stat(pid).is_none())?.0);
        self.0.retain(|_, (_, at)| at.elapsed() < 2 * Self::MEMORY);
        self.0.insert(pid, (job_id, Instant::now()));
        job_id
    }
}

/// Whose a process on a card is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupant {
    Job(u32),
    /// Without cgroups, a process that has left its parents is known only by its uid.
    User(u32),
}

impl Occupant {
    /// None for root's processes outside jobs, and for an MPS server, which outlives its clients.
    pub fn of(pid: u32) -> Option<Self> {
        let user = || {
            let is_server = read(pid, "comm")?.starts_with("nvidia-cuda-mps");
            real_uid(pid).filter(|&uid| uid != 0 && !is_server).map(Self::User)
        };
        job_by_cgroup(pid).or_else(|| job_by_ancestry(pid)).map(Self::Job).or_else(user)
    }
}

/// From Slurm 26.05 the cgroup is not named by job id, but its step's slurmstepd is in it.
fn job_by_cgroup(pid: u32) -> Option<u32> {
    membership(pid).iter().find_map(|membership| {
        let (job, step) = membership.job_and_step()?;
        let by_name = job.rsplit('/').next()?.strip_prefix("job_").and_then(|id| id.parse().ok());
        by_name.or_else(|| {
            let members =
                fs::read_to_string(format!("{CGROUP_ROOT}{job}/{}/slurm/cgroup.procs", step?));
            members.ok()?.lines().find_map(|pid| job_of_slurmstepd(pid.parse().ok()?))
        })
    })
}

fn job_by_ancestry(pid: u32) -> Option<u32> {
    let parent = |&pid: &u32| stat(pid).map(|stat| stat.parent).filter(|&parent| parent > 1);
    std::iter::successors(parent(&pid), parent).take(MAX_ANCESTORS).find_map(job_of_slurmstepd)
}

/// Anyone can take slurmstepd's title, so the process must be root's. That is looked at first, since
/// reading the title of a job's own process can block.
fn job_of_slurmstepd(pid: u32) -> Option<u32> {
    let is_slurmstepd = read(pid, "comm")?.starts_with("slurmstepd") && is_roots(pid);
    let title = is_slurmstepd.then(|| read(pid, "cmdline"))??;
    title.strip_prefix("slurmstepd: [")?.split('.').next()?.parse().ok()
}

fn is_roots(pid: u32) -> bool {
    real_uid(pid) == Some(0)
}

/// Running a setuid program does not change it.
fn real_uid(pid: u32) -> Option<u32> {
    let status = read(pid, "status")?;
    let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    uids.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_of_slurmd_is_not_a_daemon() {
        let named = [
            (7, 900, "slurmd\0-N\0n1\0"),
            (20, 100, "slurmd\0-N\0n1\0"),
            (21, 101, "slurmd\0-N\0n2\0"),
            (30, 900, ""),
            (31, 900, "slurmd\0-G\0"),
        ];
        let named =
            named.map(|(pid, start_ticks, line)| (Process { pid, start_ticks }, line.into()));
        assert_eq!(daemons(named.to_vec()), [named[1].0, named[2].0]);
    }

    #[test]
    fn a_reused_pid_is_not_the_same_process() {
        let this = Process::find(std::process::id()).unwrap();
        assert!(this.is_alive());
        assert!(!Process { start_ticks: this.start_ticks + 1, ..this }.is_alive());
    }
}
