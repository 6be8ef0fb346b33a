//! Corrections: what a closed month would bill today, less all that has been billed for it.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::period::Month;

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::charge::Charges;
use crate::currency::Decimals;
use crate::mapping::Payer;
use crate::rounding::RunningSum;
use crate::scheme::Scheme;

/// Compares the items that were billed for some runs with what those runs would be billed today.
#[derive(Default)]
pub struct Comparison {
    /// For each key, the first item that was billed, with the later corrections added to it.
    billed: BTreeMap<ItemKey, Item>,
    /// Who was first billed for each run, by its key without the GPU type.
    payers: BTreeMap<ItemKey, Payer>,
    /// The jobs, by cluster and raw id, with an item that has never had a price.
    unpriced: BTreeSet<(String, u32)>,
    /// Money in one currency is never set against money in another.
    compares_only_quantities: bool,
}

impl Comparison {
    pub fn of_month(month: Month, scheme: &Scheme) -> Self {
        Self { compares_only_quantities: !scheme.can_price(month), ..Self::default() }
    }

    /// Takes an item of the closed month or an earlier correction of it, the oldest first.
    pub fn add_billed(&mut self, mut item: Item) {
        item.billed.cost.take_if(|_| self.compares_only_quantities);
        self.payers.entry(item.key.of_run()).or_insert_with(|| item.payer.clone());
        match self.billed.get_mut(&item.key) {
            Some(known) => known.absorb(&item),
            None => drop(self.billed.insert(item.key.clone(), item)),
        }
    }

    /// The difference between today's item and what was billed for it, if there is one. It goes to
    /// whoever paid for the run, even if the mapping or the GPU type has changed since. If today's price
    /// is unknown, the money that was billed stands, and only a change of quantity is a difference.
    pub fn difference(&mut self, mut today: Item) -> Option<Item> {
        today.billed.cost.take_if(|_| self.compares_only_quantities);
        let before = self.billed.remove(&today.key);
        if today.billed.cost.is_none() && before.as_ref().is_none_or(|it| it.billed.cost.is_none())
        {
            self.unpriced.insert((today.key.cluster.clone(), today.key.job_id_raw));
        }
        let Some(mut before) = before else {
            let billed = today.billed.beyond(&Billed::default())?;
            let payer = self.payers.get(&today.key.of_run()).cloned().unwrap_or(today.payer);
            return Some(Item { billed, payer, ..today });
        };
        before.billed.cost = today.billed.cost.and(before.billed.cost);
        let billed = today.billed.beyond(&before.billed)?;
        let charges = today.charges.beyond(&before.charges);
        Some(Item { billed, charges, job: today.job, ..before })
    }

    /// A refund for each billed item that has no item today. If its usage has moved to a GPU type or
    /// an account without a price, the money stands until that has one.
    pub fn into_refunds(self) -> impl Iterator<Item = Item> {
        let refund = move |mut gone: Item| {
            if self.unpriced.contains(&(gone.key.cluster.clone(), gone.key.job_id_raw)) {
                gone.billed.cost = None;
            }
            let billed = Billed::default().beyond(&gone.billed)?;
            Some(Item { billed, charges: Charges::default().beyond(&gone.charges), ..gone })
        };
        self.billed.into_values().filter_map(refund)
    }
}

/// What money is rounded by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RoundingKey {
    account: Option<String>,
    gpu_type: Option<String>,
}

/// Turns differences into corrections. It goes on from the sums that were billed, so that a month
/// and its corrections together are rounded only once.
pub struct Corrector {
    month: Month,
    decimals: Decimals,
    sums: BTreeMap<RoundingKey, RunningSum>,
}

impl Corrector {
    /// `month` is the closed month.
    pub fn new(month: Month, decimals: Decimals) -> Self {
        Self { month, decimals, sums: BTreeMap::new() }
    }

    /// Takes an item or subtotal that was billed. All of them must come before any correction.
    pub fn add_billed(&mut self, item: &Item) {
        if let Some(cost) = item.billed.cost {
            self.sum_of(item).add(cost);
        }
    }

    /// The correction for a difference or a refund from a [`Comparison`].
    pub fn correction(&mut self, difference: Item) -> Item {
        let kind = if difference.billed.cost.is_some() { Kind::Usage } else { Kind::Unpriced };
        let mut item = Item { corrects: Some(self.month), kind, ..difference };
        if kind == Kind::Unpriced {
            item.charges = Charges::default();
        }
        self.sum_of(&item).round(&mut item.billed);
        item
    }

    fn sum_of(&mut self, item: &Item) -> &mut RunningSum {
        let ItemKey { account, gpu_type, .. } = &item.key;
        let key = RoundingKey { account: account.clone(), gpu_type: gpu_type.clone() };
        self.sums.entry(key).or_insert(RunningSum::new(self.decimals))
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_units::usage::Usage;

    use super::*;
    use crate::price::Rate;

    const HOUR_MS: u64 = 3_600_000;

    fn job(job_id_raw: u32, hours: u64, price: &str, project: &str) -> Item {
        let rate = Rate { per_gpu_hour: price.parse().unwrap(), ..Rate::default() };
        let gpu_ms = hours * HOUR_MS;
        Item {
            key: ItemKey { job_id_raw, ..ItemKey::default() },
            payer: Payer { project: Some(project.into()), ..Payer::default() },
            billed: Billed::new(Usage::unmeasured(gpu_ms), Some(rate.cost(gpu_ms, 0))),
            ..Item::default()
        }
    }

    fn corrections(billed: &[Item], today: &[Item]) -> Vec<Item> {
        let march = "2026-03".parse().unwrap();
        let mut comparison = Comparison::default();
        let mut corrector = Corrector::new(march, Decimals::CENTS);
        for item in billed {
            corrector.add_billed(item);
            comparison.add_billed(item.clone());
        }
        let mut differences: Vec<_> =
            today.iter().filter_map(|item| comparison.difference(item.clone())).collect();
        differences.extend(comparison.into_refunds());
        let found: Vec<_> =
            differences.into_iter().map(|item| corrector.correction(item)).collect();
        assert!(found.iter().all(|item| item.corrects == Some(march)));
        found
    }

    /// Each correction's job, project, hours and amount.
    fn described(corrections: &[Item]) -> Vec<String> {
        let describe = |Item { key, payer, billed, .. }: &Item| {
            let project = payer.project.as_ref().unwrap();
            let hours = billed.gpu_ms / HOUR_MS as i64;
            format!("{} {project} {hours} {}", key.job_id_raw, billed.amount.unwrap())
        };
        corrections.iter().map(describe).collect()
    }

    #[test]
    fn a_new_mapping_alone_is_no_correction() {
        assert_eq!(corrections(&[job(1, 10, "1", "old")], &[job(1, 10, "1", "new")]), []);
    }

    #[test]
    fn a_change_goes_to_whoever_paid_and_a_late_job_to_the_payer_that_it_comes_with() {
        let billed = [job(1, 10, "1", "old"), job(2, 3, "1", "old")];
        let today = [job(1, 10, "0.5", "new"), job(3, 2, "0.5", "new")];
        assert_eq!(
            described(&corrections(&billed, &today)),
            ["1 old 0 -5.00", "3 new 2 1.00", "2 old -3 -3.00"]
        );
    }

    #[test]
    fn an_unknown_price_is_no_refund_and_is_made_good_once_it_is_known() {
        let unpriced = |hours| {
            let item = job(1, hours, "1", "p");
            Item { billed: Billed { cost: None, ..item.billed }, ..item }
        };
        let mut billed = vec![job(1, 10, "1", "p")];
        assert_eq!(corrections(&billed, &[unpriced(10)]), []);
        billed.extend(corrections(&billed, &[unpriced(12)]));
        let Item { kind, billed: longer, .. } = billed[1];
        assert_eq!((kind, longer.gpu_ms, longer.amount), (Kind::Unpriced, 7_200_000, None));
        assert_eq!(described(&corrections(&billed, &[job(1, 12, "1", "p")])), ["1 p 0 2.00"]);
    }

    #[test]
    fn usage_that_moves_to_where_it_has_no_price_is_no_refund() {
        let mut priced = job(1, 10, "3", "p");
        priced.key.gpu_type = Some("other".into());
        let unpriced = Item { billed: Billed { cost: None, ..priced.billed }, ..priced.clone() };
        let mut billed = vec![job(1, 10, "1", "p")];
        billed.extend(corrections(&billed, std::slice::from_ref(&unpriced)));
        assert_eq!(Vec::from_iter(billed[1..].iter().map(|it| it.billed.amount)), [None; 2]);
        assert_eq!(corrections(&billed, &[unpriced]), []);
        assert_eq!(described(&corrections(&billed, &[priced])), ["1 p 0 30.00", "1 p 0 -10.00"]);
    }

    #[test]
    fn a_run_whose_gpu_type_is_learnt_keeps_its_payer() {
        let mut typed = job(1, 10, "2", "new");
        typed.key.gpu_type = Some("a100".into());
        let found = corrections(&[job(1, 10, "1", "old")], &[typed]);
        assert_eq!(described(&found), ["1 old 10 20.00", "1 old -10 -10.00"]);
    }

    #[test]
    fn a_correction_is_billed_once() {
        let mut billed = vec![job(1, 10, "1", "p"), job(2, 1, "1", "p")];
        let today = [job(1, 12, "1", "p")];
        billed.extend(corrections(&billed, &today));
        assert_eq!(described(&billed[2..]), ["1 p 2 2.00", "2 p -1 -1.00"]);
        assert_eq!(corrections(&billed, &today), []);
    }

    #[test]
    fn a_month_and_its_corrections_are_rounded_once_together() {
        // 0.333 was billed as 0.33. With the late job the month costs 0.666, which is 0.67.
        let billed = [job(1, 1, "0.333", "p")];
        let today = [job(1, 1, "0.333", "p"), job(2, 1, "0.333", "p")];
        assert_eq!(described(&corrections(&billed, &today)), ["2 p 1 0.34"]);
    }
}
