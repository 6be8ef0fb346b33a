//! The demand for a type of card, hour by hour.
//!
//! The hours are those of the clock, whatever the window. So a week says what its days say together.

use std::collections::BTreeMap;

use gpuacct_record::{Fraction, portion};
use gpuacct_units::millis::HOUR_MS;
use gpuacct_units::period::Window;
use gpuacct_units::usage::percent;
use serde::{Deserialize, Serialize};

use super::demand::FULL_PERCENT;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Hour {
    allocated_ms: u64,
    /// How many runs started after a long wait.
    long_waits: u64,
}

/// The hours in which anything happened, by their number since 1970. Rollups store this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hours(BTreeMap<i64, Hour>);

fn hour_window(number: i64) -> Window {
    Window { start_ms: number * HOUR_MS, end_ms: (number + 1) * HOUR_MS }
}

impl Hours {
    /// Adds what lies in `window` of GPU time that is spread evenly over `span`.
    pub fn add_allocated(&mut self, allocated_ms: u64, span: Window, window: Window) {
        let part = span.clamp(window);
        if part.length_ms() == 0 {
            return;
        }
        let until =
            |time_ms: i64| portion(allocated_ms, time_ms.abs_diff(span.start_ms), span.length_ms());
        for number in part.start_ms / HOUR_MS..=(part.end_ms - 1) / HOUR_MS {
            let hour = hour_window(number).clamp(part);
            self.0.entry(number).or_default().allocated_ms +=
                until(hour.end_ms) - until(hour.start_ms);
        }
    }

    /// Notes that a run started after a long wait.
    pub fn add_long_wait(&mut self, start_ms: i64) {
        self.0.entry(start_ms / HOUR_MS).or_default().long_waits += 1;
    }

    /// Adds the hours of GPUs that are each this `fraction` of a card.
    pub fn absorb(&mut self, other: &Self, fraction: Fraction) {
        for (&number, hour) in &other.0 {
            let own = self.0.entry(number).or_default();
            own.allocated_ms += fraction.scale(hour.allocated_ms);
            own.long_waits += hour.long_waits;
        }
    }

    /// The GPU time of the hours that begin at or after `start_ms`.
    pub fn allocated_since_ms(&self, start_ms: i64) -> u64 {
        self.0.range((start_ms + HOUR_MS - 1) / HOUR_MS..).map(|(_, hour)| hour.allocated_ms).sum()
    }

    fn allocated_percent(&self, number: i64, supply: &Supply) -> Option<f64> {
        percent(self.0.get(&number)?.allocated_ms, supply.during(hour_window(number)))
    }

    /// The allocation in the busiest hour.
    pub fn peak_percent(&self, supply: &Supply) -> Option<f64> {
        self.0.keys().filter_map(|&number| self.allocated_percent(number, supply)).reduce(f64::max)
    }

    /// The share of the long waits that ended in an hour in which the cards were full, or in the hour
    /// after one. None if there was no long wait.
    pub fn waits_while_full_percent(&self, supply: &Supply) -> Option<f64> {
        let is_full = |number| self.allocated_percent(number, supply) >= Some(FULL_PERCENT);
        let (mut while_full, mut all) = (0, 0);
        for (&number, hour) in self.0.iter().filter(|(_, hour)| hour.long_waits > 0) {
            all += hour.long_waits;
            if is_full(number) || is_full(number - 1) {
                while_full += hour.long_waits;
            }
        }
        percent(while_full, all)
    }
}

/// The capacity of some cards, in a form that can be asked about many windows.
#[derive(Default)]
pub struct Supply(Vec<Level>);

/// A time at which the number of cards changed.
struct Level {
    at_ms: i64,
    cards: i64,
    /// The capacity before then.
    before_ms: i64,
}

impl Level {
    fn until_ms(&self, time_ms: i64) -> i64 {
        self.before_ms + self.cards * (time_ms - self.at_ms)
    }
}

impl Supply {
    /// From the time in which each card was there.
    pub fn of(spans: impl IntoIterator<Item = Window>) -> Self {
        let mut changes = BTreeMap::<i64, i64>::new();
        for span in spans.into_iter().filter(|span| span.length_ms() > 0) {
            *changes.entry(span.start_ms).or_default() += 1;
            *changes.entry(span.end_ms).or_default() -= 1;
        }
        let mut levels: Vec<Level> = Vec::new();
        for (at_ms, change) in changes {
            let (cards, before_ms) =
                levels.last().map_or((0, 0), |it| (it.cards, it.until_ms(at_ms)));
            levels.push(Level { at_ms, cards: cards + change, before_ms });
        }
        Self(levels)
    }

    /// The GPU time that the cards had during `window`.
    pub fn during(&self, window: Window) -> u64 {
        let until_ms = |time_ms| {
            let passed = &self.0[..self.0.partition_point(|level| level.at_ms <= time_ms)];
            passed.last().map_or(0, |level| level.until_ms(time_ms))
        };
        (until_ms(window.end_ms) - until_ms(window.start_ms)).try_into().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn hours(start: i64, end: i64) -> Window {
        Window { start_ms: start * HOUR_MS, end_ms: end * HOUR_MS }
    }

    #[test]
    fn a_wait_that_ends_when_the_cards_have_just_been_full_is_for_the_cards() {
        let day = hours(0, 24);
        let supply = Supply::of([day; 4]);
        let mut all = Hours::default();
        all.add_allocated(4 * hours(2, 5).length_ms(), hours(2, 5), day);
        assert_eq!(all.waits_while_full_percent(&supply), None);
        all.add_long_wait(5 * HOUR_MS);
        all.add_long_wait(20 * HOUR_MS);
        assert_eq!(all.waits_while_full_percent(&supply), Some(50.0));
        assert_eq!(all.peak_percent(&supply), Some(100.0));
    }

    proptest! {
        #[test]
        fn the_parts_of_a_window_add_up_to_the_whole(
            spans in prop::collection::vec((0..9 * HOUR_MS, 1..5 * HOUR_MS), 1..5),
            cut_ms in 0..14 * HOUR_MS,
        ) {
            let spans = spans.into_iter().map(|(start_ms, ms)| Window { start_ms, end_ms: start_ms + ms });
            let all = hours(0, 14);
            let halves = [Window { end_ms: cut_ms, ..all }, Window { start_ms: cut_ms, ..all }];
            let (mut whole, mut parts) = (Hours::default(), Hours::default());
            for span in spans.clone() {
                whole.add_allocated(1_000_003, span, all);
                for half in halves {
                    parts.add_allocated(1_000_003, span, half);
                }
            }
            prop_assert_eq!(whole.allocated_since_ms(0), 1_000_003 * spans.len() as u64);
            prop_assert_eq!(parts, whole);
            let expected_ms: u64 = spans.clone().map(|it| it.clamp(halves[0]).length_ms()).sum();
            prop_assert_eq!(Supply::of(spans).during(halves[0]), expected_ms);
        }
    }
}
