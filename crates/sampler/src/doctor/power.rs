//! Checks that no card is left capped, and that the cards can take the node's limits.

use gpuacct_node_config::NodeConfig;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_slurm::gres::{Claim, Table};
use gpuacct_units::text;

use crate::bind::NodeGpus;
use crate::gpus::{Gpus, Patience};
use crate::power::{Limit, notes};
use crate::state_dir::{POWER_LIMITS, StateDir};
use crate::status::Status;

/// Names each capped card. `status` is none if no sampler answers.
///
/// It is a problem only once a try to restore the limit has failed, since this may be a health check.
pub fn check_notes(diagnosis: &mut Diagnosis, state: &StateDir, status: Option<&Status>) {
    let notes = notes::load(state).unwrap_or_else(|error| {
        let message = format!("{} cannot be read: {error}", state.shown(POWER_LIMITS).display());
        diagnosis.warn("power", message, "check each card's limit with nvidia-smi, and delete it");
        vec![]
    });
    for note in notes {
        let card = note.describe();
        match status.map(|status| status.left_capped.get(&note.uuid)) {
            Some(None) => diagnosis.ok("power", card),
            Some(Some(None)) => diagnosis.warn(
                "power",
                format!("{card}, and is left capped until the sampler can use NVML"),
                "run this again when no Prolog or Epilog runs, and the card answers",
            ),
            Some(Some(Some(why))) => diagnosis.fail(
                "power",
                format!("{card}, and is left capped: {why}"),
                format!("run `{}`, or reset the card", note.command()),
            ),
            None => diagnosis.warn(
                "power",
                format!("{card}, and is left capped while no sampler runs"),
                "start the sampler, or run `gpuacct-sampler restore-power`",
            ),
        }
    }
}

/// Reads the cards' limits, if the node is to set any.
pub fn check_cards(
    diagnosis: &mut Diagnosis,
    config: &NodeConfig,
    node: &str,
    gpus: &mut dyn Gpus,
    table: Option<&Table>,
) {
    let power = &config.power;
    if power.is_broken {
        let message = "no power limit is set here, because [power] has a mistake";
        diagnosis.warn("power", message, "correct the config");
    }
    if !power.is_on() {
        return;
    }
    let cards = gpus.cards();
    let orders = cards.iter().map(|card| (card.device.uuid.clone(), None)).collect();
    let answers = gpus.power_limits(&orders, Patience::LONG);
    let dir = Some(config.sampler.state_dir(node)).filter(|dir| dir.exists());
    let state = dir.and_then(|dir| StateDir::open(&dir).ok());
    let notes = state.and_then(|state| notes::load(&state).ok()).unwrap_or_default();
    let node = NodeGpus { table, cards: &cards, mig_minors: "" };
    let before = diagnosis.checks.len();
    for number in 0..table.map_or(0, |table| table.gpus.len() as u32) {
        let Some(binding) = node.bind(&Claim::whole(number)) else { continue };
        let Some(uuid) = binding.card_uuid() else { continue };
        let card = format!("GPU {number} ({uuid})");
        let limits = power.limits.iter();
        let own = limits.filter(|limit| limit.allows_gpu_type(binding.gpu_type.as_deref()));
        let lowest_watts = own.map(|limit| limit.watts).min();
        let is_noted = notes.iter().any(|note| note.uuid == uuid);
        match answers.get(uuid) {
            _ if lowest_watts.is_none() && !power.users_may_set => {}
            _ if !binding.is_whole_card() => diagnosis.warn(
                "power",
                format!("{card} is a MIG instance, so its jobs are not capped"),
                "set the card's limit with nvidia-smi, or leave its type out of [[power.limit]]",
            ),
            Some(Ok(limit)) => check_range(diagnosis, &card, limit, lowest_watts, is_noted),
            Some(Err(why)) => diagnosis.warn(
                "power",
                format!("{card} gives no power limit, so its jobs are not capped: {why}"),
                "leave its type out of [[power.limit]]",
            ),
            None => {}
        }
    }
    if diagnosis.checks.len() == before {
        let users = if power.users_may_set { "may" } else { "may not" };
        let limits = text::count(power.limits.len(), "limit");
        diagnosis
            .ok("power", format!("this node's config has {limits}, and users {users} set one"));
    }
}

fn check_range(
    diagnosis: &mut Diagnosis,
    card: &str,
    limit: &Limit,
    lowest_watts: Option<u32>,
    is_noted: bool,
) {
    let [min, set] = [limit.min_mw, limit.set_mw].map(|mw| mw / 1000);
    if let Some(watts) = lowest_watts.filter(|&watts| watts < min) {
        let message =
            format!("{card} takes no less than {min} W, and gets that in place of {watts} W");
        diagnosis.warn("power", message, "raise `watts`, or give the limit a `gpu_type`");
    }
    if let Some(default) = limit.default_mw.map(|mw| mw / 1000).filter(|&it| set < it && !is_noted)
    {
        let message = format!(
            "{card} is capped at {set} W, down from its default of {default} W; gpuacct has no note of that, and leaves it so"
        );
        diagnosis.ok("power", message);
    }
}
