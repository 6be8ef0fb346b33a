//! Waits until a job's figures are stored. `job --wait`, the mail about a job's end and the summary
//! after `srun` all wait in [`until`]. They differ only in what is enough for them.

use std::time::{Duration, Instant};

use anyhow::Result;
use gpuacct_protocol::query::{Filter, JobStanding, Standing, Viewer};
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::lookup::SlurmJob;

use super::ask_slurm::{Absence, LocalSlurm};
use crate::backend::Backend;

/// The pause between two looks is a tenth of the wait so far, within these limits.
pub const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The least time between two questions to slurmctld about one job.
const SLURM_PAUSE: Duration = Duration::from_secs(2);

/// Looks at the runs that `filter` selects until a look `is_enough`, or until `deadline`. It returns
/// the last look.
pub fn until(
    filter: &Filter,
    deadline: Instant,
    backend: &Backend,
    mut is_enough: impl FnMut(&Result<Standing>) -> bool,
) -> Result<Standing> {
    let started = Instant::now();
    loop {
        let look = backend.ask(JobStanding { filter: filter.clone() });
        let left = deadline.saturating_duration_since(Instant::now());
        if is_enough(&look) || left.is_zero() {
            return look;
        }
        let pause = (started.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE);
        std::thread::sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
    }
}

/// Waits for one job, array or heterogeneous job. False if it is stored only in part at `deadline`.
///
/// A task that Slurm has yet to run is waited for too, and so is a requeued job. A database that
/// does not answer is tried again, and the caller's next question gets the error.
pub fn until_final(id: JobId, clusters: &[String], deadline: Instant, backend: &Backend) -> bool {
    let filter = Filter { job_ids: vec![id], clusters: clusters.to_vec(), ..Filter::default() };
    let mut slurm = LocalSlurm::among(clusters);
    let mut in_slurm = None;
    let mut ask_slurm_at = Instant::now();
    let mut is_partial = false;
    let _ = until(&filter, deadline, backend, |look| {
        let stored = look.as_ref().copied().unwrap_or_default();
        let now = Instant::now();
        // While a stored run is unfinished, Slurm's answer would change nothing.
        if stored.final_runs == stored.runs && now >= ask_slurm_at.min(deadline) {
            in_slurm = slurm.recent(id);
            ask_slurm_at = now + SLURM_PAUSE;
        }
        let jobs = in_slurm.as_deref();
        is_partial =
            stored.runs > 0 && (!stored.is_final() || lacks_runs(stored, jobs.unwrap_or_default()));
        if stored.runs > 0 {
            return !is_partial;
        }
        // Slurm can show that nothing will be stored, as for a job without GPUs.
        jobs.is_some()
            && Absence::of(jobs, &backend.viewer().unwrap_or(Viewer::Everything)).is_lasting()
    });
    !is_partial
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
        let stored = Standing { runs: 1, last_start_ms: Some(5000), ..Standing::default() };
        let done = job("COMPLETED", Some(5));
        assert!(!lacks_runs(stored, &[]));
        assert!(!lacks_runs(stored, &[done.clone(), job("CANCELLED", None)]));
        assert!(lacks_runs(stored, &[done.clone(), job("PENDING", None)]));
        assert!(lacks_runs(stored, &[done.clone(), done]));
        assert!(lacks_runs(stored, &[job("FAILED", Some(9))]));
    }
}
