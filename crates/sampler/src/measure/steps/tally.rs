//! What a step or a program has had of the job's GPUs.

use std::cmp::Reverse;

use gpuacct_record::{Step, StepGpu};
use serde::{Deserialize, Serialize};

use super::open_step::Launch;

/// A step that is shorter can come and go between two looks at its card.
const SHORTEST_CERTAIN_MS: i64 = 2_000;
/// A split that concerns no more than one part in this many leaves a step's figures as good as exact.
const NEGLIGIBLE_PART: u64 = 20;
/// A script that takes less than this between its steps, and does no work then, needs no row for it.
const SLIGHT_MS: u64 = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// When it first and last had a GPU, on the boot clock.
    pub span_ms: Option<(i64, i64)>,
    /// The part of its GPU time that is its share of a split with others.
    pub split_ms: u64,
    /// Some of what it had may have been forgotten.
    pub may_lack_some: bool,
    /// In order of their numbers.
    pub gpus: Vec<StepGpu>,
}

impl Tally {
    pub fn absorb(&mut self, other: &Self) {
        let spans = self.span_ms.into_iter().chain(other.span_ms);
        self.span_ms = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.split_ms += other.split_ms;
        self.may_lack_some |= other.may_lack_some;
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        for more in &other.gpus {
            match self.gpus.binary_search_by_key(&more.number, |gpu| gpu.number) {
                Err(at) => self.gpus.insert(at, *more),
                Ok(at) => {
                    let gpu = &mut self.gpus[at];
                    gpu.held_ms += more.held_ms;
                    gpu.util_ms = sum(gpu.util_ms, more.util_ms);
                    gpu.busy_ms = sum(gpu.busy_ms, more.busy_ms);
                    gpu.energy_mj = sum(gpu.energy_mj, more.energy_mj);
                    gpu.peak_memory_bytes = gpu.peak_memory_bytes.max(more.peak_memory_bytes);
                }
            }
        }
    }

    pub fn held_ms(&self) -> u64 {
        self.gpus.iter().map(|gpu| gpu.held_ms).sum()
    }

    pub fn busy_ms(&self) -> u64 {
        self.gpus.iter().filter_map(|gpu| gpu.busy_ms).sum()
    }

    pub fn is_slight(&self) -> bool {
        self.busy_ms() < 1000 && self.gpus.iter().all(|gpu| gpu.held_ms < SLIGHT_MS)
    }

    pub fn renumber(&mut self, new_number: impl Fn(u32) -> Option<u32>) {
        self.gpus.retain_mut(|gpu| new_number(gpu.number).map(|new| gpu.number = new).is_some());
        self.gpus.sort_by_key(|gpu| gpu.number);
    }
}

/// What becomes one [`Step`] of a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub launch: Launch,
    pub program: Option<String>,
    pub is_running: bool,
    pub tally: Tally,
}

impl Row {
    /// Adds itself to the row of the same step and program, or else to the list.
    pub fn join(self, rows: &mut Vec<Self>) {
        match rows.iter_mut().find(|row| row.is_same(&self)) {
            Some(row) => {
                row.tally.absorb(&self.tally);
                row.is_running |= self.is_running;
            }
            None => rows.push(self),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.launch.id == other.launch.id && self.program == other.program
    }

    /// Without its name.
    pub fn into_step(self, boot_time_ms: i64) -> Step {
        let Self { launch, program, is_running, mut tally } = self;
        let (start_ms, end_ms) = tally.span_ms.unwrap_or_default();
        for gpu in &mut tally.gpus {
            gpu.busy_ms = gpu.busy_ms.min(gpu.util_ms);
        }
        Step {
            id: launch.id,
            name: None,
            program,
            start_ms: start_ms + boot_time_ms,
            end_ms: end_ms + boot_time_ms,
            is_running,
            is_estimate: tally.may_lack_some
                || tally.split_ms * NEGLIGIBLE_PART > tally.held_ms()
                || end_ms - start_ms < SHORTEST_CERTAIN_MS,
            gpus: tally.gpus,
        }
    }
}

/// Keeps the `count` rows with the most GPU time. Returns how many that had any have gone.
pub fn keep_largest(rows: &mut Vec<Row>, count: usize) -> u32 {
    rows.retain(|row| row.tally.held_ms() > 0);
    rows.sort_by_key(|row| Reverse(row.tally.held_ms()));
    rows.drain(count.min(rows.len())..).count() as u32
}
