//! The simulated site: its cards, its groups, and the kinds of job that they run.

use Flaw::*;

pub const CLUSTER: &str = "simulated";
pub const CARDS_PER_NODE: usize = 4;
pub const CPUS_PER_GPU: u32 = 8;
pub const HOST_BYTES_PER_GPU: u64 = 64 << 30;

/// The nodes of one GPU type.
pub struct Pool {
    pub gpu_type: &'static str,
    pub model: &'static str,
    pub nodes: usize,
    pub memory_gib: u64,
    pub idle_watts: f64,
    pub limit_watts: f64,
    /// The share of its cards that users ask for.
    pub demand: f64,
}

pub const H100: usize = 0;
pub const A100: usize = 1;
pub const L40S: usize = 2;

pub const POOLS: [Pool; 3] = [
    Pool {
        gpu_type: "h100",
        model: "NVIDIA H100 80GB HBM3",
        nodes: 8,
        memory_gib: 79,
        idle_watts: 70.0,
        limit_watts: 700.0,
        demand: 0.78,
    },
    Pool {
        gpu_type: "a100",
        model: "NVIDIA A100-SXM4-80GB",
        nodes: 16,
        memory_gib: 79,
        idle_watts: 67.0,
        limit_watts: 500.0,
        demand: 0.70,
    },
    Pool {
        gpu_type: "l40s",
        model: "NVIDIA L40S",
        nodes: 8,
        memory_gib: 44,
        idle_watts: 35.0,
        limit_watts: 350.0,
        demand: 0.45,
    },
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Card {
    pub pool: usize,
    pub node: usize,
    pub number: usize,
}

impl Card {
    pub fn node_name(self) -> String {
        format!("{}-{:02}", POOLS[self.pool].gpu_type, self.node + 1)
    }
}

pub const HOT_CARD: Card = Card { pool: H100, node: 2, number: 1 };
pub const FAILING_CARD: Card = Card { pool: A100, node: 6, number: 2 };
/// The days of the month, from zero, after which it ends a job.
pub const FAULT_DAYS: [i64; 3] = [11, 19, 24];

pub const SLOW_CARD: Card = Card { pool: A100, node: 10, number: 0 };
pub const WARM_CARD: Card = Card { pool: A100, node: 3, number: 3 };
/// A card of the node that is drained between those days of the month.
pub const DRAINED: (Card, [i64; 2]) = (Card { pool: L40S, node: 7, number: 0 }, [14, 19]);
/// Somebody has left a program running on it.
pub const SQUATTED_CARD: Card = Card { pool: L40S, node: 1, number: 3 };

/// What is wrong with a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    NeverUsed,
    UnusedGpus,
    IdleLoaded,
    IdleStart,
    IdleTail,
    LowUtilization,
    InputBound,
    Stuck,
    Shallow,
    OutOfMemory,
}

/// A kind of job that a group runs again and again.
pub struct Habit {
    pub name: &'static str,
    pub pool: usize,
    pub gpus: usize,
    pub median_hours: f64,
    /// How often it is submitted, against the pool's other habits.
    pub weight: u32,
    /// The flaw to which it is prone, and the percentage of its jobs that have it.
    pub flaw: (Flaw, u8),
}

pub struct Group {
    pub account: &'static str,
    pub users: u32,
    /// For how long its award is enough.
    pub award_lasts_months: f64,
    pub habits: &'static [Habit],
}

const fn habit(
    name: &'static str,
    pool: usize,
    gpus: usize,
    median_hours: f64,
    weight: u32,
    flaw: (Flaw, u8),
) -> Habit {
    Habit { name, pool, gpus, median_hours, weight, flaw }
}

const fn group(
    account: &'static str,
    users: u32,
    award_lasts_months: f64,
    habits: &'static [Habit],
) -> Group {
    Group { account, users, award_lasts_months, habits }
}

#[rustfmt::skip]
pub const GROUPS: [Group; 12] = [
    group("nlp", 9, 3.5, &[
        habit("pretrain", H100, 8, 14.0, 3, (Stuck, 15)),
        habit("finetune", H100, 4, 4.0, 14, (OutOfMemory, 12)),
        habit("serve", A100, 1, 16.0, 2, (IdleLoaded, 60)),
    ]),
    group("vision", 8, 6.8, &[
        habit("diffusion", H100, 4, 8.0, 6, (IdleStart, 15)),
        habit("segment", A100, 2, 5.0, 12, (InputBound, 55)),
    ]),
    group("robotics", 5, 7.0, &[habit("policy", L40S, 1, 4.0, 20, (LowUtilization, 45))]),
    group("fluids", 3, 7.5, &[habit("channel-flow", A100, 8, 10.0, 2, (Stuck, 8))]),
    group("protein", 7, 5.0, &[
        habit("fold", A100, 1, 2.0, 40, (IdleStart, 30)),
        habit("design", H100, 1, 3.0, 20, (Shallow, 35)),
    ]),
    group("genomics", 4, 1.2, &[
        habit("basecall", A100, 4, 6.0, 4, (UnusedGpus, 65)),
        habit("assemble", L40S, 1, 9.0, 3, (NeverUsed, 75)),
    ]),
    group("imaging", 6, 7.0, &[habit("unet", A100, 2, 6.0, 8, (InputBound, 20))]),
    group("climate", 4, 6.6, &[habit("emulator", A100, 4, 10.0, 4, (IdleTail, 40))]),
    group("chem", 6, 7.2, &[
        habit("md", A100, 1, 12.0, 12, (NeverUsed, 3)),
        habit("md-replica", L40S, 2, 7.0, 8, (UnusedGpus, 8)),
    ]),
    group("astro", 3, 18.0, &[habit("lensing", A100, 1, 3.0, 8, (LowUtilization, 20))]),
    group("course", 30, 8.0, &[habit("notebook", L40S, 1, 2.5, 30, (IdleLoaded, 65))]),
    group("partner", 2, 6.5, &[habit("train", H100, 2, 6.0, 6, (IdleTail, 10))]),
];
