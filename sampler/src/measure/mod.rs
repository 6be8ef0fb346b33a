//! From readings of cards to segments of jobs. Pure: time and readings are passed in.
//!
//! Two [`Reading`]s of a card make an interval. The interval is shared out among the jobs on the
//! card, and each job's [`StayMeter`] adds up its part.

mod activity;
mod binding;
mod compat;
mod exported;
mod gpu_meter;
mod idle;
mod interval;
mod reading;
mod share;
mod stay_meter;
mod timeline;
mod utilization;

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuacct_units::period::Zone;
use serde::{Deserialize, Serialize};

pub use binding::Binding;
pub use compat::*;
pub use gpu_meter::GpuMeter;
pub use reading::{
    Card, Counters, Exported, GaugeSample, Gpm, Instance, InstanceReading, Owner, Reading,
    RingSample, Throttle, Traffic, XidEvent,
};
pub(crate) use stay_meter::PROMPT_MS;
pub use stay_meter::StayMeter;

/// The driver's utilisation ring can be as short as 11.75 s.
pub const TICK_MS: i64 = 5_000;

/// The last reading of each card in use, by UUID.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Baselines(BTreeMap<String, interval::Baseline>);

impl Baselines {
    /// Credits what happened since the card's last reading to the stays that held it throughout.
    /// For the others on the card, this reading is their first.
    pub fn credit(
        &mut self,
        card: &Card,
        reading: &Reading,
        stays: &mut [&mut StayMeter],
        zone: &Zone,
    ) {
        let uuid = &card.device.uuid;
        let before = self.0.get(uuid);
        let interval = before.map(|before| interval::between(before, reading, &card.device));
        let next = interval::Baseline::after(before, reading);
        self.0.insert(uuid.clone(), next);

        if let Some(interval) = interval {
            let mut holders = Vec::new();
            let was_there =
                |stay: &StayMeter| stay.end_ms.is_none_or(|end| end > interval.start_ms);
            for (s, stay) in stays.iter().enumerate().filter(|(_, stay)| was_there(stay)) {
                let on_card = stay.gpus.iter().enumerate().filter(|(_, gpu)| gpu.is_on(uuid));
                let read = on_card.filter(|(_, gpu)| gpu.was_read_by(interval.start_ms));
                holders.extend(read.map(|(g, _)| (s, g)));
            }
            let certain =
                holders.iter().map(|&(s, g)| &stays[s].gpus[g]).filter(|gpu| !gpu.provisional);
            let held_ppm = certain.map(|gpu| gpu.binding.card_ppm()).sum();
            let reading = Reading { ring: Vec::new(), ..reading.clone() };
            let shared =
                Arc::new(share::CardInterval { card: card.clone(), interval, reading, held_ppm });
            for (s, g) in holders {
                stays[s].take_part(g, &shared, zone);
            }
        }
        // A card that hung can answer with a reading from before a job began.
        let begun = stays.iter_mut().filter(|stay| stay.start_ms <= reading.at.boot_ms);
        for gpu in begun.flat_map(|stay| &mut stay.gpus).filter(|gpu| gpu.is_on(uuid)) {
            gpu.since_ms.get_or_insert(reading.at.boot_ms);
        }
    }

    /// Forgets the cards that nobody holds.
    pub fn retain(&mut self, is_held: impl Fn(&str) -> bool) {
        self.0.retain(|uuid, _| is_held(uuid));
    }
}

#[cfg(test)]
mod exported_tests;
#[cfg(test)]
mod finding_tests;
#[cfg(test)]
mod tests;
