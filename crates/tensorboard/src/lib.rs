//! A run's throughput, from the TensorBoard event files that its program wrote.
//!
//! A [`Board`] is asked about one run at a time. `files` finds the event files, which are read with
//! `records` and decoded with `event`. `outline` says what each holds, and which scalar has its steps.
//! `choose` keeps those that the run wrote.
//! `measure` reads the chosen [`Counter`] from them and joins the counts into one figure. If there
//! is no sound figure, `problem` says why.
//!
//! The files are read with the caller's own permissions, and nothing is stored.

#![forbid(unsafe_code)]

mod choose;
mod counter;
mod event;
mod files;
mod measure;
mod outline;
mod problem;
mod records;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::JobFacts;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use gpuacct_view::throughput::Outcome;

pub use self::counter::Counter;
use self::files::Tree;

const PLACEHOLDERS: [&str; 3] = ["%j", "%A", "%a"];
/// How many messages are worth showing.
pub const MAX_MESSAGES: usize = 20;

/// Gives the throughput of each run that is shown, and collects the warnings and problems.
pub struct Board {
    path: PathBuf,
    /// The path, if it has placeholders.
    pattern: Option<String>,
    counter: Counter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The tree that was searched last. Most often all runs share it.
    tree: Option<Tree>,
    /// The run that was asked about last, since each of a row's fields asks.
    latest: Option<(RunSummary, Arc<Outcome>)>,
    /// For each file, the first run that it was counted for.
    claims: HashMap<PathBuf, Claim>,
    messages: Vec<String>,
    has_figure: bool,
    has_problem: bool,
}

struct Claim {
    id: JobId,
    span: Window,
}

impl State {
    /// Claims `files` for `run`. Returns a warning if another job had one of them at the same time.
    fn claim(&mut self, files: &[PathBuf], run: &RunSummary) -> Option<String> {
        let mut warning = None;
        for file in files {
            let claim =
                self.claims.entry(file.clone()).or_insert(Claim { id: run.id(), span: run.span });
            if claim.id != run.id() && claim.span.overlap_ms(run.span) > 0 {
                warning = Some(format!(
                    "{} is also counted for job {}; to tell jobs apart, write %j, %A or %a in the path",
                    file.display(),
                    claim.id
                ));
            }
        }
        warning
    }
}

impl Board {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `path` is a directory or an event file. It may have sbatch's `%j`, `%A` and `%a`.
    pub fn new(path: &Path, counter: Counter) -> Self {
        let has_placeholder = |text: &&str| PLACEHOLDERS.iter().any(|it| text.contains(it));
        let pattern = path.to_str().filter(has_placeholder).filter(|_| !path.exists());
        Self {
            path: path.into(),
            pattern: pattern.map(Into::into),
            counter,
            state: Mutex::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if the path does not exist. With placeholders, that is a problem of each run instead.
    pub fn check_path(&self) -> io::Result<()> {
        if self.pattern.is_some() { Ok(()) } else { self.path.metadata().map(drop) }
    }

    /// The throughput of `run`, or why there is none.
    pub fn outcome(&self, run: &RunDetail) -> Arc<Outcome> {
        let state = &mut *self.state();
        if let Some((_, outcome)) = state.latest.as_ref().filter(|(known, _)| *known == run.summary)
        {
            return outcome.clone();
        }
        let root = self.pattern.as_ref().map_or(self.path.clone(), |it| fill(it, &run.summary.job));
        state.tree.take_if(|tree| tree.root != root);
        let tree = state.tree.get_or_insert_with(|| Tree::search(&root));
        let mut outcome = measure::outcome(tree, run, &self.counter);
        if let Ok(throughput) = &outcome.throughput {
            outcome.warnings.extend(state.claim(&throughput.files, &run.summary));
        }
        let outcome = Arc::new(outcome);

        state.has_figure |= outcome.throughput.is_ok();
        state.has_problem |= outcome.throughput.is_err();
        for message in outcome.messages() {
            if state.messages.len() <= MAX_MESSAGES && !state.messages.contains(&message) {
                state.messages.push(message);
            }
        }
        state.latest = Some((run.summary.clone(), outcome.clone()));
        outcome
    }

    /// The warnings and problems of all the runs so far. It has one more than [`MAX_MESSAGES`] if
    /// some are left out.
    pub fn messages(&self) -> Vec<String> {
        self.state().messages.clone()
    }

    /// Whether there were problems, and no figure at all.
    pub fn has_failed(&self) -> bool {
        let state = self.state();
        state.has_problem && !state.has_figure
    }
}

/// Replaces the placeholders as sbatch does. Outside an array, `%a` stays as it is.
fn fill(pattern: &str, job: &JobFacts) -> PathBuf {
    let leader_id = job.array.map_or(job.job_id, |task| task.leader_id);
    let index = job.array.map_or("%a".into(), |task| task.index.to_string());
    let filled = pattern.replace("%j", &job.job_id.to_string());
    filled.replace("%A", &leader_id.to_string()).replace("%a", &index).into()
}
