//! Waits until a job's final figures are stored.

use std::time::{Duration, Instant};

use gpuacct_protocol::query::{JobStanding, Standing, Viewer};
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::lookup::SlurmJob;

use super::ask_slurm::{Absence, LocalSlurm};
use crate::backend::Backend;

/// The pause between two looks is a tenth of the wait so far, within these limits.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The least time between two questions to slurmctld about one job.
const SLURM_PAUSE: Duration = Duration::from_secs(2);

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Every run has its end and its final state, and every node has ended.
    Final,
    /// Nothing is stored, and Slurm shows that nothing will be, as for a job without GPUs.
    NothingToCome(Absence),
    /// Something is stored, but not all.
    TimedOut,
    /// Nothing is stored yet, or the database does not answer.
    NothingYet,
}

/// Waits for one job, array or heterogeneous job, until `deadline` at the latest.
///
/// A task that Slurm has yet to run is waited for too, and so is a requeued job. A database that
/// does not answer is tried again, and the caller's next question gets the error.
pub fn until_final(
    id: JobId,
    clusters: &[String],
    deadline: Instant,
    backend: &Backend,
) -> Awaited {
    let started = Instant::now();
    let mut slurm = LocalSlurm::among(clusters);
    let mut in_slurm = None;
    let mut ask_slurm_at = started;
    loop {
        let question = JobStanding { id, clusters: clusters.to_vec() };
        let stored = backend.ask(question).unwrap_or_default();
        let now = Instant::now();
        let is_last_look = now >= deadline;
        // While a stored run is unfinished, Slurm's answer would change nothing.
        if stored.unfinished_runs == 0 {
            if now >= ask_slurm_at || is_last_look {
                in_slurm = slurm.recent(id);
                ask_slurm_at = now + SLURM_PAUSE;
            }
            if stored.runs > 0 && !lacks_runs(stored, in_slurm.as_deref().unwrap_or_default()) {
                return Awaited::Final;
            }
        }
        if stored.runs == 0 && in_slurm.is_some() {
            let viewer = backend.viewer().unwrap_or(Viewer::Everything);
            let absence = Absence::of(in_slurm.as_deref(), &viewer);
            if absence.is_lasting() {
                return Awaited::NothingToCome(absence);
            }
        }
        if is_last_look {
            return if stored.runs > 0 { Awaited::TimedOut } else { Awaited::NothingYet };
        }
        let pause = (started.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE);
        std::thread::sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
    }
}

/// Whether Slurm knows of runs with GPUs that are not stored: past ones, or ones still to come.
fn lacks_runs(stored: Standing, in_slurm: &[SlurmJob]) -> bool {
    let with_gpus = || in_slurm.iter().filter(|job| job.has_gpus != Some(false));
    let starts_s = Vec::from_iter(with_gpus().filter_map(|job| job.start_s));
    with_gpus().any(|job| !job.is_over())
        || starts_s.len() as u64 > stored.runs
        || starts_s.iter().any(|start_s| Some(start_s * 1000) > stored.last_start_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_or_an_attempt_that_only_slurm_knows_is_waited_for() {
        let job = |state: &str, start_s| SlurmJob {
            het: None,
            state: state.into(),
            uid: 1,
            account: String::new(),
            start_s,
            has_gpus: Some(true),
        };
        let stored = Standing { runs: 1, unfinished_runs: 0, last_start_ms: Some(5000) };
        let done = job("COMPLETED", Some(5));
        assert!(!lacks_runs(stored, &[]));
        assert!(!lacks_runs(stored, &[done.clone(), job("CANCELLED", None)]));
        assert!(lacks_runs(stored, &[done.clone(), job("PENDING", None)]));
        assert!(lacks_runs(stored, &[done.clone(), done]));
        assert!(lacks_runs(stored, &[job("FAILED", Some(9))]));
    }
}
