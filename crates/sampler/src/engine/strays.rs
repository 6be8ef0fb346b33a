//! Notices jobs that work on other cards than Slurm's device files say. That can happen only where
//! the kernel does not confine them.
//!
//! There are two causes. CUDA may number the cards differently from Slurm. Then every job on the node
//! is on another card, which is read all along as an *alternative*, and becomes the job's own as soon
//! as one job's process is seen to follow CUDA's numbers. Or a job picks its own card. It is then
//! flagged, and never counts as idle.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::millis::BootMs;

use super::job::{Job, Stage};
use super::state::Engine;
use crate::host::Occupant;
use crate::measure::{Card, Presence, TICK_MS};

type JobsByCard = BTreeMap<String, BTreeSet<u32>>;

/// A job with an alternative may be over before its first tick, so until then it is looked for often.
const EARLY_LOOK_EVERY_MS: i64 = 500;

impl Engine {
    /// When a young job's processes are next to be looked for.
    pub(super) fn early_look_ms(&self) -> BootMs {
        let due_ms = |job: &Job| {
            let has_alternative = job.meter.gpus.iter().any(|gpu| gpu.is_alternative);
            let due_ms = self.looked_for_strays_ms.max(job.start_ms()) + EARLY_LOOK_EVERY_MS;
            (has_alternative && job.may_stray() && due_ms <= job.start_ms() + TICK_MS)
                .then_some(due_ms)
        };
        self.saved.jobs.iter().filter_map(due_ms).min().unwrap_or(BootMs::NEVER)
    }

    /// Looks where the jobs' processes are, if a job that could stray is young or about to be reported.
    pub(super) fn look_for_strays(&mut self, is_tick: bool, now_ms: BootMs) {
        let is_due = |job: &Job| is_tick && job.may_stray() && job.wants_full_reading(now_ms);
        if now_ms < self.early_look_ms() && !self.saved.jobs.iter().any(is_due) {
            return;
        }
        self.looked_for_strays_ms = now_ms;
        let Some(gpus) = self.hardware.gpus() else { return };
        let (occupants, cards) = (gpus.jobs_by_card(), gpus.cards());
        let with_jobs = |(uuid, occupants): (String, BTreeSet<Occupant>)| {
            let ids =
                occupants.iter().flat_map(|&it| jobs_of(it, &uuid, &self.saved.jobs)).collect();
            (uuid, ids)
        };
        let seen: JobsByCard = occupants.into_iter().map(with_jobs).collect();

        let follows_cuda = |job: &Job| {
            let mut alternatives = job.meter.gpus.iter().filter(|gpu| gpu.is_alternative);
            alternatives.any(|gpu| job.is_on(gpu.binding.card_uuid(), &seen))
        };
        if self.saved.jobs.iter().any(follows_cuda) {
            log::warn!(
                "CUDA numbers the cards differently from gres.conf, so jobs are measured by CUDA's \
                 numbers; `gpuacct doctor` says how to make the two agree"
            );
            self.saved.follows_cuda = true;
            self.has_changed = true;
            for job in self.saved.jobs.iter_mut().filter(|job| job.may_stray()) {
                (job.follows_cuda, job.needs_binding) = (true, true);
            }
            self.bind(now_ms);
        }

        let jobs = &self.saved.jobs;
        let was_given = |uuid: &str, id: u32| {
            jobs.iter().any(|job| job.key().job_id == id && job.may_hold(uuid))
        };
        let mut strays = seen.clone();
        for (uuid, ids) in &mut strays {
            ids.retain(|&id| !was_given(uuid, id));
        }
        for job in self.saved.jobs.iter_mut().filter(|job| job.stage == Stage::Running) {
            job.note_presence(&seen, &strays, &cards);
        }
    }
}

/// The jobs that a process on a card may belong to. A user's is taken to be of a job that holds the
/// card, and failing that, of any of that user's.
fn jobs_of(occupant: Occupant, card_uuid: &str, jobs: &[Job]) -> Vec<u32> {
    let uid = match occupant {
        Occupant::Job(job_id) => return vec![job_id],
        Occupant::User(uid) => uid,
    };
    let own = || jobs.iter().filter(|job| job.may_stray() && job.meter.stay.uid == Some(uid));
    let has_holder = own().any(|job| job.may_hold(card_uuid));
    own().filter(|job| !has_holder || job.may_hold(card_uuid)).map(|job| job.key().job_id).collect()
}

impl Job {
    fn may_stray(&self) -> bool {
        self.stage == Stage::Running && self.needs_nvml() && self.allowed_gpus.is_none()
    }

    fn is_on(&self, card_uuid: Option<&str>, jobs: &JobsByCard) -> bool {
        card_uuid
            .and_then(|uuid| jobs.get(uuid))
            .is_some_and(|ids| ids.contains(&self.key().job_id))
    }

    /// Whether the card is, or may yet turn out to be, one of those that it was given.
    pub(super) fn may_hold(&self, card_uuid: &str) -> bool {
        self.has_unresolved_gpus() || self.meter.gpus.iter().any(|gpu| gpu.is_on(card_uuid))
    }

    /// `strays` are those of the jobs `seen` on each card that were not given it.
    fn note_presence(&mut self, seen: &JobsByCard, strays: &JobsByCard, cards: &[Card]) {
        let elsewhere = cards.iter().find(|card| self.is_on(Some(&card.device.uuid), strays));
        let presences: Vec<_> = (self.meter.gpus.iter().map(|gpu| gpu.binding.card_uuid()))
            .map(|uuid| Presence {
                is_here: self.is_on(uuid, seen),
                is_elsewhere: elsewhere.is_some(),
                has_intruder: uuid.and_then(|it| strays.get(it)).is_some_and(|ids| !ids.is_empty()),
            })
            .collect();
        if let Some(Card { device, .. }) = elsewhere {
            let file = device.minor.map(|minor| format!("/dev/nvidia{minor}"));
            self.causes.stray = Some(format!(
                "it ran on {}, which it was not given, and that work is not in these figures; \
                 leave CUDA_VISIBLE_DEVICES as Slurm sets it, or if you did, tell the admins",
                file.as_ref().unwrap_or(&device.uuid)
            ));
        }
        for (gpu, presence) in self.meter.gpus.iter_mut().zip(presences) {
            gpu.presence = presence;
            if presence.has_intruder && !gpu.provisional {
                self.causes.stray.get_or_insert_with(|| {
                    let number = gpu.binding.number;
                    format!("another job's process was on its GPU {number}; tell the admins")
                });
            }
        }
    }
}
