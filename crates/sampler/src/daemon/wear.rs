//! What the driver's library does to a process over time, and only a new program undoes.

use std::fs;
use std::os::fd::BorrowedFd;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, getrlimit};

/// systemd's usual limit. More than half of this is a leak, whatever the limit is.
const USUAL_LIMIT: u64 = 1024;

#[derive(Default)]
pub struct Wear {
    has_attached: bool,
    /// NVML has started in this process before, and now does not. The library stays loaded, so
    /// after an upgrade of the driver it is the old one.
    is_library_stale: bool,
    is_short_of_descriptors: bool,
}

impl Wear {
    pub fn note_attach(&mut self, has_succeeded: bool) {
        self.is_library_stale = self.has_attached && !has_succeeded;
        self.has_attached |= has_succeeded;
    }

    pub fn note_detach(&mut self) {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(USUAL_LIMIT).min(USUAL_LIMIT);
        self.is_short_of_descriptors = descriptors().is_none_or(|all| all.len() as u64 > limit / 2);
    }

    /// Why the sampler should start again. One that has served no job would be no better afterwards,
    /// however few descriptors it has left.
    pub fn reason(&self, has_closed_a_job: bool) -> Option<&'static str> {
        if self.is_library_stale {
            Some("NVML no longer starts in this process")
        } else if self.is_short_of_descriptors && has_closed_a_job {
            Some("NVML has left many files open")
        } else {
            None
        }
    }
}

fn descriptors() -> Option<Vec<i32>> {
    let entries = fs::read_dir("/proc/self/fd").ok()?.flatten();
    Some(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Keeps what the library has left open from passing to the program that replaces this one.
#[allow(unsafe_code)]
pub fn close_on_exec() {
    for number in descriptors().unwrap_or_default().into_iter().filter(|&number| number > 2) {
        // SAFETY: it is borrowed only to set a flag, which fails harmlessly if it has been closed.
        let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC);
    }
}
