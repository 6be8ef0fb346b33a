//! Splits one GPU's usage among the steps that had it.
//!
//! The ledger corrects what a node measured: to Slurm's clock, for a suspension that the node missed,
//! and for an end that it never heard of. The steps can then claim more than there is, and are cut down.

use gpuacct_record::{Metrics, Step, StepGpu, portion};
use gpuacct_units::usage::Usage;

use crate::run::GpuDetail;

/// A cut of more than one part in this many makes a figure an estimate.
const NOTABLE_CUT: u64 = 100;

/// One step's part of a GPU.
#[derive(Clone, Copy, Default)]
pub struct Part {
    pub usage: Usage,
    /// Not weighted by the job's share of the GPU.
    pub held_ms: u64,
    pub is_scaled: bool,
}

/// The steps that had `gpu`, each with its part. No sum of the parts exceeds the GPU's own.
pub fn among<'a>(gpu: &GpuDetail, steps: &'a [Step]) -> Vec<(&'a Step, Part)> {
    let reported = |step: &'a Step| {
        let at = step.gpus.binary_search_by_key(&gpu.whole.number, |it| it.number).ok()?;
        Some((step, as_reported(gpu, &step.gpus[at])))
    };
    let (steps, mut parts): (Vec<_>, Vec<_>) = steps.iter().filter_map(reported).unzip();
    let claimed: Usage = parts.iter().map(|part| part.usage).sum();
    let whole = gpu.usage;

    // The time that the ledger takes back is idle time.
    let excess_ms = claimed.util_ms.saturating_sub(whole.util_ms);
    let kept_idle_ms = claimed.idle_ms.saturating_sub(excess_ms);
    for Part { usage, .. } in &mut parts {
        usage.util_ms -= usage.idle_ms - portion(usage.idle_ms, kept_idle_ms, claimed.idle_ms);
    }
    fit(&mut parts, whole.allocated_ms, |it| Some(&mut it.allocated_ms));
    fit(&mut parts, whole.expected_ms, |it| Some(&mut it.expected_ms));
    fit(&mut parts, whole.util_ms, |it| Some(&mut it.util_ms));
    fit(&mut parts, whole.busy_ms, |it| Some(&mut it.busy_ms));
    fit(&mut parts, whole.energy_mj.unwrap_or(0), |it| it.energy_mj.as_mut());

    let is_cut = |claimed: u64, whole: u64| claimed > whole + whole / NOTABLE_CUT;
    let is_scaled = is_cut(claimed.util_ms, whole.util_ms)
        || is_cut(claimed.busy_ms, whole.busy_ms)
        || is_cut(claimed.energy_mj.unwrap_or(0), whole.energy_mj.unwrap_or(0));
    for (step, part) in steps.iter().zip(&mut parts) {
        part.is_scaled = is_scaled;
        complete(&mut part.usage, &whole, is_scaled || step.is_estimate);
    }
    steps.into_iter().zip(parts).collect()
}

fn as_reported(gpu: &GpuDetail, reported: &StepGpu) -> Part {
    let StepGpu { held_ms, util_ms, busy_ms, energy_mj, peak_memory_bytes, .. } = *reported;
    let metrics = Metrics { util_ms, busy_ms, energy_mj, peak_memory_bytes, ..Metrics::default() };
    Part { usage: Usage::of_gpu(&metrics, gpu.whole.share, held_ms), held_ms, is_scaled: false }
}

/// Scales one figure of the parts down in proportion, if they add up to more than `most`.
fn fit(parts: &mut [Part], most: u64, figure: fn(&mut Usage) -> Option<&mut u64>) {
    let figures = Vec::from_iter(parts.iter_mut().filter_map(|part| figure(&mut part.usage)));
    let claimed: u64 = figures.iter().map(|figure| **figure).sum();
    let mut so_far = 0;
    for figure in figures.into_iter().filter(|_| claimed > most) {
        let before = portion(most, so_far, claimed);
        so_far += *figure;
        *figure = portion(most, so_far, claimed) - before;
    }
}

/// Fills in what follows from the rest. Nodes do not say for how long a step's energy was known, so
/// a step has the coverage of its GPU.
fn complete(part: &mut Usage, whole: &Usage, is_estimate: bool) {
    let expected_ms = part.expected_ms;
    let covered = |known_ms| portion(expected_ms, known_ms, whole.expected_ms);
    part.idle_ms = part.util_ms.saturating_sub(part.busy_ms);
    part.measured_ms = covered(whole.measured_ms);
    part.energy_mj = whole.energy_mj.and(part.energy_mj);
    if let Some(energy_mj) = part.energy_mj {
        part.energy_ms = covered(whole.energy_ms);
        let of_gpu = portion(energy_mj, whole.energy_estimated_mj, whole.energy_mj.unwrap_or(0));
        part.energy_estimated_mj = if is_estimate { energy_mj } else { of_gpu };
    }
}

/// What `used` leaves of `whole`.
pub fn remainder(whole: Usage, used: Usage) -> Usage {
    let left = |figure: fn(&Usage) -> u64| figure(&whole).saturating_sub(figure(&used));
    let (util_ms, busy_ms) = (left(|it| it.util_ms), left(|it| it.busy_ms));
    let expected_ms = left(|it| it.expected_ms);
    let energy_mj = whole.energy_mj.map(|mj| mj.saturating_sub(used.energy_mj.unwrap_or(0)));
    Usage {
        allocated_ms: left(|it| it.allocated_ms),
        expected_ms,
        measured_ms: left(|it| it.measured_ms).min(expected_ms),
        util_ms,
        busy_ms,
        idle_ms: util_ms.saturating_sub(busy_ms),
        energy_ms: left(|it| it.energy_ms).min(expected_ms),
        energy_mj,
        energy_estimated_mj: left(|it| it.energy_estimated_mj).min(energy_mj.unwrap_or(0)),
        ..Usage::default()
    }
}
