//! What the kernel says about a job's processes.

mod cgroup;
mod input;
mod lookout;
mod process;
mod program;
mod step_tree;
mod tasks;
pub mod upkeep;
mod view;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use cgroup::HostMeter;
#[cfg(test)]
pub use lookout::Sighting;
pub use lookout::{Sightings, note_gpu_process};
pub use process::{Occupant, Owners, Process};
pub use program::{base_name, bounded_name};
pub use step_tree::{Program, Watch};
pub use view::{Host, ThisHost};

/// The text of a file in /proc or /sys. These give no size, so `fs::read` would need several more
/// system calls for each, and many are read at every tick.
fn kernel_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::with_capacity(1024);
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number after `key`, in a file whose lines are each a key and a number.
fn keyed_number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// An id that changes at every reboot, after which boot-clock times and process ids mean nothing.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Identifies this process's PID namespace. Process ids mean nothing outside their own.
pub fn pid_namespace() -> Option<u64> {
    use std::os::unix::fs::MetadataExt;
    Some(std::fs::metadata("/proc/self/ns/pid").ok()?.ino())
}

/// Slurm's default name for this node.
pub fn short_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}
