//! Shares a card's interval out among the jobs on it, so that the parts add up.

use gpuacct_record::{Metrics, portion};

use super::activity::{Activity, Span};
use super::gpu_meter::Binding;
use super::interval::Interval;
use super::reading::{Glance, Owner, Reading};

/// A card this busy with no process to show for it has hidden its processes, as MPS does.
const UNEXPLAINED_PERCENT: u32 = 5;

pub struct Holder<'a> {
    pub job_id: u32,
    pub binding: &'a Binding,
}

/// One part for each holder.
pub fn split(card: &Interval, reading: &Reading, holders: &[Holder]) -> Vec<Interval> {
    if matches!(holders, [only] if only.binding.is_whole_card()) {
        return vec![card.clone()];
    }
    let mut parts: Vec<_> = holders.iter().map(|holder| own_part(card, reading, holder)).collect();
    let (weights, whole) = weights(card, reading, holders, &parts);
    let mut before = 0;
    for (part, weight) in parts.iter_mut().zip(weights) {
        let cut = |mj| portion(mj, before + weight, whole) - portion(mj, before, whole);
        part.metrics.energy_mj = card.metrics.energy_mj.map(cut);
        part.metrics.energy_estimated_mj = part.metrics.energy_mj;
        part.metrics.power_integral_mj = card.metrics.power_integral_mj.map(cut);
        before += weight;
    }
    parts
}

/// By activity where that is known, else by allocated fractions. What the weights leave of the
/// second value is the rest, which no job pays for.
fn weights(
    card: &Interval,
    reading: &Reading,
    holders: &[Holder],
    parts: &[Interval],
) -> (Vec<u64>, u64) {
    const WHOLE: u64 = 1_000_000;
    let work = |activity: Activity| (activity.mean_percent() / 100.0 * WHOLE as f64) as u64;
    let by_activity: Option<Vec<u64>> = (holders.iter().zip(parts))
        .map(|(holder, part)| Some(holder.binding.device_fraction().scale(work(part.activity?))))
        .collect();
    if let Some(weights) = by_activity.filter(|weights| weights.iter().any(|&weight| weight > 0)) {
        let is_stranger = |owner: Owner| holders.iter().all(|holder| owner != Some(holder.job_id));
        let strangers =
            card.activity_by(&reading.glances, |glance| busy_percent(glance, is_stranger));
        let whole = weights.iter().sum::<u64>() + strangers.map_or(0, work);
        return (weights, whole);
    }
    let allocated = |h: &Holder| h.binding.share.scale(h.binding.device_fraction().scale(WHOLE));
    let weights: Vec<u64> = holders.iter().map(allocated).collect();
    let whole = weights.iter().sum::<u64>().max(WHOLE);
    (weights, whole)
}

/// The card's condition holds for everyone on it. Its use is replaced by the holder's own.
fn own_part(card: &Interval, reading: &Reading, holder: &Holder) -> Interval {
    let metrics = Metrics {
        stalled_ms: None,
        memory_util_ms: None,
        memory_busy_ms: None,
        pcie_ms: None,
        pcie_tx_bytes: None,
        pcie_rx_bytes: None,
        nvlink_ms: None,
        nvlink_tx_bytes: None,
        nvlink_rx_bytes: None,
        ..card.metrics.clone()
    };
    let mut part = Interval { metrics, ..card.clone() };
    if !card.watched {
        return part;
    }
    let (glances, device) = (&reading.glances, holder.binding.device.as_ref());
    let instance = (reading.instances.iter().enumerate())
        .find(|(_, instance)| Some(&instance.uuid) == device.map(|device| &device.uuid));
    match instance.filter(|_| holder.binding.share.parts == holder.binding.share.of) {
        Some((position, instance)) => {
            let busy = Span { length: 1, percent: instance.gpm.busy_percent };
            let memory = |glance: &Glance| *glance.instance_memory_bytes.get(position)?;
            part.set_use(Activity::from_spans([busy], card.length_ms()), glances, device, memory);
            part.set_gpm(&instance.gpm);
        }
        None => {
            let is_own = |owner| owner == Some(holder.job_id);
            let activity = card.activity_by(glances, |glance| busy_percent(glance, is_own));
            part.set_use(activity, glances, device, |glance| memory_bytes(glance, is_own));
            part.set_gpm(&Default::default());
        }
    }
    part.metrics.measured_ms = part.metrics.util_ms.or(card.metrics.measured_ms);
    part
}

fn busy_percent(glance: &Glance, counts: impl Fn(Owner) -> bool) -> Option<u32> {
    let processes = glance.process_busy_percent.as_ref()?;
    let sum = |counts: &dyn Fn(Owner) -> bool| -> u32 {
        let sane = processes.iter().filter(|&&(owner, percent)| percent <= 100 && counts(owner));
        sane.map(|(_, percent)| percent).sum()
    };
    let explained =
        sum(&|owner| owner.is_some()) > 0 || glance.busy_percent < Some(UNEXPLAINED_PERCENT);
    explained.then(|| sum(&counts).min(100))
}

fn memory_bytes(glance: &Glance, counts: impl Fn(Owner) -> bool) -> Option<u64> {
    let mut own = glance.process_memory_bytes.as_ref()?.iter().filter(|(owner, _)| counts(*owner));
    own.try_fold(0u64, |sum, (_, bytes)| sum.checked_add((*bytes)?))
}
