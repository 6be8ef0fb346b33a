//! Keeps the jobs' meters informed of what their steps are running.

use gpuacct_record::StepId;

use super::job::Job;
use super::state::Engine;
use crate::host::{Watch, bounded_name};

impl Engine {
    /// Says which steps to watch, and passes on what has been seen. It never waits.
    pub(super) fn follow_steps(&mut self) {
        let wants_names = self.settings.name_programs;
        let jobs = self.saved.jobs.iter().filter(|job| job.needs_nvml());
        let watch = |(step, id)| Watch { step, has_commands: id != StepId::Extern, wants_names };
        let watches = jobs.flat_map(|job| job.meter.steps.running()).map(watch).collect();
        let sightings = self.host.watch_steps(watches);
        for Job { meter, facts, .. } in &mut self.saved.jobs {
            let steps = &mut meter.steps;
            steps.note(&sightings);
            steps.hides_names = !wants_names;
            if steps.job_name.is_none() {
                steps.job_name = facts.as_ref().and_then(|it| bounded_name(it.name.as_ref()?));
            }
        }
    }
}
