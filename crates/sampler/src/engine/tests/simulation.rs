//! Random lives of a node: jobs, requeues, repeated and missing hooks, crashes, outages and reboots.
//! `GPUACCT_SIMULATION_SEEDS` sets how many.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::node::{CARDS, DAY_MS, watts};
use super::world::World;
use crate::event::Event;

/// How much of a job's end a node can miss or overshoot: it looks for dead steps once a tick.
const SLACK_MS: i64 = crate::measure::TICK_MS;

struct Simulation {
    world: World,
    rng: Rng,
    next_job_id: u32,
    /// Runs whose energy may rightly be incomplete, since a fault hid their start or end.
    disturbed: BTreeSet<usize>,
    /// Runs of which only a lost inbox knew.
    unrecorded: BTreeSet<usize>,
    /// Runs whose prolog is in the inbox.
    in_inbox: Vec<usize>,
    last_event: Option<Event>,
}

impl Simulation {
    fn running(&self) -> Vec<usize> {
        (0..self.world.runs.len()).filter(|&run| self.world.runs[run].end_ms.is_none()).collect()
    }

    /// Whether a hook now would find the run's card hung or the sampler frozen.
    fn is_hindered(&self, run: usize) -> bool {
        self.world.inbox.is_some()
            || self.world.node.get().hung_cards.contains(&self.world.runs[run].card)
    }

    fn start_job(&mut self) {
        let taken: Vec<_> =
            self.running().into_iter().map(|run| self.world.runs[run].card).collect();
        let free: Vec<_> = (0..CARDS).filter(|card| !taken.contains(card)).collect();
        let Some(card) = self.rng.choice(free) else { return };
        let is_waiting = |job_id: &u32| {
            self.world.runs.iter().rfind(|run| run.job_id == *job_id).unwrap().state == "PENDING"
        };
        let job_id = (1..self.next_job_id).find(is_waiting).unwrap_or(self.next_job_id);
        self.next_job_id = self.next_job_id.max(job_id + 1);

        let run = self.world.allocate(job_id, card);
        let prolog = self.world.prolog(run);
        self.world.send(prolog.clone());
        self.last_event = Some(prolog);
        let step = self.world.batch_start(run);
        self.world.send(step);
        self.disturbed.extend(self.is_hindered(run).then_some(run));
        self.in_inbox.extend(self.world.inbox.is_some().then_some(run));
    }

    fn end_job(&mut self) {
        let Some(run) = self.rng.choice(self.running()) else { return };
        let state = ["COMPLETED", "FAILED", "PENDING"][self.rng.usize(..3)];
        if self.rng.u8(..6) == 0 {
            self.world.end_silently(run, state);
            self.disturbed.insert(run);
        } else {
            self.last_event = Some(self.world.end(run, state));
            self.disturbed.extend(self.is_hindered(run).then_some(run));
        }
    }

    fn step(&mut self) {
        match self.rng.u8(..40) {
            0..12 => self.start_job(),
            12..22 => self.end_job(),
            // A hook that got no answer in time has left its event in the inbox as well.
            22..25 => {
                if let Some(event) = self.last_event.take() {
                    self.world.send(event);
                }
            }
            25..28 => self.world.kill_sampler(),
            28..30 => self.world.inbox = self.world.inbox.take().or(Some(Vec::new())),
            30..35 => {
                self.world.thaw();
                self.in_inbox.clear();
            }
            35..37 => self.world.is_slurmctld_up ^= true,
            37 => drop(self.world.node.get().hung_cards.insert(self.rng.u32(..CARDS))),
            38 => self.world.node.get().hung_cards.clear(),
            _ => {
                self.disturbed.extend(self.running());
                self.unrecorded.extend(self.in_inbox.drain(..));
                self.last_event = None;
                self.world.reboot();
            }
        }
        // Slurm counts whole seconds, so two runs of a job never start in the same one.
        let longest_ms = [1500, 8000, 90_000][self.rng.usize(..3)];
        self.world.pass(self.rng.i64(1000..longest_ms));
    }

    fn wind_down(&mut self) {
        self.world.is_slurmctld_up = true;
        self.world.thaw();
        for run in self.running() {
            self.disturbed.extend(self.is_hindered(run).then_some(run));
            self.world.end(run, "COMPLETED");
        }
        self.world.pass(20 * 60_000);
    }

    fn check(&mut self, seed: u64) {
        assert!(self.world.is_idle(), "seed {seed}: a job is never finished with");
        let stored = self.world.stored_runs();
        let mut expected: Vec<_> =
            (0..self.world.runs.len()).filter(|run| !self.unrecorded.contains(run)).collect();
        expected.sort_by_key(|&run| self.world.runs[run].job_id);
        let stored_ids: Vec<_> = stored.iter().map(|run| run.job_id).collect();
        let true_ids: Vec<_> = expected.iter().map(|&run| self.world.runs[run].job_id).collect();
        assert_eq!(stored_ids, true_ids, "seed {seed}: a run is lost or doubled");

        for (run, stored) in expected.into_iter().zip(stored) {
            let truth = &self.world.runs[run];
            let context = format!("seed {seed}: {truth:?} is stored as {stored:#?}");
            assert!(stored.last().status.is_over(), "{context}");
            let length_ms = truth.end_ms.unwrap() - truth.start_ms;
            let energy_mj = |ms: i64| watts(truth.card) * ms as u64;
            if self.disturbed.contains(&run) {
                assert!(stored.energy_mj() <= energy_mj(length_ms + SLACK_MS), "{context}");
            } else {
                // Cutting a reading at midnight can round a millijoule away.
                assert!(stored.energy_mj().abs_diff(energy_mj(length_ms)) <= 1, "{context}");
            }
        }
    }
}

#[test]
fn no_run_is_lost_or_doubled_and_energy_is_conserved() {
    let seeds =
        std::env::var("GPUACCT_SIMULATION_SEEDS").map_or(12, |count| count.parse().unwrap());
    // Seed 510 repeats a prolog after its job has been forgotten, and 2607 repeats an epilog
    // while an earlier run is still open.
    for seed in (0..seeds).chain([510, 2607]) {
        let mut simulation = Simulation {
            world: World::new(),
            rng: Rng::with_seed(seed),
            next_job_id: 1,
            disturbed: BTreeSet::new(),
            unrecorded: BTreeSet::new(),
            in_inbox: Vec::new(),
            last_event: None,
        };
        // So that most lives cross midnight.
        simulation.world.pass(DAY_MS / 2 - 300_000);
        for _ in 0..50 {
            simulation.step();
        }
        simulation.wind_down();
        simulation.check(seed);
    }
}
