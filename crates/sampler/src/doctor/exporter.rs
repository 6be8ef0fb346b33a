//! Tells whether dcgm-exporter gives what NVML lacks. Jobs run without it, so nothing here is a problem.

use std::collections::BTreeSet;

use gpuacct_node_config::LoopbackUrl;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_units::text;

use crate::dcgm::{self, Counter};
use crate::measure::{Card, Reading};

const TOPIC: &str = "dcgm";
const ACTIVITIES: [Counter; 5] =
    [Counter::Busy, Counter::Sm, Counter::Occupancy, Counter::Tensor, Counter::Dram];

pub fn check(diagnosis: &mut Diagnosis, url: &LoopbackUrl, readings: &[(Card, Reading)]) {
    let older: Vec<_> = readings.iter().filter(|(_, reading)| reading.lacks_gpm).collect();
    if older.is_empty() {
        return diagnosis.ok(TOPIC, "no card here needs dcgm-exporter, so it is not asked");
    }
    let page = match dcgm::scrape(url) {
        Ok(page) => page,
        Err(error) => {
            let message = format!("cannot read dcgm-exporter at {url}: {error}");
            let fix =
                "check that dcgm-exporter runs there, or remove `dcgm_exporter` under [sampler]";
            return diagnosis.warn(TOPIC, message, fix);
        }
    };
    if page.unreadable_lines > 0 {
        let lines = text::count(page.unreadable_lines, "line");
        let fix = "check the page with `promtool check metrics`, and upgrade dcgm-exporter";
        return diagnosis.warn(TOPIC, format!("{lines} of its page could not be read"), fix);
    }
    let has_mig = older.iter().any(|(card, _)| !card.instances.is_empty());
    let mut listed = page.devices().map(|(device, _)| device.gpu_instance_id).peekable();
    if has_mig && listed.peek().is_some() && listed.all(|id| id.is_none()) {
        let fix =
            "restart dcgm-exporter, which finds instances only when it starts, with `--devices f`";
        return diagnosis.warn(TOPIC, "its page has no MIG instances (no label GPU_I_ID)", fix);
    }
    let mut missing = BTreeSet::new();
    let mut lacking_gpus = 0;
    let mut complete_gpus = 0;
    for (card, reading) in older {
        for instance in instances(card) {
            let mut lacking = wanted(reading, instance.is_some());
            lacking.retain(|&counter| !page.has(&card.device.uuid, instance, counter));
            *if lacking.is_empty() { &mut complete_gpus } else { &mut lacking_gpus } += 1;
            missing.extend(lacking);
        }
    }
    if complete_gpus > 0 {
        let gpus = text::count(complete_gpus, "GPU");
        diagnosis.ok(TOPIC, format!("dcgm-exporter gives SM activity for {gpus}"));
    }
    if lacking_gpus > 0 {
        let names: Vec<_> = missing.into_iter().map(Counter::name).collect();
        let message =
            format!("dcgm-exporter lacks counters for {}", text::count(lacking_gpus, "GPU"));
        let fix = format!(
            "enable {} in its counters file, and restart it with --collect-interval 5000; GeForce cards have none of them",
            names.join(", ")
        );
        diagnosis.warn(TOPIC, message, fix);
    }
}

/// The ids of a card's MIG instances, or a single None for a whole card.
fn instances(card: &Card) -> BTreeSet<Option<u32>> {
    let ids = card.instances.iter().map(|instance| Some(instance.gpu_instance_id));
    ids.chain(card.instances.is_empty().then_some(None)).collect()
}

/// NVLink's counters are never asked for, since most cards without NVML's have no NVLink.
fn wanted(reading: &Reading, is_mig: bool) -> Vec<Counter> {
    let mut counters = ACTIVITIES.to_vec();
    if !is_mig && reading.pcie.is_none() {
        counters.extend([Counter::PcieTx, Counter::PcieRx]);
    }
    counters
}
