//! A card's power limit, and what a lowered one does to its draw and its speed.

use crate::model::Gpu;
use crate::script::Fault;

/// NVML's throttle reason for the power limit.
pub const POWER_CAP_BIT: u64 = 0x4;

impl Gpu<'_> {
    /// The limit that was last set, or the default if the card has been reset since.
    pub fn set_limit_watts(&self, time_us: i64) -> f64 {
        let limits = self.script.limits.iter();
        let latest = limits.rev().find(|it| it.minor == self.card.minor && it.at_us <= time_us);
        let holds = |since_us| !self.resets_us().any(|at_us| (since_us..=time_us).contains(&at_us));
        latest.filter(|it| holds(it.at_us)).map_or(self.profile().limit_watts, |it| it.watts)
    }

    fn resets_us(&self) -> impl Iterator<Item = i64> {
        let incidents = self.script.incidents.iter();
        let own = incidents.filter(|it| (it.minor, it.fault) == (self.card.minor, Fault::Reset));
        own.map(|it| it.at_us)
    }

    /// How much less the card draws than its loads want. Only a lowered limit holds it back, so that
    /// a replayed trace can pass the default one, as real cards do for a moment.
    pub fn withheld_watts(&self, time_us: i64) -> f64 {
        let limit_watts = self.set_limit_watts(time_us);
        if limit_watts >= self.profile().limit_watts {
            return 0.0;
        }
        (self.wanted_watts(time_us) - limit_watts).max(0.0)
    }

    /// Its speed, as a part of that without a limit. It goes with the root of the power above idle.
    /// That curve is made up, and only has the shape that real cards are reported to have.
    pub fn speed(&self, time_us: i64) -> f64 {
        let withheld_watts = self.withheld_watts(time_us);
        let wanted_watts = self.wanted_watts(time_us) - self.profile().idle_watts;
        if withheld_watts > 0.0 { (1.0 - withheld_watts / wanted_watts).sqrt() } else { 1.0 }
    }

    /// Integrates a function of [`Self::withheld_watts`] over time, in seconds.
    pub fn while_limited(&self, from_us: i64, to_us: i64, value: fn(f64) -> f64) -> f64 {
        if self.script.limits.is_empty() {
            return 0.0;
        }
        let changes_us = (self.script.limits.iter().map(|it| it.at_us))
            .chain(self.resets_us())
            .chain(self.loads().flat_map(|load| [load.start_us, load.end_us]));
        let mut edges_us = Vec::from_iter(changes_us.filter(|at| (from_us..to_us).contains(at)));
        edges_us.extend([from_us, to_us]);
        edges_us.sort_unstable();
        let part =
            |pair: &[i64]| value(self.withheld_watts(pair[0])) * (pair[1] - pair[0]) as f64 / 1e6;
        edges_us.windows(2).map(part).sum()
    }
}
