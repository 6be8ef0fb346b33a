//! The question for the runs with the most or the least of some figure.

use gpuacct_analysis::run::elapsed_ms;
use gpuacct_billing::price::Cost;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use serde::{Deserialize, Serialize};

use super::group::Group;
use super::jobs::{JobList, ListedRun};

/// Asks for the first rows of a sorted list, so that the others need not be sent. Runs whose figure is
/// unknown come last, and among equals the one that started first comes first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopRuns {
    pub list: JobList,
    pub by: Figure,
    pub is_ascending: bool,
    pub count: u32,
}

/// The answer to [`TopRuns`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shortlist {
    pub runs: Vec<ListedRun>,
    /// Whether the next run's figure equals the last one's, so that a further key could put it first.
    pub ends_in_a_tie: bool,
    /// These three are of the whole list.
    pub total: Group,
    /// How many runs reach beyond the window, and the first few.
    pub clipped_count: usize,
    pub clipped_ids: Vec<JobId>,
}

/// A figure that runs can be ranked by without loading them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    GpuTime,
    Efficiency,
    IdleTime,
    Energy,
    PeakMemory,
    Coverage,
    Cost,
    Wait,
    Elapsed,
    Start,
    End,
}

/// What the figures are worked out from. Only the part that one needs has to be filled in.
#[derive(Clone, Copy, Default)]
pub struct Ranked {
    pub usage: Option<Usage>,
    pub cost: Option<Cost>,
    pub wait_s: Option<u64>,
    pub span: Option<Window>,
    pub suspended_s: Option<u64>,
    pub is_under_way: bool,
}

impl Figure {
    /// The figure that a field of `gpuacct jobs` shows, in whichever unit.
    pub fn of_field(name: &str) -> Option<Self> {
        Some(match name {
            "gpu_seconds" | "gpu_hours" => Self::GpuTime,
            "gpu_util_percent" => Self::Efficiency,
            "idle_gpu_seconds" | "idle_gpu_hours" => Self::IdleTime,
            "energy_joules" | "energy_kwh" => Self::Energy,
            "peak_memory_bytes" => Self::PeakMemory,
            "coverage_percent" => Self::Coverage,
            "cost" => Self::Cost,
            "queue_wait_seconds" => Self::Wait,
            "elapsed_seconds" => Self::Elapsed,
            "start" => Self::Start,
            "end" => Self::End,
            _ => return None,
        })
    }

    /// A usage that is zero in all that the figure does not depend on. None if it needs no usage.
    pub fn usage_needed(self) -> Option<Usage> {
        let none = Usage::default();
        Some(match self {
            Self::GpuTime => Usage { allocated_ms: 1, ..none },
            Self::Efficiency => Usage { busy_ms: 1, util_ms: 1, ..none },
            Self::IdleTime => Usage { idle_ms: 1, util_ms: 1, ..none },
            Self::Energy => Usage { energy_mj: Some(1), energy_ms: 1, expected_ms: 1, ..none },
            Self::PeakMemory => Usage { peak_memory_bytes: Some(1), ..none },
            Self::Coverage => Usage { measured_ms: 1, expected_ms: 1, ..none },
            Self::Cost | Self::Wait | Self::Elapsed | Self::Start | Self::End => return None,
        })
    }

    /// A number that puts runs in the order of their fields.
    #[inline]
    pub fn of(self, run: &Ranked) -> Option<f64> {
        match self {
            Self::GpuTime => Some(run.usage?.gpu_seconds()),
            Self::Efficiency => run.usage?.efficiency_percent(),
            Self::IdleTime => run.usage?.idle_gpu_seconds(),
            Self::Energy => {
                run.usage.filter(|it| !it.energy_coverage().is_nothing())?.energy_joules()
            }
            Self::PeakMemory => Some(run.usage?.peak_memory_bytes? as f64),
            Self::Coverage => run.usage?.coverage_percent(),
            Self::Cost => Some(run.cost?.as_f64()),
            Self::Wait => Some(run.wait_s? as f64),
            Self::Elapsed => Some(elapsed_ms(run.span?, run.suspended_s) as f64),
            Self::Start => Some(run.span?.start_ms as f64),
            Self::End => Some(run.span.filter(|_| !run.is_under_way)?.end_ms as f64),
        }
    }
}
