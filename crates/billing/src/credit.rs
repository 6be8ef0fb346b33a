//! Refunds, credits and charges that admins make. They are only ever added.
//!
//! A refund is a fixed amount: what its job cost when it was made. [`owed_by_run`] finds that for
//! each month, and [`refund_parts`] rounds it.

use std::collections::BTreeMap;

use gpuacct_units::millis::WallMs;
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::text;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::corrections::Comparison;
use crate::currency::Decimals;
use crate::mapping::Mapping;
use crate::rounding::RunningSum;
use crate::scheme::Scheme;

const MAX_TEXT_CHARS: usize = 500;
const MAX_AMOUNT: i64 = 1_000_000_000_000;

/// What a refund gives back for one run's usage in one month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refunded {
    /// The run and its payer, with the amount that is given back.
    pub item: Item,
    pub run: Window,
    pub usage_month: Month,
    pub gpu_ms: i64,
}

/// One entry of the list of credits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credit {
    pub number: u64,
    pub at_ms: i64,
    /// The admin who made it.
    pub by: String,
    /// The month whose statement has it.
    pub month: Month,
    pub account: Option<String>,
    /// What comes off the bill. It is negative for a charge.
    pub amount: Decimal,
    pub currency: Option<String>,
    pub reason: String,
    /// The job of a refund, as the admin named it.
    pub job_id: Option<String>,
    pub refunded: Vec<Refunded>,
    pub reverses: Option<u64>,
    pub reversed_by: Option<u64>,
}

impl Credit {
    /// A credit of nothing, for one of the next three functions to fill in. Their errors, and this
    /// one's, say what the admin should give instead.
    pub fn blank(
        scheme: &Scheme,
        by: &str,
        at: WallMs,
        month: Month,
        reason: &str,
    ) -> Result<Self, String> {
        let closed = scheme.closed;
        let this_month = scheme.month_at(at);
        if closed.terms(month).is_some() {
            return Err(format!("{month} is closed; give --month {}", closed.next_open(month)));
        } else if let Some(&first) = closed.0.keys().next().filter(|&&first| month < first) {
            let next = closed.next_open(first);
            return Err(format!(
                "{month} is before the first closed month, {first}; give --month {next}"
            ));
        } else if this_month.onwards().take(13).all(|near| near < month) {
            return Err(format!("{month} is more than a year ahead; give an earlier --month"));
        } else if scheme.rates.is_empty() {
            return Err(
                "there are no rates, so nothing is billed; add [[billing.rate]] to the config"
                    .into(),
            );
        }
        Ok(Self {
            number: 0,
            at_ms: at.0,
            by: by.into(),
            month,
            account: None,
            amount: Decimal::ZERO,
            currency: scheme.currency.map(Into::into),
            reason: checked_text("reason", reason)?,
            job_id: None,
            refunded: vec![],
            reverses: None,
            reversed_by: None,
        })
    }

    /// The refund of a job. `refunded` has its parts, the earliest first.
    pub fn for_job(self, job_id: String, refunded: Vec<Refunded>) -> Result<Self, String> {
        let amounts = refunded.iter().filter_map(|part| part.item.billed.amount);
        let Some(first) = refunded.first().filter(|_| amounts.clone().any(|it| !it.is_zero()))
        else {
            return Err(format!("job {job_id} cost nothing, so there is nothing to refund"));
        };
        let began = first.usage_month;
        if self.month < began {
            return Err(format!("job {job_id} ran in {began}; give that --month or a later one"));
        }
        let account = &first.item.key.account;
        let has_one_account = refunded.iter().all(|part| part.item.key.account == *account);
        let account = account.clone().filter(|_| has_one_account);
        Ok(Self { job_id: Some(job_id), account, amount: amounts.sum(), refunded, ..self })
    }

    /// An amount off an account's bill. A negative one is a charge.
    pub fn for_account(self, account: &str, amount: Decimal) -> Result<Self, String> {
        let decimals = Decimals::of(self.currency.as_deref());
        if amount.is_zero() || amount.abs() > MAX_AMOUNT.into() || decimals.round(amount) != amount
        {
            return Err(format!(
                "give an amount that is not zero, has at most {} decimals, and is at most {MAX_AMOUNT}",
                decimals.0
            ));
        }
        let account = Name::from(checked_text("account", account)?);
        Ok(Self { account: Some(account.into()), amount: decimals.round(amount), ..self })
    }

    /// The same money as the credit with this `number` among `all`, the other way.
    pub fn reversing(self, number: u64, all: Vec<Self>) -> Result<Self, String> {
        let Some(mut wrong) = all.into_iter().find(|credit| credit.number == number) else {
            return Err(format!("there is no credit {number}; see `gpuacct credit --list`"));
        };
        if let Some(later) = wrong.reversed_by {
            return Err(format!("credit {number} is reversed already, by credit {later}"));
        } else if let Some(first) = wrong.reverses {
            return Err(format!(
                "credit {number} reverses credit {first}, and cannot itself be reversed; make that credit again"
            ));
        }
        for part in &mut wrong.refunded {
            part.item.billed = Billed::of_amount(-part.item.billed.amount.unwrap_or_default());
            part.gpu_ms = -part.gpu_ms;
        }
        let Self { at_ms, by, month, reason, .. } = self;
        Ok(Self {
            at_ms,
            by,
            month,
            reason,
            amount: -wrong.amount,
            reverses: Some(number),
            ..wrong
        })
    }

    /// The latest month that it concerns: that of its statement, or of the usage that it refunds.
    pub fn last_month(&self) -> Month {
        self.refunded.iter().map(|part| part.usage_month).fold(self.month, Month::max)
    }

    /// Whether a refund can still be compared with what its job costs today.
    pub fn is_comparable(&self, scheme: &Scheme, pruned_before: WallMs) -> bool {
        let is_pruned = self
            .refunded
            .iter()
            .any(|part| scheme.is_final(part.usage_month) && part.run.start_ms < pruned_before.0);
        self.stands() && self.is_in(scheme.currency) && !is_pruned
    }

    /// Whether its money can be added to money in `currency`.
    pub fn is_in(&self, currency: Option<&str>) -> bool {
        self.currency.as_deref().zip(currency).is_none_or(|(own, other)| Name::same(own, other))
    }

    /// Whether it is neither reversed nor a reversal.
    pub fn stands(&self) -> bool {
        self.reverses.or(self.reversed_by).is_none()
    }

    /// Whether it gives each payer the same for each month as `parts` would.
    pub fn gives_the_same_as(&self, parts: &[Refunded]) -> bool {
        let by_payer = |parts: &[Refunded]| {
            let mut sums = BTreeMap::<_, Decimal>::new();
            for Refunded { item, usage_month, .. } in parts {
                let account = item.key.account.as_deref().map(Name::new);
                *sums.entry((*usage_month, account, item.payer.clone())).or_default() +=
                    item.billed.amount.unwrap_or_default();
            }
            sums.retain(|_, amount| !amount.is_zero());
            sums
        };
        by_payer(&self.refunded) == by_payer(parts)
    }

    /// Whether it is a refund of this run that has not been reversed. The run's times may have been
    /// corrected a little since.
    pub fn refunds(&self, cluster: &str, job_id: &str, job_id_raw: u32, span: Window) -> bool {
        let is_for_it = |Refunded { item, run, .. }: &Refunded| {
            (item.key.job_id_raw == job_id_raw || item.job_id == job_id)
                && Name::same(&item.key.cluster, cluster)
                && (run.overlap_ms(span) > 0 || run.start_ms == span.start_ms)
        };
        self.stands() && self.refunded.iter().any(is_for_it)
    }

    /// Its items on a statement in `currency`.
    pub fn items(&self, currency: Option<&str>, mapping: &Mapping) -> Vec<Item> {
        let key = ItemKey { account: self.account.clone(), ..ItemKey::default() };
        let payer = mapping.payer(self.account.as_deref(), None, None);
        let whole = Item { key, payer, billed: Billed::of_amount(self.amount), ..Item::default() };
        let mut items: Vec<_> = self.refunded.iter().map(|part| part.item.clone()).collect();
        items.extend(items.is_empty().then_some(whole));
        for item in &mut items {
            let amount = -item.billed.amount.unwrap_or_default();
            let mut reason = match &self.job_id {
                Some(job_id) => format!("{} (credit {}, job {job_id})", self.reason, self.number),
                None => format!("{} (credit {})", self.reason, self.number),
            };
            item.billed = Billed::of_amount(Decimals::of(currency).round(amount));
            if let Some(own) = self.currency.as_ref().filter(|_| !self.is_in(currency)) {
                reason += &format!(": {amount} {own}, which is not in the total");
                item.billed = Billed::default();
            }
            item.kind = Kind::Credit;
            item.reason = Some(reason);
        }
        items
    }
}

fn checked_text(noun: &str, typed: &str) -> Result<String, String> {
    match typed.trim().chars().count() {
        1..=MAX_TEXT_CHARS => Ok(text::printable(typed.trim()).into()),
        _ => Err(format!("give the {noun} in 1 to {MAX_TEXT_CHARS} characters")),
    }
}

/// What some runs owe for one month: an item for each run and account.
///
/// It is what was `billed`, together with the corrections that are on their way. `today` has the
/// items that the runs would get now, unless the month no longer corrects them.
pub fn owed_by_run(billed: Vec<Item>, today: Option<Vec<Item>>) -> impl Iterator<Item = Item> {
    let mut items = billed;
    if let Some(today) = today {
        let mut comparison = Comparison::default();
        items.iter().for_each(|item| comparison.add_billed(item.clone()));
        items.extend(today.into_iter().filter_map(|item| comparison.difference(item)));
        items.extend(comparison.into_refunds());
    }

    let mut by_run = BTreeMap::<ItemKey, Item>::new();
    for item in items {
        let key = ItemKey { gpu_type: None, ..item.key.clone() };
        let billed = item.billed;
        let (kind, charges) = Default::default();
        let empty = Item {
            key: key.clone(),
            billed: Billed::default(),
            corrects: None,
            kind,
            charges,
            ..item
        };
        by_run.entry(key).or_insert(empty).billed.add(&billed);
    }
    // What has moved to another account adds up to nothing.
    by_run.into_values().filter(|item| item.billed.beyond(&Billed::default()).is_some())
}

/// Turns what is owed into the parts of a refund. Each comes with its month and its run's span.
/// The error says what is wrong with the job.
pub fn refund_parts(
    scheme: &Scheme,
    owed: Vec<(Month, Window, Item)>,
) -> Result<Vec<Refunded>, &'static str> {
    let mut sum = RunningSum::new(scheme.decimals());
    let part = |(usage_month, run, mut item): (Month, Window, Item)| {
        if !scheme.can_price(usage_month) {
            return Err("was billed in another currency; credit its account with --amount");
        }
        let cost = item.billed.cost.ok_or("has no price, so there is nothing to refund")?;
        let gpu_ms = item.billed.gpu_ms;
        item.billed = Billed::of_amount(sum.add(cost));
        Ok(Refunded { item, run, usage_month, gpu_ms })
    };
    owed.into_iter().map(part).collect()
}
