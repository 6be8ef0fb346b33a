//! Keeps each card's last reading, and credits the jobs on the card with what has happened since.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuacct_units::period::Zone;
use serde::{Deserialize, Serialize};

use super::reading::{Card, Reading};
use super::stay_meter::{PROMPT_MS, StayMeter};
use super::utilization::Ring;
use super::{backfill, interval, share};

/// The last reading of each card in use, by UUID.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Baselines {
    last: BTreeMap<String, interval::Baseline>,
    /// The light readings since then, which wait for a full one.
    #[serde(skip)]
    waiting: BTreeMap<String, (Card, Vec<Reading>)>,
}

impl Baselines {
    /// Takes a reading of any kind, after a gap of any length, and credits all that is now known.
    pub fn take(
        &mut self,
        card: &Card,
        reading: Reading,
        stays: &mut [&mut StayMeter],
        zone: &Zone,
    ) {
        let uuid = &card.device.uuid;
        if let Some(before) = self.last.get_mut(uuid) {
            let (known, late) = (&mut before.counters, &reading.late_counters);
            known.fill_errors(late);
            known.nvlink_tx_bytes = known.nvlink_tx_bytes.or(late.nvlink_tx_bytes);
            known.nvlink_rx_bytes = known.nvlink_rx_bytes.or(late.nvlink_rx_bytes);
            if reading.is_light {
                let (_, waiting) =
                    self.waiting.entry(uuid.clone()).or_insert_with(|| (card.clone(), vec![]));
                return waiting.push(reading);
            }
        }
        let mut readings = self.waiting.remove(uuid).map_or(vec![], |(_, readings)| readings);
        let before = self.last.get(uuid);
        let since_ms = readings.last().map(|it| it.at).or(before.map(|it| it.at));
        let edges = Edges::of(uuid, since_ms.map(|at| at.boot_ms), before, &reading, stays);
        readings.extend(backfill::split(reading, &edges.times_ms));
        backfill::complete(before, &mut readings, edges.job_end_ms);
        for reading in &readings {
            self.credit(card, reading, stays, zone);
        }
    }

    /// Credits a card's light readings as they are, since a job on it ends without a last reading.
    pub fn settle(&mut self, uuid: &str, stays: &mut [&mut StayMeter], zone: &Zone) {
        let Some((card, mut readings)) = self.waiting.remove(uuid) else { return };
        let before = self.last.get(uuid);
        backfill::complete(before, &mut readings, None);
        if let Some(before) = before {
            backfill::extrapolate(before, &mut readings);
        }
        for reading in &readings {
            self.credit(&card, reading, stays, zone);
        }
    }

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
        let before = self.last.get(uuid);
        let interval = before.map(|before| interval::between(before, reading, &card.device));
        let next = interval::Baseline::after(before, reading);
        self.last.insert(uuid.clone(), next);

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
            let busy_percents = Ring::of(reading).percents_since(interval.start_ms, reading.at);
            let reading = Reading { ring: Vec::new(), ..reading.clone() };
            let shared = Arc::new(share::CardInterval {
                card: card.clone(),
                interval,
                reading,
                busy_percents,
                held_ppm,
            });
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
        self.last.retain(|uuid, _| is_held(uuid));
        self.waiting.retain(|uuid, _| is_held(uuid));
    }
}

/// The times at which a card should have been read, and was not.
struct Edges {
    /// In order.
    times_ms: Vec<i64>,
    /// The last of them that is a job's end.
    job_end_ms: Option<i64>,
}

impl Edges {
    /// `since_ms` is the time of the card's previous reading, of any kind.
    fn of(
        uuid: &str,
        since_ms: Option<i64>,
        before: Option<&interval::Baseline>,
        reading: &Reading,
        stays: &[&mut StayMeter],
    ) -> Self {
        let is_missed = |ms: &i64| since_ms < Some(*ms) && *ms <= reading.at.boot_ms - PROMPT_MS;
        let holders = || stays.iter().filter(|it| it.gpus.iter().any(|gpu| gpu.is_on(uuid)));
        let ends_ms = || holders().filter_map(|stay| stay.end_ms).filter(is_missed);
        let mut times_ms: Vec<i64> = ends_ms().collect();
        if let Some(ring_start_ms) = backfill::ring_start_ms(reading) {
            let is_new = |stay: &&&mut StayMeter| {
                stay.gpus.iter().any(|gpu| gpu.is_on(uuid) && gpu.since_ms.is_none())
            };
            let starts_ms = holders().filter(is_new).map(|stay| stay.start_ms.max(ring_start_ms));
            times_ms.extend(starts_ms.filter(is_missed));
            // Nothing is known of the utilisation before the ring, but that spoils nothing after it.
            if let Some(since_ms) = since_ms {
                let was_away = before.is_some_and(|before| !before.is_watched());
                let is_long = since_ms < reading.at.boot_ms - interval::MAX_WATCHED_MS as i64;
                let from_ms = ring_start_ms.max(since_ms);
                times_ms.extend(
                    Some(from_ms).filter(|&ms| (was_away || is_long) && ms < reading.at.boot_ms),
                );
            }
        }
        times_ms.sort_unstable();
        times_ms.dedup();
        Self { times_ms, job_end_ms: ends_ms().max() }
    }
}
