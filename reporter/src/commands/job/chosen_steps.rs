//! The steps that ids such as `123.1` name, and why one of them was not found.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use gpuacct_analysis::run::RunDetail;
use gpuacct_record::{JobFacts, StepId};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::text;

use crate::args::job_ids::IdList;
use crate::messages::{UsageError, note};

/// The steps that were asked for. It keeps count of what the runs turn out to have.
#[derive(Default)]
pub struct ChosenSteps {
    wanted: Vec<Wanted>,
    /// The jobs that were named without a step.
    whole_jobs: Vec<JobId>,
}

struct Wanted {
    job: JobId,
    step: StepId,
    seen: Mutex<Option<Seen>>,
}

/// What the runs of a job had.
#[derive(Default)]
struct Seen {
    has_it: bool,
    others: BTreeSet<StepId>,
    has_omitted_steps: bool,
    is_running: bool,
    lacks_nodes: bool,
}

impl ChosenSteps {
    pub fn new(lists: &[IdList]) -> Result<Self> {
        let mut chosen = Self::default();
        for list in lists {
            for (job, step) in list.with_steps().map_err(UsageError)? {
                match step {
                    None => chosen.whole_jobs.push(job),
                    Some(step)
                        if chosen.wanted.iter().any(|it| (it.job, it.step) == (job, step)) => {}
                    Some(step) => chosen.wanted.push(Wanted { job, step, seen: None.into() }),
                }
            }
        }
        Ok(chosen)
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// Whether only steps of this job were asked for.
    pub fn narrows(&self, job: &JobFacts) -> bool {
        self.wanted.iter().any(|it| it.job.names(job))
            && !self.whole_jobs.iter().any(|id| id.names(job))
    }

    /// The steps to show of a run. None stands for the whole run, as for one of which no step is known.
    pub fn of(&self, run: &RunDetail) -> Option<Vec<StepId>> {
        let job = &run.summary.job;
        let own = Vec::from_iter(self.wanted.iter().filter(|it| it.job.names(job)));
        let kept = || run.nodes.iter().flat_map(|node| &node.steps.kept).map(|step| step.id);
        for Wanted { step, seen, .. } in &own {
            let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
            let seen = seen.get_or_insert_default();
            seen.has_it |= kept().any(|id| id == *step);
            seen.others.extend(kept());
            seen.has_omitted_steps |= run.nodes.iter().any(|node| node.steps.omitted > 0);
            seen.is_running |= !run.summary.status.is_over();
            seen.lacks_nodes |= !run.is_complete();
        }
        (self.narrows(job) && kept().next().is_some())
            .then(|| own.iter().map(|it| it.step).collect())
    }

    /// Prints a note for each step that the runs lacked. Returns whether nothing is missing from the output.
    pub fn explain_missing(&self) -> bool {
        let mut is_complete = true;
        for Wanted { job, step, seen } in &self.wanted {
            match &*seen.lock().unwrap_or_else(PoisonError::into_inner) {
                None | Some(Seen { has_it: true, .. }) => {}
                Some(seen) if seen.others.is_empty() => {
                    note(format_args!(
                        "no steps of job {job} are recorded, so this is the whole job"
                    ));
                }
                Some(seen) => {
                    is_complete = false;
                    let others = Vec::from_iter(seen.others.iter().map(StepId::to_string));
                    note(format_args!(
                        "step {job}.{step} was not found: {}; the job's recorded steps are {}",
                        seen.reason(),
                        text::some_of(&others)
                    ));
                }
            }
        }
        is_complete
    }
}

impl Seen {
    fn reason(&self) -> &'static str {
        if self.has_omitted_steps {
            "only a job's largest steps are kept, so if it held GPUs, it is in the remainder"
        } else if self.is_running {
            "no such step has been seen to hold a GPU yet"
        } else if self.lacks_nodes {
            "no such step held a GPU on the nodes that have reported"
        } else {
            "no such step held a GPU for long enough to be seen"
        }
    }
}
