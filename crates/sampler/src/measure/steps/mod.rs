//! Shares what a job did on its GPUs out among its steps and programs.
//!
//! Hooks tell when steps start and end, and the lookout tells what they run. Both come before the
//! intervals that they explain, so a step stays *open* until every GPU has been credited past its end.

mod open_step;
mod split;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuacct_record::{Step, StepId, Steps};
use serde::{Deserialize, Serialize};

use super::reading::GpuProcess;
use crate::host::{Process, Sightings};
pub use open_step::Launch;
use open_step::OpenStep;
pub(super) use split::Stretch;
use tally::{Row, Tally, keep_largest};

/// Further steps are left to the remainder.
const MAX_OPEN: usize = 1024;
const MAX_STRANGERS: usize = 256;
/// A GPU that has not been credited for this long is not waited for. It is longer than a backlog lasts.
const PATIENCE_MS: i64 = 15 * 60_000;

/// Times are on the boot clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepMeter {
    open: Vec<OpenStep>,
    /// The largest of the steps that are no longer open.
    closed: Vec<Row>,
    omitted: u32,
    /// srun passes it on as the name of a step that was given none.
    pub job_name: Option<String>,
    has_script: bool,
    #[serde(skip)]
    pub hides_names: bool,
    /// Until then no sampler ran, so steps may have come and gone unseen.
    #[serde(default)]
    blind_until_ms: i64,
    #[serde(skip)]
    stranger_pids: Vec<u32>,
    /// By the GPUs' numbers.
    #[serde(skip)]
    credited: BTreeMap<u32, Credited>,
}

/// How far a GPU has been credited, and how things stood on its card then.
#[derive(Clone, Debug, Default)]
struct Credited {
    until_ms: i64,
    processes: Arc<[GpuProcess]>,
    has_several_users: bool,
}

impl StepMeter {
    /// `process` is the step's slurmstepd. Hearing of a step twice changes nothing.
    pub fn start(&mut self, process: Process, launch: Launch, at_ms: i64) {
        if self.open.iter().any(|step| step.process == process) {
            return;
        }
        if matches!(launch.id, StepId::Batch | StepId::Interactive) {
            self.has_script = true;
            self.job_name = launch.given_name.clone().or(self.job_name.take());
        }
        match self.open.len() {
            MAX_OPEN.. => self.omitted = self.omitted.saturating_add(1),
            _ => self.open.push(OpenStep::new(process, launch, at_ms)),
        }
    }

    pub fn end(&mut self, process: Process, at_ms: i64) {
        for step in self.open.iter_mut().filter(|step| step.process == process) {
            step.end(at_ms);
        }
    }

    /// The same for a step whose end no hook told of. `at_ms` is when it was last known to run.
    pub fn end_unseen(&mut self, process: Process, at_ms: i64) {
        let is_own = |step: &&mut OpenStep| step.process == process && step.life.end_ms.is_none();
        for step in self.open.iter_mut().filter(is_own) {
            step.tallies().for_each(|tally| tally.may_lack_some = true);
            step.end(at_ms);
        }
    }

    /// Notes that the sampler has been away until now.
    pub fn wake(&mut self, now_ms: i64) {
        self.blind_until_ms = now_ms;
    }

    /// The slurmstepd and the id of each step that has not ended.
    pub fn running(&self) -> impl Iterator<Item = (Process, StepId)> {
        let running = self.open.iter().filter(|step| step.life.end_ms.is_none());
        running.map(|step| (step.process, step.launch.id))
    }

    pub fn note(&mut self, sightings: &Sightings) {
        for sighting in &sightings.steps {
            for step in self.open.iter_mut().filter(|step| step.process == sighting.step) {
                step.note(&sighting.programs, sighting.at_ms);
            }
        }
        self.stranger_pids.extend(&sightings.stranger_pids);
        self.stranger_pids.drain(..self.stranger_pids.len().saturating_sub(MAX_STRANGERS));
    }

    /// Whether several steps or programs had processes on the GPU when it was last credited.
    pub fn has_several_users(&self, number: u32) -> bool {
        self.credited.get(&number).is_some_and(|gpu| gpu.has_several_users)
    }

    pub(super) fn credit(&mut self, stretch: &Stretch) {
        let before = self.credited.entry(stretch.number).or_default();
        let split = split::split(
            stretch,
            &before.processes,
            &self.open,
            &self.stranger_pids,
            self.blind_until_ms,
        );
        let mut lists = stretch.glances.iter().filter_map(|glance| glance.processes.clone());
        *before = Credited {
            until_ms: stretch.span.end,
            processes: lists.next_back().unwrap_or_default(),
            has_several_users: split.has_several_users,
        };
        for (place, tally) in split.parts {
            self.open[place.step].parts[place.part].tally.absorb(&tally);
        }
    }

    /// Closes what has ended, once the GPUs with these numbers have been credited past its end.
    pub(super) fn close_ended(&mut self, numbers: impl Iterator<Item = u32>, now_ms: i64) {
        let until_ms = |number| self.credited.get(&number).map_or(i64::MIN, |gpu| gpu.until_ms);
        let credited_ms = numbers.map(until_ms).min().unwrap_or(now_ms).max(now_ms - PATIENCE_MS);
        for step in &mut self.open {
            self.omitted = self.omitted.saturating_add(step.close_programs(credited_ms));
        }
        let ended = self.open.extract_if(.., |step| step.life.is_over_by(credited_ms));
        self.closed.extend(ended.flat_map(|step| step.rows()));
        self.omitted = self.omitted.saturating_add(keep_largest(&mut self.closed, Steps::MAX_KEPT));
    }

    /// Moves what was measured under each old number to its new one, and forgets the rest.
    pub(super) fn renumber(&mut self, new_number: impl Fn(u32) -> Option<u32>) {
        let open = self.open.iter_mut().flat_map(OpenStep::tallies);
        let closed = self.closed.iter_mut().map(|row| &mut row.tally);
        open.chain(closed).for_each(|tally: &mut Tally| tally.renumber(&new_number));
        self.credited.retain(|&number, _| new_number(number) == Some(number));
    }

    /// The largest steps so far. `boot_time_ms` is the wall clock's time at the boot.
    pub(super) fn steps(&self, boot_time_ms: i64, is_over: bool) -> Steps {
        let mut rows = Vec::new();
        for mut row in self.closed.iter().cloned().chain(self.open.iter().flat_map(OpenStep::rows))
        {
            row.program = row.program.filter(|_| !self.hides_names);
            row.join(&mut rows);
        }
        let has_programs = |id| rows.iter().any(|it| it.launch.id == id && it.program.is_some());
        let is_worth_a_row = |row: &&Row| {
            let id = row.launch.id;
            let is_between = id.is_by_program()
                && row.program.is_none()
                && (has_programs(id) || rows.iter().any(|other| other.launch.id != id));
            row.tally.held_ms() > 0 && !(is_between && row.tally.is_slight())
        };
        let mut rows: Vec<Row> = rows.iter().filter(is_worth_a_row).cloned().collect();
        let omitted = self.omitted.saturating_add(keep_largest(&mut rows, Steps::MAX_KEPT));
        let step = |row: Row| {
            let name = self.name_of(&row.launch);
            Step { name, is_running: row.is_running && !is_over, ..row.into_step(boot_time_ms) }
        };
        let mut kept: Vec<Step> = rows.into_iter().map(step).collect();
        kept.sort_by_key(|step| (step.start_ms, step.id));
        Steps { kept, omitted }
    }

    /// As Slurm names a step: by srun's `--job-name`, or else by its command. An srun that made the
    /// allocation has named the job in the same way.
    fn name_of(&self, launch: &Launch) -> Option<String> {
        let may_have_made_job = !self.has_script && launch.id == StepId::Number(0);
        let is_inherited = launch.given_name == self.job_name && !may_have_made_job;
        let name = launch.given_name.clone().filter(|_| !is_inherited).or(launch.command.clone());
        name.filter(|_| !self.hides_names && !launch.id.is_by_program())
    }
}
