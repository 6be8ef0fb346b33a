//! A month's statement: an item for each run and GPU type, added up into lines.
//!
//! Money is rounded once for each account and GPU type. That amount is then shared among the
//! items, so every way of grouping them adds up to the same total.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::mapping::Payer;
use crate::period::Month;
use crate::price::Cost;
use crate::usage::Usage;

/// Tells an item from all others of its month, whenever the month is worked out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ItemKey {
    pub start_s: i64,
    pub cluster: String,
    pub job_id_raw: u32,
    pub account: Option<String>,
    pub gpu_type: Option<String>,
}

/// Closed months are stored as these, so fields may only be added, with defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub key: ItemKey,
    pub job_id: String,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub payer: Payer,
    /// The closed month that this corrects.
    pub corrects: Option<Month>,
    pub billed: Billed,
}

/// Signed, because a correction can take back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Billed {
    pub gpu_ms: i64,
    pub energy_mj: Option<i64>,
    /// GPU time whose energy is unknown, and so not billed.
    pub unmeasured_ms: i64,
    /// These two are none at a site without rates.
    pub cost: Option<Cost>,
    pub amount: Option<Decimal>,
    /// For information. A correction has none.
    pub usage: Usage,
}

fn either<T: Copy + Default>(a: Option<T>, b: Option<T>, f: impl FnOnce(T, T) -> T) -> Option<T> {
    a.or(b).map(|_| f(a.unwrap_or_default(), b.unwrap_or_default()))
}

impl Billed {
    pub fn new(usage: Usage, cost: Option<Cost>) -> Self {
        let signed = |value: u64| value.try_into().unwrap_or(i64::MAX);
        Self {
            gpu_ms: signed(usage.allocated_ms),
            energy_mj: usage.energy_mj.map(signed),
            unmeasured_ms: signed(usage.energy_missing_ms().min(usage.allocated_ms)),
            cost,
            amount: None,
            usage,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.gpu_ms = self.gpu_ms.saturating_add(other.gpu_ms);
        self.unmeasured_ms = self.unmeasured_ms.saturating_add(other.unmeasured_ms);
        self.energy_mj = either(self.energy_mj, other.energy_mj, i64::saturating_add);
        self.cost = either(self.cost, other.cost, Cost::plus);
        self.amount = either(self.amount, other.amount, Decimal::saturating_add);
        self.usage += other.usage;
    }

    /// What must be added to `before` to make this; none if the two bill the same.
    pub fn beyond(&self, before: &Self) -> Option<Self> {
        let change = Self {
            gpu_ms: self.gpu_ms - before.gpu_ms,
            unmeasured_ms: self.unmeasured_ms - before.unmeasured_ms,
            energy_mj: either(self.energy_mj, before.energy_mj, i64::saturating_sub),
            cost: either(self.cost, before.cost, Cost::minus),
            ..Self::default()
        };
        let is_nothing = change.gpu_ms == 0
            && change.energy_mj.unwrap_or(0) == 0
            && change.cost.unwrap_or_default() == Cost::default();
        (!is_nothing).then_some(change)
    }
}

/// Gives each item of a month what it adds to the rounded sum of its account and GPU type.
#[derive(Default)]
pub struct Rounder(HashMap<(Option<String>, Option<String>), Cost>);

impl Rounder {
    pub fn amount_of(&mut self, item: &Item) -> Option<Decimal> {
        let sum = self.0.entry((item.key.account.clone(), item.key.gpu_type.clone())).or_default();
        let before = std::mem::replace(sum, sum.plus(item.billed.cost?));
        let mut amount = sum.rounded() - before.rounded();
        amount.rescale(2);
        Some(amount)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    Account,
    User,
    Project,
    Department,
    CostCentre,
}

impl By {
    fn of(self, item: &Item) -> &Option<String> {
        match self {
            Self::Account => &item.key.account,
            Self::User => &item.user,
            Self::Project => &item.payer.project,
            Self::Department => &item.payer.department,
            Self::CostCentre => &item.payer.cost_centre,
        }
    }
}

/// In this order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Heading {
    pub corrects: Option<Month>,
    /// A value for each key asked for.
    pub keys: Vec<Option<String>>,
    pub gpu_type: Option<String>,
    /// Only in detail.
    pub run: Option<RunName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunName {
    pub start_s: i64,
    pub cluster: String,
    pub job_id: String,
    pub user: Option<String>,
    pub account: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub heading: Heading,
    pub billed: Billed,
}

pub struct Lines<'a> {
    by: &'a [By],
    in_detail: bool,
    sums: BTreeMap<Heading, Billed>,
    unmapped: BTreeSet<Option<String>>,
}

impl<'a> Lines<'a> {
    pub fn new(by: &'a [By], in_detail: bool) -> Self {
        Self { by, in_detail, sums: BTreeMap::new(), unmapped: BTreeSet::new() }
    }

    /// Returns how many lines there now are.
    pub fn add(&mut self, item: Item) -> usize {
        let keys = self.by.iter().map(|by| by.of(&item).clone()).collect();
        let Item { key, job_id, user, payer, corrects, billed, .. } = item;
        if payer.is_unmapped {
            self.unmapped.insert(key.account.clone());
        }
        let ItemKey { start_s, cluster, account, gpu_type, .. } = key;
        let run = self.in_detail.then_some(RunName { start_s, cluster, job_id, user, account });
        self.sums.entry(Heading { corrects, keys, gpu_type, run }).or_default().add(&billed);
        self.sums.len()
    }

    /// Also the accounts that the site's mapping lacks.
    pub fn finish(self) -> (Vec<Line>, Vec<Option<String>>) {
        let lines = self.sums.into_iter().map(|(heading, billed)| Line { heading, billed });
        (lines.collect(), self.unmapped.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::price::Rate;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn detail_adds_up_to_its_line_which_is_rounded_once(
            jobs in prop::collection::vec((0..100_000u64, 0..3u8), 1..60),
            ten_thousandths in 0..50_000i64,
        ) {
            let rate = Rate { per_gpu_hour: Decimal::new(ten_thousandths, 4), ..Rate::default() };
            let (mut rounder, mut by_user) = (Rounder::default(), Lines::new(&[By::User], false));
            for &(ms, user) in &jobs {
                let usage = Usage::unmeasured(ms);
                let billed = Billed::new(usage, Some(rate.cost(ms, 0)));
                let mut item = Item { user: Some(user.to_string()), billed, ..Item::default() };
                item.billed.amount = rounder.amount_of(&item);
                let error = item.billed.amount.unwrap() - rate.cost(ms, 0).rounded();
                prop_assert!(error.abs() <= Decimal::new(1, 2));
                by_user.add(item);
            }
            let total: Option<Decimal> = by_user.finish().0.iter().map(|line| line.billed.amount).sum();
            let whole_ms = jobs.iter().map(|job| job.0).sum();
            prop_assert_eq!(total, Some(rate.cost(whole_ms, 0).rounded()));
        }
    }
}
