//! Job ids on the command line.

use std::collections::HashSet;

use gpuacct_slurm::command::Command;
use gpuacct_slurm::hostlist;
use gpuacct_slurm::job_id::JobId;

/// The ids in one word, such as `123`, `slurm-123.out`, `4,5` or `6_[1-3]`.
#[derive(Clone)]
pub struct IdList {
    ids: Vec<JobId>,
    /// It has an id such as `123.1`, which stands for the whole job.
    pub names_a_step: bool,
}

pub fn parse(text: &str) -> Result<IdList, String> {
    let mut ids = Vec::new();
    for item in hostlist::split_outside(text, '[', ']') {
        if item.contains("_[") && item.ends_with(']') {
            let advice = "write tasks like 6_[1-3,7], and at most 100,000 of them";
            ids.extend(JobId::tasks(item).ok_or(advice)?);
        } else {
            ids.push(parse_job_id(item)?);
        }
    }
    if ids.is_empty() {
        ids.push(text.parse()?);
    }
    let is_step = |item: &str| {
        item.split_once('.').is_some_and(|(job, step)| {
            (JobId::exact(job).is_some() || sluid(job).is_some())
                && !["out", "err", "log"].contains(&step)
        })
    };
    Ok(IdList { ids, names_a_step: text.split(',').any(is_step) })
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
