//! Makes up the site's jobs from a fixed seed, and gives each its cards, first come first served.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::site::{
    CARDS_PER_NODE, Card, DRAINED, FAILING_CARD, FAULT_DAYS, Flaw, GROUPS, Group, Habit, POOLS,
};

const HOUR_S: i64 = 3600;
const DAY_S: i64 = 24 * HOUR_S;
const FIRST_ID: u32 = 410_001;

pub struct Job {
    pub id: u32,
    /// For whatever else about the job is left to chance.
    pub seed: u64,
    pub name: &'static str,
    pub user: String,
    pub uid: u32,
    pub account: &'static str,
    pub qos: &'static str,
    pub state: &'static str,
    pub submit_s: i64,
    pub start_s: i64,
    /// In the future for a job that is still running.
    pub end_s: i64,
    pub limit_s: i64,
    /// Node by node.
    pub cards: Vec<Card>,
    pub flaw: Option<Flaw>,
    /// The failing card ended it.
    pub has_fault: bool,
}

impl Job {
    pub fn gpu_seconds(&self) -> i64 {
        (self.end_s - self.start_s) * self.cards.len() as i64
    }
}

/// The jobs that start from `start_s` until `now_s`, in the order of their submission.
pub fn schedule(start_s: i64, now_s: i64) -> Vec<Job> {
    let mut jobs: Vec<_> =
        (0..POOLS.len()).flat_map(|pool| of_pool(pool, start_s, now_s)).collect();
    jobs.sort_by_key(|job| job.submit_s);
    for (job, id) in jobs.iter_mut().zip(FIRST_ID..) {
        job.id = id;
    }
    jobs.retain(|job| job.start_s < now_s);
    jobs
}

fn of_pool(pool: usize, start_s: i64, now_s: i64) -> Vec<Job> {
    let mut rng = Rng::with_seed(pool as u64);
    let habits: Vec<(usize, &Habit)> = (GROUPS.iter().enumerate())
        .flat_map(|(group, Group { habits, .. })| habits.iter().map(move |habit| (group, habit)))
        .filter(|(_, habit)| habit.pool == pool)
        .flat_map(|entry| std::iter::repeat_n(entry, entry.1.weight as usize))
        .collect();
    let mut free_s = vec![[start_s; CARDS_PER_NODE]; POOLS[pool].nodes];
    let mut faults_s = FAULT_DAYS.map(|day| start_s + day * DAY_S).into_iter().peekable();
    let mut jobs = Vec::new();
    // A few hours' jobs are waiting when the month begins.
    let mut clock_s = start_s - 6 * HOUR_S;
    while clock_s < now_s {
        let (drained, [from_day, to_day]) = DRAINED;
        if pool == drained.pool && clock_s >= start_s + from_day * DAY_S {
            free_s[drained.node] =
                free_s[drained.node].map(|at_s| at_s.max(start_s + to_day * DAY_S));
        }
        let (group, habit) = habits[rng.usize(..habits.len())];
        let mut job = submit(group, habit, clock_s.max(start_s), &mut rng);
        job.cards = free_soonest(pool, habit.gpus, &free_s, job.submit_s);
        let ready_s = job.cards.iter().map(|card| free_s[card.node][card.number]).max();
        let wait_s = (ready_s.unwrap_or(0) - job.submit_s).max(0) + rng.i64(1..30);
        job.start_s += wait_s;
        job.end_s += wait_s;
        if job.cards.contains(&FAILING_CARD) && faults_s.next_if(|&at| at < job.start_s).is_some() {
            job.has_fault = true;
            job.state = "FAILED";
        }
        for card in &job.cards {
            free_s[card.node][card.number] = job.end_s;
        }
        let cards = (POOLS[pool].nodes * CARDS_PER_NODE) as f64;
        let wanted_gpus = cards * POOLS[pool].demand * rush(clock_s - start_s);
        clock_s += (job.gpu_seconds() as f64 / wanted_gpus * 2.0 * rng.f64()) as i64;
        jobs.push(job);
    }
    jobs
}

/// How eagerly users submit, against their mean: more by day, and less on two days of seven.
fn rush(since_start_s: i64) -> f64 {
    let is_daytime = (8..20).contains(&(since_start_s / HOUR_S % 24));
    let is_weekend = since_start_s / DAY_S % 7 >= 5;
    (if is_daytime { 1.3 } else { 0.7 }) * if is_weekend { 0.7 } else { 1.12 }
}

/// A job that has no cards yet, and starts at once.
fn submit(group: usize, habit: &Habit, submit_s: i64, rng: &mut Rng) -> Job {
    let Group { account, users, .. } = GROUPS[group];
    let flaw = Some(habit.flaw.0).filter(|_| rng.u8(..100) < habit.flaw.1);
    // A few users submit most of a group's jobs, and even more of its flawed ones.
    let skew = if flaw.is_some() { 4 } else { 2 };
    let user = 1 + (f64::from(users) * rng.f64().powi(skew)) as u32;
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    let planned_s = (habit.median_hours * 3600.0 * (0.7 * normal).exp()).min(3.0 * 86_400.0) as i64;
    let whole_hours = |seconds: i64| (seconds / HOUR_S + 1) * HOUR_S;
    let limit_s = whole_hours(planned_s * rng.i64(11..30) / 10);
    let (state, length_s) = match (flaw, rng.u8(..100)) {
        (Some(Flaw::OutOfMemory), _) | (None, 0..7) => ("FAILED", rng.i64(60..1500).min(planned_s)),
        (Some(Flaw::Stuck | Flaw::IdleLoaded), _) | (None, 7..10) => ("TIMEOUT", limit_s),
        (None, 10..15) => ("CANCELLED", planned_s / 2),
        _ => ("COMPLETED", planned_s),
    };
    Job {
        id: 0,
        seed: rng.u64(..),
        name: habit.name,
        user: format!("{account}{user:02}"),
        uid: 20_000 + 100 * group as u32 + user,
        account,
        qos: if rng.u8(..8) == 0 { "low" } else { "normal" },
        state,
        submit_s,
        start_s: submit_s,
        end_s: submit_s + length_s,
        limit_s,
        cards: Vec::new(),
        flaw,
        has_fault: false,
    }
}

/// The cards on which a job can start soonest. `free_s` says when each card of each node is free.
fn free_soonest(
    pool: usize,
    gpus: usize,
    free_s: &[[i64; CARDS_PER_NODE]],
    submit_s: i64,
) -> Vec<Card> {
    let per_node = gpus.min(CARDS_PER_NODE);
    let offer = |(node, free_s): (usize, &[i64; CARDS_PER_NODE])| {
        let mut numbers: Vec<_> = (0..CARDS_PER_NODE).collect();
        numbers.sort_by_key(|&number| free_s[number]);
        let ready_s = free_s[numbers[per_node - 1]].max(submit_s);
        // Filling the fuller node first keeps whole nodes free for large jobs.
        let free_cards = free_s.iter().filter(|&&at_s| at_s <= ready_s).count();
        numbers.truncate(per_node);
        ((ready_s, free_cards, free_s[numbers[0]]), node, numbers)
    };
    let mut offers: Vec<_> = free_s.iter().enumerate().map(offer).collect();
    offers.sort();
    let mut cards: Vec<_> = (offers.into_iter().take(gpus / per_node))
        .flat_map(|(_, node, numbers)| {
            numbers.into_iter().map(move |number| Card { pool, node, number })
        })
        .collect();
    cards.sort_by_key(|card| (card.node, card.number));
    cards
}
