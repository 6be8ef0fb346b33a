//! A run's GPUs one by one. Only those that differ are drawn at first.

use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_units::text;
use gpuacct_view::job::fields;
use gpuacct_view::job::over_time::{self, Oddness};

use super::anchors::Anchors;
use super::charts;
use super::most_idle::MAX_TABLE_ROWS;
use crate::context::Context;
use crate::html::axis::Axis;
use crate::html::chart::Chart;
use crate::html::table::{HtmlTable, LEADING_ROWS};
use crate::links::Key;

/// The most GPUs that have charts, and the most whose charts are shown at first.
const MAX_CHARTED: usize = 16;
const MAX_OPEN: usize = 2;
/// A job with more GPUs than this gets a heat map.
const MAX_UNMAPPED: usize = 8;

const TABLE: [&str; 12] = [
    "node",
    "number",
    "gpu_type",
    "gpu_util_percent",
    "sm_activity_percent",
    "tensor_activity_percent",
    "memory_bandwidth_percent",
    "peak_memory_bytes",
    "energy_joules",
    "mean_power_watts",
    "peak_temperature_celsius",
    "coverage_percent",
];

pub struct Gpus {
    /// Those that differ come first.
    pub charted: Vec<GpuSection>,
    pub count: usize,
    /// How many of them all differ.
    pub differing: usize,
    pub heat_map: Option<Chart>,
    pub table: HtmlTable,
}

pub struct GpuSection {
    pub anchor: String,
    pub node: String,
    pub number: u32,
    pub title: String,
    pub detail: String,
    pub differs: bool,
    pub is_open: bool,
    pub has_activity: bool,
    pub charts: Vec<Chart>,
}

pub fn of(run: &RunDetail, anchors: &Anchors, context: &Context) -> Gpus {
    let all: Vec<GpuDetail> = run.gpus().cloned().collect();
    let oddness = Oddness::of(run);
    let axis = Axis::since_start(run.summary.span, 5.0);
    let mut charted = over_time::outliers(run, MAX_CHARTED);
    charted.sort_by_key(|gpu| !oddness.is_outlier(gpu));
    let section = |(position, gpu): (usize, &GpuDetail)| {
        let model = gpu.whole.device.as_ref().and_then(|device| device.model.clone());
        let busy = gpu.usage.efficiency_percent().map(|it| format!("{} busy", text::percent(it)));
        let differs = oddness.is_outlier(gpu);
        GpuSection {
            anchor: anchors.gpu(run, &gpu.node, gpu.whole.number),
            node: gpu.node.clone(),
            number: gpu.whole.number,
            title: text::printable(&gpu.place()).into(),
            detail: Vec::from_iter(busy.into_iter().chain(model)).join(" · "),
            differs,
            is_open: differs && position < MAX_OPEN,
            has_activity: gpu.usage.util_ms > 0,
            charts: charts::of(run, gpu, &axis),
        }
    };
    let links = &context.links;
    let card = |gpu: &GpuDetail| links.jobs_with(Key::Card, &*gpu.whole.device.as_ref()?.uuid);
    Gpus {
        charted: charted.into_iter().enumerate().map(section).collect(),
        count: all.len(),
        differing: all.iter().filter(|gpu| oddness.is_outlier(gpu)).count(),
        heat_map: (all.len() > MAX_UNMAPPED).then(|| charts::heat_map(run)),
        table: HtmlTable::new(&fields::gpu(), &TABLE, &all, MAX_TABLE_ROWS, context)
            .with_links("node", all.iter().map(|gpu| links.jobs_with(Key::Node, &*gpu.node)))
            .with_links("number", all.iter().map(card))
            .leading_with(|at| at < LEADING_ROWS || oddness.is_outlier(&all[at])),
    }
}
