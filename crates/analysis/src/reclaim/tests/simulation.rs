//! Random lives of a cluster on which two copies of `reclaim` and one `notify` run: work, excuses,
//! requeues, wrong clocks, stopped samplers, outages, failed mail, and passes that stall or are killed.
//! `GPUACCT_SIMULATION_SEEDS` sets how many.
//!
//! No job that worked, was exempt or was not warned is ever cancelled, and an idle job is in the end.

use fastrand::Rng;

use super::policy;
use super::world::{EXCUSE_S, EXEMPT_UID, Node, Run, World};
use crate::findings::Exempt;
use crate::reclaim::fresh::{FRESH_MS, SILENT_MS};
use crate::reclaim::*;

const WARN_S: i64 = 300;
const GRACE_S: i64 = 300;
const LIMITS: &str = r#"{"warn_after": "5m", "cancel_after": "10m", "max_cancels": 2}"#;
const FRESH_S: i64 = FRESH_MS as i64 / 1000;
const TIMER_S: i64 = 120;
/// The longest that the mail command takes.
const MAIL_S: i64 = 60;
/// Slurm lets this long pass before a requeued job starts again.
const REQUEUE_S: i64 = 120;

/// A host that runs one of the commands from a timer.
struct Host<'a> {
    terms: Terms<'a>,
    skew_s: i64,
    busy_until_s: i64,
    /// The pass under way, and when it began.
    pass: Option<(Pass<'a>, i64)>,
    /// The outcome of a deed that is still taking its time.
    outcome: Option<Outcome>,
}

struct Simulation {
    world: World,
    rng: Rng,
    has_faults: bool,
    next_job_id: u32,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let world = World { now_s: 1_000_000, ..World::default() };
        let rng = Rng::with_seed(seed);
        Self { world, rng, has_faults: false, next_job_id: 1 }
    }

    fn is_unlucky(&mut self, one_in: u32) -> bool {
        self.has_faults && self.rng.u32(..one_in) == 0
    }

    fn skew_s(&mut self) -> i64 {
        if self.rng.bool() { 0 } else { self.rng.i64(-280..280) }
    }

    fn hosts<'a>(&mut self, policy: &'a Policy, exempt: &'a [Exempt; 2]) -> Vec<Host<'a>> {
        let reclaim = Role::Reclaim { are_exemptions_known: true };
        let notify = Role::Notify { idle_after_ms: WARN_S as u64 * 1000, exempt: &exempt[1] };
        let host = |role| Host {
            terms: Terms { policy, exempt: &exempt[0], role },
            skew_s: self.skew_s(),
            // Timers tend to fire together.
            busy_until_s: self.world.now_s + self.rng.choice([0, 0, 1, 50]).unwrap(),
            pass: None,
            outcome: None,
        };
        [reclaim, reclaim, notify].map(host).into()
    }

    fn start_job(&mut self) {
        let run = Run {
            job_id: self.next_job_id,
            start_s: self.world.now_s,
            uid: if self.rng.u8(..8) == 0 { EXEMPT_UID } else { 1 },
            is_cron: self.rng.u8(..8) == 0,
            has_log: self.rng.bool(),
            nodes: (0..self.rng.usize(1..4)).map(|_| Node::with_skew(self.skew_s())).collect(),
            ..Run::default()
        };
        self.next_job_id += 1;
        self.world.runs.push(run);
    }

    /// Lets one thing happen. A job that has been warned is the likeliest to be hit.
    fn disturb(&mut self, hosts: &mut [Host]) {
        let now_s = self.world.now_s;
        let longest_s = self.rng.choice([5, 60, 400]).unwrap();
        let until_s = now_s + self.rng.i64(2..longest_s);
        let running = self.world.runs.iter().enumerate().filter(|(_, run)| run.is_running(now_s));
        let odds = |run: &Run| if run.warned_s.is_empty() { 1 } else { 4 };
        let runs = Vec::from_iter(running.flat_map(|(at, run)| vec![at; odds(run)]));
        let Some(at) = self.rng.choice(runs) else { return self.start_job() };
        let run = &mut self.world.runs[at];
        let node = self.rng.choice(run.nodes.iter_mut()).unwrap();
        let host = self.rng.choice(hosts.iter_mut()).unwrap();
        match self.rng.u8(..16) {
            0..3 => self.start_job(),
            3 | 4 => node.working = now_s..until_s,
            5 => node.stopped = now_s..until_s,
            // The job works unseen.
            6 => (node.stopped, node.working) = (now_s..until_s, now_s..until_s),
            7 => (node.cut_off, node.working) = (now_s..until_s, now_s..until_s),
            // The node spools an idle snapshot, and delivers it only after the job has worked.
            8 => {
                let later = now_s + 35..until_s + 60;
                node.cut_off = now_s..later.start;
                (node.stopped, node.working) = (later.clone(), later);
            }
            9 => run.excused_at_s = run.excused_at_s.or(Some(now_s)),
            10 => {
                run.end_s = Some(now_s);
                let again = Run {
                    job_id: run.job_id,
                    restarts: run.restarts + 1,
                    start_s: now_s + REQUEUE_S,
                    uid: run.uid,
                    is_cron: run.is_cron,
                    nodes: run.nodes.iter().map(|node| Node::with_skew(node.skew_s)).collect(),
                    ..Run::default()
                };
                self.world.runs.push(again);
            }
            11 => self.world.store_down_until_s = until_s,
            12 => self.world.slurm_down_until_s = until_s,
            13 => self.world.mail_down_until_s = until_s,
            14 => (host.pass, host.outcome) = (None, None),
            _ => host.skew_s = self.rng.i64(-280..280),
        }
    }

    /// Lets a host take its next step, if it has finished the last one.
    fn advance(&mut self, host: &mut Host) {
        let now_s = self.world.now_s;
        if now_s < host.busy_until_s {
            return;
        }
        let wall_ms = (now_s + host.skew_s) * 1000;
        let Some((pass, began_s)) = &mut host.pass else {
            let Some((runs, queue)) = self.world.stored_runs().zip(self.world.queue(host.skew_s))
            else {
                host.busy_until_s = now_s + TIMER_S;
                return;
            };
            let jobs = runs.into_iter().map(|run| host.terms.judge(run, &queue, wall_ms)).collect();
            host.pass = Some((Pass::new(jobs, host.terms, Now { wall_ms, steady_ms: 0 }), now_s));
            return;
        };
        let now = Now { wall_ms, steady_ms: (now_s - *began_s) as u64 * 1000 };
        if let Some(outcome) = host.outcome.take() {
            pass.after_deed(outcome, now);
        }
        match pass.step() {
            Step::End => {
                host.busy_until_s = now_s + TIMER_S - (now_s - *began_s) % TIMER_S;
                host.pass = None;
            }
            Step::Read(_) => match self.world.stored_runs() {
                Some(runs) => pass.after_reading(runs, now.steady_ms, now),
                None => pass.after_failing(),
            },
            Step::AskSlurm => match self.world.queue(host.skew_s) {
                Some(queue) => pass.after_asking(queue, now),
                None => pass.after_failing(),
            },
            Step::Do(deed, job) => {
                host.outcome = Some(self.run_deed(deed, job, wall_ms, *began_s));
                if self.is_unlucky(10) {
                    let longest_s = if *deed == Deed::Mail { MAIL_S } else { 200 };
                    host.busy_until_s = now_s + self.rng.i64(0..longest_s);
                }
            }
        }
    }

    fn run_deed(&mut self, deed: &Deed, job: &Judged, wall_ms: i64, began_s: i64) -> Outcome {
        let (is_unlucky, now_s) = (self.is_unlucky(15), self.world.now_s);
        let is_up = match deed {
            Deed::Mail => now_s >= self.world.mail_down_until_s,
            Deed::Tell | Deed::Cancel => self.world.has_slurm(),
            _ => self.world.has_store(),
        };
        if !is_up || is_unlucky {
            let is_unsure = *deed == Deed::Mail && self.rng.bool();
            return if is_unsure { Outcome::Unsure } else { Outcome::Failed };
        }
        let facts = &job.run.summary.job;
        let is_judged = |run: &&mut Run| (run.job_id, run.start_s) == (facts.job_id, facts.start_s);
        let run = self.world.runs.iter_mut().find(is_judged).unwrap();
        match deed {
            Deed::Claim(key) | Deed::ClaimReminder(key) => {
                if !self.world.claims.insert(key.clone()) {
                    return Outcome::Taken;
                }
            }
            Deed::Release(key) => assert!(self.world.claims.remove(key)),
            Deed::Mail if job.decision.evidence().unwrap().grace_ms.is_none() => run.reminders += 1,
            Deed::Mail => run.warned_s.push(now_s),
            Deed::Tell => assert!(run.has_log, "a line was written into data"),
            Deed::Store(action) => run.events.extend(job.event(*action, wall_ms)),
            Deed::Cancel => {
                // scancel ends whichever run has the id now.
                let is_hit = |run: &&mut Run| run.job_id == facts.job_id && run.is_running(now_s);
                let Some(run) = self.world.runs.iter_mut().find(is_hit) else {
                    return Outcome::Failed;
                };
                assert_deserves_it(run, now_s, began_s);
                (run.end_s, run.is_cancelled) = (Some(now_s), true);
            }
        }
        Outcome::Done
    }

    fn live(&mut self, hosts: &mut [Host], length_s: i64) {
        for _ in 0..length_s {
            self.world.tick();
            if self.is_unlucky(80) {
                self.disturb(hosts);
            }
            self.rng.shuffle(hosts);
            for host in hosts.iter_mut() {
                self.advance(host);
            }
        }
    }
}

/// Checks a cancellation against what truly happened. The pass that made it began at `began_s`.
fn assert_deserves_it(run: &Run, now_s: i64, began_s: i64) {
    let story = format!("cancelled at {now_s} by a pass from {began_s}: {run:?}");
    assert!(run.uid != EXEMPT_UID && !run.is_cron, "an exempt job was {story}");
    // No pass can know of the moments since its data was measured.
    let known_until_s = began_s.max(now_s - FRESH_S);
    let idle_since_s = run.worked_s.iter().rfind(|&&at_s| at_s < known_until_s);
    let idle_since_s = idle_since_s.copied().unwrap_or(run.start_s - 1);
    let is_excused = run.excused_at_s.is_some_and(|at_s| at_s < known_until_s);
    let least_s = if is_excused { EXCUSE_S } else { WARN_S } + GRACE_S;
    assert!(now_s - idle_since_s >= least_s, "a job that worked, or was excused, was {story}");
    // With wrong clocks, only the time that the warning's data spent in a spool is unknown.
    let grace_s = GRACE_S - SILENT_MS as i64 / 1000;
    let is_warning = |at_s: &i64| (idle_since_s..=now_s - grace_s).contains(at_s);
    assert!(run.warned_s.iter().any(is_warning), "a job without its warning was {story}");
    assert!(
        run.events.iter().any(|it| it.action == Action::Cancelled),
        "unrecorded, it was {story}"
    );
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("GPUACCT_SIMULATION_SEEDS").map_or(4, |count| count.parse().unwrap())
}

/// What is exempt from reclaiming, and from findings.
fn exemptions() -> [Exempt; 2] {
    [Exempt { users: vec![EXEMPT_UID.to_string()], ..Exempt::default() }, Exempt::default()]
}

#[test]
fn only_an_idle_job_that_was_warned_is_cancelled_and_every_such_job_is_in_the_end() {
    let (policy, exempt) = (policy(LIMITS), exemptions());
    let mut cancelled_among_faults = 0;
    for seed in seeds() {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        let mut hosts = simulation.hosts(&policy, &exempt);
        (0..4).for_each(|_| simulation.start_job());
        simulation.has_faults = true;
        simulation.live(&mut hosts, 2 * 3600);
        cancelled_among_faults += simulation.world.runs.iter().filter(|it| it.is_cancelled).count();

        simulation.has_faults = false;
        simulation.live(&mut hosts, 2 * 3600);
        for run in &simulation.world.runs {
            let is_spared = run.uid == EXEMPT_UID || run.is_cron;
            assert!(run.end_s.is_some() || is_spared, "an idle job was left: {run:?}");
            assert!(run.reminders <= 1, "{run:?}");
        }
    }
    assert!(cancelled_among_faults > 3 * seeds().count(), "{cancelled_among_faults}");
}

#[test]
fn an_owner_gets_one_mail_about_an_idle_job_whichever_commands_run() {
    let exempt = exemptions();
    for (policy, cancels) in [(policy(LIMITS), true), (policy(r#"{"warn_after": "5m"}"#), false)] {
        for seed in seeds() {
            let mut simulation = Simulation::new(seed);
            let mut hosts = simulation.hosts(&policy, &exempt);
            // Both copies of `reclaim`, one and `notify`, all three, or `notify` alone.
            let timers = [0..2, 1..3, 0..3, 2..3][seed as usize % 4].clone();
            (0..4).for_each(|_| simulation.start_job());
            simulation.live(&mut hosts[timers.clone()], 2400);
            for run in simulation.world.runs.iter().filter(|it| it.uid != EXEMPT_UID && !it.is_cron)
            {
                let mails = (run.warned_s.len(), run.reminders);
                assert_eq!(mails, if cancels { (1, 0) } else { (0, 1) }, "seed {seed}: {run:?}");
                assert!(
                    !run.is_cancelled || run.end_s >= Some(run.warned_s[0] + GRACE_S),
                    "{run:?}"
                );
                assert_eq!(run.is_cancelled, cancels && timers.start < 2, "seed {seed}: {run:?}");
                let cancellations = run.events.iter().filter(|it| it.action == Action::Cancelled);
                assert_eq!(cancellations.count(), usize::from(run.is_cancelled), "seed {seed}");
            }
        }
    }
}
