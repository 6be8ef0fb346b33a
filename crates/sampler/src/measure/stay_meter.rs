//! One job on this node: adds intervals up into segments, cut at the site's midnight.
//!
//! Its times are the wall clock at the start plus the boot clock since, so a stepped clock
//! changes no duration.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuacct_record::{
    ExitCode, HostUsage, Metrics, NodeSize, Progress, Segment, Status, Stay, Xid,
};
use gpuacct_units::period::Zone;
use serde::{Deserialize, Serialize};

use super::gpu_meter::GpuMeter;
use super::interval::Interval;
use super::reading::XidEvent;
use super::share::CardInterval;
use super::steps::{StepMeter, Stretch};
use crate::clock::Moment;

/// A reading that comes sooner than this after the start or end marks that edge itself.
pub(crate) const PROMPT_MS: i64 = 1_000;
/// A failing card can repeat an Xid without end.
const MAX_XIDS_PER_CODE: usize = 8;
/// Ten minutes of ticks, which is twice as long as a node waits for its turn to ask Slurm.
const MAX_BACKLOG: usize = 120;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StayMeter {
    pub stay: Stay,
    /// In order of their numbers.
    pub gpus: Vec<GpuMeter>,
    pub host: HostUsage,
    pub exit_code: Option<ExitCode>,
    pub problem: Option<String>,
    pub progress: Vec<Progress>,
    #[serde(default)]
    pub node_size: Option<NodeSize>,
    #[serde(default)]
    pub steps: StepMeter,
    /// These three are on the boot clock. Nothing after `end_ms` is credited.
    pub start_ms: i64,
    pub alive_ms: i64,
    pub end_ms: Option<i64>,
    suspended: bool,
    suspended_ms: u64,
    boot_time_ms: i64,
    revision: u32,
    /// Never empty. All but the last are complete, and wait to be taken.
    days: Vec<Day>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Day {
    index: u32,
    /// On the boot clock. The end is the coming midnight.
    start_ms: i64,
    end_ms: i64,
    suspended_ms: u64,
    gpus: BTreeMap<u32, (Metrics, Vec<Xid>)>,
}

impl Day {
    fn new(index: u32, start_ms: i64, boot_time_ms: i64, zone: &Zone) -> Self {
        let end_ms = zone.next_midnight_ms(start_ms + boot_time_ms).saturating_sub(boot_time_ms);
        Self { index, start_ms, end_ms, suspended_ms: 0, gpus: BTreeMap::new() }
    }
}

impl StayMeter {
    pub fn new(stay: Stay, start: Moment, zone: &Zone) -> Self {
        Self {
            stay,
            gpus: Vec::new(),
            host: HostUsage::default(),
            exit_code: None,
            problem: None,
            progress: Vec::new(),
            node_size: None,
            steps: StepMeter::default(),
            start_ms: start.boot_ms,
            alive_ms: start.boot_ms,
            end_ms: None,
            suspended: false,
            suspended_ms: 0,
            boot_time_ms: start.boot_time_ms(),
            revision: 0,
            days: vec![Day::new(0, start.boot_ms, start.boot_time_ms(), zone)],
        }
    }

    /// For a job that was held back until `boot_ms`, and so has done nothing yet.
    pub fn begin_at(&mut self, boot_ms: i64, zone: &Zone) {
        if !self.has_reported() && self.end_ms.is_none() {
            (self.start_ms, self.alive_ms) = (boot_ms, boot_ms);
            self.days = vec![Day::new(0, boot_ms, self.boot_time_ms, zone)];
        }
    }

    /// Moves the end to the last reading, if that comes promptly. Otherwise the job would get only
    /// a part of the last interval, and of its error counts.
    pub(crate) fn before_last_reading(&mut self, boot_ms: i64) {
        if self.end_ms.is_some_and(|end_ms| boot_ms - end_ms < PROMPT_MS) {
            self.end_ms = Some(boot_ms);
        }
    }

    /// Notes that the job still held its GPUs at `boot_ms`.
    pub fn advance(&mut self, boot_ms: i64, zone: &Zone) {
        let from_ms = self.alive_ms;
        let to_ms = self.end_ms.map_or(boot_ms, |end| end.min(boot_ms));
        self.alive_ms = from_ms.max(to_ms);
        while let Some(last) = self.days.last().filter(|last| last.end_ms < self.alive_ms) {
            self.days.push(Day::new(last.index + 1, last.end_ms, self.boot_time_ms, zone));
        }
        for day in self.days.iter_mut().filter(|_| self.suspended) {
            let ms = (to_ms.min(day.end_ms) - from_ms.max(day.start_ms)).try_into().unwrap_or(0);
            day.suspended_ms += ms;
            self.suspended_ms += ms;
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended
    }

    /// Takes effect from the last reading.
    pub fn set_suspended(&mut self, suspended: bool) {
        self.suspended = suspended;
    }

    pub fn wall_ms(&self, boot_ms: i64) -> i64 {
        boot_ms + self.boot_time_ms
    }

    /// Whether the node knew of the job at that moment.
    pub fn seen_by(&self, at: Moment) -> bool {
        self.stay.seen_ms - self.boot_time_ms <= at.boot_ms
    }

    pub fn has_reported(&self) -> bool {
        self.revision > 0
    }

    /// Whether together they would hold more than the whole of some GPU.
    pub fn collides_with(&self, other: &Self) -> bool {
        let mut pairs = self.gpus.iter().flat_map(|a| other.gpus.iter().map(move |b| (a, b)));
        pairs.any(|(a, b)| {
            !(a.provisional || b.provisional)
                && a.binding.number == b.binding.number
                && a.binding.share.as_f64() + b.binding.share.as_f64() > 1.001
        })
    }

    /// Ends the present day at the coming midnight of `zone`. A node's first job can start before the
    /// collector has told the site's zone.
    pub fn follow_zone(&mut self, zone: &Zone) {
        // A reading at midnight itself still belongs to the day before.
        if let Some(day) = self.days.last_mut().filter(|day| self.alive_ms < day.end_ms) {
            let from_ms = day.start_ms.max(self.alive_ms);
            day.end_ms = Day::new(day.index, from_ms, self.boot_time_ms, zone).end_ms;
        }
    }

    pub fn midnight_ms(&self) -> i64 {
        self.days.last().map_or(i64::MAX, |day| day.end_ms)
    }

    /// Credits a GPU with its part of an interval. A provisional one keeps the interval for later.
    pub(super) fn take_part(&mut self, gpu: usize, card: &Arc<CardInterval>, zone: &Zone) {
        self.advance(card.interval.end_ms, zone);
        if !self.suspended {
            let backlog = &mut self.gpus[gpu].backlog;
            backlog.drain(..(backlog.len() + 1).saturating_sub(MAX_BACKLOG));
            backlog.push_back(card.clone());
            self.catch_up();
        }
    }

    /// Credits what was kept for the GPUs that are no longer provisional.
    pub(crate) fn catch_up(&mut self) {
        for gpu in 0..self.gpus.len() {
            while !self.gpus[gpu].provisional
                && let Some(card) = self.gpus[gpu].backlog.pop_front()
            {
                let part = self.gpus[gpu].part_of(&card, self.stay.job_id);
                self.credit(gpu, &part, &card);
            }
        }
    }

    /// Forgets the card of a GPU, and all that was measured on it.
    pub(crate) fn unbind(&mut self, gpu: usize) {
        let binding = super::binding::Binding { device: None, ..self.gpus[gpu].binding.clone() };
        for day in &mut self.days {
            day.gpus.remove(&binding.number);
        }
        self.steps.renumber(|number| Some(number).filter(|&it| it != binding.number));
        self.gpus[gpu] = GpuMeter::new(binding);
    }

    /// Moves what was measured under each old number to its new one, and forgets the rest.
    pub(crate) fn renumber(&mut self, old_and_new: &[(u32, u32)]) {
        self.steps.renumber(|old| Some(old_and_new.iter().find(|(from, _)| *from == old)?.1));
        for day in &mut self.days {
            let mut old = std::mem::take(&mut day.gpus);
            day.gpus
                .extend(old_and_new.iter().filter_map(|(from, to)| Some((*to, old.remove(from)?))));
        }
    }

    /// The GPUs that the job is known to hold.
    pub fn certain_gpus(&self) -> impl Iterator<Item = &GpuMeter> {
        self.gpus.iter().filter(|gpu| !gpu.provisional)
    }

    /// Whether several of its steps or programs have processes on the card.
    pub fn has_several_steps_on(&self, card_uuid: &str) -> bool {
        let mut gpus = self.gpus.iter().filter(|gpu| gpu.is_on(card_uuid));
        gpus.any(|gpu| self.steps.has_several_users(gpu.binding.number))
    }

    /// Credits a GPU with `interval`, which is the job's part of what happened on `card`.
    fn credit(&mut self, gpu: usize, interval: &Interval, card: &CardInterval) {
        let start_ms = interval.start_ms;
        let end_ms = interval.end_ms.min(self.alive_ms);
        if end_ms < start_ms || end_ms == start_ms && interval.length_ms() > 0 {
            return;
        }
        let gpu = &mut self.gpus[gpu];
        gpu.observe(interval, self.start_ms);
        let metrics = gpu.metrics_of(interval);

        let offset = |boot_ms: i64| boot_ms.clamp(start_ms, end_ms).abs_diff(start_ms);
        let last = self.days.len() - 1;
        let mut credited = Metrics::default();
        for (position, day) in self.days.iter_mut().enumerate() {
            // A card that hung over midnight answers after that day has gone out.
            let from = if position == 0 { 0 } else { offset(day.start_ms) };
            let part = match (offset(day.end_ms), interval.length_ms()) {
                (_, 0) if position == last => metrics.clone(),
                (to, whole) if to > from => metrics.slice(from, to, whole),
                _ => continue,
            };
            credited.absorb(&part);
            day.gpus.entry(gpu.binding.number).or_default().0.absorb(&part);
        }
        gpu.total.absorb(&credited);
        self.steps.credit(&Stretch {
            number: gpu.binding.number,
            span: start_ms..end_ms,
            metrics: &credited,
            glances: &card.reading.glances,
            busy_percents: &card.busy_percents,
            is_whole_card: gpu.binding.is_whole_card() && !gpu.presence.has_intruder,
        });
    }

    pub fn note_xid(&mut self, card_uuid: &str, event: XidEvent) {
        let xid = Xid { at_ms: event.boot_ms + self.boot_time_ms, code: event.code };
        let in_time =
            event.boot_ms >= self.start_ms && self.end_ms.is_none_or(|end| event.boot_ms <= end);
        let Some(day) = self.days.last_mut().filter(|_| in_time) else { return };
        for gpu in self.gpus.iter().filter(|gpu| gpu.is_on(card_uuid)) {
            let instances = gpu.binding.gpu_instance_id.zip(event.gpu_instance_id);
            let xids = &mut day.gpus.entry(gpu.binding.number).or_default().1;
            if instances.is_none_or(|(own, hit)| own == hit)
                && xids.iter().filter(|known| known.code == xid.code).count() < MAX_XIDS_PER_CODE
            {
                xids.push(xid);
            }
        }
    }

    pub fn has_complete_day(&self) -> bool {
        self.days.len() > 1
    }

    /// The days that are complete, and then the current one as it stands, with `status`.
    pub fn take_segments(&mut self, status: Status) -> Vec<Segment> {
        let read = self.gpus.iter().filter(|it| it.binding.device.is_some() && !it.is_alternative);
        self.steps.close_ended(read.map(|gpu| gpu.binding.number), self.alive_ms);
        let mut segments = Vec::new();
        for (position, day) in self.days.iter().enumerate() {
            // Follows the clock, so that a sampler resuming from an old checkpoint still overtakes.
            let age_s = self.alive_ms.abs_diff(self.start_ms) / 1000;
            self.revision = (self.revision + 1).max(age_s as u32);
            let is_current = position + 1 == self.days.len();
            let gpus = self.gpus.iter().filter(|gpu| !gpu.provisional).map(|gpu| {
                let (metrics, xids) =
                    day.gpus.get(&gpu.binding.number).cloned().unwrap_or_default();
                gpu.segment(metrics, xids, self.alive_ms)
            });
            segments.push(Segment {
                index: day.index,
                start_ms: day.start_ms + self.boot_time_ms,
                end_ms: day.end_ms.min(self.alive_ms) + self.boot_time_ms,
                suspended_ms: day.suspended_ms,
                status: if is_current { status } else { Status::Running },
                gpus: gpus.collect(),
                ..self.empty_segment(status)
            });
        }
        self.days.drain(..self.days.len() - 1);
        segments
    }

    /// Without suspended time.
    pub fn held_ms(&self) -> u64 {
        self.alive_ms.abs_diff(self.start_ms).saturating_sub(self.suspended_ms)
    }

    /// The whole stay so far as one segment, with only its last day's Xids.
    pub fn whole(&self) -> Segment {
        let xids = |number| {
            let days = self.days.iter().filter_map(move |day| day.gpus.get(&number));
            days.flat_map(|(_, xids)| xids.clone()).collect()
        };
        let gpu =
            |it: &GpuMeter| it.segment(it.total.clone(), xids(it.binding.number), self.alive_ms);
        Segment {
            start_ms: self.wall_ms(self.start_ms),
            end_ms: self.wall_ms(self.alive_ms),
            suspended_ms: self.suspended_ms,
            status: Status::Ended,
            gpus: self.certain_gpus().map(gpu).collect(),
            ..self.empty_segment(Status::Ended)
        }
    }

    /// A segment with only what holds for the whole stay.
    fn empty_segment(&self, status: Status) -> Segment {
        Segment {
            stay: self.stay.clone(),
            revision: self.revision,
            exit_code: self.exit_code,
            host: self.host,
            problem: self.problem.clone(),
            progress: self.progress.clone(),
            node_size: self.node_size,
            steps: self.steps.steps(self.boot_time_ms, status.is_over()),
            ..Segment::default()
        }
    }
}
