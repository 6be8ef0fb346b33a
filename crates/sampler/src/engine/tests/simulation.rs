//! Random lives of a node: jobs, requeues, repeated and missing hooks, crashes, outages and reboots,
//! with power limits that jobs, the site and an admin set.
//! `GPUACCT_SIMULATION_SEEDS` sets how many.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::node::{CARDS, DAY_MS, START_MS, watts};
use super::power::{DEFAULT_W, MIN_W, asking, table};
use super::world::World;
use crate::event::Event;

/// How much of a job's end a node can miss or overshoot: it looks for dead steps once a tick.
const SLACK_MS: i64 = crate::measure::TICK_MS;

/// Every job matches the site's limit, but only slurmctld can tell so.
const POWER: &str = "[power]\nusers_may_set = true\n[[power.limit]]\nqos = 'low'\nwatts = 1500";
const SITE_W: u32 = 1500;

struct Simulation {
    world: World,
    rng: Rng,
    /// For all that has to do with power, so that a seed has the same jobs with limits as without.
    power_rng: Rng,
    /// What each run has asked for.
    asked_watts: BTreeMap<usize, u32>,
    /// The limits that an admin has set since the node booted, by card.
    admins_watts: BTreeMap<u32, u32>,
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
        let watts = [None, None, Some(MIN_W - 1), Some(800), Some(1200)][self.power_rng.usize(..5)];
        self.asked_watts.extend(watts.map(|watts| (run, watts)));
        let prolog = asking(self.world.prolog(run), watts.map(|it| it.to_string()).as_deref());
        self.world.send(prolog.clone());
        self.last_event = Some(prolog);
        let step = self.world.batch_start(run);
        self.world.send(step);
        self.disturbed.extend(self.is_hindered(run).then_some(run));
        self.in_inbox.extend(self.world.inbox.is_some().then_some(run));
        if !self.is_hindered(run) {
            self.check_limit_at_start(run);
        }
    }

    /// A card's limit when gpuacct has not lowered it.
    fn own_watts(&self, card: u32) -> u32 {
        self.admins_watts.get(&card).copied().unwrap_or(DEFAULT_W)
    }

    /// A job starts with the card's own limit or with its own cap, and never with an earlier job's.
    fn check_limit_at_start(&self, run: usize) {
        let card = self.world.runs[run].card;
        let (own, found) = (self.own_watts(card), self.world.node.get().limit_watts(card));
        let asked = self.asked_watts.get(&run).copied().filter(|&watts| watts >= MIN_W);
        let allowed = match (self.world.power.is_on(), asked) {
            (false, _) => [own; 2],
            (true, Some(watts)) => [own.min(watts); 2],
            // Slurm may be down, or still busy with another question.
            (true, None) => [own, own.min(SITE_W)],
        };
        assert!(allowed.contains(&found), "run {run} starts at {found} W, and not at {allowed:?}");
    }

    /// Sometimes has an admin set a limit, to a value that no job asks for, or stop the sampler.
    fn meddle(&mut self) {
        match self.power_rng.u8(..16) {
            0 => {
                let card = self.power_rng.u32(..CARDS);
                let watts = [700, 1100, 1900][self.power_rng.usize(..3)];
                self.world.node.get().limits_mw.insert(card, 1000 * watts);
                self.admins_watts.insert(card, watts);
            }
            1 if self.world.power.is_on() && self.world.inbox.is_none() => {
                self.world.stop_sampler()
            }
            _ => {}
        }
        let node = self.world.node.get();
        for card in 0..CARDS {
            let (own, found) = (self.own_watts(card), node.limit_watts(card));
            let is_noted = node.notes.iter().any(|it| it.number == card && it.old_mw == 1000 * own);
            assert!(found == own || found < own && is_noted, "card {card} has {found} W of {own}");
        }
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
                self.admins_watts.clear();
                self.world.reboot();
            }
        }
        self.meddle();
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
        self.world.node.get().hung_cards.clear();
        self.world.pass(2 * 60_000);
    }

    fn check(&mut self, seed: u64) {
        assert!(self.world.is_idle(), "seed {seed}: a job is never finished with");
        for card in 0..CARDS {
            let found = self.world.node.get().limit_watts(card);
            assert_eq!(found, self.own_watts(card), "seed {seed}: card {card} is left capped");
        }
        let stored = self.world.stored_runs();
        let mut expected: Vec<_> =
            (0..self.world.runs.len()).filter(|run| !self.unrecorded.contains(run)).collect();
        expected.sort_by_key(|&run| self.world.runs[run].job_id);
        let stored_ids: Vec<_> = stored.iter().map(|run| run.job_id).collect();
        let true_ids: Vec<_> = expected.iter().map(|&run| self.world.runs[run].job_id).collect();
        assert_eq!(stored_ids, true_ids, "seed {seed}: a run is lost or doubled");

        let first_ms = self.world.node.get().looks_ms.first().copied().unwrap_or(START_MS);
        for card in 0..CARDS {
            let runs = self.world.runs.iter().filter(|run| run.card == card);
            let held_ms: i64 =
                runs.map(|run| (run.end_ms.unwrap() - run.start_ms.max(first_ms)).max(0)).sum();
            let free_ms = self.world.now.wall_ms - first_ms - held_ms;
            let (outside_ms, outside_mj) = self.world.outside_energy(card);
            assert!(
                outside_ms as i64 <= free_ms,
                "seed {seed}: a job's time is counted outside it"
            );
            assert_eq!(outside_mj, watts(card) * outside_ms, "seed {seed}");
        }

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
fn no_run_is_lost_or_doubled_energy_is_conserved_and_no_cap_outlasts_its_job() {
    let seeds =
        std::env::var("GPUACCT_SIMULATION_SEEDS").map_or(12, |count| count.parse().unwrap());
    // Seed 510 repeats a prolog after its job has been forgotten, and 2607 repeats an epilog
    // while an earlier run is still open.
    let lives = (0..seeds).chain([510, 2607]).flat_map(|seed| [(seed, ""), (seed, POWER)]);
    for (seed, power) in lives {
        println!("seed {seed}: {power:?}");
        let mut simulation = Simulation {
            world: World::new(),
            rng: Rng::with_seed(seed),
            power_rng: Rng::with_seed(!seed),
            asked_watts: BTreeMap::new(),
            admins_watts: BTreeMap::new(),
            next_job_id: 1,
            disturbed: BTreeSet::new(),
            unrecorded: BTreeSet::new(),
            in_inbox: Vec::new(),
            last_event: None,
        };
        simulation.world.power = table(power);
        // So that most lives cross midnight.
        simulation.world.pass(DAY_MS / 2 - 300_000);
        for _ in 0..50 {
            simulation.step();
        }
        simulation.wind_down();
        simulation.check(seed);
    }
}
