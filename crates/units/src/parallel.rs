//! Spreads work over a few of the host's cores.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;

/// The host may be Slurm's controller or a login node, which needs the rest.
const MAX_THREADS: usize = 6;

/// How many threads are worth starting, with the caller's own.
pub fn thread_count() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));
    *COUNT
}

/// Does each task once, in no order. A thread that cannot start leaves its tasks to the others.
pub fn for_each<T>(tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let helpers = 1..thread_count().min(tasks.len());
    let tasks = Mutex::new(tasks);
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
    let take_tasks = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|threads| {
        helpers.for_each(|_| drop(thread::Builder::new().spawn_scoped(threads, take_tasks)));
        take_tasks();
    });
}
