//! What Slurm says about one run of a job.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Fraction, Shares};

/// How far apart the clocks of a cluster can be before MUNGE stops Slurm from working.
pub const CLOCK_SLACK_S: i64 = 300;

/// Slurm's facts about a run. They are keyed by cluster, job id and start time: ids wrap, and a requeued job starts again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobFacts {
    pub cluster: String,
    pub job_id: u32,
    pub start_s: i64,
    pub source: FactsSource,
    /// When Slurm said this. A run without an end lasted at least until then.
    pub observed_ms: i64,
    pub restart_count: Option<u32>,
    pub name: Option<String>,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub wckey: Option<String>,
    pub array: Option<Member>,
    pub het: Option<Member>,
    pub submit_s: Option<i64>,
    pub eligible_s: Option<i64>,
    pub end_s: Option<i64>,
    pub suspended_s: Option<u64>,
    pub time_limit_s: Option<u64>,
    /// The final state, such as `TIMEOUT`; none while the job runs or completes.
    pub state: Option<String>,
    pub exit_code: Option<ExitCode>,
    pub node_list: Option<String>,
    pub cpus: Option<u32>,
    pub host_memory_bytes: Option<u64>,
    /// Over all nodes; empty if Slurm did not say.
    pub gpus: Vec<GpuCount>,
    /// What another tool measured. It counts only if no node has reported the run.
    pub summary: Option<Summary>,
    /// What it held before each resize, oldest first. `gpus` and `node_list` hold after the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Allocation>,
    #[serde(default, skip_serializing_if = "Provenance::is_plain")]
    pub provenance: Provenance,
    /// Slurm's `billing` TRES: the weighted worth of all that the run holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billing: Option<u32>,
    /// Its nodes, GRES and licenses, sorted, as in `gres/gpu=1,gres/nvme=100,node=1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_tres: Option<String>,
    /// What sacct shows in place of whole GPUs. `gpus` has it too, once its part of a card is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shares: Option<Shares>,
}

/// What a run held until it was resized.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub until_s: i64,
    pub gpus: Vec<GpuCount>,
    pub node_list: Option<String>,
    /// For how long the run was suspended while it held this.
    pub suspended_s: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billing: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tres: Option<Tres>,
}

/// What an allocation has, in the fields of [`JobFacts`] that have the same names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tres {
    pub cpus: Option<u32>,
    pub host_memory_bytes: Option<u64>,
    pub other_tres: Option<String>,
}

/// How far a row of sacct can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// `reconcile` had it straight from sacct, so no dump overrules it.
    pub is_reconciled: bool,
    /// Its times did not depend on a time zone.
    pub has_exact_times: bool,
    /// It had only JobIDRaw, which does not show whether it is a task of an array.
    pub may_be_array_task: bool,
    /// Neither the dump nor the admin named its cluster.
    pub is_cluster_guessed: bool,
}

impl Provenance {
    fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// Another tool's figures for a whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// How many of the job's GPUs the mean is over.
    pub rated_gpus: u32,
    pub mean_busy_ppm: u32,
    /// How many of those were never busy.
    #[serde(default)]
    pub unused_gpus: u32,
    pub peak_memory_bytes: Option<u64>,
}

/// The program that gave the facts. Later variants overrule earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FactsSource {
    #[default]
    Squeue,
    Sacct,
}

/// A task of an array, or a component of a heterogeneous job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub leader_id: u32,
    pub index: u32,
}

impl Member {
    /// A job id for an array task whose own is unknown: above Slurm's, and distinct within its array.
    pub fn stand_in_id(self) -> u32 {
        0xf000_0000 | self.leader_id.wrapping_mul(0x9e37_79b9).wrapping_add(self.index)
    }
}

/// How many GPUs of one type a run has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuCount {
    pub gpu_type: Option<String>,
    pub amount: Fraction,
}

/// How a job's script ended. It is written `STATUS:SIGNAL`, as Slurm does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitCode {
    pub status: u8,
    pub signal: u8,
}

impl ExitCode {
    pub fn from_wait_status(word: u32) -> Self {
        match (word & 0x7f) as u8 {
            0 => Self { status: (word >> 8) as u8, signal: 0 },
            signal => Self { status: 0, signal },
        }
    }
}

impl FromStr for ExitCode {
    type Err = std::num::ParseIntError;

    /// Takes `STATUS:SIGNAL`, or the raw wait status that older releases print.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some((status, signal)) => Ok(Self { status: status.parse()?, signal: signal.parse()? }),
            None => text.parse().map(Self::from_wait_status),
        }
    }
}

impl fmt::Display for ExitCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.status, self.signal)
    }
}

impl JobFacts {
    /// Whether Slurm shows that it holds any GPU, or a part of one.
    pub fn holds_gpus(&self) -> bool {
        !self.gpus.is_empty() || self.shares.is_some()
    }

    pub fn has_stand_in_id(&self) -> bool {
        self.array.is_some_and(|task| task.stand_in_id() == self.job_id)
    }

    /// Whether it is sacct's row for the time before a resize. The run went on after its end.
    pub fn is_resizing(&self) -> bool {
        self.state.as_deref() == Some("RESIZING")
    }

    /// Its end, or else the last time that Slurm called it running.
    pub fn last_s(&self) -> i64 {
        self.end_s.unwrap_or(self.observed_ms.div_euclid(1000)).max(self.start_s)
    }

    /// Whether this is a node's report, which shows that the run went on after the end in `row`.
    pub fn outlives(&self, row: &Self) -> bool {
        // The time of a requeue is only the node's guess.
        let is_sure = self.end_s.is_some() || self.state.is_none();
        let is_later = row.end_s.is_some_and(|end_s| end_s + CLOCK_SLACK_S < self.last_s());
        self.source == FactsSource::Squeue
            && row.source == FactsSource::Sacct
            && (row.is_resizing() || is_sure && is_later && !row.provenance.is_reconciled)
    }

    /// The same facts, without any that say that the run is over.
    pub fn unfinished(self) -> Self {
        let observed_ms = self.last_s() * 1000;
        Self { end_s: None, state: None, exit_code: None, suspended_s: None, observed_ms, ..self }
    }

    /// Joins two reports of one run. The better one wins; the other fills its blanks.
    pub fn merge(self, other: Self) -> Self {
        // Of a run that has ended, sacct knows best. Of any other, the latest report counts.
        let rank =
            |f: &Self| (f.end_s.map(|_| f.source), f.state.is_some(), f.observed_ms, f.source);
        if self.outlives(&other) {
            self.filled_from(other.unfinished())
        } else if other.outlives(&self) {
            other.filled_from(self.unfinished())
        } else if rank(&other) > rank(&self) {
            other.filled_from(self)
        } else {
            self.filled_from(other)
        }
    }

    /// The same facts, with their blanks filled from `rest`.
    pub fn filled_from(mut self, rest: Self) -> Self {
        macro_rules! fill {
            ($($field:ident),*) => { $(self.$field = self.$field.or(rest.$field);)* };
        }
        fill!(restart_count, name, uid, user, account, partition, qos, wckey, array, het);
        fill!(submit_s, eligible_s, end_s, suspended_s, time_limit_s, exit_code, node_list);
        fill!(state, cpus, host_memory_bytes, summary, billing, other_tres, shares);
        if self.earlier.is_empty() {
            self.earlier = rest.earlier;
        }
        // A resize can leave a job without GPUs.
        if self.gpus.is_empty() && self.earlier.iter().all(|held| held.gpus.is_empty()) {
            self.gpus = rest.gpus;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_final_report_beats_a_later_one_of_the_running_job() {
        let running = JobFacts { observed_ms: 9, name: Some("train".into()), ..Default::default() };
        let ended = JobFacts { end_s: Some(5), state: Some("FAILED".into()), ..Default::default() };
        let merged = running.clone().merge(ended.clone());
        assert_eq!(merged, ended.merge(running));
        assert_eq!(merged.state.as_deref(), Some("FAILED"));
        assert_eq!(merged.name.as_deref(), Some("train"));
    }

    #[test]
    fn exit_codes_read_in_both_of_slurms_forms() {
        assert_eq!("768".parse(), Ok(ExitCode { status: 3, signal: 0 }));
        assert_eq!("15".parse(), Ok(ExitCode { status: 0, signal: 15 }));
        assert_eq!("3:0".parse::<ExitCode>().unwrap().to_string(), "3:0");
    }
}
