//! Which GPUs a job holds, from three witnesses: the prolog, slurmctld and the kernel. And why some
//! of them went unmeasured.

use gpuacct_units::text;
use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::bind::{Claim, Layout};
use crate::measure::{GpuMeter, TICK_MS};
use crate::slurm::gres::Table;

/// What can cost a job its measurements, the gravest first.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Causes {
    /// The kernel and Slurm name different GPUs.
    disagreement: Option<String>,
    /// Some GPU has no card.
    pub unresolved: Option<String>,
    /// Slurm could no longer say what the job held.
    pub unanswered: Option<String>,
    /// The first thing that kept readings from being taken. It is told only if some are missing.
    gap: Option<String>,
}

impl Job {
    /// Whether the prolog alone cannot tell what the job holds here.
    pub fn needs_detail(&self, table: Option<&Table>) -> bool {
        let is_ambiguous = |table: &Table| table.has_shares() || table.has_several_types();
        (!self.claims_are_final || self.inquiry.retries_detail())
            && (!self.had_prolog || table.is_none_or(is_ambiguous))
    }

    pub fn has_unresolved_gpus(&self) -> bool {
        self.meter
            .gpus
            .iter()
            .any(|gpu| gpu.binding.device.is_none() && self.is_allowed(gpu.binding.number))
    }

    fn is_allowed(&self, number: u32) -> bool {
        self.allowed_gpus.as_ref().is_none_or(|allowed| allowed.contains(&number))
    }

    /// Takes the kernel's word on each GPU's device file, and binds by it where the prolog cannot
    /// tell. It cannot give the size of a share.
    pub fn hear_kernel(&mut self, files: &[(String, bool)], table: &Table) {
        if !files.iter().map(|(file, _)| file).eq(&table.own_files()) {
            return;
        }
        let allowed: Vec<u32> = (0..)
            .zip(files)
            .filter_map(|(number, (_, is_allowed))| is_allowed.then_some(number))
            .collect();
        let agrees = self.claims.iter().all(|claim| allowed.contains(&claim.number));
        if self.needs_detail(Some(table)) && agrees && (allowed.is_empty() || !table.has_shares()) {
            self.adopt_claims(allowed.iter().map(|&number| Claim::whole(number)).collect());
            // Without a prolog, only Slurm can say whose job it is.
            self.inquiry.detail_is_known(!self.had_prolog && !allowed.is_empty());
        }
        (self.allowed_gpus, self.needs_binding) = (Some(allowed), true);
    }

    /// Replaces the prolog's claims, but keeps the UUIDs that it gave.
    pub fn adopt_claims(&mut self, mut claims: Vec<Claim>) {
        for claim in &mut claims {
            let same = self.claims.iter().find(|known| known.number == claim.number);
            claim.uuid = same.and_then(|known| known.uuid.clone());
        }
        (self.claims, self.claims_are_final, self.needs_binding) = (claims, true, true);
    }

    /// A GPU that is already being measured keeps its meter.
    pub fn bind(&mut self, layout: Layout) {
        self.needs_binding = false;
        let may_be_share = !self.claims_are_final && layout.table.is_none_or(Table::has_shares);
        let claimed = self.claims.iter().map(|claim| (claim.clone(), may_be_share));
        // Until Slurm has said which they are, any GPU may be the job's, so each is read.
        let is_unsure = |table: &&Table| {
            !self.claims_are_final && (!self.had_prolog || table.has_several_types())
        };
        let all = 0..layout.table.filter(is_unsure).map_or(0, |table| table.gpus.len() as u32);
        let is_candidate = |&number: &u32| {
            self.is_allowed(number) && self.claims.iter().all(|claim| claim.number != number)
        };
        let candidates = all.filter(is_candidate).map(|number| (Claim::whole(number), true));
        let wanted: Vec<_> = claimed.chain(candidates).collect();

        let mut old = std::mem::take(&mut self.meter.gpus);
        for (claim, provisional) in wanted {
            let Some(binding) = layout.bind(&claim) else { continue };
            let is_same = |gpu: &GpuMeter| match (&gpu.binding.device, &binding.device) {
                (Some(known), Some(found)) => known.uuid == found.uuid,
                (known, _) => known.is_some() && gpu.binding.number == binding.number,
            };
            let mut gpu = match old.iter().position(is_same) {
                Some(position) => old.swap_remove(position),
                None => GpuMeter::new(binding.clone()),
            };
            (gpu.binding.number, gpu.binding.share) = (binding.number, binding.share);
            // Once it has been credited, a missing table does not make it doubtful again.
            gpu.provisional = provisional && gpu.total.measured_ms.is_none();
            self.meter.gpus.push(gpu);
        }
        self.meter.gpus.sort_by_key(|gpu| gpu.binding.number);
        self.meter.gpus.dedup_by_key(|gpu| gpu.binding.number);
        self.check_against_kernel(layout);
        self.meter.catch_up();
        if !self.claims.is_empty() && self.meter.gpus.iter().any(|gpu| gpu.since_ms.is_none()) {
            self.report_soon();
        }
    }

    /// A GPU is measured only if both Slurm and the kernel give it to the job.
    fn check_against_kernel(&mut self, layout: Layout) {
        let Some(allowed) = self.allowed_gpus.clone() else { return };
        // A UUID from the prolog can name another card than its number does.
        let number_of = |gpu: &GpuMeter| {
            gpu.binding
                .device
                .as_ref()
                .and_then(|device| layout.number_of(device))
                .unwrap_or(gpu.binding.number)
        };
        let named: Vec<u32> = self.meter.gpus.iter().map(number_of).collect();
        if named == allowed {
            return;
        }
        for (gpu, _) in named.iter().enumerate().filter(|(_, number)| !allowed.contains(number)) {
            self.meter.unbind(gpu);
        }
        let list = |numbers: &[u32]| match numbers {
            [] => "none".into(),
            _ => numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(","),
        };
        self.causes.disagreement = Some(format!(
            "Slurm gave the job GPU {}, but the kernel lets it use {}, so only what they agree on is \
             measured; restart slurmd if gres.conf has changed",
            list(&named),
            list(&allowed)
        ));
    }

    /// Notes why some of its GPUs have no card, or that all now have one.
    pub fn note_unresolved(&mut self, cause: impl FnOnce() -> String) {
        let is_missed = |gpu: &GpuMeter| !gpu.provisional && gpu.binding.device.is_none();
        if !self.meter.gpus.iter().any(is_missed) {
            self.causes.unresolved = None;
        } else if self.causes.unresolved.is_none() {
            self.causes.unresolved = Some(cause());
        }
    }

    /// Notes something that may leave a gap in the measurements.
    pub fn note_gap(&mut self, cause: impl Into<String>) {
        self.causes.gap.get_or_insert_with(|| cause.into());
    }

    /// Whether a GPU has no readings at all, or lacks more than a tick and a hundredth of them.
    fn lacks_readings(&self, is_over: bool) -> bool {
        let held_ms = self.meter.held_ms();
        let mut certain =
            self.meter.gpus.iter().filter(|gpu| !gpu.provisional && gpu.binding.device.is_some());
        certain.any(|gpu| match gpu.total.measured_ms {
            None if is_over => held_ms >= 1000 || self.causes.gap.is_some(),
            measured_ms => {
                held_ms.saturating_sub(measured_ms.unwrap_or(0))
                    > TICK_MS.unsigned_abs().max(held_ms / 100)
            }
        })
    }

    /// Puts the cause of missing measurements in the record, and in the log when it is new.
    pub fn explain(&mut self, is_over: bool) {
        let Causes { disagreement, unresolved, unanswered, gap } = &self.causes;
        let certain = self.meter.gpus.iter().filter(|gpu| !gpu.provisional).count();
        let is_unsettled = is_over && certain < self.claims.len().max(self.meter.gpus.len());
        let unsettled = || "Slurm did not say which GPUs or shares the job held".to_owned();
        let gap = || {
            format!(
                "readings are missing: {}",
                gap.as_deref().unwrap_or("the driver gave no valid ones")
            )
        };
        let problem = (disagreement.clone().or(unresolved.clone()).or(unanswered.clone()))
            .or_else(|| is_unsettled.then(unsettled))
            .or_else(|| self.lacks_readings(is_over).then(gap));
        if let Some(cause) = problem.as_ref().filter(|_| problem != self.meter.problem) {
            log::warn!("job {} is not measured in full: {}", self.key().0, text::printable(cause));
        }
        self.meter.problem = problem;
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_record::{Device, Stay};
    use gpuacct_units::period::Zone;

    use super::*;
    use crate::clock::Moment;
    use crate::measure::Card;

    /// The bound cards' minors and the problem, for a prolog that names `claimed` on four GPUs.
    fn bound(
        types: [&str; 4],
        claimed: &[u32],
        allowed: &[u32],
    ) -> (Vec<Option<u32>>, Option<String>) {
        let line = |minor: usize| {
            format!("Gres Name=gpu Type={} Count=1 File=/dev/nvidia{minor}\n", types[minor])
        };
        let table =
            Table::parse(&(0..4).map(line).collect::<String>(), |path| path[11..].parse().ok());
        let device = |minor| Device {
            uuid: format!("GPU-{minor}"),
            minor: Some(minor),
            ..Device::default()
        };
        let cards: Vec<_> =
            (0..4).map(|minor| Card { device: device(minor), instances: vec![] }).collect();
        let layout = Layout { table: Some(&table), cards: &cards, mig_minors: "" };

        let claims = claimed.iter().map(|&number| Claim::whole(number)).collect();
        let mut job = Job::new(Stay::default(), Some(claims), Moment::default(), &Zone::UTC);
        job.bind(layout);
        let files: Vec<_> =
            table.own_files().into_iter().zip((0..4).map(|n| allowed.contains(&n))).collect();
        job.hear_kernel(&files, &table);
        job.bind(layout);
        job.explain(true);
        (
            job.meter.gpus.iter().map(|gpu| gpu.binding.device.as_ref()?.minor).collect(),
            job.meter.problem,
        )
    }

    #[test]
    fn the_kernel_adds_the_type_that_the_prolog_left_out() {
        assert_eq!(bound(["a", "a", "b", "b"], &[1], &[1, 2]), (vec![Some(1), Some(2)], None));
    }

    #[test]
    fn where_the_two_disagree_only_what_both_name_is_measured() {
        let (minors, problem) = bound(["a"; 4], &[0, 1], &[1, 3]);
        assert_eq!(minors, [None, Some(1)]);
        assert!(
            problem
                .unwrap()
                .starts_with("Slurm gave the job GPU 0,1, but the kernel lets it use 1,3")
        );
        let (minors, problem) = bound(["a"; 4], &[0], &[0, 1]);
        assert_eq!((minors, problem.is_some()), (vec![Some(0)], true));
    }
}
