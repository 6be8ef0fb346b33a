//! Checks that each of Slurm's GPU numbers leads to a card of its own.

use gpuacct_record::doctor::{Diagnosis, GpuMapping};
use gpuacct_units::text;

use crate::bind::{self, NodeGpus};
use crate::host::{Host, ThisHost};
use crate::measure::Card;
use gpuacct_slurm::gres::{Claim, GresRow, Table};

pub fn check(diagnosis: &mut Diagnosis, table: &Table, cards: &[Card]) {
    let mig_minors = ThisHost.mig_minors();
    let layout = NodeGpus { table: Some(table), cards, mig_minors: &mig_minors };
    let before = diagnosis.checks.len();
    for (number, row) in (0..).zip(&table.gpus) {
        let binding = layout.bind(&Claim::whole(number));
        let (gpu_type, device) =
            binding.map_or((None, None), |binding| (binding.gpu_type, binding.device));
        let uuid = device.as_ref().map(|device| device.uuid.clone());
        let file = &row.path;
        let fix = "compare gres.conf with the minor numbers in `nvidia-smi -q`";
        if uuid.is_none() {
            diagnosis.fail(
                "gpus",
                format!("GPU {number} is {file}, which is no card that answers"),
                fix,
            );
        } else if diagnosis.gpus.iter().any(|known| known.uuid == uuid) {
            diagnosis.fail(
                "gpus",
                format!("GPU {number} is {file}, which Slurm hands out under another number too"),
                fix,
            );
        }
        let model = device.as_ref().and_then(|device| device.model.clone());
        let named = row.gpu_type.as_deref().zip(model.as_deref());
        if let Some((named, model)) = named.filter(|&(named, model)| contradicts(named, model)) {
            diagnosis.warn(
                "gpus",
                format!("GPU {number} has the type {named}, but is a {model}"),
                "fix Type= in gres.conf, since the type decides the rate",
            );
        }
        let is_mig = device.is_some_and(|device| device.card_uuid.is_some());
        diagnosis.gpus.push(GpuMapping {
            number: Some(number),
            file: Some(file.clone()),
            gpu_type,
            uuid,
            model,
            is_mig,
        });
    }
    for card in cards.iter().filter(|card| card.instances.is_empty()).map(|card| &card.device) {
        if diagnosis.gpus.iter().all(|known| known.uuid.as_ref() != Some(&card.uuid)) {
            let file = card.minor.map(|minor| format!("/dev/nvidia{minor}"));
            diagnosis.warn(
                "gpus",
                format!("Slurm does not hand out {}", card.uuid),
                "add it to gres.conf, unless that is meant",
            );
            diagnosis.gpus.push(GpuMapping {
                file,
                uuid: Some(card.uuid.clone()),
                model: card.model.clone(),
                ..GpuMapping::default()
            });
        }
    }
    if diagnosis.checks.len() == before {
        diagnosis.ok(
            "gpus",
            format!(
                "each of Slurm's {} leads to its own device",
                text::count(table.gpus.len(), "number")
            ),
        );
    }
}

/// For a node whose jobs are not confined: checks that CUDA means the same card by a number as Slurm does.
pub fn compare_orders(diagnosis: &mut Diagnosis, table: &Table, cards: &[Card]) {
    const FIX: &str = "set ConstrainDevices=yes in cgroup.conf, with TaskPlugin=task/cgroup";
    let differs =
        |(_, (row, card)): &(usize, (&GresRow, &Card))| row.files.minor != card.device.minor;
    // With MIG, Slurm names devices to CUDA by UUID.
    if cards.is_empty() || cards.iter().any(|card| !card.instances.is_empty()) {
        return;
    }
    // A card that is lost shifts the others, and is reported as that.
    if cards.len() < table.gpus.len() {
        return;
    }
    if bind::cuda_order(cards).is_none() {
        let message = "the cards are of several models, and CUDA counts the fastest first, so a job may run on another card than it was given";
        diagnosis.warn("gpus", message, FIX);
    } else if let Some((number, (row, card))) =
        table.gpus.iter().zip(cards).enumerate().find(differs)
    {
        let file = card.device.minor.map(|minor| format!("/dev/nvidia{minor}"));
        let message = format!(
            "GPU {number} is {} to Slurm, but {} to CUDA, which counts in the order of the bus; so jobs run on other cards than they are given",
            row.path,
            file.as_ref().unwrap_or(&card.device.uuid),
        );
        diagnosis.warn("gpus", message, format!("{FIX}, or AutoDetect=nvml in gres.conf"));
    }
}

/// Whether a type names a model, such as `v100`, that the card is not. Sites use any other names too.
fn contradicts(gpu_type: &str, model: &str) -> bool {
    let gpu_type = gpu_type.to_ascii_lowercase();
    let model = model.to_ascii_lowercase();
    let is_model = |word: &&str| {
        word.len() <= 5
            && word.starts_with(['a', 'b', 'h', 'l', 'p', 't', 'v'])
            && word[1..].starts_with(|c: char| c.is_ascii_digit())
    };
    let mut models =
        gpu_type.split(|c: char| !c.is_ascii_alphanumeric()).filter(is_model).peekable();
    models.peek().is_some() && !models.any(|word| model.contains(word))
}
