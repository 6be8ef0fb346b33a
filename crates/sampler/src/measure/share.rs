//! One job's part of what happened on a card that it shares.
//!
//! A part depends on what all processes did, and not on which jobs are known to be there. So it can
//! be worked out later, for a job of which Slurm has yet to say what it holds.

use gpuacct_record::{Metrics, portion};

use super::activity::{Activity, Span};
use super::binding::{Binding, WHOLE_PPM};
use super::interval::{self, Interval};
use super::reading::{Card, GaugeSample, Owner, Reading};

/// A card this busy with no job's process to show for it has hidden its processes, as MPS does.
const UNEXPLAINED_PERCENT: f64 = 5.0;

/// One interval of a card, with all that is needed to share it out.
#[derive(Clone, Debug)]
pub struct CardInterval {
    pub card: Card,
    pub interval: Interval,
    /// Without its ring.
    pub reading: Reading,
    /// The ring's samples in the interval, each with its time on the boot clock.
    pub busy_percents: Vec<(i64, u32)>,
    /// How much of the card all jobs hold together. It is more than the whole only while a job
    /// that has gone is still thought to be there.
    pub held_ppm: u64,
}

/// Whose processes were last seen where. It matters only where the kernel does not keep jobs to their GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Presence {
    /// The job has a process on this card.
    pub is_here: bool,
    /// It has one on a card that it was not given.
    pub is_elsewhere: bool,
    /// A job that was not given this card has a process on it.
    pub has_intruder: bool,
}

impl Presence {
    /// Then what this card does says nothing about the job's work.
    pub fn is_only_elsewhere(self) -> bool {
        self.is_elsewhere && !self.is_here
    }
}

/// The card's busy time, and one job's part of it as `own` out of `all`.
#[derive(Clone, Copy, Default)]
struct Work {
    busy_ms: u64,
    own: u64,
    all: u64,
}

impl CardInterval {
    /// The interval, with nothing in it yet that is about a job's own use.
    fn blank(&self) -> Interval {
        Interval {
            metrics: Metrics::default(),
            activity: None,
            busy_sources: None,
            memory_bytes: None,
            ..self.interval.clone()
        }
    }

    /// One job's part. Each metric says in its definition how it is shared.
    pub fn part_of(&self, job_id: u32, binding: &Binding, presence: Presence) -> Interval {
        let is_alone =
            binding.is_whole_card() && self.held_ppm <= WHOLE_PPM && !presence.has_intruder;
        if is_alone && !presence.is_only_elsewhere() {
            return self.interval.clone();
        }
        let mut own = self.blank();
        let uuid = binding.device.as_ref().map(|device| &device.uuid);
        let instance = self.reading.instances.iter().position(|found| Some(&found.uuid) == uuid);
        let work = match instance.filter(|_| binding.share.parts == binding.share.of) {
            _ if !own.watched || presence.is_only_elsewhere() => None,
            Some(position) => self.set_instance_use(&mut own, position, job_id, binding),
            None => self.set_process_use(&mut own, job_id, binding),
        };
        own.metrics.absorb(
            &self.interval.metrics.for_sharer(|card_mj| self.own_energy_mj(card_mj, binding, work)),
        );
        own.metrics.energy_estimated_mj = own.metrics.energy_mj;
        own.metrics.measured_ms = match presence.is_only_elsewhere() {
            true => None,
            false if self.reading.is_estimated => own
                .metrics
                .util_ms
                .or(own.metrics.measured_ms)
                .min(self.interval.metrics.measured_ms),
            false => own.metrics.util_ms.or(own.metrics.measured_ms),
        };
        own
    }

    /// The job's part of the card's energy. What work added to the idle power goes by activity, and the rest by the fraction held.
    ///
    /// For example, one shard of eight is alone on a card that idles at 80 W and now draws 200 W.
    /// It pays 10 W + 120 W, and nobody pays the other 70 W.
    fn own_energy_mj(&self, card_mj: u64, binding: &Binding, work: Option<Work>) -> u64 {
        let Work { busy_ms, own, all } = work.filter(|work| work.all > 0).unwrap_or_default();
        let known_ms = self.interval.metrics.energy_ms.unwrap_or(0);
        let idle_mj = self.interval.idle_power_mw.map_or(card_mj, |mw| mw * known_ms / 1000);
        // A card with a context draws more than a bare one. A moment's work must not get all that.
        let limit_mw = self.card.device.power_limit_mw.map_or(u64::MAX, u64::from);
        let work_mj = card_mj.saturating_sub(idle_mj).min(portion(limit_mw, busy_ms, 1000));
        portion(work_mj, own, all)
            + portion(card_mj - work_mj, binding.card_ppm(), self.held_ppm.max(WHOLE_PPM))
    }

    /// Sets the use of a MIG instance, which has figures of its own.
    fn set_instance_use(
        &self,
        part: &mut Interval,
        position: usize,
        job_id: u32,
        binding: &Binding,
    ) -> Option<Work> {
        let Reading { instances, glances, .. } = &self.reading;
        let activity = |position: usize| {
            let busy = Span { length: 1, percent: instances.get(position)?.gpm.busy_percent };
            Activity::from_spans([busy], self.interval.length_ms())
        };
        let shares_memory =
            binding.gpu_instance_id.is_some_and(|id| self.card.is_shared_instance(id));
        let memory = |glance: &GaugeSample| match shares_memory {
            true => memory_bytes(glance, |owner| owner == Some(job_id)),
            false => *glance.instance_memory_bytes.get(position)?,
        };
        part.set_use(activity(position), glances, binding.device.as_ref(), memory);
        part.set_gpm(&instances[position].gpm);
        // The card's links carry the neighbours' traffic too.
        let traffic = interval::traffic(instances[position].gpm.pcie, part.length_ms());
        let [pcie_ms, pcie_tx_bytes, pcie_rx_bytes] = interval::spread(traffic);
        part.moves_data = interval::moves_data(&Metrics {
            pcie_ms,
            pcie_tx_bytes,
            pcie_rx_bytes,
            ..part.metrics.clone()
        });

        let card_ms = |position: usize| {
            Some(
                self.card
                    .instances
                    .get(position)?
                    .device
                    .card_fraction?
                    .scale(activity(position)?.busy_ms),
            )
        };
        let all = (0..instances.len()).map(card_ms).sum::<Option<_>>()?;
        Some(Work { busy_ms: all, own: card_ms(position)?, all })
    }

    /// Sets the use of shards or an MPS share, where only processes can be told apart. Their figures are coarse, so
    /// they serve as weights for the card's own busy time, and the jobs add up to that.
    fn set_process_use(&self, part: &mut Interval, job_id: u32, binding: &Binding) -> Option<Work> {
        let card = &self.interval;
        let glances = &self.reading.glances;
        let weight = |counts: &dyn Fn(Owner) -> bool| -> u64 {
            let of_glance = |(ms, glance)| Some(ms * u64::from(busy_percent(glance, counts)?));
            card.weigh(glances).filter_map(of_glance).sum()
        };
        let is_own = |owner| owner == Some(job_id);
        // A process of no job, such as an MPS server, may be working for one that shows no work.
        let may_work_unseen = weight(&is_own) == 0 && weight(&|owner| owner.is_none()) > 0;
        let is_explained = |all: &Activity| {
            !may_work_unseen
                && (all.mean_percent() < UNEXPLAINED_PERCENT
                    || weight(&|owner| owner.is_some()) > 0)
        };
        // Processes' figures are too coarse to cancel a job by, while anything works on the card.
        if card.activity.is_none_or(|all| all.busy_ms > 0) {
            part.is_near_idle_power = None;
        }
        let own = card.activity_by(glances, |glance| Some(busy_percent(glance, &is_own)?.min(100)));
        let found = card.activity.filter(is_explained).zip(own).map(|(all, own)| {
            let util_ms = own.util_ms.min(all.util_ms);
            let busy_ms = portion(all.busy_ms, util_ms, all.util_ms);
            let work = Work { busy_ms, own: weight(&is_own), all: weight(&|_| true) };
            (Activity { util_ms, busy_ms: portion(busy_ms, work.own, work.all), ..own }, work)
        });
        let memory = |glance: &GaugeSample| memory_bytes(glance, is_own);
        part.set_use(found.map(|(activity, _)| activity), glances, binding.device.as_ref(), memory);
        found.map(|(_, work)| work)
    }
}

fn busy_percent(glance: &GaugeSample, counts: &dyn Fn(Owner) -> bool) -> Option<u32> {
    let processes = glance.process_busy_percent.as_ref()?.iter();
    let counted = processes.filter(|&&(owner, percent)| percent <= 100 && counts(owner));
    Some(counted.map(|(_, percent)| percent).sum())
}

fn memory_bytes(glance: &GaugeSample, counts: impl Fn(Owner) -> bool) -> Option<u64> {
    let mut own = glance.process_memory_bytes.as_ref()?.iter().filter(|(owner, _)| counts(*owner));
    own.try_fold(0u64, |sum, (_, bytes)| sum.checked_add((*bytes)?))
}
