//! Which GPUs a job holds, from three witnesses: the prolog, slurmctld and the kernel.

use gpuacct_record::Fraction;
use gpuacct_slurm::gres::{Claim, Table};

use super::job::Job;
use crate::bind::NodeGpus;
use crate::measure::{Binding, Card, GpuMeter};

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

    /// Takes the kernel's answer for each GPU's device file, and binds by it where the prolog cannot
    /// tell. It cannot give the size of a share.
    pub fn apply_device_access(&mut self, files: &[(String, bool)], table: &Table) {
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
        self.allowed_gpus = Some(allowed);
        self.needs_binding = true;
    }

    /// Replaces the prolog's claims, but keeps the UUIDs that it gave.
    pub fn adopt_claims(&mut self, mut claims: Vec<Claim>) {
        for claim in &mut claims {
            let same = self.claims.iter().find(|known| known.number == claim.number);
            claim.uuid = same.and_then(|known| known.uuid.clone());
        }
        self.claims = claims;
        self.claims_are_final = true;
        self.needs_binding = true;
    }

    /// Gives each claim a meter. A GPU that is already being measured keeps the one it has.
    /// `cuda_order` is the node's cards as CUDA numbers them, if that is known.
    pub fn bind(&mut self, node: NodeGpus, cuda_order: Option<&[Card]>) {
        self.needs_binding = false;
        let may_be_share = !self.claims_are_final && node.table.is_none_or(Table::has_shares);
        let claimed = self.claims.iter().map(|claim| (claim.clone(), may_be_share));
        // Until Slurm has said which they are, any GPU may be the job's, so each is read.
        let is_unsure = |table: &&Table| {
            !self.claims_are_final && (!self.had_prolog || table.has_several_types())
        };
        let all = 0..node.table.filter(is_unsure).map_or(0, |table| table.gpus.len() as u32);
        let is_candidate = |&number: &u32| {
            self.is_allowed(number) && self.claims.iter().all(|claim| claim.number != number)
        };
        let candidates = all.filter(is_candidate).map(|number| (Claim::whole(number), true));
        let wanted: Vec<_> = claimed.chain(candidates).collect();

        let mut old = std::mem::take(&mut self.meter.gpus);
        let mut numbers = Vec::new();
        let mut alternatives = Vec::new();
        for (claim, provisional) in wanted {
            let Some(mut binding) = node.bind(&claim) else { continue };
            let is_by_number = claim.uuid.is_none() && self.allowed_gpus.is_none();
            let by_cuda = cuda_order.and_then(|cards| cards.get(binding.number as usize));
            if let Some(card) = by_cuda.filter(|_| is_by_number && binding.device.is_some()) {
                match self.follows_cuda {
                    true => binding.device = Some(card.device.clone()),
                    false => alternatives.push(card),
                }
            }
            let is_same = |gpu: &GpuMeter| match (&gpu.binding.device, &binding.device) {
                (Some(known), Some(found)) => known.uuid == found.uuid,
                (known, _) => known.is_some() && gpu.binding.number == binding.number,
            };
            let mut gpu = match old.iter().position(is_same) {
                Some(position) => old.swap_remove(position),
                None => GpuMeter::new(binding.clone()),
            };
            numbers.push((gpu.binding.number, binding.number));
            if std::mem::take(&mut gpu.is_alternative) || gpu.binding.number != binding.number {
                gpu.binding.gpu_type = binding.gpu_type;
            }
            gpu.binding.number = binding.number;
            gpu.binding.share = binding.share;
            // Once it has been credited, a missing table does not make it doubtful again.
            gpu.provisional = provisional && gpu.total.measured_ms.is_none();
            self.meter.gpus.push(gpu);
        }
        self.meter.gpus.sort_by_key(|gpu| gpu.binding.number);
        self.meter.gpus.dedup_by_key(|gpu| gpu.binding.number);
        self.meter.renumber(&numbers);
        if node.cards.is_empty() && self.allowed_gpus.is_none() {
            // NVML is let go of, so nothing new is known.
            self.meter.gpus.extend(old.into_iter().filter(|gpu| gpu.is_alternative));
        } else {
            self.add_alternatives(&alternatives, old);
        }
        self.check_against_kernel(node);
        self.meter.catch_up();
        if !self.claims.is_empty() && self.meter.gpus.iter().any(|gpu| gpu.since_ms.is_none()) {
            self.report_soon();
        }
    }

    /// Has these cards read too, in case they turn out to be the job's. `old` may have their meters.
    fn add_alternatives(&mut self, cards: &[&Card], mut old: Vec<GpuMeter>) {
        for Card { device, .. } in cards {
            if self.meter.gpus.iter().any(|gpu| gpu.is_on(&device.uuid)) {
                continue;
            }
            let known = old.iter().position(|gpu| gpu.provisional && gpu.is_on(&device.uuid));
            let mut gpu = known.map(|position| old.swap_remove(position)).unwrap_or_else(|| {
                GpuMeter::new(Binding {
                    number: u32::MAX,
                    gpu_type: None,
                    share: Fraction::ONE,
                    device: Some(device.clone()),
                    gpu_instance_id: None,
                })
            });
            (gpu.binding.number, gpu.provisional, gpu.is_alternative) = (u32::MAX, true, true);
            self.meter.gpus.push(gpu);
        }
    }

    /// Unbinds each GPU that Slurm gives the job and the kernel does not.
    fn check_against_kernel(&mut self, node: NodeGpus) {
        let Some(allowed) = self.allowed_gpus.clone() else { return };
        // A UUID from the prolog can name another card than its number does.
        let number_of = |gpu: &GpuMeter| {
            gpu.binding
                .device
                .as_ref()
                .and_then(|device| node.number_of(device))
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
}

#[cfg(test)]
mod tests {
    use gpuacct_record::{Device, Stay};
    use gpuacct_units::period::Zone;

    use super::*;
    use crate::clock::Moment;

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
        let node = NodeGpus { table: Some(&table), cards: &cards, mig_minors: "" };

        let claims = claimed.iter().map(|&number| Claim::whole(number)).collect();
        let mut job = Job::new(Stay::default(), Some(claims), Moment::default(), &Zone::UTC);
        job.bind(node, None);
        let files: Vec<_> =
            table.own_files().into_iter().zip((0..4).map(|n| allowed.contains(&n))).collect();
        job.apply_device_access(&files, &table);
        job.bind(node, None);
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
