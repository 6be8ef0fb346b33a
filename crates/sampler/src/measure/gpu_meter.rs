//! One GPU of one job, over the whole stay.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use gpuacct_record::{BusySources, EnergyMethod, Gauges, GpuSegment, Metrics, Xid};
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::binding::Binding;
use super::cap::Cap;
use super::exported::ExportTracker;
use super::idle::IdleTracker;
use super::interval::Interval;
use super::share::{CardInterval, Presence};
use super::timeline::{TimelineBuilder, point_of};

/// A smaller change of the memory in use is the driver's own doing.
const MEMORY_STEP_BYTES: u64 = 16 << 20;

/// What has been measured of one GPU for one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuMeter {
    pub binding: Binding,
    /// Slurm has not yet said whether the job holds all of it or a share.
    pub provisional: bool,
    /// It is not the job's by Slurm's device files, but may be by CUDA's numbers. It is provisional too.
    #[serde(default)]
    pub is_alternative: bool,
    #[serde(skip)]
    pub presence: Presence,
    #[serde(default)]
    pub cap: Cap,
    /// When its first reading was taken, on the boot clock.
    pub since_ms: Option<i64>,
    pub total: Metrics,
    energy_method: Option<EnergyMethod>,
    #[serde(default)]
    busy_sources: Option<BusySources>,
    idle: IdleTracker,
    lost: bool,
    timeline: TimelineBuilder,
    was_busy: bool,
    /// For how long it has been stalled without a break.
    stall_ms: u64,
    /// The present quiet stretch on the boot clock. A restart of the sampler ends it.
    #[serde(skip)]
    quiet: Option<Range<i64>>,
    #[serde(skip)]
    gauges: Option<(i64, Gauges)>,
    #[serde(skip)]
    exports: ExportTracker,
    /// What happened on the card while this was provisional, oldest first.
    #[serde(skip)]
    pub(super) backlog: VecDeque<Arc<CardInterval>>,
}

impl GpuMeter {
    pub fn new(binding: Binding) -> Self {
        Self {
            binding,
            provisional: false,
            is_alternative: false,
            presence: Presence::default(),
            cap: Cap::default(),
            since_ms: None,
            total: Metrics::default(),
            energy_method: None,
            busy_sources: None,
            idle: IdleTracker::default(),
            lost: false,
            timeline: TimelineBuilder::default(),
            was_busy: false,
            stall_ms: 0,
            quiet: None,
            gauges: None,
            exports: ExportTracker::default(),
            backlog: VecDeque::new(),
        }
    }

    pub fn is_on(&self, card_uuid: &str) -> bool {
        self.binding.card_uuid() == Some(card_uuid)
    }

    pub fn held_at(&self, boot_ms: i64) -> bool {
        !self.provisional && self.was_read_by(boot_ms)
    }

    /// Whether it may be short of input: it is not nearly always busy, and has not been idle for long.
    pub fn is_starved(&self) -> bool {
        const FED_PERCENT: u64 = 90;
        const IDLE_MS: u64 = 60_000;
        let Metrics { busy_ms, util_ms, .. } = self.total;
        100 * busy_ms.unwrap_or(0) <= FED_PERCENT * util_ms.unwrap_or(0)
            && self.idle.stretches().is_none_or(|idle| idle.trailing_ms < IDLE_MS)
    }

    /// For how long it has shown no sign of work at all, and idle power.
    pub fn quiet_ms(&self) -> u64 {
        self.quiet.as_ref().map_or(0, |quiet| quiet.end.abs_diff(quiet.start))
    }

    pub(super) fn was_read_by(&self, boot_ms: i64) -> bool {
        self.since_ms.is_some_and(|since_ms| since_ms <= boot_ms)
    }

    /// The job's part of an interval. dcgm-exporter's figures come last, when the energy has been split.
    pub(super) fn part_of(&mut self, card: &CardInterval, job_id: u32) -> Interval {
        let mut part = card.part_of(job_id, &self.binding, self.presence);
        let is_own_work = !self.presence.has_intruder && !self.presence.is_only_elsewhere();
        if let Some(since_ms) = self.since_ms.filter(|_| is_own_work) {
            self.exports.fill(&mut part, card, &self.binding, since_ms);
        }
        part
    }

    /// Adds what reaches back into earlier intervals: a drop, a stall that goes on, and zeros that
    /// have been confirmed.
    pub(super) fn metrics_of(&mut self, interval: &Interval) -> Metrics {
        let mut metrics = interval.metrics.clone();
        self.exports.add_confirmed_zeros(&mut metrics);
        if let Some((begins_low, ends_high)) = interval.activity.and_then(|activity| activity.ends)
        {
            let has_dropped = std::mem::replace(&mut self.was_busy, ends_high) && begins_low;
            metrics.busy_drops = metrics.busy_drops.map(|drops| drops + u64::from(has_dropped));
        }
        if self.cap.explains_power(interval) {
            metrics.stalled_ms = metrics.stalled_ms.and(Some(0));
        }
        if let Some(stalled_ms) = metrics.stalled_ms {
            self.stall_ms = if stalled_ms == 0 { 0 } else { self.stall_ms + stalled_ms };
            metrics.longest_stall_ms = Some(self.stall_ms);
        }
        metrics
    }

    /// Follows everything that spans segments. `stay_start_ms` is on the boot clock.
    pub(super) fn observe(&mut self, interval: &Interval, stay_start_ms: i64) {
        self.lost |= interval.lost;
        if interval.length_ms() == 0 {
            return;
        }
        if let Some(method) = interval.energy_method {
            self.energy_method = Some(self.energy_method.map_or(method, |known| known.and(method)));
        }
        if let Some(BusySources { spot_ms, video_ms }) = interval.busy_sources {
            let total = self.busy_sources.get_or_insert_default();
            total.spot_ms += spot_ms;
            total.video_ms = video_ms.map(|ms| ms + total.video_ms.unwrap_or(0)).or(total.video_ms);
        }
        self.idle.observe(interval.activity);
        let quiet_ms = self.follow_quiet(interval);
        self.gauges = interval.watched.then(|| (interval.end_ms, gauges_of(interval, quiet_ms)));
        if let Some(device) = self.binding.device.as_ref().filter(|_| interval.watched) {
            let offset = |boot_ms: i64| (boot_ms - stay_start_ms).try_into().unwrap_or(0);
            let point = point_of(interval, device);
            self.timeline.add(offset(interval.start_ms), offset(interval.end_ms), point);
        }
    }

    /// The length of the quiet stretch after `interval`. None if NVML did not measure that in full.
    ///
    /// Jobs are cancelled by this, so the least work ends it, and so does any gap or suspension.
    fn follow_quiet(&mut self, interval: &Interval) -> Option<u64> {
        let before = self.quiet.take().filter(|quiet| quiet.end == interval.start_ms);
        if interval.metrics.dcgm_util_ms.is_some() || self.presence.is_elsewhere {
            return None;
        }
        let is_whole = |it: &Activity| it.util_ms >= interval.length_ms();
        let activity = interval.activity.filter(is_whole).filter(|_| !self.lost)?;
        let memory_before = self.gauges.and_then(|(_, gauges)| gauges.memory_bytes);
        let has_allocated = [interval.memory_bytes, interval.metrics.peak_memory_bytes]
            .into_iter()
            .filter_map(|bytes| bytes.zip(memory_before))
            .any(|(now, before)| now.abs_diff(before) >= MEMORY_STEP_BYTES);
        let has_worked = activity.idle_edges_ms.is_some()
            || activity.busy_ms > 0
            || interval.moves_data
            || has_allocated;
        if !interval.is_near_idle_power? || has_worked || self.cap.explains_power(interval) {
            return Some(0);
        }
        let start_ms = before.map_or(interval.start_ms, |quiet| quiet.start);
        self.quiet = Some(start_ms..interval.end_ms);
        Some(interval.end_ms.abs_diff(start_ms))
    }

    pub(super) fn segment(&self, metrics: Metrics, xids: Vec<Xid>, now_ms: i64) -> GpuSegment {
        let Binding { number, gpu_type, share, device, .. } = self.binding.clone();
        GpuSegment {
            number,
            gpu_type,
            share,
            device: device.map(|device| self.cap.describe(device)),
            metrics,
            xids,
            energy_method: self.energy_method,
            busy_sources: self.busy_sources,
            idle: self.idle.stretches(),
            lost: self.lost,
            timeline: self.timeline.timeline(),
            // A card that hangs, or a job that is suspended, has no current figures.
            gauges: self
                .gauges
                .filter(|(at_ms, _)| now_ms - at_ms <= 2 * super::reading::TICK_MS)
                .map(|(_, gauges)| gauges),
        }
    }
}

fn gauges_of(interval: &Interval, quiet_ms: Option<u64>) -> Gauges {
    Gauges {
        quiet_ms,
        busy_percent: interval.activity.map(|activity| activity.mean_percent().round() as u8),
        memory_bytes: interval.memory_bytes,
        power_mw: interval.metrics.mean_power_watts().map(|watts| (watts * 1e3) as u32),
        temperature_c: interval.metrics.peak_temperature_c.map(|celsius| celsius as u8),
    }
}
