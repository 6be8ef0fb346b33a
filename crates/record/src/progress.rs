//! Work done, as the job itself reports it. No bill depends on it.

use serde::{Deserialize, Serialize};

/// One rank's count so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub unit: String,
    pub rank: u32,
    pub count: u64,
    /// When it was last told.
    pub at_ms: i64,
}

impl Progress {
    /// Pairs of unit and rank in one stay.
    pub const MAX_COUNTERS: usize = 256;
    pub const MAX_UNITS: usize = 4;
    pub const MAX_COUNT: u64 = 1 << 53;

    pub fn is_unit(text: &str) -> bool {
        let is_plain = |c: char| c.is_alphanumeric() || "-_ ".contains(c);
        text.len() <= 24 && text.starts_with(char::is_alphabetic) && text.chars().all(is_plain)
    }
}

/// What `gpuacct progress` tells the node's sampler, as one line of JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgressUpdate {
    pub job_id: u32,
    pub unit: String,
    pub rank: u32,
    pub count: u64,
    /// The count is further work, and not the total so far.
    pub adds: bool,
}

/// The sampler's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgressReply {
    Taken,
    /// It may be taken in a moment.
    Busy,
    /// The job has no GPUs here, or too many counters. That is no reason for it to fail.
    Ignored(String),
    /// The job is someone else's.
    Refused(String),
}

impl ProgressUpdate {
    /// In the sampler's `state_dir`.
    pub const SOCKET: &str = "progress.socket";

    pub fn apply(self, counters: &mut Vec<Progress>, at_ms: i64) -> Result<(), &'static str> {
        let Self { unit, rank, count, adds, .. } = self;
        if !Progress::is_unit(&unit) {
            return Err("a unit is a word of at most 24 bytes");
        }
        let mut units: Vec<&str> =
            counters.iter().map(|known| &*known.unit).chain([&*unit]).collect();
        units.sort_unstable();
        units.dedup();
        let known = counters.iter().position(|known| (&known.unit, known.rank) == (&unit, rank));
        if units.len() > Progress::MAX_UNITS
            || known.is_none() && counters.len() == Progress::MAX_COUNTERS
        {
            return Err("a job can have 4 units, and 256 pairs of unit and rank on a node");
        }
        let before = known.filter(|_| adds).map_or(0, |at| counters[at].count);
        let count = before.checked_add(count).filter(|&count| count <= Progress::MAX_COUNT);
        let progress =
            Progress { unit, rank, count: count.ok_or("the count is over 2^53")?, at_ms };
        match known {
            Some(at) => counters[at] = progress,
            None => counters.push(progress),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_bounded_and_a_refusal_changes_nothing() {
        let mut counters = Vec::new();
        let mut tell = |unit: &str, rank, count, adds| {
            ProgressUpdate { job_id: 1, unit: unit.into(), rank, count, adds }
                .apply(&mut counters, 0)
                .is_ok()
        };
        assert!(
            tell("steps", 0, 5, false) && tell("steps", 0, 7, false) && tell("steps", 0, 1, true)
        );
        assert!(!tell("steps", 0, u64::MAX, true) && !tell("\x1b[2J", 0, 1, false));
        assert_eq!(
            ["a", "b", "c", "d"].map(|unit| tell(unit, 0, 1, false)),
            [true, true, true, false]
        );
        assert_eq!((1..1000).filter(|&rank| tell("steps", rank, 1, false)).count(), 252);
        assert_eq!(counters[0].count, 8);
    }
}
