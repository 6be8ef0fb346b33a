//! Puts the questions of all waiting jobs to Slurm, one at a time.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Slurm;
use super::detail::Details;
use super::queue::{Phase, Row};
use crate::bind::Claim;

/// A question that fails after this long has found slurmctld away.
const SLOW_FAILURE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub job_id: u32,
    /// False if the only doubt is what the job holds.
    pub wants_row: bool,
    /// How many GPUs the node knows of, if it wants to hear whether that is all.
    pub known_gpus: Option<usize>,
}

pub enum Answer {
    /// The job runs, and holds this here.
    Claims(Vec<Claim>),
    Row(Box<Row>, Result<Option<Vec<Claim>>, String>),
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

    /// Blocks.
    pub fn ask(
        &mut self,
        Question { job_id, wants_row, known_gpus }: Question,
    ) -> Result<Answer, String> {
        self.outage.clone().map_or(Ok(()), Err)?;
        if !wants_row && let Ok(Some(claims)) = self.claims(job_id) {
            return Ok(Answer::Claims(claims));
        }
        let started = Instant::now();
        let row = self.slurm.job(job_id).map_err(|error| format!("{error:#}"));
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
            let found = self.slurm.details(job_id, self.node).map_err(|error| format!("{error:#}"));
            self.detail_failure = found.as_ref().err().cloned();
            self.details.extend(found?);
        }
        Ok(self.details.entry(job_id).or_default().clone())
    }
}
