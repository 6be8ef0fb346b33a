//! Compares a closed month with today's prices by subtotals, which is far quicker than run by run.
//!
//! If the runs of a subtotal are as they were billed, their differences add up to the subtotal's own.
//! That holds only if they have one payer, the same quantities, and a price today. An account with
//! any other subtotal is left for a finer comparison.

use std::collections::{BTreeMap, BTreeSet};

use crate::bill::{Billed, Item};
use crate::charge::Charges;
use crate::closing::Level;
use crate::corrections::{SubtotalKey, difference};
use crate::mapping::Payer;

/// The usage of one subtotal, whoever pays.
#[derive(Default)]
struct Sides {
    /// Boxed, since the map makes room for many, and there is seldom a second.
    billed: BTreeMap<Box<Payer>, Box<Item>>,
    today: Item,
    lacks_price: bool,
}

impl Sides {
    /// Whether the difference of the sums is that of the runs.
    fn is_comparable(&self) -> bool {
        let quantities = |it: &Billed| (it.gpu_ms, it.energy_mj.unwrap_or(0), it.unmeasured_ms);
        let billed = self.billed.values().next().map(|it| it.billed).unwrap_or_default();
        self.billed.len() <= 1
            && !self.lacks_price
            && quantities(&billed) == quantities(&self.today.billed)
            && (!self.billed.is_empty() || self.today.billed.beyond(&billed).is_none())
    }
}

/// What was billed for a month, and what it would be billed today, as subtotals of one level.
pub struct Repricing {
    level: Level,
    subtotals: BTreeMap<SubtotalKey, Box<Sides>>,
}

/// What comparing the subtotals has found.
#[derive(Default)]
pub struct Repriced {
    pub differences: Vec<Item>,
    /// The accounts that need a finer comparison. None of the differences is theirs.
    pub unsettled: BTreeSet<Option<String>>,
}

impl Repricing {
    pub fn new(level: Level) -> Self {
        Self { level, subtotals: BTreeMap::new() }
    }

    fn sides_of(&mut self, item: &Item) -> &mut Sides {
        self.subtotals.entry(SubtotalKey::of_usage(item, self.level)).or_default()
    }

    /// Takes an item or a subtotal of the closed month, or of an earlier correction of it.
    pub fn add_billed(&mut self, item: &Item) {
        let level = self.level;
        let billed = &mut self.sides_of(item).billed;
        let empty = || level.subtotal_for(item).into();
        billed.entry(item.payer.clone().into()).or_insert_with(empty).absorb(item);
    }

    /// Takes some usage at today's price. Its payer does not matter.
    pub fn add_today(&mut self, item: &Item) {
        let sides = self.sides_of(item);
        sides.lacks_price |= item.billed.cost.is_none();
        sides.today.absorb(item);
    }

    /// Takes out some runs that are compared one by one. `runs` must be of this level or a finer one.
    pub fn leave_out(&mut self, runs: &Self) {
        for (key, sides) in &runs.subtotals {
            sides
                .billed
                .values()
                .filter_map(|item| negated(item))
                .for_each(|item| self.add_billed(&item));
            if let Some(item) = negated(&sides.today) {
                self.subtotals.entry(key.at(self.level)).or_default().today.absorb(&item);
            }
        }
    }

    pub fn finish(self) -> Repriced {
        let mut found = Repriced::default();
        for (key, mut sides) in self.subtotals {
            sides.billed.retain(|_, item| item.billed.beyond(&Billed::default()).is_some());
            if !sides.is_comparable() {
                found.unsettled.insert(key.account);
            } else if let Some((_, before)) = sides.billed.pop_first() {
                found.differences.extend(difference(*before, sides.today));
            }
        }
        // Compared one by one, runs that stay free have no difference to explain.
        found.differences.iter_mut().for_each(|item| item.charges.drop_what_stays_free());
        found.differences.retain(|item| !found.unsettled.contains(&item.key.account));
        found
    }
}

fn negated(item: &Item) -> Option<Item> {
    let billed = Billed::default().beyond(&item.billed)?;
    Some(Item { billed, charges: Charges::default().beyond(&item.charges), ..item.clone() })
}

#[cfg(test)]
mod tests {
    use gpuacct_units::usage::Usage;

    use super::*;
    use crate::bill::ItemKey;
    use crate::currency::Decimals;
    use crate::price::Cost;

    fn usage(user: &str, project: &str, gpu_ms: u64, amount: Option<i64>) -> Item {
        let cost = amount.map(|amount| Cost::of_amount(amount.into()));
        Item {
            key: ItemKey { account: Some("lab".into()), ..ItemKey::default() },
            user: Some(user.into()),
            payer: Payer { project: Some(project.into()), ..Payer::default() },
            billed: Billed::new(Usage::unmeasured(gpu_ms), cost),
            ..Item::default()
        }
    }

    fn of(level: Level, billed: &[Item], today: &[Item]) -> Repricing {
        let mut repricing = Repricing::new(level);
        billed.iter().for_each(|item| repricing.add_billed(item));
        today.iter().for_each(|item| repricing.add_today(item));
        repricing
    }

    /// Each difference's project and amount, or none if the account is unsettled.
    fn outcome(repricing: Repricing) -> Option<Vec<String>> {
        let describe = |item: &Item| {
            let amount = item.billed.cost.unwrap().rounded_to(Decimals(0));
            format!("{} {amount}", item.payer.project.as_ref().unwrap())
        };
        let Repriced { differences, unsettled } = repricing.finish();
        assert!(differences.is_empty() || unsettled.is_empty());
        unsettled.is_empty().then(|| differences.iter().map(describe).collect())
    }

    #[test]
    fn several_payers_need_a_finer_level() {
        let billed = [usage("al", "p", 1, Some(10)), usage("bo", "q", 2, Some(20))];
        let today = [usage("al", "new", 1, Some(11)), usage("bo", "new", 2, Some(22))];
        assert_eq!(outcome(of(Level::Payers, &billed, &today)), None);
        assert_eq!(outcome(of(Level::Owners, &billed, &today)).unwrap(), ["p 1", "q 2"]);
    }

    #[test]
    fn other_quantities_or_a_missing_price_leave_the_whole_account_unsettled() {
        let billed = [usage("al", "p", 1, Some(10)), usage("bo", "p", 2, Some(20))];
        for other in [usage("bo", "p", 3, Some(33)), usage("bo", "p", 2, None)] {
            let today = [usage("al", "p", 1, Some(11)), other];
            assert_eq!(outcome(of(Level::Owners, &billed, &today)), None);
        }
    }

    #[test]
    fn runs_that_are_left_out_count_on_neither_side() {
        let billed = [usage("al", "p", 1, Some(10)), usage("bo", "q", 2, Some(20))];
        let today = [usage("al", "p", 1, Some(11)), usage("bo", "q", 5, Some(55))];
        let mut repricing = of(Level::Payers, &billed, &today);
        repricing.leave_out(&of(Level::Owners, &billed[1..], &today[1..]));
        assert_eq!(outcome(repricing).unwrap(), ["p 1"]);
    }
}
