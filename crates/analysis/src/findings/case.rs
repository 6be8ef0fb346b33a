//! A run as the rules see it.

use std::cell::{OnceCell, RefCell};
use std::cmp::Ordering;
use std::collections::BTreeMap;

use gpuacct_record::{Fraction, Metrics, Summary};

use super::id::Id;
use super::margins::{Margins, Threshold};
use super::rules::Rules;
use crate::run::{GpuDetail, RunDetail};
use crate::steps::RunStep;
use gpuacct_units::text;
use gpuacct_units::usage::{Usage, percent};

/// Making a CUDA context shows as a blip of about this length.
const BLIP_MS: u64 = 2_000;

pub struct Case<'a> {
    pub run: &'a RunDetail,
    /// What decides a verdict must go through [`Self::reaches`] and its like, which keep `margins`.
    pub rules: &'a Rules,
    pub margins: RefCell<Margins>,
    /// Those whose utilisation is known for nearly all of the time.
    pub rated: Vec<Rated<'a>>,
    /// Whether they are all that the job held.
    pub is_whole: bool,
    steps: OnceCell<Vec<RunStep>>,
}

/// One GPU; or several of a run's together, where only another tool's summary is known.
#[derive(Clone, Copy)]
pub struct Rated<'a> {
    pub usage: Usage,
    pub gpu: Option<&'a GpuDetail>,
}

/// The usage of a summary's unused GPUs apart from that of its others, if it has both.
fn split(usage: Usage, summary: Option<Summary>) -> Vec<Usage> {
    let Summary { unused_gpus, rated_gpus, .. } = summary.unwrap_or_default();
    if !(1..rated_gpus).contains(&unused_gpus) {
        return vec![usage];
    }
    let part = |parts, busy_ms: u64| {
        let part = usage.with_times_scaled(Fraction { parts, of: rated_gpus });
        Usage { busy_ms, idle_ms: part.util_ms.saturating_sub(busy_ms), ..part }
    };
    vec![part(unused_gpus, 0), part(rated_gpus - unused_gpus, usage.busy_ms)]
}

impl<'a> Case<'a> {
    pub fn new(run: &'a RunDetail, rules: &'a Rules) -> Self {
        let measured = run.gpus().map(|gpu| Rated { usage: gpu.usage, gpu: Some(gpu) });
        let summary = run.summary.usage.filter(|_| run.nodes.is_empty());
        let summarised =
            summary.into_iter().flat_map(|usage| split(usage, run.summary.job.summary));
        let mut rated: Vec<_> =
            measured.chain(summarised.map(|usage| Rated { usage, gpu: None })).collect();
        let (margins, steps) = Default::default();
        let case = Self { run, rules, margins, rated: vec![], is_whole: false, steps };
        let held = rated.len();
        rated.retain(|Rated { usage, .. }| {
            usage.util_ms > 0
                && case.reaches(percent(usage.util_ms, usage.expected_ms), Threshold::MinCoverage)
        });
        let is_whole = rated.len() == held && (run.nodes.is_empty() || run.is_complete());
        Self { rated, is_whole, ..case }
    }

    fn compare(&self, value: Option<f64>, threshold: Threshold) -> Option<Ordering> {
        let order = value?.partial_cmp(&threshold.in_rules(self.rules))?;
        self.margins.borrow_mut().note(threshold, value?, order.is_lt());
        Some(order)
    }

    /// This and the next two are false for a value that is unknown.
    pub fn reaches(&self, value: impl Into<Option<f64>>, threshold: Threshold) -> bool {
        self.compare(value.into(), threshold).is_some_and(Ordering::is_ge)
    }

    pub fn exceeds(&self, value: impl Into<Option<f64>>, threshold: Threshold) -> bool {
        self.compare(value.into(), threshold).is_some_and(Ordering::is_gt)
    }

    pub fn is_below(&self, value: impl Into<Option<f64>>, threshold: Threshold) -> bool {
        self.compare(value.into(), threshold).is_some_and(Ordering::is_lt)
    }

    pub fn is_disabled(&self, id: Id) -> bool {
        self.margins.borrow_mut().note_switch(id);
        self.rules.disabled.contains(&id)
    }

    pub fn steps(&self) -> &[RunStep] {
        self.steps.get_or_init(|| self.run.steps().steps)
    }

    pub fn elapsed_ms(&self) -> u64 {
        (self.run.summary.elapsed_seconds() * 1e3) as u64
    }

    pub fn allocated_ms(&self) -> u64 {
        self.run.summary.usage.map_or(0, |usage| usage.allocated_ms)
    }

    pub fn is_judged(&self) -> bool {
        self.reaches(self.elapsed_ms() as f64, Threshold::MinRuntimeMs)
            && !self.rules.exempt.covers(&self.run.summary.job)
    }

    pub fn has_failed_hardware(&self) -> bool {
        self.run.summary.state() == Some("NODE_FAIL")
            || self.run.gpus().any(|gpu| gpu.whole.has_fault())
    }

    /// Whether it is judged, and its user answers for how it went.
    pub fn is_users_doing(&self) -> bool {
        self.is_judged() && !self.has_failed_hardware()
    }

    /// The fullest GPU, and how full its memory was in percent.
    pub fn fullest_gpu(&self) -> Option<(&'a GpuDetail, f64)> {
        let with_fullness = |gpu| Some((gpu, fullness(gpu)?));
        self.run.gpus().filter_map(with_fullness).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub fn is_long(&self, stretch_ms: u64) -> bool {
        self.is_much(stretch_ms) || self.reaches(stretch_ms as f64, Threshold::LongStretchMs)
    }

    /// As a part of the run.
    pub fn is_much(&self, time_ms: u64) -> bool {
        time_ms > 0
            && self.reaches(percent(time_ms, self.elapsed_ms()), Threshold::LongStretchShare)
    }

    /// Names a node in place of its GPUs if they are all among `gpus`.
    pub fn places(&self, gpus: impl IntoIterator<Item = &'a GpuDetail>) -> Vec<String> {
        let mut by_node: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        for gpu in gpus {
            by_node.entry(&gpu.node).or_default().push(gpu.whole.number);
        }
        let mut places = Vec::new();
        for node in &self.run.nodes {
            let Some(numbers) = by_node.get(&*node.node) else { continue };
            if numbers.len() == node.gpus.len() && self.run.nodes.len() > 1 {
                places.push(node.node.clone());
            } else {
                places.extend(numbers.iter().map(|number| format!("{} GPU {number}", node.node)));
            }
        }
        places
    }

    /// The same, but none if `gpus` are all that the job held.
    pub fn places_unless_all(&self, gpus: impl IntoIterator<Item = &'a GpuDetail>) -> Vec<String> {
        let gpus = Vec::from_iter(gpus);
        let are_all = gpus.len() == self.run.gpus().count() && self.run.unreported.is_empty();
        if are_all { vec![] } else { self.places(gpus) }
    }

    /// The GPUs whose memory was at least so full, as places.
    pub fn places_as_full_as(&self, least_percent: f64) -> Vec<String> {
        let is_full = |gpu: &&GpuDetail| fullness(gpu) >= Some(least_percent);
        self.run.gpus().filter(is_full).map(GpuDetail::place).collect()
    }

    /// How many GPUs the next run should have. Advice for each GPU is worked out for that many.
    pub fn advised_gpus(&self) -> u64 {
        let worked = self.rated.iter().filter(|it| !it.never_worked()).count();
        let count = if self.is_whole && worked > 0 { worked } else { self.run.gpus().count() };
        count.max(1) as u64
    }

    /// Slurm's own name for the job's type, as the middle of `--gres=gpu:TYPE:N`.
    pub fn gres_type(&self) -> String {
        match &self.run.summary.job.gpus[..] {
            [only] => only.gpu_type.as_ref().map_or(String::new(), |name| format!("{name}:")),
            _ => String::new(),
        }
    }
}

/// How full a GPU's memory got, in percent.
fn fullness(gpu: &GpuDetail) -> Option<f64> {
    percent(gpu.peak_memory_bytes()?, gpu.whole.device.as_ref()?.memory_bytes?)
}

impl Rated<'_> {
    pub fn never_worked(&self) -> bool {
        let Some(GpuDetail { whole, .. }) = self.gpu else { return self.usage.busy_ms == 0 };
        self.usage.busy_ms <= BLIP_MS.min(self.usage.util_ms / 1000)
            || whole.idle.is_some_and(|idle| Some(idle.leading_ms) >= whole.metrics.util_ms)
    }
}

/// Whether a step did nothing on a GPU. The driver's samples lag, so it can have a little of the
/// work of the step before.
pub fn is_no_work(usage: &Usage) -> bool {
    usage.busy_ms <= BLIP_MS.min(usage.util_ms / 25)
}

pub fn details<'a>(rated: &[Rated<'a>]) -> impl Iterator<Item = &'a GpuDetail> {
    rated.iter().filter_map(|rated| rated.gpu)
}

pub fn usage_of(rated: &[Rated]) -> Usage {
    rated.iter().map(|rated| rated.usage).sum()
}

pub fn metrics_of<'a>(gpus: impl IntoIterator<Item = &'a GpuDetail>) -> Metrics {
    let mut total = Metrics::default();
    for gpu in gpus {
        total.absorb(&gpu.whole.metrics);
    }
    total
}

pub fn seconds(ms: u64) -> Option<f64> {
    Some(ms as f64 / 1e3)
}

pub fn clock(ms: u64) -> String {
    text::duration(ms as f64 / 1e3)
}
