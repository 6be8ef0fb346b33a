//! The truth about one card or MIG instance, at any time.

use crate::machine::{Card, MIB, Profile};
use crate::power::POWER_CAP_BIT;
use crate::script::{Fault, Load, Script, Work};

/// Counters have been running for a while when a test begins.
const COUNTER_HEAD_START_US: i64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Gpu<'a> {
    pub card: &'a Card,
    pub instance: Option<usize>,
    pub script: &'a Script,
}

impl<'a> Gpu<'a> {
    pub fn profile(&self) -> Profile {
        self.card.model.profile()
    }

    pub fn loads(&self) -> impl Iterator<Item = &'a Load> + use<'a> {
        let (minor, instance) = (self.card.minor, self.instance);
        let is_own = move |load: &&Load| {
            load.minor == minor && (instance.is_none() || load.instance == instance)
        };
        self.script.loads.iter().filter(is_own)
    }

    pub fn loads_at(&self, time_us: i64) -> impl Iterator<Item = &'a Load> + use<'a> {
        self.loads().filter(move |load| (load.start_us..load.end_us).contains(&time_us))
    }

    pub fn sum_at(&self, time_us: i64, value: impl Fn(&Work) -> f64) -> f64 {
        self.loads_at(time_us).map(|load| value(&load.work)).sum()
    }

    /// In the value's unit × seconds.
    pub fn integral(&self, from_us: i64, to_us: i64, value: impl Fn(&Load) -> f64) -> f64 {
        let overlap_s =
            |load: &Load| (load.end_us.min(to_us) - load.start_us.max(from_us)).max(0) as f64 / 1e6;
        self.loads().map(|load| value(load) * overlap_s(load)).sum()
    }

    pub fn mean(&self, from_us: i64, to_us: i64, value: impl Fn(&Work) -> f64) -> f64 {
        self.integral(from_us, to_us, |load| value(&load.work)) * 1e6 / (to_us - from_us) as f64
    }

    pub fn busy_percent(&self, from_us: i64, to_us: i64) -> f64 {
        self.mean(from_us, to_us, |work| work.busy).min(100.0)
    }

    fn extra_watts(&self, load: &Load) -> f64 {
        let Profile { idle_watts, context_watts, limit_watts, .. } = self.profile();
        let size =
            load.instance.map_or(1.0, |instance| f64::from(self.card.mig_slices[instance]) / 7.0);
        let range_watts = limit_watts - idle_watts - context_watts;
        load.work
            .watts
            .unwrap_or(context_watts + range_watts * size * load.work.sm_percent() / 100.0)
    }

    pub fn watts(&self, time_us: i64) -> f64 {
        self.wanted_watts(time_us) - self.withheld_watts(time_us)
    }

    /// What it would draw without a power limit.
    pub(crate) fn wanted_watts(&self, time_us: i64) -> f64 {
        self.profile().idle_watts
            + self.loads_at(time_us).map(|load| self.extra_watts(load)).sum::<f64>()
    }

    pub fn joules(&self, from_us: i64, to_us: i64) -> f64 {
        let idle_joules = self.profile().idle_watts * (to_us - from_us) as f64 / 1e6;
        idle_joules + self.integral(from_us, to_us, |load| self.extra_watts(load))
            - self.while_limited(from_us, to_us, |withheld_watts| withheld_watts)
    }

    pub fn memory_bytes(&self, time_us: i64) -> u64 {
        self.loads_at(time_us)
            .map(|load| (load.work.memory_mib + load.work.managed_mib) * MIB)
            .sum()
    }

    pub fn celsius(&self, time_us: i64) -> f64 {
        let scripted = self.loads_at(time_us).find_map(|load| load.work.celsius);
        scripted.unwrap_or(25.0 + 50.0 * self.watts(time_us) / self.profile().limit_watts)
    }

    pub fn throttle_bits(&self, time_us: i64) -> u64 {
        let by_limit = if self.withheld_watts(time_us) > 0.0 { POWER_CAP_BIT } else { 0 };
        self.loads_at(time_us).fold(by_limit, |bits, load| bits | load.work.throttle)
    }

    /// When the card has had this fault.
    pub fn times_of(&self, fault: Fault) -> Vec<i64> {
        let own = self.script.incidents.iter().filter(|it| it.minor == self.card.minor);
        own.filter(|it| it.fault == fault).map(|it| it.at_us).collect()
    }

    /// When the card's counters were last zero.
    pub fn counter_start_us(&self) -> i64 {
        self.times_of(Fault::Reset).into_iter().max().unwrap_or(-COUNTER_HEAD_START_US)
    }

    /// Corrected and uncorrected ECC errors, PCIe replays and NVLink errors.
    pub fn errors(&self) -> [u64; 4] {
        let start_us = self.counter_start_us();
        // Old errors, which no job should be blamed for.
        let mut totals = if start_us < 0 { [7, 1, 3, 2] } else { [0; 4] };
        for incident in self
            .script
            .incidents
            .iter()
            .filter(|i| i.minor == self.card.minor && i.at_us > start_us)
        {
            if let Fault::Errors { ecc_corrected, ecc_uncorrected, pcie_replays, nvlink } =
                incident.fault
            {
                let new = [ecc_corrected, ecc_uncorrected, pcie_replays, nvlink];
                totals.iter_mut().zip(new).for_each(|(total, new)| *total += new);
            }
        }
        totals
    }
}
