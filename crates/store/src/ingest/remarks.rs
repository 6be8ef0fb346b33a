//! What an admin is told about imported rows: those that disagree with a stored run where either of
//! the two may be right, and those that no statement will ever have.

use foldhash::HashMap;
use gpuacct_analysis::gather::slurm_span;
use gpuacct_analysis::revise::has_doubtful_resize;
use gpuacct_record::JobFacts;
use gpuacct_slurm::job_id::JobId;

use crate::tables::prunable::FinalMonths;

/// The times that the rows of one batch have for one job id.
#[derive(Default)]
pub struct ShownTimes {
    pub starts_s: Vec<i64>,
    pub ends_s: Vec<i64>,
    pub resizes_s: Vec<i64>,
}

impl ShownTimes {
    pub fn by_job(rows: &[JobFacts]) -> HashMap<u32, Self> {
        let mut jobs: HashMap<u32, Self> = HashMap::default();
        for row in rows {
            let times = jobs.entry(row.job_id).or_default();
            times.starts_s.push(row.start_s);
            times.ends_s.push(row.last_s());
            times.resizes_s.extend(row.is_resizing().then(|| row.last_s()));
        }
        jobs
    }
}

/// Something that a row says, and that the stored run does not take over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    NoGpus,
    Resize,
    LaterStart,
    EarlierEnd,
}

impl Doubt {
    /// What is in doubt after `row` and the `stored` run were joined into `facts`.
    pub fn find(
        stored: &JobFacts,
        row: &JobFacts,
        facts: &JobFacts,
        shown: &ShownTimes,
    ) -> Option<Self> {
        let follows_resize = facts.earlier.iter().any(|it| it.until_s.abs_diff(row.start_s) <= 1);
        let has_ended = row.end_s.is_some() && !row.is_resizing();
        if row.gpus.is_empty() && !row.is_resizing() && !facts.gpus.is_empty() {
            Some(Self::NoGpus)
        } else if has_doubtful_resize(facts, row, &shown.resizes_s) {
            Some(Self::Resize)
        } else if (facts.start_s + 1..stored.last_s()).contains(&row.start_s)
            && !follows_resize
            && !shown.starts_s.contains(&facts.start_s)
        {
            Some(Self::LaterStart)
        } else if has_ended
            && (stored.start_s + 1..facts.last_s()).contains(&row.last_s())
            && !shown.ends_s.contains(&facts.last_s())
        {
            Some(Self::EarlierEnd)
        } else {
            None
        }
    }

    /// The remark for a job. `imports` are the numbers of those that have its run.
    pub fn remark(self, job: JobId, imports: &[i64]) -> String {
        let what = match self {
            Self::NoGpus => {
                "has no GPUs here, but keeps the stored ones, because sacct does not always show GPUs"
            }
            Self::Resize => {
                "keeps a stored resize that this dump does not show, because only the Submit column could disprove it"
            }
            Self::LaterStart => {
                "starts later here, but keeps its stored start, because `sacct -T` may have cut the row"
            }
            Self::EarlierEnd => {
                "ends earlier here, but keeps its stored end, because `sacct -T` may have cut the row"
            }
        };
        let other_fix = match self {
            Self::NoGpus => format!("refund it with `gpuacct credit --job {job}`"),
            _ => "run `gpuacct reconcile` over its time".into(),
        };
        let undos = imports.iter().rev().map(|number| format!("`gpuacct import --undo {number}`"));
        let undos = Vec::from_iter(undos).join(" and ");
        let fix = match imports {
            [] => other_fix,
            _ => format!("run {undos} and import the right rows again, or {other_fix}"),
        };
        format!("job {job} {what}; if this row is right, {fix}")
    }
}

impl FinalMonths {
    /// The remark for a job whose facts change from `stored` to `facts`, if such a month has it.
    pub fn remark(
        &self,
        job: JobId,
        stored: Option<&JobFacts>,
        facts: &JobFacts,
    ) -> Option<String> {
        let mut span = slurm_span(facts);
        match stored {
            // A running job only adds the time since it was last seen.
            Some(stored) if stored.end_s.is_none() => span.start_ms = stored.last_s() * 1000,
            Some(stored) => span = span.hull(slurm_span(stored)),
            None => {}
        }
        let start_s = stored.map_or(facts.start_s, |stored| stored.start_s.min(facts.start_s));
        let month = self.uncorrected(start_s * 1000, span)?;
        Some(format!(
            "job {job} is new or has changed in {month}, and that is never billed, because the month is closed \
             and its jobs were pruned; if its statement is wrong about the job, settle that outside gpuacct"
        ))
    }
}
