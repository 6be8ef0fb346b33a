//! A card's figures, and their sums over cards and over time.

use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::{Usage, percent};
use serde::{Deserialize, Serialize};

use super::demand::Demand;
use super::load::{CardLoad, plus};
use super::present::Present;
use super::service::Unallocated;
use crate::findings::Rules;

/// Within this many degrees of its own slowdown, a card is hot.
pub(super) const HOT_MARGIN_C: u64 = 3;

/// One card over a window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetCard {
    pub cluster: String,
    pub node: Option<String>,
    /// None for the time that jobs held on cards that are not known.
    pub uuid: Option<String>,
    pub number: Option<u32>,
    pub model: Option<String>,
    pub gpu_type: Option<String>,
    pub slowdown_temperature_c: Option<u32>,
    /// For how long it was one of Slurm's cards, in service or not. None if its node has listed no inventory.
    pub capacity_ms: Option<u64>,
    pub by_partition: Vec<(Option<String>, CardLoad)>,
    /// Its part of the time in which a job's CPUs or memory kept its node's free cards from others.
    pub stranded_ms: Option<u64>,
    /// The rest of its capacity. Like `stranded_ms`, it is none unless all jobs are counted.
    pub unallocated: Option<Unallocated>,
    /// The time in which it had power and no job, as `allocated_ms`, and the energy that it drew then.
    pub outside_jobs: Option<Usage>,
    /// Whether it is among the [`Present::failing`] cards.
    pub is_unrepaired: bool,
    /// The last one during the window's jobs.
    pub last_fault: Option<Fault>,
    /// When an admin last marked it as repaired, or its last fault was otherwise over.
    pub repaired_ms: Option<i64>,
}

/// A card's hardware fault during one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// The time of the last Xid. Other errors have none, and get the end of the job's data.
    pub at_ms: i64,
    pub xid_codes: Vec<u32>,
    pub job_id: String,
}

/// What people call a card, or its node if the card is not known.
pub(super) fn place(node: &str, number: Option<u32>, uuid: Option<&str>) -> String {
    match (number, uuid) {
        (Some(number), _) => format!("{node} GPU {number}"),
        (None, Some(uuid)) => format!("{node} {}", text::fit(uuid, 13)),
        (None, None) => node.into(),
    }
}

impl FleetCard {
    pub fn load(&self) -> CardLoad {
        let mut total = CardLoad::default();
        for (_, load) in &self.by_partition {
            total.absorb(load);
        }
        total
    }

    pub fn place(&self) -> String {
        place(self.node.as_deref().unwrap_or("an unknown node"), self.number, self.uuid.as_deref())
    }

    /// Whether it has been marked as repaired since its last fault.
    pub fn is_repaired(&self) -> bool {
        self.repaired_ms > self.last_fault.as_ref().map(|fault| fault.at_ms)
    }

    pub fn is_hot(&self, load: &CardLoad, rules: &Rules) -> bool {
        let near_c = self
            .slowdown_temperature_c
            .map(|limit_c| u64::from(limit_c).saturating_sub(HOT_MARGIN_C));
        load.throttled_thermal_ms > Some(0)
            && load.thermal_percent() >= Some(rules.thermal_percent.0)
            || near_c.is_some() && load.peak_temperature_c >= near_c
    }
}

/// Several cards together, with the extremes that a mean would hide.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub cards: u64,
    pub capacity_ms: Option<u64>,
    /// Allocated time on the cards whose capacity is known.
    pub(super) rated_ms: u64,
    pub load: CardLoad,
    pub least_allocated_percent: Option<f64>,
    pub most_allocated_percent: Option<f64>,
    pub stranded_ms: Option<u64>,
    pub unallocated: Option<Unallocated>,
    pub outside_jobs: Option<Usage>,
}

impl Pool {
    pub fn add(&mut self, card: &FleetCard, load: &CardLoad) {
        self.cards += u64::from(card.uuid.is_some());
        self.capacity_ms = plus(self.capacity_ms, card.capacity_ms);
        self.rated_ms += card.capacity_ms.map_or(0, |_| load.usage.allocated_ms);
        self.load.absorb_other(load);
        self.stranded_ms = plus(self.stranded_ms, card.stranded_ms);
        self.unallocated =
            self.unallocated.into_iter().chain(card.unallocated).reduce(Unallocated::plus);
        if let Some(usage) = card.outside_jobs {
            *self.outside_jobs.get_or_insert_default() += usage;
        }
        if let Some(share) = card.capacity_ms.and_then(|ms| percent(load.usage.allocated_ms, ms)) {
            self.least_allocated_percent =
                Some(self.least_allocated_percent.map_or(share, |p| p.min(share)));
            self.most_allocated_percent =
                Some(self.most_allocated_percent.map_or(share, |p| p.max(share)));
        }
    }

    pub fn of<'a>(cards: impl IntoIterator<Item = &'a FleetCard>) -> Self {
        let mut pool = Self::default();
        for card in cards {
            pool.add(card, &card.load());
        }
        pool
    }

    pub fn allocated_percent(&self) -> Option<f64> {
        percent(self.rated_ms, self.capacity_ms?)
    }

    /// A part of the unallocated time, in percent of the capacity. None if Slurm's states are unknown
    /// for all of the time.
    pub fn recorded_percent(&self, part_ms: fn(&Unallocated) -> u64) -> Option<f64> {
        percent(part_ms(&self.unallocated.filter(|it| it.recorded_ms > 0)?), self.capacity_ms?)
    }

    pub fn unknown_percent(&self) -> Option<f64> {
        percent(self.unallocated?.unknown_ms, self.capacity_ms?)
    }

    /// None if no time is known to have been either in or out of service.
    pub fn out_of_service_percent(&self) -> Option<f64> {
        let known = self.unallocated.filter(|it| it.recorded_ms + it.silent_ms > 0)?;
        percent(known.out_of_service_ms(), self.capacity_ms?)
    }
}

/// The whole fleet during one part of the window, such as a day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetPeriod {
    pub window: Window,
    pub capacity_ms: Option<u64>,
    /// The allocated time that is part of that capacity.
    pub rated_ms: u64,
    pub usage: Usage,
    /// The queue wait of the runs that started, and how many of them have a known one.
    pub wait_s: u64,
    pub waits: u64,
}

impl FleetPeriod {
    pub fn allocated_percent(&self) -> Option<f64> {
        percent(self.rated_ms, self.capacity_ms?)
    }

    pub fn mean_wait_s(&self) -> Option<f64> {
        (self.waits > 0).then(|| self.wait_s as f64 / self.waits as f64)
    }

    pub fn sum(steps: &[Self]) -> Option<Self> {
        steps.iter().cloned().reduce(|a, b| Self {
            window: a.window.hull(b.window),
            capacity_ms: plus(a.capacity_ms, b.capacity_ms),
            rated_ms: a.rated_ms + b.rated_ms,
            usage: [a.usage, b.usage].into_iter().sum(),
            wait_s: a.wait_s + b.wait_s,
            waits: a.waits + b.waits,
        })
    }
}

/// The last days of a window, in which a node that was in service got no job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lull {
    pub cluster: String,
    pub node: String,
    pub since_ms: i64,
    /// The allocation of the cluster's other cards of its type meanwhile.
    pub others_percent: f64,
}

impl Lull {
    /// A weekend is no lull.
    pub const MIN_MS: u64 = 3 * DAY_MS as u64;
}

/// All cards over a window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    pub cards: Vec<FleetCard>,
    pub steps: Vec<FleetPeriod>,
    /// Whether all jobs are in it. If not, a card without work may only look so.
    pub is_whole: bool,
    /// The demand for each type of card. It is empty unless all jobs are in it.
    pub demand: Vec<Demand>,
    pub lulls: Vec<Lull>,
    /// Its nodes are only those that the filter chooses, but its failing cards are all.
    pub present: Present,
}
