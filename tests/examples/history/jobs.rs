//! A seeded year of a site's jobs: heavy-tailed durations, a few very active users, some jobs of a
//! month, and a share that waste their GPUs.

use std::f64::consts::TAU;

use fastrand::Rng;

/// 2025 in Europe/Berlin.
pub const START_S: i64 = 1_735_686_000;
pub const END_S: i64 = START_S + 365 * DAY_S;
const DAY_S: i64 = 86_400;
const USERS: f64 = 2_000.0;
const ACCOUNTS: u32 = 300;
pub const CARDS_PER_NODE: u32 = 4;

pub struct Kind {
    pub name: &'static str,
    pub model: &'static str,
    pub memory_gib: u64,
    pub idle_watts: f64,
    pub limit_watts: f64,
}

pub const KINDS: [Kind; 4] = [
    Kind {
        name: "h100",
        model: "NVIDIA H100 80GB HBM3",
        memory_gib: 79,
        idle_watts: 70.0,
        limit_watts: 700.0,
    },
    Kind {
        name: "a100",
        model: "NVIDIA A100-SXM4-80GB",
        memory_gib: 79,
        idle_watts: 67.0,
        limit_watts: 500.0,
    },
    Kind {
        name: "l40s",
        model: "NVIDIA L40S",
        memory_gib: 44,
        idle_watts: 35.0,
        limit_watts: 350.0,
    },
    Kind { name: "t4", model: "Tesla T4", memory_gib: 14, idle_watts: 27.0, limit_watts: 70.0 },
];

pub struct Job {
    pub id: u32,
    pub user: u32,
    pub account: u32,
    pub kind: usize,
    pub qos: &'static str,
    pub state: &'static str,
    pub wait_s: i64,
    pub start_s: i64,
    /// Past [`END_S`] for a job that is still running.
    pub end_s: i64,
    pub limit_s: i64,
    /// Each node, with the job's cards on it.
    pub places: Vec<(u32, Vec<u32>)>,
    /// While it works.
    pub busy: f64,
    /// The part of the run before the first work.
    pub lead: f64,
    pub uses_one_gpu: bool,
    pub memory: f64,
}

impl Job {
    pub fn gpus(&self) -> usize {
        self.places.iter().map(|(_, cards)| cards.len()).sum()
    }

    /// Of the GPU at this position among all of the job's.
    pub fn busy_of(&self, position: usize) -> f64 {
        if self.uses_one_gpu && position > 0 { 0.0 } else { self.busy }
    }
}

pub fn node_name(kind: usize, node: u32) -> String {
    format!("{}-{node:03}", KINDS[kind].name)
}

pub struct Year {
    rng: Rng,
    jobs: u32,
    made: u32,
    /// By kind, node and card: when it is next free.
    free_s: [Vec<[i64; CARDS_PER_NODE as usize]>; 4],
}

impl Year {
    pub fn new(jobs: u32) -> Self {
        let free_s =
            std::array::from_fn(|_| vec![Default::default(); Self::nodes_of_a_kind(jobs) as usize]);
        Self { rng: Rng::with_seed(1), jobs, made: 0, free_s }
    }

    /// Enough for about three quarters of the cards to be in use.
    pub fn nodes_of_a_kind(jobs: u32) -> u32 {
        jobs / 20_000 + 8
    }

    fn log_normal(&mut self, median: f64, sigma: f64) -> f64 {
        median
            * (sigma * (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt() * (TAU * self.rng.f64()).cos())
                .exp()
    }

    /// Takes the cards that are free soonest on the best of some nodes, and says when that is.
    fn place(
        &mut self,
        kind: usize,
        cards: usize,
        taken: &[(u32, Vec<u32>)],
        now_s: i64,
    ) -> (i64, u32, Vec<u32>) {
        let nodes = &self.free_s[kind];
        let first = self.rng.usize(..nodes.len());
        let candidates = (0..nodes.len().min(64)).map(|step| ((first + step) % nodes.len()) as u32);
        let offer = |node: u32| {
            let mut order = [0, 1, 2, 3];
            order.sort_by_key(|&card| nodes[node as usize][card as usize]);
            (nodes[node as usize][order[cards - 1] as usize].max(now_s), node, order)
        };
        let offers =
            candidates.filter(|node| taken.iter().all(|(known, _)| known != node)).map(offer);
        let (free_s, node, order) =
            offers.min_by_key(|offer| offer.0).expect("there are more nodes than a job takes");
        let mut cards = order[..cards].to_vec();
        cards.sort_unstable();
        (free_s, node, cards)
    }
}

impl Iterator for Year {
    type Item = Job;

    fn next(&mut self) -> Option<Job> {
        if self.made == self.jobs {
            return None;
        }
        let submit_s =
            START_S + i64::from(self.made) * (END_S - START_S - 600) / i64::from(self.jobs);
        self.made += 1;
        let user = USERS.powf(self.rng.f64()) as u32;
        // Most of a user's jobs are alike.
        let mut habit =
            Rng::with_seed(u64::from(user) * 8 + [0, 0, 0, 0, 0, 1, 1, 2][self.rng.usize(..8)]);
        let length_s = match self.rng.u32(..2_000) {
            0 => self.rng.i64(7 * DAY_S..=30 * DAY_S),
            _ => (self.log_normal(600.0, 2.22) as i64).clamp(1, 7 * DAY_S),
        };
        let (nodes, cards) = match self.rng.u8(..100) {
            0..52 => (1, 1),
            52..68 => (1, 2),
            68..97 => (1, 4),
            _ => (self.rng.usize(2..=7), 4),
        };
        let kind = if self.rng.u8(..4) == 0 {
            self.rng.usize(..4)
        } else {
            (user + habit.u32(..2)) as usize % 4
        };
        let (mut start_s, mut places) = (submit_s, Vec::new());
        for _ in 0..nodes {
            let (free_s, node, cards) = self.place(kind, cards, &places, submit_s);
            start_s = start_s.max(free_s);
            places.push((node, cards));
        }
        // A job that would wait longer shares its cards, which no benchmark minds.
        start_s = start_s.min(submit_s + DAY_S).min(END_S - 60);
        for (node, cards) in &places {
            for &card in cards {
                let free_s = &mut self.free_s[kind][*node as usize][card as usize];
                *free_s = (start_s + length_s).max(*free_s);
            }
        }
        let flaw = if self.rng.bool() { habit.u8(..100) } else { self.rng.u8(..100) };
        Some(Job {
            id: self.made,
            user,
            account: (user + habit.u32(..8) / 7) % ACCOUNTS,
            kind,
            qos: ["normal", "normal", "normal", "high", "low"][habit.usize(..5)],
            state: match self.rng.u8(..100) {
                0..80 => "COMPLETED",
                80..90 => "FAILED",
                90..96 => "CANCELLED",
                _ => "TIMEOUT",
            },
            wait_s: start_s - submit_s,
            start_s,
            end_s: start_s + length_s,
            limit_s: (length_s * self.rng.i64(1..8)).max(1) / 3600 * 3600 + 3600,
            places,
            busy: match flaw {
                0..5 => 0.0,
                5..17 => 0.03 + 0.2 * self.rng.f64(),
                _ => 0.45 + 0.54 * self.rng.f64(),
            },
            lead: if (17..22).contains(&flaw) { 0.4 } else { (20.0 / length_s as f64).min(0.1) },
            uses_one_gpu: (22..28).contains(&flaw),
            memory: 0.05 + 0.8 * self.rng.f64(),
        })
    }
}
