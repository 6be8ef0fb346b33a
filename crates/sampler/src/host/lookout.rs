//! A thread that finds out which programs the jobs' steps are running.
//!
//! Reading a stuck process's files in /proc can block. So the engine and the cards' threads only
//! leave their questions here, and the engine picks up whatever has been found since.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use super::process::Process;
use super::step_tree::{Program, StepTree, Watch};
use crate::clock::Moment;
use crate::measure::TICK_MS;

/// A step is looked at this often just after it has changed, and ever less often while it does not.
const SHORTEST_PAUSE_MS: i64 = 400;
/// Of the questions, and of the answers, that wait.
const MAX_WAITING: usize = 1024;

/// What has been found since the engine last asked, oldest first.
#[derive(Debug, Default)]
pub struct Sightings {
    pub steps: Vec<Sighting>,
    /// Users' processes on a card that belong to none of the watched steps.
    pub stranger_pids: Vec<u32>,
}

/// All that a step was running at some time. There is one for each change.
#[derive(Debug)]
pub struct Sighting {
    /// Its slurmstepd.
    pub step: Process,
    /// On the boot clock.
    pub at_ms: i64,
    pub programs: Vec<Program>,
}

struct Desk {
    watches: Vec<Watch>,
    gpu_pids: Vec<u32>,
    has_news: bool,
    found: Sightings,
}

static DESK: Mutex<Desk> = Mutex::new(Desk {
    watches: Vec::new(),
    gpu_pids: Vec::new(),
    has_news: false,
    found: Sightings { steps: Vec::new(), stranger_pids: Vec::new() },
});
static BELL: Condvar = Condvar::new();

fn desk() -> MutexGuard<'static, Desk> {
    DESK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has these steps watched from now on, and takes what has been found.
pub(super) fn exchange(watches: Vec<Watch>) -> Sightings {
    static START: Once = Once::new();
    let mut desk = desk();
    if desk.watches != watches {
        (desk.watches, desk.has_news) = (watches, true);
        START.call_once(|| drop(thread::Builder::new().name("lookout".into()).spawn(run)));
        BELL.notify_one();
    }
    mem::take(&mut desk.found)
}

/// Asks for the step and the program of a process that has appeared on a card.
pub fn note_gpu_process(pid: u32) {
    let mut desk = desk();
    if !desk.watches.is_empty() && desk.gpu_pids.len() < MAX_WAITING {
        desk.gpu_pids.push(pid);
        desk.has_news = true;
        BELL.notify_one();
    }
}

/// A step, and when to look at it next.
struct Round {
    tree: StepTree,
    told: Vec<Program>,
    changed_ms: i64,
    due_ms: i64,
}

impl Round {
    fn new(watch: Watch, now_ms: i64) -> Self {
        let due_ms = now_ms + SHORTEST_PAUSE_MS;
        Self { tree: StepTree::new(watch), told: Vec::new(), changed_ms: now_ms, due_ms }
    }

    /// None if nothing has changed.
    fn look(&mut self, step: Process, now_ms: i64) -> Option<Sighting> {
        let programs = self.tree.programs();
        let has_changed = programs != self.told;
        if has_changed {
            (self.told, self.changed_ms) = (programs.clone(), now_ms);
        }
        self.due_ms = now_ms + ((now_ms - self.changed_ms) / 8).clamp(SHORTEST_PAUSE_MS, TICK_MS);
        has_changed.then_some(Sighting { step, at_ms: now_ms, programs })
    }
}

fn run() {
    let mut rounds: BTreeMap<Process, Round> = BTreeMap::new();
    loop {
        let due_ms = rounds.values().map(|round| round.due_ms).min();
        let (watches, gpu_pids) = await_work(due_ms);
        let now_ms = Moment::now().boot_ms;
        let mut old = mem::take(&mut rounds);
        for watch in watches {
            let round = old.remove(&watch.step).unwrap_or_else(|| Round::new(watch, now_ms));
            rounds.insert(watch.step, round);
        }

        let mut stranger_pids = Vec::new();
        for process in gpu_pids.into_iter().filter_map(Process::find) {
            let lineage = process.lineage();
            let step = (lineage.iter().copied().find(|it| rounds.contains_key(it)))
                .or_else(|| process.step_by_cgroup(rounds.keys().copied()));
            match step.and_then(|step| rounds.get_mut(&step)) {
                Some(round) => {
                    round.tree.add_gpu_process(&lineage);
                    round.due_ms = now_ms;
                }
                None => stranger_pids.extend(process.is_a_users().then_some(process.pid())),
            }
        }
        let due = rounds.iter_mut().filter(|(_, round)| round.due_ms <= now_ms);
        let steps: Vec<_> = due.filter_map(|(&step, round)| round.look(step, now_ms)).collect();

        let found = &mut desk().found;
        found.steps.extend(steps);
        found.steps.drain(..found.steps.len().saturating_sub(MAX_WAITING));
        found.stranger_pids.extend(stranger_pids);
        found.stranger_pids.truncate(MAX_WAITING);
    }
}

/// Sleeps until `due_ms`, or until there is news. Returns the steps to watch, and the new processes on cards.
fn await_work(due_ms: Option<i64>) -> (Vec<Watch>, Vec<u32>) {
    let pause_ms = due_ms.map(|due_ms| (due_ms - Moment::now().boot_ms).max(0).unsigned_abs());
    let pause = pause_ms.map_or(Duration::MAX, Duration::from_millis);
    let waited = BELL.wait_timeout_while(desk(), pause, |desk| !desk.has_news);
    let (mut desk, _) = waited.unwrap_or_else(PoisonError::into_inner);
    desk.has_news = false;
    (desk.watches.clone(), mem::take(&mut desk.gpu_pids))
}
