//! Finds the cards that are lastingly slower or hotter than their like under the same load.
//!
//! The evidence is a card's *trials*: the segments in which one job kept all of it busy. A card stands
//! out only if it does so in most of its trials, and beside nearly all of its peers. So one odd job does
//! not single it out, and nor does a chassis whose rear cards are all warmer.

use std::collections::BTreeMap;

use gpuacct_record::{Device, GpuSegment};
use serde::{Deserialize, Serialize};

use super::totals::FleetCard;

const MIN_TRIAL_MS: u64 = 10 * 60_000;
const MIN_BUSY_PERCENT: u64 = 90;
/// At its power limit, a card's clock depends on the job's code.
const MAX_CAPPED_PERCENT: u64 = 10;
const MIN_TRIALS: u64 = 5;
const MIN_PEERS: usize = 3;
const SLOWER_PERCENT: f64 = 10.0;
const HOTTER_C: f64 = 8.0;
/// A card that draws this much more than its peers is not under the same load.
const MAX_POWER_RATIO: f64 = 1.15;

/// The count, the sum and the sum of squares of some values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Moments {
    count: u64,
    sum: u64,
    squares: u64,
}

impl Moments {
    fn of(value: Option<u64>) -> Self {
        value.map_or_else(Self::default, |sum| Self { count: 1, sum, squares: sum * sum })
    }

    fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
    }

    fn mean(self) -> f64 {
        self.sum as f64 / self.count as f64
    }

    fn variance(self) -> f64 {
        (self.squares as f64 / self.count as f64 - self.mean().powi(2)).max(0.0)
    }
}

/// A card's trials, in a form that adds up. Each counts once, however long it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Trials {
    clock_mhz: Moments,
    /// This and the next are of the same trials.
    power_w: Moments,
    temperature_c: Moments,
    power_times_temperature: u64,
}

impl Trials {
    /// Empty unless the segment is a trial.
    pub fn of(gpu: &GpuSegment) -> Self {
        let m = &gpu.metrics;
        let util_ms = m.util_ms.unwrap_or(0);
        let share_of_time = |percent| util_ms / 100 * percent;
        if gpu.is_shared()
            || util_ms < MIN_TRIAL_MS
            || m.busy_ms < Some(share_of_time(MIN_BUSY_PERCENT))
        {
            return Self::default();
        }
        // A mean beyond any card's is left out, so that its square cannot overflow.
        let mean = |sum: Option<u64>, ms: Option<u64>| {
            sum?.checked_div(ms?).filter(|&mean| mean <= u16::MAX.into())
        };
        let is_free_to_boost =
            m.throttled_power_cap_ms.is_some_and(|ms| ms <= share_of_time(MAX_CAPPED_PERCENT))
                && !gpu.device.as_ref().is_some_and(Device::is_capped);
        let clock_mhz = mean(m.sm_clock_kilocycles, m.sm_clock_ms).filter(|_| is_free_to_boost);
        let heat =
            mean(m.energy_mj, m.energy_ms).zip(mean(m.temperature_sum_c_ms, m.temperature_ms));
        Self {
            clock_mhz: Moments::of(clock_mhz),
            power_w: Moments::of(heat.map(|(watts, _)| watts)),
            temperature_c: Moments::of(heat.map(|(_, celsius)| celsius)),
            power_times_temperature: heat.map_or(0, |(watts, celsius)| watts * celsius),
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.clock_mhz.absorb(other.clock_mhz);
        self.power_w.absorb(other.power_w);
        self.temperature_c.absorb(other.temperature_c);
        self.power_times_temperature += other.power_times_temperature;
    }

    /// The covariance of power and temperature.
    fn covariance(&self) -> f64 {
        self.power_times_temperature as f64 / self.power_w.count as f64
            - self.power_w.mean() * self.temperature_c.mean()
    }
}

/// A card that stands out, with its own figure and that of a typical peer.
pub(super) struct Outlier<'a> {
    pub card: &'a FleetCard,
    pub own: f64,
    pub typical: f64,
    pub trials: u64,
}

type Tried<'a> = (&'a FleetCard, Trials);

/// The cards that have enough trials, in groups of one cluster, type and model. With `by_number`, a
/// group also has one place in the chassis.
fn groups(cards: &[FleetCard], count: fn(&Trials) -> u64, by_number: bool) -> Vec<Vec<Tried<'_>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for card in cards.iter().filter(|card| card.uuid.is_some()) {
        let trials = card.load().trials;
        if count(&trials) >= MIN_TRIALS {
            let kind = (&card.cluster, &card.gpu_type, &card.model);
            groups
                .entry((kind, card.number.filter(|_| by_number)))
                .or_default()
                .push((card, trials));
        }
    }
    groups.into_values().filter(|group| group.len() > MIN_PEERS).collect()
}

/// One figure of each card of a group, in ascending order.
struct Ranked(Vec<f64>);

impl Ranked {
    fn of(group: &[Tried], figure: impl Fn(&Trials) -> f64) -> Self {
        let mut figures = Vec::from_iter(group.iter().map(|(_, trials)| figure(trials)));
        figures.sort_by(f64::total_cmp);
        Self(figures)
    }

    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    /// How many can stand out: a tenth, and at least one.
    fn few(&self) -> usize {
        (self.0.len() / 10).max(1)
    }

    fn lowest_but_a_few(&self) -> f64 {
        self.0[self.few()]
    }

    fn highest_but_a_few(&self) -> f64 {
        self.0[self.0.len() - 1 - self.few()]
    }
}

/// The cards whose clock is low although no power limit holds it down. The figures are in MHz.
pub(super) fn slower(cards: &[FleetCard]) -> Vec<Outlier<'_>> {
    let mut found = Vec::new();
    for group in groups(cards, |trials| trials.clock_mhz.count, false) {
        let clocks = Ranked::of(&group, |trials| trials.clock_mhz.mean());
        let bar_mhz = clocks.lowest_but_a_few() * (1.0 - SLOWER_PERCENT / 100.0);
        for (card, Trials { clock_mhz, .. }) in group {
            let own = clock_mhz.mean();
            if own + clock_mhz.variance().sqrt() <= bar_mhz {
                found.push(Outlier {
                    card,
                    own,
                    typical: clocks.median(),
                    trials: clock_mhz.count,
                });
            }
        }
    }
    found
}

/// The cards that are hotter than others at the same power and in the same place of their nodes. The
/// figures are in °C, at the card's own mean power.
pub(super) fn hotter(cards: &[FleetCard]) -> Vec<Outlier<'_>> {
    let mut found = Vec::new();
    for group in groups(cards, |trials| trials.power_w.count, true) {
        let sum = |figure: fn(&Trials) -> f64| group.iter().map(|(_, it)| figure(it)).sum::<f64>();
        let variance = sum(|trials| trials.power_w.variance()).max(1.0);
        let c_per_w = (sum(Trials::covariance) / variance).max(0.0);
        let at_no_power = |it: &Trials| it.temperature_c.mean() - c_per_w * it.power_w.mean();
        let bases = Ranked::of(&group, at_no_power);
        let most_w =
            Ranked::of(&group, |it| it.power_w.mean()).highest_but_a_few() * MAX_POWER_RATIO;
        for (card, trials) in &group {
            let Trials { power_w, temperature_c, .. } = trials;
            let scatter = temperature_c.variance() - 2.0 * c_per_w * trials.covariance()
                + c_per_w.powi(2) * power_w.variance();
            let least_c = at_no_power(trials) - scatter.max(0.0).sqrt();
            if least_c >= bases.highest_but_a_few() + HOTTER_C && power_w.mean() <= most_w {
                let typical = bases.median() + c_per_w * power_w.mean();
                found.push(Outlier {
                    card,
                    own: temperature_c.mean(),
                    typical,
                    trials: power_w.count,
                });
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use gpuacct_record::{Fraction, Metrics};

    use super::*;
    use crate::fleet::CardLoad;

    const HOUR_MS: u64 = 3_600_000;

    struct Reading {
        watts: f64,
        celsius: f64,
        mhz: f64,
        is_capped: bool,
    }

    /// Nodes of eight cards. The rear four are 14 °C warmer, the top of a rack up to 5 °C, and each
    /// node has its own kind of work. `change` gets each trial of card 5 of the first node.
    fn fleet(seed: u64, change: fn(u32, &mut Reading)) -> Vec<FleetCard> {
        let mut rng = Rng::with_seed(seed);
        let mut cards = Vec::new();
        for node in 0..rng.u32(4..40) {
            let inlet_c = 24.0 + 5.0 * rng.f64();
            let usual_w = if node == 0 { 400.0 } else { 400.0 + 200.0 * rng.f64() };
            for number in 0..8 {
                let base_c = inlet_c + f64::from(number / 4) * 14.0 + 2.0 * rng.f64();
                let mut load = CardLoad::default();
                for trial in 0..12 {
                    let watts = (usual_w + 300.0 * (rng.f64() - 0.3)).min(700.0);
                    let is_capped = watts == 700.0;
                    let mhz = 1980.0 - rng.f64() * if is_capped { 600.0 } else { 60.0 };
                    let celsius = base_c + 0.055 * watts + 3.0 * rng.f64();
                    let mut reading = Reading { watts, celsius, mhz, is_capped };
                    if (node, number) == (0, 5) {
                        change(trial, &mut reading);
                    }
                    load.trials.absorb(&Trials::of(&segment(&reading)));
                }
                cards.push(FleetCard {
                    node: Some(format!("n{node}")),
                    number: Some(number),
                    uuid: Some(String::new()),
                    by_partition: vec![(None, load)],
                    ..FleetCard::default()
                });
            }
        }
        cards
    }

    fn segment(reading: &Reading) -> GpuSegment {
        let times = |value: f64| Some((value * HOUR_MS as f64) as u64);
        let metrics = Metrics {
            util_ms: times(1.0),
            busy_ms: times(0.97),
            energy_ms: times(1.0),
            energy_mj: times(reading.watts),
            temperature_ms: times(1.0),
            temperature_sum_c_ms: times(reading.celsius),
            sm_clock_ms: times(1.0),
            sm_clock_kilocycles: times(reading.mhz),
            throttled_power_cap_ms: times(u8::from(reading.is_capped).into()),
            ..Metrics::default()
        };
        GpuSegment { metrics, ..GpuSegment::unmeasured(0, None, Fraction::ONE) }
    }

    /// Asserts which cards are slower, and which hotter, in each of many fleets.
    fn assert_finds(change: fn(u32, &mut Reading), expected: [&str; 2]) {
        for seed in 0..30 {
            let cards = fleet(seed, change);
            let places =
                |all: Vec<Outlier>| String::from_iter(all.iter().map(|it| it.card.place()));
            assert_eq!([places(slower(&cards)), places(hotter(&cards))], expected, "seed {seed}");
        }
    }

    #[test]
    fn a_healthy_fleet_has_no_outlier() {
        assert_finds(|_, _| {}, ["", ""]);
    }

    #[test]
    fn a_card_that_is_always_slower_or_hotter_is_found() {
        assert_finds(|_, it| it.mhz *= 0.8, ["n0 GPU 5", ""]);
        assert_finds(|_, it| it.celsius += 18.0, ["", "n0 GPU 5"]);
    }

    #[test]
    fn a_few_odd_jobs_or_a_power_limit_single_no_card_out() {
        assert_finds(|trial, it| it.mhz *= if trial < 4 { 0.4 } else { 1.0 }, ["", ""]);
        assert_finds(|trial, it| it.celsius += if trial < 4 { 30.0 } else { 0.0 }, ["", ""]);
        assert_finds(|_, it| (it.mhz, it.is_capped) = (900.0, true), ["", ""]);
    }
}
