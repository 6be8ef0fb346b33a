//! The exporter's latest figures, and how old they may be. Pure: times and pages are passed in.
//!
//! The page has no times. Each value is a mean from one of DCGM's collections to the next, and stays
//! on the page until the one after that. So only a change of the values shows that there was a collection.

use std::collections::BTreeMap;

use anyhow::Result;

use super::page::{DeviceKey, Page};
use crate::logger::LogOnce;
use crate::measure::{Exported, Gpm, TICK_MS};

/// The exporter collects every 30 s by default, so a value describes at most the last two such periods.
const LONGEST_LAG_MS: i64 = 60_000;
/// Real work never gives the same six decimals for this long, so DCGM has stopped collecting.
const FROZEN_MS: i64 = 120_000;
const FRESH_MS: i64 = 2 * TICK_MS;

/// What is known of the node's exporter. Times are on the boot clock.
#[derive(Debug, Default)]
pub struct Exporter {
    /// When the scrape that is under way began. There is never more than one.
    scraping_since_ms: Option<i64>,
    /// When the last scrape that succeeded began.
    scraped_ms: i64,
    devices: BTreeMap<DeviceKey, History>,
    trouble: LogOnce,
}

#[derive(Clone, Copy, Debug)]
struct History {
    figures: Gpm,
    /// The collection that gave `figures` came after this time. None if no change has been seen.
    collected_after_ms: Option<i64>,
    /// The same for the collection before that one.
    begun_after_ms: Option<i64>,
}

impl History {
    /// The earliest time that the figures may describe. None if they may be of any age.
    fn since_ms(&self, scraped_ms: i64) -> Option<i64> {
        let by_lag_ms = scraped_ms - LONGEST_LAG_MS;
        // The zeros of an idle card never change.
        let oldest_ms = if self.figures.is_zero() {
            by_lag_ms
        } else {
            self.collected_after_ms.filter(|ms| scraped_ms - ms <= FROZEN_MS)?.min(by_lag_ms)
        };
        self.begun_after_ms.max(Some(oldest_ms))
    }
}

impl Exporter {
    /// False if a scrape is under way already.
    pub fn begin_scrape(&mut self, now_ms: i64) -> bool {
        let is_free = self.scraping_since_ms.is_none();
        self.scraping_since_ms.get_or_insert(now_ms);
        is_free
    }

    pub fn finish_scrape(&mut self, page: Result<Page>) {
        let Some(began_ms) = self.scraping_since_ms.take() else { return };
        let page = match page {
            Ok(page) => page,
            Err(error) => return self.trouble.raise(format!("cannot read dcgm-exporter: {error}")),
        };
        self.trouble.clear();
        let follow = |(device, figures): (&DeviceKey, Gpm)| {
            let history = match self.devices.get(device) {
                Some(known) if known.figures == figures => *known,
                known => History {
                    figures,
                    collected_after_ms: known.map(|_| self.scraped_ms),
                    begun_after_ms: known.and_then(|known| known.collected_after_ms),
                },
            };
            (device.clone(), history)
        };
        self.devices = page.devices().map(follow).collect();
        self.scraped_ms = began_ms;
    }

    /// The figures of a card and of its MIG instances, for a reading taken at `at_ms`.
    pub fn latest(&self, card_uuid: &str, at_ms: i64) -> Vec<Exported> {
        if self.trouble.is_raised() || at_ms - self.scraped_ms > FRESH_MS {
            return Vec::new();
        }
        let exported = |(device, history): (&DeviceKey, &History)| {
            Some(Exported {
                gpu_instance_id: device.gpu_instance_id,
                since_ms: history.since_ms(self.scraped_ms)?,
                figures: history.figures,
            })
        };
        self.devices
            .iter()
            .filter(|(it, _)| it.card_uuid == card_uuid)
            .filter_map(exported)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrape(exporter: &mut Exporter, at_s: i64, ratio: f64) {
        assert!(exporter.begin_scrape(1000 * at_s) && !exporter.begin_scrape(1000 * at_s));
        let text = format!("DCGM_FI_PROF_SM_ACTIVE{{UUID=\"GPU-a\"}} {ratio}\n");
        exporter.finish_scrape(Page::parse(&text));
    }

    /// The earliest second that the last of these scrapes, each at its second, may describe.
    fn since_s(scrapes: &[(i64, f64)]) -> Option<i64> {
        let mut exporter = Exporter::default();
        for &(at_s, ratio) in scrapes {
            scrape(&mut exporter, at_s, ratio);
        }
        let latest = exporter.latest("GPU-a", 1000 * scrapes.last()?.0 + TICK_MS);
        Some(latest.first()?.since_ms / 1000)
    }

    #[test]
    fn a_value_is_dated_by_the_two_changes_before_it() {
        assert_eq!(since_s(&[(100, 0.9)]), None);
        assert_eq!(since_s(&[(100, 0.9), (105, 0.5)]), Some(45));
        assert_eq!(since_s(&[(100, 0.9), (105, 0.5), (110, 0.1)]), Some(100));
        assert_eq!(
            since_s(&[(100, 0.9), (120, 0.9), (125, 0.5), (150, 0.5), (155, 0.1)]),
            Some(120)
        );
    }

    #[test]
    fn no_value_is_taken_for_newer_than_it_is() {
        for period_s in [1, 5, 7, 30] {
            for first_s in 1000..1030 {
                let mut scrapes = Vec::new();
                let mut known_s = None;
                for at_s in (first_s..first_s + 90).step_by(5) {
                    let collected_s = at_s / period_s * period_s;
                    scrapes.push((at_s, collected_s as f64 / 1e4));
                    known_s = since_s(&scrapes);
                    assert!(known_s <= Some(collected_s - period_s), "{period_s} {scrapes:?}");
                }
                assert!(known_s >= Some(first_s));
            }
        }
    }

    #[test]
    fn only_zeros_may_stand_still() {
        assert_eq!(since_s(&[(100, 0.0), (500, 0.0)]), Some(440));
        assert_eq!(since_s(&[(100, 0.9), (500, 0.9)]), None);
        assert_eq!(since_s(&[(100, 0.9), (105, 0.5), (200, 0.5)]), Some(100));
        assert_eq!(since_s(&[(100, 0.9), (105, 0.5), (110, 0.1), (500, 0.1)]), None);
    }

    #[test]
    fn nothing_is_known_after_a_failure_or_a_silence() {
        let mut exporter = Exporter::default();
        scrape(&mut exporter, 100, 0.0);
        assert_eq!(exporter.latest("GPU-a", 105_000).len(), 1);
        assert!(exporter.latest("GPU-b", 105_000).is_empty());
        assert!(exporter.latest("GPU-a", 111_000).is_empty());
        exporter.begin_scrape(105_000);
        exporter.finish_scrape(Err(anyhow::anyhow!("it is down")));
        assert!(exporter.latest("GPU-a", 106_000).is_empty());
    }
}
