//! Which limit a job wants for each of its cards: the lower of its own and the site's.

use gpuacct_node_config::power::{Holding, Power};
use gpuacct_record::{CapTrouble, PowerCap};
use gpuacct_slurm::gpu_power;
use gpuacct_slurm::gres::Resource;
use gpuacct_units::millis::BootMs;
use serde::{Deserialize, Serialize};

use crate::engine::job::{Job, Stage};
use crate::event::{Event, Kind, PowerAsk};
use crate::measure::{Cap, GpuMeter};

/// What the hooks have told of a job's power limit.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
    /// The prolog's word, or without a prolog that of the first step.
    ask: Option<PowerAsk>,
    /// A step of the job's own has begun, so there is an output to write to.
    has_step: bool,
    /// The latest step has another `--gpu-power` than the job.
    #[serde(skip)]
    has_odd_step: bool,
    /// The owner has been told why the job's own limit is not set.
    is_told: bool,
    /// It began on a card that still had an earlier job's cap.
    pub(super) was_left_capped: bool,
}

impl Wish {
    /// Takes note of a hook. Returns whether a crash must not lose that.
    pub fn hear(&mut self, event: &Event) -> bool {
        let Some(ask) = &event.power else { return false };
        let is_first = self.ask.is_none();
        let watts = |ask: &PowerAsk| ask.typed.as_deref().map(gpu_power::watts);
        let own = self.ask.get_or_insert_with(|| ask.clone());
        self.has_odd_step = ask.typed.is_some() && watts(ask) != watts(own);
        self.has_step |= matches!(event.kind, Kind::StepStart { .. });
        is_first && ask.typed.is_some()
    }

    pub(super) fn typed(&self) -> Option<&str> {
        self.ask.as_ref()?.typed.as_deref()
    }
}

/// What the job and the site ask for, before the card has been looked at.
fn asked(typed: Option<&str>, site_watts: Option<u32>, power: &Power) -> PowerCap {
    let job_watts = typed.and_then(gpu_power::watts);
    let refusal = typed.and(match job_watts {
        None => Some(CapTrouble::BadValue),
        Some(_) if power.is_broken => Some(CapTrouble::BadConfig),
        Some(_) if !power.users_may_set => Some(CapTrouble::NotAllowed),
        Some(_) => None,
    });
    PowerCap {
        job_mw: job_watts.map(|watts| watts * 1000),
        site_mw: site_watts.map(|watts| watts * 1000),
        usual_mw: None,
        troubles: refusal.into_iter().collect(),
    }
}

/// The job's own value, unless it was refused.
fn allowed_job_mw(record: &PowerCap) -> Option<u32> {
    let is_refusal = |it: &CapTrouble| {
        matches!(
            it,
            CapTrouble::NotAllowed | CapTrouble::BadConfig | CapTrouble::BelowMinimum { .. }
        )
    };
    record.job_mw.filter(|_| !record.troubles.iter().any(is_refusal))
}

/// Notes what the card cannot take. A user's value is then refused. A site's is raised to the
/// minimum, because an uncapped card would be further from what its cooling needs.
pub(super) fn hold_against_range(cap: &mut Cap) {
    let Some((min_mw, own_mw)) = cap.range_mw else { return };
    match allowed_job_mw(&cap.record) {
        Some(mw) if mw < min_mw => cap.set(CapTrouble::BelowMinimum { min_mw }, true),
        Some(mw) if mw > own_mw => cap.set(CapTrouble::NotLower, true),
        _ => {}
    }
    let is_too_low = cap.record.site_mw.is_some_and(|mw| mw < min_mw);
    cap.set(CapTrouble::RaisedToMinimum { min_mw }, is_too_low);
}

/// The limit to set. None if there is none, or if it would not be lower than the card's own.
fn wanted_mw(gpu: &GpuMeter) -> Option<u32> {
    use CapTrouble::{NotWholeCard, NotWritten, Overridden, Refused, UnsureCard};
    let Cap { record, range_mw, .. } = &gpu.cap;
    let bars = [NotWholeCard, UnsureCard, NotWritten, Refused, Overridden];
    if gpu.provisional || bars.iter().any(|it| record.troubles.contains(it)) {
        return None;
    }
    let (min_mw, own_mw) = range_mw.unwrap_or((0, u32::MAX));
    let site_mw = record.site_mw.map(|mw| mw.max(min_mw));
    allowed_job_mw(record).into_iter().chain(site_mw).min().filter(|&mw| mw < own_mw)
}

impl Job {
    /// Whether it runs, and its Prolog, which may reset the cards, is over.
    pub(super) fn has_begun(&self) -> bool {
        self.stage == Stage::Running && !self.is_in_prolog()
    }

    /// Whether Slurm has given it this card, or a part of it. The number tells before NVML does.
    pub(super) fn was_given(&self, uuid: &str, number: u32) -> bool {
        self.meter.certain_gpus().any(|gpu| gpu.is_on(uuid) || gpu.binding.number == number)
            || self.claims.iter().any(|it| it.resource == Resource::Gpu && it.number == number)
    }

    pub(super) fn wanted_mw(&self, uuid: &str) -> Option<u32> {
        self.meter.gpus.iter().find(|gpu| gpu.is_on(uuid)).and_then(wanted_mw)
    }

    /// The UUID and number of each card that it wants capped.
    pub(super) fn cards_to_cap(&self) -> impl Iterator<Item = (&str, u32)> {
        let wanted =
            self.meter.gpus.iter().filter(|gpu| self.has_begun() && wanted_mw(gpu).is_some());
        wanted.filter_map(|gpu| Some((gpu.binding.card_uuid()?, gpu.binding.number)))
    }

    /// Whether its limit depends on something that only slurmctld can tell.
    pub(super) fn awaits_facts(&self) -> bool {
        self.meter.gpus.iter().any(|gpu| gpu.cap.record.troubles.contains(&CapTrouble::UnknownJob))
    }

    /// Works out what is asked of each card, from all that is known by now.
    pub(super) fn decide_caps(&mut self, power: &Power, now_ms: BootMs) {
        let from_prolog = self.wish.ask.as_ref().and_then(|ask| ask.qos.as_deref());
        let qos = from_prolog.or(self.facts.as_ref().and_then(|facts| facts.qos.as_deref()));
        let partition = self.meter.stay.partition.as_deref();
        let is_unsure = self.meter.gpus.iter().any(|gpu| gpu.is_alternative);
        for gpu in self.meter.gpus.iter_mut().filter(|gpu| !gpu.provisional) {
            let GpuMeter { binding, cap, .. } = gpu;
            if !cap.is_settled && binding.device.is_some() {
                let holding = Holding { partition, qos, gpu_type: binding.gpu_type.as_deref() };
                let awaits_facts = self.facts.is_none() && power.may_be_lower_for(holding);
                let PowerCap { job_mw, site_mw, troubles, .. } =
                    asked(self.wish.typed(), power.watts_for(holding), power);
                (cap.record.job_mw, cap.record.site_mw) = (job_mw, site_mw);
                cap.record.troubles.extend(troubles);
                hold_against_range(cap);
                cap.set(CapTrouble::UnknownJob, awaits_facts && binding.is_whole_card());
                cap.is_settled = self.wish.ask.is_some() && !awaits_facts;
            }
            let is_asked = cap.record.asked_mw().is_some();
            cap.set(CapTrouble::NotWholeCard, is_asked && !binding.is_whole_card());
            cap.set(CapTrouble::UnsureCard, is_asked && is_unsure);
        }
        if self.has_begun() && self.awaits_facts() {
            self.inquiry.hurry(now_ms);
        }
    }

    /// The lines for the output of a step that is about to start. A job hears only once why its own
    /// limit is not set, and nothing of the site's.
    pub(in crate::engine) fn power_notices(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        if std::mem::take(&mut self.wish.has_odd_step) {
            lines.push("--gpu-power is for a whole job, so this step's is ignored; give it to sbatch or salloc".into());
        }
        if self.wish.has_step && self.wish.typed().is_some() && !self.wish.is_told {
            let troubles = self.meter.gpus.iter().flat_map(|gpu| &gpu.cap.record.troubles);
            let lasting =
                std::collections::BTreeSet::from_iter(troubles.filter(|it| it.is_final()));
            self.wish.is_told = !lasting.is_empty();
            lines.extend(
                lasting.iter().map(|it| format!("--gpu-power has no effect, because {it}")),
            );
        }
        lines
    }
}
