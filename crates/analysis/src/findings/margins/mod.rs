//! How near a run came to each threshold. After an edit of the rules, that tells which runs can get
//! another verdict, so that the others need not be judged again.

use std::ops::RangeInclusive;

use super::id::{Id, Ids};
use super::rules::{Exempt, Rules};

/// What a threshold can change.
#[derive(PartialEq, Eq)]
enum Reach {
    AnyFinding,
    /// Only findings that are not waste.
    Remarks,
}

/// Defines [`Threshold`] from a table of each one's value in the rules, its scale and its [`Reach`].
macro_rules! thresholds {
    ($($variant:ident: |$rules:ident| $value:expr, $scale:ident, $reach:ident;)*) => {
        /// A number of the rules on which a stored verdict depends. Their order is stored.
        #[derive(Clone, Copy, Debug)]
        pub enum Threshold { $($variant,)* }

        impl Threshold {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn in_rules(self, rules: &Rules) -> f64 {
                match self { $(Self::$variant => { let $rules = rules; $value })* }
            }

            /// A value's place on a scale from 1 to 255. A greater value never has a lower place.
            fn place_of(self, value: f64) -> u8 {
                match self { $(Self::$variant => ($scale(value) as u8).saturating_add(1),)* }
            }

            fn reach(self) -> Reach {
                match self { $(Self::$variant => Reach::$reach,)* }
            }
        }
    };
}

fn percent(value: f64) -> f64 {
    2.5 * value
}

/// Six places for each doubling, from the bits, which every machine has alike.
fn amount(value: f64) -> f64 {
    6.0 * ((value.max(1.0).to_bits() - 1f64.to_bits()) as f64 / (1u64 << 52) as f64)
}

thresholds! {
    MinRuntimeMs: |it| it.min_runtime.ms as f64, amount, AnyFinding;
    MinCoverage: |it| it.min_coverage_percent.0, percent, AnyFinding;
    LongStretchShare: |it| it.long_stretch_percent.0, percent, AnyFinding;
    LongStretchMs: |it| it.long_stretch.ms.max(1) as f64, amount, AnyFinding;
    NearZero: |it| it.near_zero_percent.0, percent, AnyFinding;
    LoadedBytes: |it| (u64::from(it.loaded_mib) << 20) as f64, amount, AnyFinding;
    LowUtilization: |it| it.low_utilization_percent.0, percent, AnyFinding;
    InputBound: |it| it.input_bound_percent.0, percent, AnyFinding;
    LowSm: |it| it.low_sm_percent.0, percent, AnyFinding;
    LowBandwidth: |it| it.low_bandwidth_percent.0, percent, AnyFinding;
    SaturatedBandwidth: |it| it.saturated_bandwidth_percent.0, percent, AnyFinding;
    HeavyPcie: |it| f64::from(it.heavy_pcie_gb_per_second) * 1e9, amount, AnyFinding;
    HeavyNvlink: |it| f64::from(it.heavy_nvlink_gb_per_second) * 1e9, amount, AnyFinding;
    MemoryWatch: |it| it.memory_watch_percent.0, percent, AnyFinding;
    StragglerGap: |it| it.straggler_gap_percent.0, percent, Remarks;
    MemoryRisk: |it| it.memory_risk_percent.0, percent, Remarks;
    MemoryFull: |it| it.memory_full_percent.0, percent, Remarks;
    LowHost: |it| it.low_host_percent.0, percent, Remarks;
    Oversized: |it| it.oversized_percent.0, percent, Remarks;
    Thermal: |it| it.thermal_percent.0, percent, Remarks;
    PowerCapped: |it| it.power_capped_percent.0, percent, Remarks;
    TimeLimit: |it| it.time_limit_percent.0, percent, Remarks;
}

/// All that judging a run has asked of the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Margins {
    /// Two for each threshold: the place of the nearest value below it, and of the nearest other one.
    /// Zero is none.
    pub places: [u8; Self::PLACES],
    /// The findings for which it mattered whether they are disabled.
    pub switches: Ids,
}

impl Default for Margins {
    fn default() -> Self {
        Self { places: [0; Self::PLACES], switches: Ids(0) }
    }
}

impl Margins {
    pub const PLACES: usize = 2 * Threshold::ALL.len();

    /// Notes that `value` has been compared with a threshold.
    pub(super) fn note(&mut self, threshold: Threshold, value: f64, is_below: bool) {
        let place = threshold.place_of(value);
        let known = &mut self.places[2 * threshold as usize + usize::from(!is_below)];
        if *known == 0 || is_below == (place > *known) {
            *known = place;
        }
    }

    pub(super) fn note_switch(&mut self, id: Id) {
        self.switches.0 |= 1 << id as u32;
    }
}

/// How the rules differ from those by which runs have been judged.
#[derive(Clone, Debug, Default)]
pub struct Edit {
    /// A position among [`Margins::places`], and the places that its threshold has moved over.
    pub moves: Vec<(usize, RangeInclusive<u8>)>,
    /// The findings that have been disabled or enabled.
    pub switched: Ids,
    /// The names that have become exempt, or are so no longer.
    pub exempt: Exempt,
}

impl Edit {
    /// Adds the way from `old` to `new`.
    pub fn add(&mut self, old: &Rules, new: &Rules) {
        for &threshold in Threshold::ALL {
            let [from, to] = [old, new].map(|rules| threshold.in_rules(rules));
            let places = threshold.place_of(from.min(to))..=threshold.place_of(from.max(to));
            let positions = [0, 1].map(|side| 2 * threshold as usize + side);
            self.moves.extend(
                positions.into_iter().filter(|_| from != to).map(|at| (at, places.clone())),
            );
        }
        let [before, now] = [old, new].map(|it| Ids::from_iter(it.disabled.iter().copied()));
        self.switched.0 |= before.0 ^ now.0;
        for (one, other) in [(&old.exempt, &new.exempt), (&new.exempt, &old.exempt)] {
            let add = |names: &mut Vec<String>, list: fn(&Exempt) -> &Vec<String>| {
                names.extend(list(one).iter().filter(|name| !list(other).contains(name)).cloned());
            };
            add(&mut self.exempt.users, |it| &it.users);
            add(&mut self.exempt.accounts, |it| &it.accounts);
            add(&mut self.exempt.partitions, |it| &it.partitions);
            add(&mut self.exempt.qos, |it| &it.qos);
        }
    }

    /// The part of it that can change any waste.
    pub fn of_waste(mut self) -> Self {
        self.moves.retain(|(position, _)| Threshold::ALL[position / 2].reach() != Reach::Remarks);
        self.switched.0 &= Ids::waste().0;
        self
    }

    pub fn is_nothing(&self) -> bool {
        self.moves.is_empty() && self.switched == Ids(0) && self.exempt == Exempt::default()
    }

    /// Whether it can change the findings of a run that `exempt` does not cover.
    pub fn touches(&self, margins: &Margins) -> bool {
        self.switched.meets(margins.switches)
            || self
                .moves
                .iter()
                .any(|(position, places)| places.contains(&margins.places[*position]))
    }
}

#[cfg(test)]
mod tests;
