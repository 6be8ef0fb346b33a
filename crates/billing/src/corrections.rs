//! Corrections: what a closed month would bill today, less all that has been billed for it.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::period::Month;

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::charge::Charges;
use crate::closing::Level;
use crate::currency::Decimals;
use crate::mapping::Payer;
use crate::price::Cost;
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
        let Some(before) = before else {
            let billed = today.billed.beyond(&Billed::default())?;
            let payer = self.payers.get(&today.key.of_run()).cloned().unwrap_or(today.payer);
            return Some(Item { billed, payer, ..today });
        };
        difference(before, today)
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

/// The difference between today's item or subtotal and what was billed for it, if there is one.
pub(crate) fn difference(mut before: Item, today: Item) -> Option<Item> {
    before.billed.cost = today.billed.cost.and(before.billed.cost);
    let billed = today.billed.beyond(&before.billed)?;
    let charges = today.charges.beyond(&before.charges);
    Some(Item { billed, charges, job: today.job, ..before })
}

/// What a subtotal is known by. Corrections are rounded in this order. It keeps a payer's subtotals
/// together, so that the payer gets the same amount at every level.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SubtotalKey {
    pub account: Option<String>,
    gpu_type: Option<String>,
    payer: Option<Box<(Payer, Kind)>>,
    owner: Option<Box<Owner>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    user: Option<String>,
    uid: Option<u32>,
    cluster: String,
    partition: Option<String>,
    qos: Option<String>,
}

impl SubtotalKey {
    /// The key of what is rounded together.
    fn of_rounding(item: &Item) -> Self {
        let ItemKey { account, gpu_type, .. } = &item.key;
        Self { account: account.clone(), gpu_type: gpu_type.clone(), ..Self::default() }
    }

    /// The key of an item's usage at `level`, whoever pays.
    pub fn of_usage(item: &Item, level: Level) -> Self {
        let owner = || Owner {
            user: item.user.clone(),
            uid: item.uid,
            cluster: item.key.cluster.clone(),
            partition: item.partition.clone(),
            qos: item.qos.clone(),
        };
        Self { owner: (level != Level::Payers).then(|| owner().into()), ..Self::of_rounding(item) }
    }

    fn of(item: &Item, level: Level) -> Self {
        Self { payer: Some((item.payer.clone(), item.kind).into()), ..Self::of_usage(item, level) }
    }

    /// The same key at a level that is no finer.
    pub fn at(&self, level: Level) -> Self {
        let mut key = self.clone();
        key.owner.take_if(|_| level == Level::Payers);
        key
    }
}

/// A difference or a refund as a correction of `month`, before it is rounded.
fn unrounded(difference: Item, month: Month) -> Item {
    let item = Item { corrects: Some(month), kind: Kind::Usage, ..difference };
    match item.billed.cost {
        Some(_) => item,
        None => Item { kind: Kind::Unpriced, charges: Charges::default(), ..item },
    }
}

/// Adds differences up into corrections. It goes on from the sums that were billed, so that a month
/// and its corrections together are rounded only once.
pub struct Corrector {
    month: Month,
    level: Level,
    decimals: Decimals,
    billed: BTreeMap<SubtotalKey, Cost>,
    subtotals: BTreeMap<SubtotalKey, Box<Item>>,
}

impl Corrector {
    /// `month` is the closed month, and `level` that of the subtotals.
    pub fn new(month: Month, level: Level, decimals: Decimals) -> Self {
        Self { month, level, decimals, billed: BTreeMap::new(), subtotals: BTreeMap::new() }
    }

    /// Takes an item or subtotal that was billed.
    pub fn add_billed(&mut self, item: &Item) {
        let sum = self.billed.entry(SubtotalKey::of_rounding(item)).or_default();
        *sum = sum.plus(item.billed.cost.unwrap_or_default());
    }

    /// Takes a difference or a refund, of a run or of a subtotal.
    pub fn add_difference(&mut self, difference: Item) {
        let (item, level) = (unrounded(difference, self.month), self.level);
        let empty = || level.subtotal_for(&item).into();
        self.subtotals.entry(SubtotalKey::of(&item, level)).or_insert_with(empty).absorb(&item);
    }

    /// The rounded subtotals, and what shares their amounts among their runs.
    pub fn finish(self) -> (Vec<Item>, RunCorrector) {
        let Self { month, level, decimals, billed, subtotals } = self;
        let (keys, mut items): (Vec<_>, Vec<_>) =
            subtotals.into_iter().map(|(key, item)| (key, *item)).unzip();
        let mut sums_before = Vec::with_capacity(items.len());
        let is_together = |a: &Item, b: &Item| {
            (&a.key.account, &a.key.gpu_type) == (&b.key.account, &b.key.gpu_type)
        };
        for together in items.chunk_by_mut(is_together) {
            let mut sum = RunningSum::new(decimals);
            sum.add(
                billed.get(&SubtotalKey::of_rounding(&together[0])).copied().unwrap_or_default(),
            );
            for subtotal in together {
                sums_before.push(sum);
                sum.round(&mut subtotal.billed);
            }
        }
        let sums = keys.into_iter().zip(sums_before).collect();
        (items, RunCorrector { month, level, decimals, sums })
    }
}

/// Turns the differences of runs into corrections that add up to their subtotals.
pub struct RunCorrector {
    month: Month,
    level: Level,
    decimals: Decimals,
    /// For each subtotal, the running sum before its next run.
    sums: BTreeMap<SubtotalKey, RunningSum>,
}

impl RunCorrector {
    /// The correction for a difference or a refund from a [`Comparison`].
    pub fn correction(&mut self, difference: Item) -> Item {
        let mut item = unrounded(difference, self.month);
        let sum = self.sums.entry(SubtotalKey::of(&item, self.level));
        sum.or_insert(RunningSum::new(self.decimals)).round(&mut item.billed);
        item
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
        let mut corrector = Corrector::new(march, Level::Owners, Decimals::CENTS);
        for item in billed {
            corrector.add_billed(item);
            comparison.add_billed(item.clone());
        }
        let mut differences: Vec<_> =
            today.iter().filter_map(|item| comparison.difference(item.clone())).collect();
        differences.extend(comparison.into_refunds());
        differences.iter().for_each(|item| corrector.add_difference(item.clone()));
        let (subtotals, mut of_runs) = corrector.finish();
        let found = Vec::from_iter(differences.into_iter().map(|item| of_runs.correction(item)));
        let total = |items: &[Item]| -> rust_decimal::Decimal {
            items.iter().filter_map(|item| item.billed.amount).sum()
        };
        assert_eq!(total(&found), total(&subtotals));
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
