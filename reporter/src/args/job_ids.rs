//! Job ids on the command line.

use std::collections::HashSet;

use gpuacct_record::StepId;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::hostlist;
use gpuacct_slurm::job_id::JobId;

/// The ids in one word, such as `123`, `slurm-123.out`, `4,5` or `6_[1-3]`.
#[derive(Clone)]
pub struct IdList {
    ids: Vec<JobId>,
    /// For each of `ids`, what followed its dot, as in `123.1`.
    steps: Vec<Option<String>>,
}

impl IdList {
    /// Each id, with the step of it that was named.
    pub fn with_steps(&self) -> Result<Vec<(JobId, Option<StepId>)>, String> {
        let step_id = |(&id, step): (&JobId, &Option<String>)| {
            // A part of a heterogeneous step is written as in `1+0`.
            let parsed = step.as_deref().map(|it| it.split('+').next().unwrap_or(it).parse());
            let refusal = |why| format!("{id}.{}: {why}", step.as_deref().unwrap_or_default());
            Ok((id, parsed.transpose().map_err(refusal)?))
        };
        self.ids.iter().zip(&self.steps).map(step_id).collect()
    }
}

/// What follows the dot of a step's id. None for any other word, such as the name of an output file.
fn step_of(item: &str) -> Option<String> {
    let (job, step) = item.trim().split_once('.')?;
    let is_job = JobId::exact(job).is_some() || sluid(job).is_some();
    let is_file = ["out", "err", "log"].iter().any(|end| step.rsplit('.').next() == Some(end));
    (is_job && !is_file).then(|| step.into())
}

pub fn parse(text: &str) -> Result<IdList, String> {
    let mut ids = Vec::new();
    let mut steps = Vec::new();
    for item in hostlist::split_outside(text, '[', ']') {
        if item.contains("_[") && item.ends_with(']') {
            let advice = "write tasks like 6_[1-3,7], and at most 100,000 of them";
            ids.extend(JobId::tasks(item).ok_or(advice)?);
        } else {
            ids.push(parse_job_id(item)?);
        }
        steps.resize(ids.len(), step_of(item));
    }
    if ids.is_empty() {
        ids.push(text.parse()?);
        steps.push(None);
    }
    Ok(IdList { ids, steps })
}

/// Each id once, in the order typed.
pub fn distinct<'a>(lists: impl IntoIterator<Item = &'a IdList>) -> Vec<JobId> {
    let mut seen = HashSet::new();
    let ids = lists.into_iter().flat_map(|list| &list.ids).copied();
    ids.filter(|id| seen.insert(id.to_string())).collect()
}

/// Whether a word is meant as job ids, even if it has a mistake. No command's name is like that.
pub fn looks_like_ids(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit())
        || word.parse::<JobId>().is_ok()
        || sluid(word).is_some()
}

/// Slurm's other name for a job, such as `sEKNKTV3WPV500` (25.11 and later), without any step.
fn sluid(text: &str) -> Option<&str> {
    let job = text.split('.').next()?;
    let is_sluid = job.len() == 14
        && job.starts_with('s')
        && job[1..].bytes().all(|b| b.is_ascii_digit() || b.is_ascii_uppercase());
    is_sluid.then_some(job)
}

/// Reads a job id as the user typed it. SLUIDs are not stored, so Slurm is asked for the number.
pub fn parse_job_id(text: &str) -> Result<JobId, String> {
    let Some(job) = sluid(text) else { return text.parse() };
    let ask = |program, words: [&str; 3]| {
        let output = Command::new(program).args(words).args(["--jobs", job]).run().ok()?;
        JobId::exact(output.stdout.split_whitespace().next()?)
    };
    ask("squeue", ["--noheader", "--states=all", "--format=%i"])
        .or_else(|| ask("sacct", ["--noheader", "--parsable2", "--format=JobID"]))
        .ok_or_else(|| "neither squeue nor sacct knows this SLUID; give the job's number".into())
}
