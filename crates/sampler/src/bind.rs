//! Finds the card behind one of Slurm's GPU numbers.
//!
//! The number is a row of the GRES list, the row names a device file, the file has a minor number,
//! and that leads to a card's UUID. A number that leads nowhere is left unmeasured.
//!
//! Only `ConstrainDevices` ties a job to that file. Without it, the job gets the same number in
//! `CUDA_VISIBLE_DEVICES`, where it can mean another card: see [`cuda_order`].

use gpuacct_record::{Device, Fraction};

use crate::measure::{Binding, Card, Instance};
use gpuacct_slurm::gres::{Claim, Files, GresRow, Resource, Table};

/// What is known of the node's hardware.
#[derive(Clone, Copy)]
pub struct NodeGpus<'a> {
    pub table: Option<&'a Table>,
    pub cards: &'a [Card],
    /// The driver's list of the device files of MIG instances.
    pub mig_minors: &'a str,
}

type Found<'a> = (&'a Device, Option<&'a Instance>);

impl<'a> NodeGpus<'a> {
    /// Resolves a claim. None for a share whose size is unknown.
    pub fn bind(&self, claim: &Claim) -> Option<Binding> {
        let row =
            self.table.and_then(|table| claim.resource.rows(table).get(claim.number as usize));
        let by_uuid = claim.uuid.as_ref().and_then(|uuid| self.by_uuid(uuid));
        let found = by_uuid.or_else(|| self.by_files(&row?.files));
        let share = match (claim.resource, claim.of.or(row.map(|row| row.count))) {
            (Resource::Gpu, _) => Fraction::ONE,
            (_, Some(of)) if claim.count == of => Fraction::ONE,
            (_, Some(of)) if (1..of).contains(&claim.count) => Fraction { parts: claim.count, of },
            _ => return None,
        };
        // A share goes by the number and type of the GPU that it is part of.
        let mut gpus = (0..).zip(self.table.map_or(&[][..], |table| &table.gpus));
        let gpu = match claim.resource {
            Resource::Gpu => row.map(|row| (claim.number, row)),
            _ => gpus.find(|(_, gpu)| Some(&gpu.files) == row.map(|row| &row.files)),
        };
        let named_by_slurm = gpu.and_then(|(_, row)| row.gpu_type.clone());
        Some(Binding {
            number: gpu.map_or(claim.number, |(number, _)| number),
            gpu_type: named_by_slurm.or_else(|| type_of(found?.0)),
            share,
            device: found.map(|(device, _)| device.clone()),
            gpu_instance_id: found.and_then(|(_, instance)| Some(instance?.gpu_instance_id)),
        })
    }

    /// Every card, and every MIG instance.
    pub fn devices(&self) -> impl Iterator<Item = Found<'a>> + use<'a> {
        self.cards.iter().flat_map(|card| {
            let instances =
                card.instances.iter().map(|instance| (&instance.device, Some(instance)));
            std::iter::once((&card.device, None)).chain(instances)
        })
    }

    /// Finds a card or a MIG instance. It also takes the older `MIG-<card's UUID>/<GPU instance>/<compute instance>`.
    pub fn by_uuid(&self, uuid: &str) -> Option<Found<'a>> {
        let old_form = |device: &Device, instance: &Instance| {
            let Instance { gpu_instance_id, compute_instance_id, .. } = instance;
            Some(format!(
                "MIG-{}/{gpu_instance_id}/{compute_instance_id}",
                device.card_uuid.as_ref()?
            ))
        };
        self.devices().find(|&(device, instance)| {
            device.uuid == uuid
                || instance.and_then(|i| old_form(device, i)).as_deref() == Some(uuid)
        })
    }

    /// Slurm's number for the row whose device files are this device's.
    pub fn number_of(&self, device: &Device) -> Option<u32> {
        let leads_to_it = |row: &GresRow| {
            self.by_files(&row.files).is_some_and(|(found, _)| found.uuid == device.uuid)
        };
        self.table?.gpus.iter().position(leads_to_it).map(|position| position as u32)
    }

    fn by_files(&self, files: &Files) -> Option<Found<'a>> {
        let minor = files.minor?;
        let mut on_card = self.devices().filter(|(device, _)| device.minor == Some(minor));
        on_card.find(|(_, instance)| match instance {
            None => files.caps.is_empty(),
            Some(instance) => {
                self.cap_of(minor, instance).is_some_and(|cap| files.caps.contains(&cap))
            }
        })
    }

    /// The N of the compute instance's `/dev/nvidia-caps/nvidia-capN`.
    fn cap_of(&self, minor: u32, instance: &Instance) -> Option<u32> {
        let Instance { gpu_instance_id: gi, compute_instance_id: ci, .. } = instance;
        if self.mig_minors.is_empty() {
            // Containers can hide the file. This is how the driver fills it.
            return Some(3 + 135 * minor + 9 * gi + 1 + ci);
        }
        let key = format!("gpu{minor}/gi{gi}/ci{ci}/access");
        self.mig_minors.lines().find_map(|line| line.strip_prefix(&key)?.trim().parse().ok())
    }
}

/// The cards in the order in which CUDA numbers them for a job that the kernel does not confine.
/// That is the order on the bus, and NVML's, whatever their device files are. None if CUDA has
/// another order, since it puts faster cards first, and takes MIG instances only by UUID.
pub fn cuda_order(cards: &[Card]) -> Option<&[Card]> {
    let is_like_the_first = |card: &Card| card.device.model == cards[0].device.model;
    let is_plain = cards.iter().all(|card| card.instances.is_empty() && is_like_the_first(card));
    (is_plain && !cards.is_empty()).then_some(cards)
}

/// A short type for an untyped GRES: `NVIDIA A100-SXM4-80GB` is `a100`.
pub fn type_of(device: &Device) -> Option<String> {
    let model = device.model.as_ref()?.to_ascii_lowercase();
    let (card, profile) = model.split_once(" mig ").map_or((&*model, None), |(c, p)| (c, Some(p)));
    let is_brand = |word: &&str| ["", "nvidia", "tesla", "geforce"].contains(word);
    let is_variant = |word: &&str| {
        ["sxm", "pcie", "hbm", "generation"].iter().any(|start| word.starts_with(start))
            || word.strip_suffix("gb").is_some_and(|size| size.parse::<u32>().is_ok())
    };
    let words =
        card.split([' ', '-']).filter(|word| !is_brand(word)).take_while(|w| !is_variant(w));
    let slices = device.card_fraction.map(|fraction| format!("{}g", fraction.parts));
    let name = words.chain(profile.or(slices.as_deref())).collect::<Vec<_>>().join("_");
    (!name.is_empty()).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(minor: u32) -> Card {
        let device =
            Device { uuid: format!("GPU-{minor}"), minor: Some(minor), ..Device::default() };
        Card { device, instances: vec![] }
    }

    fn row(minor: u32, count: u32, caps: &[u32]) -> GresRow {
        GresRow {
            gpu_type: None,
            path: String::new(),
            count,
            files: Files { minor: Some(minor), caps: caps.to_vec() },
        }
    }

    fn uuid(layout: NodeGpus, claim: &Claim) -> Option<String> {
        Some(layout.bind(claim)?.device?.uuid)
    }

    #[test]
    fn a_number_is_a_row_and_never_a_minor_or_an_nvml_index() {
        let table = Table { gpus: vec![row(2, 1, &[]), row(9, 1, &[])], ..Table::default() };
        let layout =
            NodeGpus { table: Some(&table), cards: &[card(1), card(0), card(2)], mig_minors: "" };
        assert_eq!(uuid(layout, &Claim::whole(0)).as_deref(), Some("GPU-2"));
        assert_eq!(uuid(layout, &Claim::whole(1)), None, "no card has that minor");
        assert_eq!(uuid(NodeGpus { table: None, ..layout }, &Claim::whole(0)), None);
    }

    #[test]
    fn a_uuid_from_the_prolog_needs_no_table() {
        let claims = Claim::from_prolog("0,3", "GPU-1,GPU-0");
        let layout = NodeGpus { table: None, cards: &[card(0), card(1)], mig_minors: "" };
        assert_eq!((claims[1].number, uuid(layout, &claims[1]).as_deref()), (3, Some("GPU-0")));
    }

    #[test]
    fn a_shard_is_a_fraction_of_the_gpu_with_its_file() {
        let gpus = vec![row(0, 1, &[]), row(1, 1, &[])];
        let table = Table { node_size: None, gpus, shards: vec![row(1, 8, &[])], mps: vec![] };
        let layout = NodeGpus { table: Some(&table), cards: &[card(0), card(1)], mig_minors: "" };
        let claim = Claim { resource: Resource::Shard, count: 3, ..Claim::whole(0) };
        let binding = layout.bind(&claim).unwrap();
        assert_eq!((binding.number, binding.share), (1, Fraction { parts: 3, of: 8 }));
    }

    #[test]
    fn a_mig_instance_is_found_by_the_drivers_list_of_caps() {
        let mut parent = card(0);
        let device =
            Device { uuid: "MIG-a".into(), card_uuid: Some("GPU-0".into()), ..card(0).device };
        parent.instances.push(Instance { device, gpu_instance_id: 2, compute_instance_id: 0 });
        let table = Table { gpus: vec![row(0, 1, &[500, 501])], ..Table::default() };
        let mig_minors = "gpu0/gi2/access 500\ngpu0/gi2/ci0/access 501\n";
        let layout = NodeGpus { table: Some(&table), cards: &[parent], mig_minors };
        assert_eq!(uuid(layout, &Claim::whole(0)).as_deref(), Some("MIG-a"));
        assert_eq!(uuid(NodeGpus { mig_minors: "", ..layout }, &Claim::whole(0)), None);
        assert_eq!(layout.by_uuid("MIG-GPU-0/2/0").unwrap().0.uuid, "MIG-a");
    }

    #[test]
    fn types_are_made_from_models() {
        for (model, expected) in [
            ("NVIDIA A100-SXM4-80GB", "a100"),
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "h100_1g.10gb"),
            ("Tesla V100S-PCIE-32GB", "v100s"),
            ("NVIDIA GeForce RTX 3090", "rtx_3090"),
        ] {
            let device = Device { model: Some(model.into()), ..Device::default() };
            assert_eq!(type_of(&device).as_deref(), Some(expected));
        }
    }
}
