//! From readings of cards to segments of jobs. Pure: time and readings are passed in.
//!
//! Two [`Reading`]s of a card make an interval. The interval is shared out among the jobs on the
//! card, and each job's [`StayMeter`] adds up its part.

mod activity;
mod gpu_meter;
mod interval;
mod reading;
mod share;
mod stay_meter;
mod timeline;

use std::collections::BTreeMap;

use gpuacct_analysis::period::Zone;
use serde::{Deserialize, Serialize};

pub use gpu_meter::{Binding, GpuMeter};
pub use reading::{
    Card, Counters, Glance, Gpm, Instance, InstanceReading, Owner, Reading, RingSample, Traffic,
    XidEvent,
};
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
            let (mut places, mut holders) = (Vec::new(), Vec::new());
            let was_there =
                |stay: &StayMeter| stay.end_ms.is_none_or(|end| end > interval.start_ms);
            for (s, stay) in stays.iter().enumerate().filter(|(_, stay)| was_there(stay)) {
                let on_card = stay.gpus.iter().enumerate().filter(|(_, gpu)| gpu.is_on(uuid));
                for (g, gpu) in on_card.filter(|(_, gpu)| gpu.held_at(interval.start_ms)) {
                    places.push((s, g));
                    holders.push(share::Holder { job_id: stay.stay.job_id, binding: &gpu.binding });
                }
            }
            let parts = share::split(&interval, reading, &holders);
            for ((s, g), part) in places.into_iter().zip(parts) {
                stays[s].credit(g, &part, zone);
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
mod tests;
