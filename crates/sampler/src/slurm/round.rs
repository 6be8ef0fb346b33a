//! Puts the questions of all waiting jobs to slurmctld, one at a time.
//!
//! Only JSON and delimited fields are read: the text of `scontrol show job` can be forged with a
//! job name.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuacct_slurm::command::succeeded;
use gpuacct_slurm::gres::Claim;
use gpuacct_slurm::gres_detail::{self, Details};
use gpuacct_slurm::squeue::{self, JobRow, Phase};

use super::installation::Slurm;
use crate::clock::Moment;

/// A question that fails after this long has found slurmctld away.
const SLOW_FAILURE: Duration = Duration::from_secs(2);

/// What the node wants to know of one job.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub job_id: u32,
    /// False if the only doubt is what the job holds.
    pub wants_row: bool,
    /// How many GPUs the node knows of, if it wants to hear whether that is all.
    pub known_gpus: Option<usize>,
}

/// What slurmctld said.
pub enum Answer {
    /// The job runs, and holds this here.
    Claims(Vec<Claim>),
    /// The job's row, and what it holds here if that was asked and could be told.
    Row(Box<JobRow>, Result<Option<Vec<Claim>>, String>),
    /// slurmctld no longer knows the job.
    Forgotten,
}

/// One pass through the waiting jobs, in which what Slurm has said of one serves the others.
pub struct Round<'a> {
    slurm: &'a Slurm,
    node: &'a str,
    details: Details,
    detail_failure: Option<String>,
    outage: Option<String>,
}

impl<'a> Round<'a> {
    pub fn new(slurm: &'a Slurm, node: &'a str) -> Self {
        Self { slurm, node, details: Details::default(), detail_failure: None, outage: None }
    }

    /// Asks about one job, and blocks until the answer comes.
    pub fn ask(
        &mut self,
        Question { job_id, wants_row, known_gpus }: Question,
    ) -> Result<Answer, String> {
        self.outage.clone().map_or(Ok(()), Err)?;
        if !wants_row && let Ok(Some(claims)) = self.claims(job_id) {
            return Ok(Answer::Claims(claims));
        }
        let started = Instant::now();
        let row = job_row(self.slurm, job_id).map_err(|error| format!("{error:#}"));
        self.outage = row.as_ref().err().filter(|_| started.elapsed() >= SLOW_FAILURE).cloned();
        let Some(row) = row? else { return Ok(Answer::Forgotten) };
        let wants_claims = matches!(row.phase, Phase::Running | Phase::Suspended)
            && known_gpus.is_some_and(|count| !row.holds_exactly(count));
        let claims = if wants_claims { self.claims(job_id) } else { Ok(None) };
        Ok(Answer::Row(Box::new(row), claims))
    }

    fn claims(&mut self, job_id: u32) -> Result<Option<Vec<Claim>>, String> {
        self.detail_failure.clone().map_or(Ok(()), Err)?;
        if !self.details.contains_key(&job_id) {
            let found =
                details(self.slurm, job_id, self.node).map_err(|error| format!("{error:#}"));
            self.detail_failure = found.as_ref().err().cloned();
            self.details.extend(found?);
        }
        Ok(self.details.entry(job_id).or_default().clone())
    }
}

/// One job's row, or None if slurmctld has forgotten the job.
///
/// It names one job only: given several ids, squeue fetches the whole queue.
fn job_row(slurm: &Slurm, job_id: u32) -> Result<Option<JobRow>> {
    let delimiter = random_delimiter()?;
    let environment = [
        // Not an argument, which users could read in time to put the delimiter in a job name.
        ("SQUEUE_FORMAT2", &*squeue::format(&delimiter)),
        ("SLURM_TIME_FORMAT", "%s"),
    ];
    let words = ["--noheader", "--states=all", "--local", "--jobs", &job_id.to_string()];
    let output = slurm.run("squeue", &words, &environment, 10)?;
    if output.stderr.contains("Invalid job id") {
        return Ok(None);
    }
    Ok(squeue::parse(
        &succeeded("squeue", output)?.stdout,
        &delimiter,
        job_id,
        Moment::now().wall_ms,
    )?)
}

/// What a job holds on `node`. Slurm 22.05 can only list every job, so there the answer covers the
/// node's other jobs too.
fn details(slurm: &Slurm, job_id: u32, node: &str) -> Result<Details> {
    let id = job_id.to_string();
    let one_job = slurm.run("scontrol", &["--json", "show", "job", &id], &[], 20)?;
    let output = if !one_job.status.success() && one_job.stderr.contains("option") {
        succeeded("squeue", slurm.run("squeue", &["--json", "--jobs", &id], &[], 20)?)?
    } else {
        succeeded("scontrol", one_job)?
    };
    gres_detail::parse(&output.stdout, node).context("Slurm's JSON cannot be read")
}

fn random_delimiter() -> Result<String> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("|{:016x}|", u64::from_le_bytes(bytes)))
}
