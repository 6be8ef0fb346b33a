//! Tells which metrics the cards give.

use std::collections::BTreeMap;

use gpuacct_record::doctor::Diagnosis;

use crate::measure::{Card, Reading};

/// Cards that give the same share a line.
pub fn check(diagnosis: &mut Diagnosis, readings: &[(Card, Reading)]) {
    let mut alike: BTreeMap<_, usize> = BTreeMap::new();
    for (card, reading) in readings {
        let glance = reading.glances.last().cloned().unwrap_or_default();
        let counters = &reading.counters;
        let gpm = reading.instances.first().map_or(&reading.gpm, |instance| &instance.gpm);
        let has_use =
            !reading.ring.is_empty() || glance.busy_percent.is_some() || gpm.busy_percent.is_some();
        if reading.lost {
            diagnosis.fail(
                "driver",
                format!("{} has fallen off the bus", card.device.uuid),
                "drain the node and reboot it",
            );
            continue;
        }
        let metrics = [
            ("utilisation", has_use),
            (
                "memory",
                glance
                    .memory_bytes
                    .or(glance.instance_memory_bytes.first().copied().flatten())
                    .is_some(),
            ),
            ("energy counter", counters.energy_mj.is_some()),
            ("power", glance.power_mw.is_some()),
            ("SM activity", gpm.sm_active_percent.is_some()),
            ("PCIe traffic", gpm.pcie.or(reading.pcie).is_some()),
            ("NVLink traffic", gpm.nvlink.is_some() || counters.nvlink_tx_bytes.is_some()),
            ("temperature", reading.temperature_c.is_some()),
            ("throttling", reading.throttle_bits.or(counters.power_cap_ns).is_some()),
            ("ECC errors", counters.ecc_uncorrected.is_some()),
        ];
        *alike.entry((card.device.model.clone().unwrap_or_default(), metrics)).or_default() += 1;
    }
    for ((model, metrics), count) in alike {
        let [given, lacking] = [true, false].map(|is_so| {
            metrics.iter().filter(|m| m.1 == is_so).map(|m| m.0).collect::<Vec<_>>().join(", ")
        });
        let message = format!(
            "{count} x {model}: {given}{}",
            if lacking.is_empty() { String::new() } else { format!("; but no {lacking}") }
        );
        match metrics {
            [(_, true), (_, true), (_, counter), (_, power), ..] if counter || power => {
                diagnosis.ok("metrics", message)
            }
            _ => diagnosis.warn(
                "metrics",
                message,
                "those figures will be unknown; a newer driver may give them",
            ),
        }
    }
}
