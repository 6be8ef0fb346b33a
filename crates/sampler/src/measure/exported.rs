//! Fills the gaps in one job's interval with dcgm-exporter's figures. NVML's own are never replaced.
//!
//! After some errors DCGM gives zeros until it is restarted. So a zero counts only if something else
//! shows that the GPU was idle, or that the counters work. Figures that contradict each other never count.

use gpuacct_record::{Fraction, Metrics};

use super::activity::{Activity, Span};
use super::binding::Binding;
use super::interval::{self, Interval, MEMORY_HELD_BYTES, STALLED_SM_PERCENT};
use super::reading::{GaugeSample, Gpm};
use super::share::CardInterval;

/// From here on, working counters cannot read zero.
const BUSY_PERCENT: f64 = 1.0;

/// What one job has seen of the exporter's counters for one GPU.
#[derive(Clone, Debug, Default)]
pub struct ExportTracker {
    /// They have shown work, and have missed none since.
    do_counters_work: bool,
    /// Idle time with zeros that count only once the counters show work. Otherwise a job under dead
    /// counters would have an SM activity of zero, from its pauses alone.
    unconfirmed: Metrics,
}

impl ExportTracker {
    /// `part` is the job's part of `card`, and `since_ms` is when the job got the GPU.
    pub fn fill(&mut self, part: &mut Interval, card: &CardInterval, gpu: &Binding, since_ms: i64) {
        let mut exported = card.reading.exported.iter();
        let Some(own) = exported.find(|it| it.gpu_instance_id == gpu.gpu_instance_id) else {
            return;
        };
        let is_usable = part.watched && !part.lost && part.length_ms() > 0;
        // The exporter cannot tell apart the jobs that hold shares of one GPU.
        if !is_usable || gpu.share != Fraction::ONE || own.since_ms < since_ms {
            return;
        }
        if own.figures.contradicts_itself() {
            self.do_counters_work = false;
        } else if gpu.is_whole_card() {
            self.fill_card(part, &own.figures);
        } else {
            self.fill_instance(part, card, gpu, &own.figures);
        }
    }

    /// Adds the idle time whose zeros had to wait for the counters to show work.
    pub fn add_confirmed_zeros(&mut self, metrics: &mut Metrics) {
        if self.do_counters_work && metrics.dcgm_activity_ms.is_some() {
            metrics.absorb(&std::mem::take(&mut self.unconfirmed));
        }
    }

    fn fill_card(&mut self, part: &mut Interval, figures: &Gpm) {
        let Some(activity) = part.activity else { return };
        let has_zero = [figures.busy_percent, figures.sm_active_percent].contains(&Some(0.0));
        if activity.mean_percent() >= BUSY_PERCENT && (has_zero || figures.is_zero()) {
            self.do_counters_work = false;
            return;
        }
        self.do_counters_work |= !figures.is_zero();
        if self.do_counters_work {
            add_activity(part, figures);
            add_traffic(part, figures);
        } else {
            let mut zeros = Interval { metrics: Metrics::default(), ..part.clone() };
            add_activity(&mut zeros, figures);
            self.unconfirmed.absorb(&zeros.metrics);
        }
    }

    fn fill_instance(
        &mut self,
        part: &mut Interval,
        card: &CardInterval,
        gpu: &Binding,
        figures: &Gpm,
    ) -> Option<()> {
        // Compute instances that share a GPU instance have one set of figures between them.
        let id = gpu.gpu_instance_id?;
        let position = card.card.instances.iter().position(|it| it.gpu_instance_id == id)?;
        if card.card.is_shared_instance(id) || part.activity.is_some() {
            return None;
        }
        // NVML cannot say whether an instance is busy, so a zero needs other evidence.
        let card_shows_work = (card.reading.exported.iter())
            .any(|it| !it.figures.is_zero() && !it.figures.contradicts_itself());
        let is_card_quiet = card.interval.is_near_idle_power == Some(true);
        self.do_counters_work = card_shows_work || self.do_counters_work && is_card_quiet;
        let has_no_context = part.metrics.peak_memory_bytes? < MEMORY_HELD_BYTES;
        if !(self.do_counters_work || has_no_context) {
            return None;
        }
        let busy = Span { length: 1, percent: figures.busy_percent };
        let activity = Activity::from_spans([busy], part.length_ms());
        let memory = |glance: &GaugeSample| *glance.instance_memory_bytes.get(position)?;
        part.set_use(activity, &card.reading.glances, gpu.device.as_ref(), memory);
        part.metrics.dcgm_util_ms = part.metrics.util_ms;
        add_activity(part, figures);
        Some(())
    }
}

fn add_activity(part: &mut Interval, figures: &Gpm) {
    if part.metrics.gpm_ms.is_some() {
        return;
    }
    part.set_gpm(figures);
    let m = &mut part.metrics;
    m.dcgm_activity_ms = m.gpm_ms;
    if m.sm_activity_percent() >= Some(STALLED_SM_PERCENT) {
        m.stalled_ms = m.stalled_ms.map(|_| 0);
    }
}

fn add_traffic(part: &mut Interval, figures: &Gpm) {
    let length_ms = part.length_ms();
    let m = &mut part.metrics;
    if let Some(sums) = interval::traffic(figures.pcie, length_ms).filter(|_| m.pcie_ms.is_none()) {
        [m.pcie_ms, m.pcie_tx_bytes, m.pcie_rx_bytes] = sums.map(Some);
        m.dcgm_pcie_ms = m.pcie_ms;
    }
    let nvlink = interval::traffic(figures.nvlink, length_ms);
    if let Some(sums) = nvlink.filter(|_| m.nvlink_ms.is_none()) {
        [m.nvlink_ms, m.nvlink_tx_bytes, m.nvlink_rx_bytes] = sums.map(Some);
        m.dcgm_nvlink_ms = m.nvlink_ms;
    }
}
