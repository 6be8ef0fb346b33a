//! The figures by which runs are set side by side, small enough for a list of many runs.

use gpuacct_analysis::progress;
use gpuacct_analysis::run::RunDetail;
use serde::{Deserialize, Serialize};

/// Figures of a whole run, whatever the window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFigures {
    pub sm_activity_percent: Option<f64>,
    /// The lowest among its GPUs.
    pub power_limit_mw: Option<u32>,
    /// The mean for one GPU.
    pub mean_power_watts: Option<f64>,
    /// If the job counts in several units, this is the one with the largest count.
    pub work: Option<Work>,
}

/// The work that a job has reported in one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub unit: String,
    pub per_second: Option<f64>,
    pub per_kwh: Option<f64>,
}

impl RunFigures {
    pub fn of(run: &RunDetail) -> Self {
        let metrics = run.metrics();
        let limits_mw = run.gpus().filter_map(|gpu| gpu.whole.device.as_ref()?.power_limit_mw);
        let largest = progress::outputs(run).into_iter().max_by(|a, b| a.count.total_cmp(&b.count));
        Self {
            sm_activity_percent: metrics.sm_activity_percent(),
            power_limit_mw: limits_mw.min(),
            mean_power_watts: metrics.mean_power_watts(),
            work: largest.map(|it| Work {
                unit: it.unit,
                per_second: it.per_second,
                per_kwh: it.per_kwh,
            }),
        }
    }
}
