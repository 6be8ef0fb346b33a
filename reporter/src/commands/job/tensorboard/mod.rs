//! `--tensorboard`: a run's throughput, from the event files that its program wrote.
//!
//! The files are read with the caller's own permissions, and nothing is stored.

mod choose;
mod event;
mod files;
mod measure;
mod problem;
mod records;
pub mod view;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::JobFacts;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;

use self::files::Tree;
use self::measure::Counter;
pub use self::measure::Outcome;
use crate::messages::note;

const PLACEHOLDERS: [&str; 3] = ["%j", "%A", "%a"];
const MAX_MESSAGES: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Throughput")]
pub struct BoardArgs {
    /// Show steps per second, from the TensorBoard event files in this directory or below it; %j, %A and %a are as in sbatch
    #[arg(long, value_name = "DIR")]
    tensorboard: Option<PathBuf>,
    /// Count this scalar instead of steps; it must be a total so far, such as all tokens seen
    #[arg(long, requires = "tensorboard")]
    tag: Option<String>,
    /// Count the steps of this scalar [default: the one that is logged most often]
    #[arg(long, value_name = "TAG", requires = "tensorboard", conflicts_with = "tag")]
    steps_of: Option<String>,
}

impl BoardArgs {
    /// None without `--tensorboard`.
    pub fn board(&self) -> Option<Rc<Board>> {
        let path = self.tensorboard.as_ref()?;
        let has_placeholder = |text: &&str| PLACEHOLDERS.iter().any(|it| text.contains(it));
        let pattern = path.to_str().filter(has_placeholder).filter(|_| !path.exists());
        Some(Rc::new(Board {
            path: path.clone(),
            pattern: pattern.map(Into::into),
            counter: self
                .tag
                .clone()
                .map_or(Counter::Steps(self.steps_of.clone()), Counter::Values),
            state: RefCell::default(),
        }))
    }
}

/// Gives the throughput of each run that is shown, and collects what there is to say on stderr.
pub struct Board {
    path: PathBuf,
    /// The path, if it has placeholders.
    pattern: Option<String>,
    counter: Counter,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The tree that was searched last. Most often all runs share it.
    tree: Option<Tree>,
    /// The run that was asked about last, since each of a row's fields asks.
    latest: Option<(RunSummary, Rc<Outcome>)>,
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
    /// Fails if the path does not exist. With placeholders, that is a problem of each run instead.
    pub fn check_path(&self) -> Result<()> {
        if self.pattern.is_none() {
            let path = self.path.display();
            self.path.metadata().with_context(|| {
                format!("--tensorboard needs the program's log directory; cannot read {path}")
            })?;
        }
        Ok(())
    }

    pub fn outcome(&self, run: &RunDetail) -> Rc<Outcome> {
        let state = &mut *self.state.borrow_mut();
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
        let outcome = Rc::new(outcome);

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

    /// Prints the warnings and problems. Returns false if there were problems and no figure at all.
    pub fn finish(&self) -> bool {
        let state = self.state.borrow();
        for message in state.messages.iter().take(MAX_MESSAGES) {
            note(message);
        }
        if state.messages.len() > MAX_MESSAGES {
            note("there are more messages about the event files; --json has them all");
        }
        state.has_figure || !state.has_problem
    }
}

/// Replaces the placeholders as sbatch does. Outside an array, `%a` stays as it is.
fn fill(pattern: &str, job: &JobFacts) -> PathBuf {
    let leader_id = job.array.map_or(job.job_id, |task| task.leader_id);
    let index = job.array.map_or("%a".into(), |task| task.index.to_string());
    let filled = pattern.replace("%j", &job.job_id.to_string());
    filled.replace("%A", &leader_id.to_string()).replace("%a", &index).into()
}
