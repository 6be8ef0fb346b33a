//! Which of a job's steps and programs had its GPUs on one node.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A step of a job, written as sacct writes it after the dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum StepId {
    Batch,
    /// The shell of `salloc`, under `use_interactive_step`.
    Interactive,
    /// It holds the processes of `ssh` sessions.
    Extern,
    /// One that `srun` started.
    Number(u32),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a step is a number, `batch`, `interactive` or `extern`")]
pub struct NoStepId;

impl StepId {
    /// Whether it is a script or a shell, and so is broken down by program.
    pub fn is_by_program(self) -> bool {
        !matches!(self, Self::Number(_))
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.pad("batch"),
            Self::Interactive => f.pad("interactive"),
            Self::Extern => f.pad("extern"),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl FromStr for StepId {
    type Err = NoStepId;

    fn from_str(text: &str) -> Result<Self, NoStepId> {
        match text {
            "batch" => Ok(Self::Batch),
            "interactive" => Ok(Self::Interactive),
            "extern" => Ok(Self::Extern),
            _ => text.parse().map(Self::Number).map_err(|_| NoStepId),
        }
    }
}

impl From<StepId> for String {
    fn from(id: StepId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for StepId {
    type Error = NoStepId;

    fn try_from(text: String) -> Result<Self, NoStepId> {
        text.parse()
    }
}

/// The largest steps of a stay. What they leave of each GPU's totals is the *remainder*: smaller
/// steps, time in which no step ran, and work that could not be attributed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steps {
    /// In the order in which they started. No two have the same id and program.
    pub kept: Vec<Step>,
    /// How many smaller ones are in the remainder.
    pub omitted: u32,
}

impl Steps {
    pub const MAX_KEPT: usize = 12;

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.omitted == 0
    }
}

/// A numbered step, or all the runs of one program in a script or a shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    /// A numbered step's name, as sacct gives it. Users choose it, as they do the program's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What it ran, such as `train.py`. In a script, none stands for the time between its programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// When it first and last had a GPU, on the node's wall clock.
    pub start_ms: i64,
    pub end_ms: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_running: bool,
    /// It had a card together with another step, so the split between them is an estimate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_estimate: bool,
    /// In order of their numbers.
    pub gpus: Vec<StepGpu>,
}

impl Step {
    /// Of its name, and of its program's.
    pub const MAX_NAME_BYTES: usize = 64;
}

/// A step's part of one GPU. Its figures are parts of those in that GPU's [`crate::Metrics`], so they
/// are weighted by the job's share of the GPU in the same way. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepGpu {
    /// Slurm's number for the GPU on this node.
    pub number: u32,
    /// Steps that have the GPU together split this time, so that none is counted twice.
    pub held_ms: u64,
    pub util_ms: Option<u64>,
    pub busy_ms: Option<u64>,
    pub energy_mj: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_stored_as_sacct_writes_it() {
        let ids = [StepId::Batch, StepId::Interactive, StepId::Extern, StepId::Number(7)];
        let json = r#"["batch","interactive","extern","7"]"#;
        assert_eq!(serde_json::to_string(&ids).unwrap(), json);
        assert_eq!(serde_json::from_str::<[StepId; 4]>(json).unwrap(), ids);
        assert_eq!("bacth".parse::<StepId>(), Err(NoStepId));
    }
}
