//! Rounds money so that every grouping of a statement adds up to the same total.
//!
//! Money is rounded once for each account and GPU type. That amount is shared among the account's
//! users, and each user's share among their jobs. Three jobs of 0.333 get 0.33, 0.34 and 0.33.

use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};
use rust_decimal::Decimal;

use crate::bill::{Billed, Item};
use crate::currency::Decimals;
use crate::price::Cost;

/// The exact cost so far of one account and GPU type.
#[derive(Clone, Copy, Debug)]
pub struct RunningSum {
    exact: Cost,
    rounded: Decimal,
    decimals: Decimals,
}

impl RunningSum {
    pub fn new(decimals: Decimals) -> Self {
        Self { exact: Cost::default(), rounded: Decimal::ZERO, decimals }
    }

    /// Adds `cost`, and returns how much the rounded sum has grown.
    pub fn add(&mut self, cost: Cost) -> Decimal {
        let before = self.rounded;
        self.exact = self.exact.plus(cost);
        self.rounded = self.exact.rounded_to(self.decimals);
        self.decimals.round(self.rounded - before)
    }

    /// Adds the cost of `billed`, and sets its amount.
    pub fn round(&mut self, billed: &mut Billed) {
        billed.amount = billed.cost.map(|cost| self.add(cost));
    }
}

/// The sum of a month's jobs that have the same account, GPU type, user, wckey and payer.
pub struct Subtotal<Id> {
    /// What the caller knows the subtotal by.
    pub id: Id,
    pub wckey: Option<String>,
    /// Boxed, because subtotals are sorted.
    pub item: Box<Item>,
}

impl<Id> Subtotal<Id> {
    /// Subtotals with the same account and GPU type are rounded together.
    fn group(&self) -> (&Option<String>, &Option<String>) {
        (&self.item.key.account, &self.item.key.gpu_type)
    }
}

/// Shares the amount of each subtotal among its jobs.
pub struct JobRounding<Id> {
    /// For each subtotal, the running sum before its next job.
    sums: HashMap<Id, RunningSum>,
    decimals: Decimals,
}

/// Sorts a month's subtotals by their names, and sets their amounts.
pub fn round_subtotals<Id: Copy + Eq + Hash>(
    subtotals: &mut [Subtotal<Id>],
    decimals: Decimals,
) -> JobRounding<Id> {
    subtotals.sort_unstable_by(|a, b| {
        let [a, b] = [a, b].map(|it| (it.group(), &it.item.user, &it.wckey, &it.item.key));
        a.cmp(&b)
    });
    let mut sums = HashMap::with_capacity(subtotals.len());
    for rounded_together in subtotals.chunk_by_mut(|a, b| a.group() == b.group()) {
        let mut sum = RunningSum::new(decimals);
        for subtotal in rounded_together {
            sums.insert(subtotal.id, sum);
            sum.round(&mut subtotal.item.billed);
        }
    }
    JobRounding { sums, decimals }
}

impl<Id: Eq + Hash> JobRounding<Id> {
    /// Sets the amount of the next job of a subtotal.
    pub fn round(&mut self, subtotal: Id, job: &mut Billed) {
        self.sums.entry(subtotal).or_insert(RunningSum::new(self.decimals)).round(job);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::bill::ItemKey;
    use crate::price::Rate;

    /// What an hour costs at this many ten-thousandths.
    fn costing(ten_thousandths: i64) -> Billed {
        let rate = Rate { per_gpu_hour: Decimal::new(ten_thousandths, 4), ..Rate::default() };
        Billed { cost: Some(rate.cost(3_600_000, 0)), ..Billed::default() }
    }

    fn subtotal(account: &str, user: usize, billed: Billed) -> Subtotal<usize> {
        let key = ItemKey { account: Some(account.into()), ..ItemKey::default() };
        let item = Item { key, user: Some(user.to_string()), billed, ..Item::default() };
        Subtotal { id: user, wckey: None, item: item.into() }
    }

    fn amount(billed: &Billed) -> Decimal {
        billed.amount.unwrap()
    }

    #[test]
    fn each_account_is_rounded_by_itself_in_the_order_of_its_users() {
        let mut subtotals = [("b", 4), ("a", 3), ("a", 1), ("a", 2), ("c", 5)]
            .map(|(account, user)| subtotal(account, user, costing(3_330)));
        round_subtotals(&mut subtotals, Decimals::CENTS);
        let found = subtotals.map(|one| format!("{} {}", one.id, amount(&one.item.billed)));
        assert_eq!(found, ["1 0.33", "2 0.34", "3 0.33", "4 0.33", "5 0.33"]);
    }

    #[test]
    fn without_rates_there_is_no_amount() {
        let mut subtotals = [subtotal("a", 1, Billed::default())];
        round_subtotals(&mut subtotals, Decimals::CENTS);
        assert_eq!(subtotals[0].item.billed.amount, None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn jobs_add_up_to_their_user_and_users_to_the_account_rounded_once(
            jobs in prop::collection::vec((0..3usize, 0..50_000i64), 1..60),
        ) {
            let of_user = |user| jobs.iter().filter(|job| job.0 == user).map(|job| job.1).sum();
            let mut users = [0, 1, 2].map(|user| subtotal("a", user, costing(of_user(user))));
            let mut rounding = round_subtotals(&mut users, Decimals::CENTS);
            let mut paid = [Decimal::ZERO; 3];
            for &(user, cost) in &jobs {
                let mut job = costing(cost);
                rounding.round(user, &mut job);
                prop_assert!((amount(&job) - Decimal::new(cost, 4)).abs() <= Decimal::new(1, 2));
                paid[user] += amount(&job);
            }
            prop_assert_eq!(paid, users.map(|user| amount(&user.item.billed)));
            let cents = (jobs.iter().map(|job| job.1).sum::<i64>() + 50) / 100;
            prop_assert_eq!(paid.iter().sum::<Decimal>(), Decimal::new(cents, 2));
        }
    }
}
