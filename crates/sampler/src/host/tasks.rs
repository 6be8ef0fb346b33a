//! What a job's processes have used, and whether one of them waits for storage.
//!
//! This needs no cgroup, and it sees network file systems, which a cgroup's `io.stat` does not.
//! Reading /proc can block on a stuck process, so the sampling thread never calls it.

use std::fs;
use std::path::Path;

use super::kernel_text;

/// A job with more threads than this is not looked at.
const MAX_THREADS: usize = 16_384;
/// The unit of CPU time in /proc.
const CLOCK_TICK_MS: u64 = 10;
/// Where a thread sleeps as it does for storage, but for the GPU's driver, a child or a suspension.
const OTHER_WAITS: [&str; 6] = ["os_", "nv_", "uvm_", "kernel_clone", "_do_fork", "__refrigerator"];

/// Of some processes and all below them. The kernel adds what a child used to its parent's counts
/// when the child ends, so these sums keep rising.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tasks {
    pub cpu_ms: u64,
    /// What the kernel fetched from disks, and from the network file systems that tell it.
    pub storage_bytes: Option<u64>,
    /// What `read` returned, from any file system, the page cache or a pipe.
    pub read_bytes: Option<u64>,
    /// Whether any thread waits for storage at this instant.
    pub is_waiting: bool,
}

/// The fields of a `stat` file after the command's name, which can hold anything.
fn fields(stat: &str) -> Vec<&str> {
    stat.rsplit_once(')').map_or(vec![], |(_, rest)| rest.split_whitespace().collect())
}

/// Its own user and system time, and those of its ended children.
fn cpu_ms(stat: &str) -> Option<u64> {
    let add = |sum: u64, ticks: &&str| sum.checked_add(ticks.parse().ok()?);
    fields(stat).get(11..15)?.iter().try_fold(0, add)?.checked_mul(CLOCK_TICK_MS)
}

fn waits_for_storage(thread: &Path) -> bool {
    let read = |file| kernel_text(&thread.join(file)).unwrap_or_default();
    fields(&read("stat")).first() == Some(&"D") && {
        let function = read("wchan");
        !OTHER_WAITS.iter().any(|start| function.starts_with(start))
    }
}

impl Tasks {
    /// Looks at the slurmstepd processes `steps`, and all below them. None if one of them has gone.
    pub fn below(proc: &Path, steps: &[u32]) -> Option<Self> {
        let mut sum =
            Self { cpu_ms: 0, storage_bytes: Some(0), read_bytes: Some(0), is_waiting: false };
        let mut threads_left = MAX_THREADS;
        // A parent is read before its children, so one that ends meanwhile is never counted twice.
        let mut unread = steps.to_vec();
        while let Some(pid) = unread.pop() {
            let process = proc.join(pid.to_string());
            let is_step = steps.contains(&pid);
            let io = kernel_text(&process.join("io"));
            match kernel_text(&process.join("stat")).as_deref().and_then(cpu_ms) {
                Some(cpu_ms) => sum.add(cpu_ms, io.as_deref().unwrap_or("")),
                None if is_step => return None,
                None => continue,
            }
            for thread in fs::read_dir(process.join("task")).into_iter().flatten().flatten() {
                threads_left = threads_left.checked_sub(1)?;
                let thread = thread.path();
                sum.is_waiting = sum.is_waiting || !is_step && waits_for_storage(&thread);
                let children = kernel_text(&thread.join("children")).unwrap_or_default();
                unread.extend(children.split_whitespace().filter_map(|it| it.parse::<u32>().ok()));
            }
        }
        Some(sum)
    }

    fn add(&mut self, cpu_ms: u64, io: &str) {
        let more = |sum: Option<u64>, key| sum?.checked_add(super::keyed_number(io, key)?);
        self.cpu_ms = self.cpu_ms.saturating_add(cpu_ms);
        self.storage_bytes = more(self.storage_bytes, "read_bytes:");
        self.read_bytes = more(self.read_bytes, "rchar:");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A process of one thread, with 1 s of CPU time, that read 100 bytes, 10 of them from storage.
    fn process(proc: &Path, pid: u32, state_and_wait: (&str, &str), children: &str) {
        let (state, wait) = state_and_wait;
        let thread = proc.join(format!("{pid}/task/{pid}"));
        fs::create_dir_all(&thread).unwrap();
        let stat = format!("{pid} (a) D (b) {state} 1 1 1 0 -1 0 0 0 0 0 40 30 20 10 20 0 1 0 5");
        for (file, text) in [
            ("../../stat", &*stat),
            ("../../io", "rchar: 100\nwchar: 7\nread_bytes: 10\n"),
            ("stat", &stat),
            ("wchan", wait),
            ("children", children),
        ] {
            fs::write(thread.join(file), text).unwrap();
        }
    }

    #[test]
    fn all_processes_below_a_step_count_and_only_a_wait_for_storage_does() {
        let proc = tempfile::tempdir().unwrap();
        let proc = proc.path();
        process(proc, 5, ("D", "0"), "6 99 ");
        process(proc, 6, ("R", "0"), "7 ");
        process(proc, 7, ("D", "os_acquire_rwlock_write"), "");
        process(proc, 8, ("D", "0"), "");
        let sum = Tasks {
            cpu_ms: 3000,
            storage_bytes: Some(30),
            read_bytes: Some(300),
            is_waiting: false,
        };
        assert_eq!(Tasks::below(proc, &[5]), Some(sum));
        process(proc, 7, ("D", "rpc_wait_bit_killable"), "");
        fs::remove_file(proc.join("6/io")).unwrap();
        let unread = Tasks { storage_bytes: None, read_bytes: None, is_waiting: true, ..sum };
        assert_eq!(Tasks::below(proc, &[5]), Some(unread));
        assert_eq!(Tasks::below(proc, &[5, 99]), None);
    }

    #[test]
    fn this_kernels_files_are_understood() {
        let look = || Tasks::below(Path::new("/proc"), &[std::process::id()]).unwrap();
        assert!(look().cpu_ms < 1 << 40);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn no_text_makes_the_parsers_panic(text in "(.|[0-9]{1,20} |\\) |rchar: ){0,40}") {
            cpu_ms(&text);
            super::super::keyed_number(&text, "rchar:");
        }
    }
}
