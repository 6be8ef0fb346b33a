//! Spreads work that only reads over some of the host's cores, each with a connection of its own.
//!
//! A writer holds the lock meanwhile, so all of them see what it sees. For a reader each has a snapshot
//! of its own, and no task may rely on another's.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use gpuacct_units::parallel;

use crate::connect::connect_for_reading;
use crate::db::Db;
use crate::error::Result;
use crate::store::Store;

/// The outcomes of all `tasks`, in their order.
pub fn map<T: Sync, R: Send>(
    db: &Db,
    tasks: &[T],
    work: impl Fn(&Db, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    map_while(db, tasks, || true, work)
}

/// The outcomes of the first task, and of those after it that are begun before `deadline`.
pub fn map_until<T: Sync, R: Send>(
    db: &Db,
    tasks: &[T],
    deadline: Instant,
    work: impl Fn(&Db, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    map_while(db, tasks, || Instant::now() < deadline, work)
}

fn map_while<T: Sync, R: Send>(
    db: &Db,
    tasks: &[T],
    has_time: impl Fn() -> bool + Sync,
    work: impl Fn(&Db, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let take_tasks = |db: &Db| {
        let mut done = Vec::new();
        while has_time() || next.load(Ordering::Relaxed) == 0 {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(task) = tasks.get(position) else { break };
            let outcome = work(db, task);
            if outcome.is_err() {
                next.store(tasks.len(), Ordering::Relaxed);
            }
            done.push((position, outcome));
        }
        done
    };
    let file = db.file_for_others().filter(|_| tasks.len() > 1);
    let cores = file.map_or(1, |_| parallel::thread_count());
    let mut done = thread::scope(|threads| {
        // A thread that cannot start or connect leaves its tasks to the others.
        let help = || {
            let store = Store::new(connect_for_reading(file?, "").ok()?).ok()?;
            store.read(|db| Ok(take_tasks(db))).ok()
        };
        let start = |_| thread::Builder::new().spawn_scoped(threads, help).ok();
        let helpers = Vec::from_iter((1..cores.min(tasks.len())).filter_map(start));
        let mut done = take_tasks(db);
        for helper in helpers {
            let own = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            done.extend(own.into_iter().flatten());
        }
        done
    });
    done.sort_by_key(|(position, _)| *position);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Access;
    use crate::error::Error;

    fn label_count(db: &Db) -> Result<i64> {
        Ok(db.one("SELECT count(*) FROM label", [], |row| row.get(0))?)
    }

    #[test]
    fn every_task_sees_what_the_writer_has_written_and_keeps_its_place() {
        let directory = tempfile::tempdir().unwrap();
        let mut store =
            Store::open_for_writing(&directory.path().join("db"), Access::Owner).unwrap();
        let db = store.begin().unwrap();
        let tasks = Vec::from_iter(0..2000);
        let sums = || map(&db, &tasks, |db, task| Ok(task + label_count(db)?)).unwrap();
        assert!(db.file_for_others().is_some());
        assert_eq!(sums(), tasks);
        db.label("not committed").unwrap();
        assert_eq!(sums(), Vec::from_iter(1..=2000));
    }

    #[test]
    fn the_first_task_is_done_however_late_it_is_and_an_error_ends_the_work() {
        let store = Store::in_memory().unwrap();
        let late = |db: &Db| map_until(db, &[7, 8], Instant::now(), |_, &task| Ok(task));
        assert_eq!(store.read(late).unwrap(), [7]);
        let fail = |_: &Db, &task: &i32| {
            if task == 0 { Err(Error::Request("no".into())) } else { panic!() }
        };
        assert!(store.read(|db| map::<_, ()>(db, &[0, 1], fail)).is_err());
    }
}
