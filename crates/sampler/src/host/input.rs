//! What a job does on the host while its GPUs go short of work: the evidence of `input-bound`.
//!
//! The job's cgroup is read at every tick. Its processes are looked at by a thread of their own,
//! and the more that costs, the more rarely.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use gpuacct_record::{InputUsage, portion};
use gpuacct_units::millis::BootMs;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::Process;
use super::tasks::Tasks;
use crate::clock::Moment;

/// The pause after a look, as a multiple of its CPU time. So a job's looks take 0.01% of a core.
const PAUSE_FACTOR: u32 = 10_000;
/// So many looks come without that pause, so that a short job has some.
const QUICK_LOOKS: u32 = 12;
/// A mean over less than two ticks says too little.
const MIN_KNOWN_MS: u64 = 8_000;

/// An amount, and the time in which it came about.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Flow {
    amount: u64,
    known_ms: u64,
}

impl Flow {
    /// Adds the rise of a counter, if both readings are known.
    fn add(&mut self, before: Option<u64>, after: Option<u64>, time_ms: u64) {
        if let Some((before, after)) = before.zip(after) {
            self.amount = self.amount.saturating_add(after.saturating_sub(before));
            self.known_ms += time_ms;
        }
    }

    fn per_second(self) -> Option<u64> {
        (self.known_ms >= MIN_KNOWN_MS).then(|| portion(self.amount, 1000, self.known_ms))
    }
}

/// The counters of a job's cgroup.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub cpu_ms: Option<u64>,
    /// Time in which some task waited for I/O. Only cgroup v2 has it, and only with PSI on.
    pub io_stall_ms: Option<u64>,
}

/// What a thread found.
#[derive(Clone, Copy, Debug)]
struct Look {
    at_ms: BootMs,
    tasks: Option<Tasks>,
    cpu_time: Duration,
}

impl Look {
    fn at(steps: &[u32]) -> Self {
        let tasks = Tasks::below(Path::new("/proc"), steps);
        let cpu_time = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        Self { at_ms: Moment::now().boot(), tasks, cpu_time }
    }
}

/// What need not outlive the sampler.
#[derive(Clone, Debug, Default)]
struct Baselines {
    counters: Option<(BootMs, Counters)>,
    tasks: Option<(BootMs, Tasks)>,
    /// The steps that `tasks` and `under_way` are of. Their sums compare only while these stay.
    steps: Vec<Process>,
    under_way: Option<Arc<OnceLock<Look>>>,
    is_under_way_outdated: bool,
    looks: u32,
    next_look_ms: Option<BootMs>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputMeter {
    cgroup_cpu_ms: Flow,
    io_stall_ms: Flow,
    tasks_cpu_ms: Flow,
    /// Each look at which a thread waited stands for all the time since the look before.
    waiting_ms: Flow,
    storage_bytes: Flow,
    read_bytes: Flow,
    #[serde(skip)]
    last: Baselines,
}

impl InputMeter {
    /// Takes the cgroup's counters. The time since the last call counts only if `is_starved`.
    pub fn count(&mut self, now_ms: BootMs, counters: Counters, is_starved: bool) {
        if let Some((then_ms, before)) = self.last.counters.filter(|_| is_starved) {
            let time_ms = now_ms.0.abs_diff(then_ms.0);
            self.cgroup_cpu_ms.add(before.cpu_ms, counters.cpu_ms, time_ms);
            self.io_stall_ms.add(before.io_stall_ms, counters.io_stall_ms, time_ms);
        }
        self.last.counters = Some((now_ms, counters));
    }

    /// Takes in the latest look at the steps' processes, and starts the next one. It never waits, and
    /// a look that hangs is the job's last.
    pub fn watch(&mut self, now_ms: BootMs, steps: &[Process]) {
        if !self.is_look_due(now_ms, steps) {
            return;
        }
        let found = Arc::new(OnceLock::new());
        let (answer, pids) = (found.clone(), Vec::from_iter(steps.iter().map(|step| step.pid())));
        let started = thread::Builder::new().spawn(move || {
            answer.get_or_init(|| Look::at(&pids));
        });
        self.last.under_way = started.ok().map(|_| found);
    }

    fn is_look_due(&mut self, now_ms: BootMs, steps: &[Process]) -> bool {
        if let Some(&look) = self.last.under_way.as_ref().and_then(|found| found.get()) {
            self.last.under_way = None;
            self.take_in(look);
        }
        let last = &mut self.last;
        if last.steps != steps {
            (last.steps, last.tasks) = (steps.to_vec(), None);
            last.is_under_way_outdated = last.under_way.is_some();
        }
        !steps.is_empty() && last.under_way.is_none() && last.next_look_ms <= Some(now_ms)
    }

    fn take_in(&mut self, Look { at_ms, tasks, cpu_time }: Look) {
        let last = &mut self.last;
        last.looks = last.looks.saturating_add(1);
        let pause_ms = (cpu_time * PAUSE_FACTOR).as_millis() as i64;
        last.next_look_ms = (last.looks >= QUICK_LOOKS).then(|| at_ms + pause_ms);
        let is_outdated = std::mem::take(&mut last.is_under_way_outdated);
        let Some(now) = tasks.filter(|_| !is_outdated) else { return };
        let Some((then_ms, before)) = last.tasks.replace((at_ms, now)) else { return };
        // A process has left the job's tree, or ended during the look, and its counts are missing.
        if now.cpu_ms < before.cpu_ms || now.read_bytes < before.read_bytes {
            last.tasks = None;
            return;
        }
        let time_ms = at_ms.0.abs_diff(then_ms.0);
        self.tasks_cpu_ms.add(Some(before.cpu_ms), Some(now.cpu_ms), time_ms);
        self.waiting_ms.add(Some(0), Some(if now.is_waiting { time_ms } else { 0 }), time_ms);
        self.storage_bytes.add(before.storage_bytes, now.storage_bytes, time_ms);
        self.read_bytes.add(before.read_bytes, now.read_bytes, time_ms);
    }

    pub fn usage(&self) -> InputUsage {
        // The cgroup's count is exact, but misses most waits for a network file system.
        let waited = self.io_stall_ms.per_second().max(self.waiting_ms.per_second());
        InputUsage {
            cpu_ms_per_s: self.cgroup_cpu_ms.per_second().or(self.tasks_cpu_ms.per_second()),
            storage_wait_ms_per_s: waited.map(|ms| ms.min(1000)),
            storage_bytes_per_s: self.storage_bytes.per_second(),
            read_bytes_per_s: self.read_bytes.per_second(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A look at a job that has kept two CPUs busy and read 1,000 bytes a second, for `used_s`.
    fn look(at_s: i64, used_s: u64, is_waiting: bool) -> Look {
        let bytes = Some(1000 * used_s);
        let tasks =
            Tasks { cpu_ms: 2000 * used_s, storage_bytes: bytes, read_bytes: bytes, is_waiting };
        Look { at_ms: BootMs(1000 * at_s), tasks: Some(tasks), cpu_time: Duration::from_millis(9) }
    }

    #[test]
    fn only_time_in_which_the_gpus_starve_counts() {
        let mut meter = InputMeter::default();
        let mut count = |at_s: i64, cpu_s: u64, stall_s: u64, is_starved| {
            let counters =
                Counters { cpu_ms: Some(1000 * cpu_s), io_stall_ms: Some(1000 * stall_s) };
            meter.count(BootMs(1000 * at_s), counters, is_starved);
            meter.usage()
        };
        count(0, 0, 0, true);
        assert_eq!(count(100, 800, 0, false), InputUsage::default());
        let usage = count(110, 805, 7, true);
        assert_eq!((usage.cpu_ms_per_s, usage.storage_wait_ms_per_s), (Some(500), Some(700)));
        assert_eq!(usage.read_bytes_per_s, None);
    }

    #[test]
    fn looks_give_means_and_a_process_that_is_missed_once_changes_none() {
        let mut meter = InputMeter::default();
        let looks = [(0, 50, true), (5, 55, true), (10, 3, true), (15, 65, true), (20, 70, false)];
        for (at_s, used_s, is_waiting) in looks {
            meter.take_in(look(at_s, used_s, is_waiting));
        }
        assert_eq!(meter.usage().values(), [2000, 500, 1000, 1000].map(Some));
    }

    #[test]
    fn a_look_that_hangs_holds_nothing_up_and_is_not_compared_with_other_steps() {
        let [one, other] = [1, 2].map(|pid| [Process::imaginary(pid)]);
        let mut meter = InputMeter::default();
        assert!(meter.is_look_due(BootMs(0), &one));
        let found = Arc::new(OnceLock::new());
        meter.last.under_way = Some(found.clone());
        assert!(!meter.is_look_due(BootMs(5000), &other));
        found.set(look(6, 1, false)).unwrap();
        assert!(meter.is_look_due(BootMs(10_000), &other));
        meter.take_in(look(20, 900, false));
        assert_eq!(meter.usage(), InputUsage::default());
    }

    #[test]
    fn after_the_first_looks_the_pause_follows_their_cost() {
        let steps = [Process::imaginary(1)];
        let mut meter = InputMeter::default();
        for _ in 0..QUICK_LOOKS {
            assert!(meter.is_look_due(BootMs(0), &steps));
            meter.take_in(look(0, 0, false));
        }
        let is_due = [89_999, 90_000].map(|ms| meter.is_look_due(BootMs(ms), &steps));
        assert_eq!(is_due, [false, true]);
    }
}
