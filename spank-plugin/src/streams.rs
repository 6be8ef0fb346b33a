//! Finds out whether a job's stderr is a file of its own, or shares one with its stdout.
//!
//! slurmstepd keeps only stderr open. The task has both for a moment before it runs the job's
//! script, so it looks, and leaves the answer in memory that the two processes share.

use std::io::{self, IsTerminal};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_SEPARATE: OnceLock<&AtomicBool> = OnceLock::new();

/// Makes the shared flag. Call it in slurmstepd, before the task is forked.
pub fn prepare() {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: it maps a new page, and touches no memory that is in use.
    let page = unsafe { libc::mmap(ptr::null_mut(), 1, access, kind, -1, 0) };
    if page != libc::MAP_FAILED {
        // SAFETY: the page is zeroed, aligned, used for nothing else, and never unmapped.
        let _ = IS_SEPARATE.set(unsafe { AtomicBool::from_ptr(page.cast()) });
    }
}

/// Compares stdout with stderr. Call it in the task.
pub fn compare() {
    if let Some(flag) = IS_SEPARATE.get()
        && let Some((stdout, stderr)) = file_identity(1).zip(file_identity(2))
    {
        flag.store(stdout != stderr, Ordering::Relaxed);
    }
}

/// False unless the task has seen two different files.
pub fn is_stderr_separate() -> bool {
    IS_SEPARATE.get().is_some_and(|flag| flag.load(Ordering::Relaxed))
}

/// Whether this process's own stderr is a terminal, or at least is not also its stdout.
pub fn is_own_stderr_for_messages() -> bool {
    io::stderr().is_terminal() || file_identity(1) != file_identity(2)
}

fn file_identity(descriptor: libc::c_int) -> Option<(libc::dev_t, libc::ino_t)> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `status` is valid to write, and is read only after a call that has filled it.
    let status = unsafe {
        (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init())
    }?;
    Some((status.st_dev, status.st_ino))
}
