//! Refunds, transfers, credits and charges that admins make. They are only ever added.
//!
//! A refund is a fixed amount: what its job cost when it was made. [`owed_by_run`] finds that for
//! each month, and [`refund_parts`] rounds it. A transfer is a refund whose parts are also charged to
//! another account.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::millis::WallMs;
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::text;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::corrections::Comparison;
use crate::currency::Decimals;
use crate::mapping::{JobNames, Mapping, Payer};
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
    /// It charges the account that a transfer moves the run to, so its amount and time are negative.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_moved: bool,
}

/// What a refund or a transfer has taken off the bill for some runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobCredit {
    pub number: u64,
    pub amount: Decimal,
    pub currency: Option<String>,
    pub reason: String,
    /// The account that pays instead.
    pub moved_to: Option<String>,
}

impl Refunded {
    /// Whether it is for this run. The run's times may have been corrected a little since.
    pub fn is_for(&self, cluster: &str, job_id: &str, job_id_raw: u32, span: Window) -> bool {
        let Self { item, run, .. } = self;
        (item.key.job_id_raw == job_id_raw || item.job_id == job_id)
            && Name::same(&item.key.cluster, cluster)
            && (run.overlap_ms(span) > 0 || run.start_ms == span.start_ms)
    }

    /// The time whose usage it is for. `changes` is from [`Credit::payer_changes`].
    pub fn span(&self, scheme: &Scheme, changes: &BTreeSet<Date>) -> Window {
        let month = scheme.window(self.usage_month);
        let mut parts = scheme.cut_at(month, changes).into_iter();
        self.run.clamp(parts.find(|it| it.0 == self.item.key.payer_from).map_or(month, |it| it.1))
    }

    /// The day that decides its payer.
    fn first_day(&self, scheme: &Scheme, changes: &BTreeSet<Date>) -> Date {
        scheme.day_at(self.span(scheme, changes).start_ms)
    }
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
    /// Whom the mapping gave the account to when a credit of an amount was made.
    pub payer: Option<Payer>,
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
    /// A credit of nothing, for the next functions to fill in. Their errors, and this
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
            payer: None,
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
            return Err(format!(
                "job {job_id} cost nothing, so there is nothing to refund or move"
            ));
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

    /// Makes a refund a transfer to `account`. `wckey` is the job's.
    pub fn moving_to(
        mut self,
        account: &str,
        wckey: Option<&str>,
        scheme: &Scheme,
        mapping: &Mapping,
    ) -> Result<Self, String> {
        let changes = self.payer_changes();
        for part in self.refunded.clone() {
            let day = part.first_day(scheme, &changes);
            let Refunded { mut item, gpu_ms, .. } = part;
            if item.key.account.as_deref().is_some_and(|own| Name::same(own, account)) {
                return Err(format!(
                    "job {} is billed to {account} already; give another account",
                    item.job_id
                ));
            }
            item.payer =
                mapping.payer(JobNames { account: Some(account), wckey, ..item.names() }, day);
            if item.payer.is_unmapped {
                return Err(format!(
                    "the mapping has no payer for `{account}` on {day}; check the name, or add a row"
                ));
            }
            item.key.account = Some(account.into());
            item.billed = Billed::of_amount(-item.billed.amount.unwrap_or_default());
            self.refunded.push(Refunded { item, gpu_ms: -gpu_ms, is_moved: true, ..part });
        }
        Ok(self)
    }

    /// The account that a transfer charges.
    pub fn moved_to(&self) -> Option<&str> {
        self.refunded.last().filter(|part| part.is_moved)?.item.key.account.as_deref()
    }

    /// The days on which a refund's parts are cut because their payer changes.
    pub fn payer_changes(&self) -> BTreeSet<Date> {
        self.refunded.iter().filter_map(|part| part.item.key.payer_from).collect()
    }

    /// The day that decides the payer of a credit of an amount: the one on which it was made, or the
    /// nearest in its month.
    pub fn day(&self, scheme: &Scheme) -> Date {
        scheme.day_at(self.at_ms).clamp(self.month.first_day(), self.month.last_day())
    }

    /// What it takes off for the runs of the parts that `is_wanted`. None if it has none, or is reversed.
    pub fn for_runs(&self, is_wanted: impl Fn(&Refunded) -> bool) -> Option<JobCredit> {
        let parts = self.refunded.iter().filter(|part| !part.is_moved && is_wanted(part));
        let amount = parts.filter_map(|part| part.item.billed.amount).reduce(|a, b| a + b)?;
        self.stands().then(|| JobCredit {
            number: self.number,
            amount,
            currency: self.currency.clone(),
            reason: self.reason.clone(),
            moved_to: self.moved_to().map(Into::into),
        })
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
        let account = account_name(account)?;
        Ok(Self { account: Some(account), amount: decimals.round(amount), ..self })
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
        let began = wrong.refunded.iter().map(|part| part.usage_month).min();
        let earliest = began.map_or(wrong.month, |began| began.max(wrong.month));
        if self.month < earliest {
            return Err(format!(
                "credit {number} cannot be reversed before {earliest}; give that --month or a later one"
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
            for Refunded { item, usage_month, .. } in parts.iter().filter(|part| !part.is_moved) {
                let account = item.key.account.as_deref().map(Name::new);
                *sums.entry((*usage_month, account, item.payer.without_text())).or_default() +=
                    item.billed.amount.unwrap_or_default();
            }
            sums.retain(|_, amount| !amount.is_zero());
            sums
        };
        by_payer(&self.refunded) == by_payer(parts)
    }

    /// Whether it is a transfer on an open statement, to somebody who no longer pays for the new
    /// account. `wckey` is the job's.
    pub fn moves_to_wrong_payer(
        &self,
        wckey: Option<&str>,
        scheme: &Scheme,
        mapping: &Mapping,
    ) -> bool {
        let changes = self.payer_changes();
        let is_wrong = |part: &Refunded| {
            let job = JobNames { wckey, ..part.item.names() };
            let today = mapping.payer(job, part.first_day(scheme, &changes));
            today.without_text() != part.item.payer.without_text()
        };
        scheme.closed.terms(self.month).is_none()
            && self.refunded.iter().filter(|part| part.is_moved).any(is_wrong)
    }

    /// Whether it is a refund or a transfer of this run that has not been reversed.
    pub fn refunds(&self, cluster: &str, job_id: &str, job_id_raw: u32, span: Window) -> bool {
        self.stands() && self.refunded.iter().any(|it| it.is_for(cluster, job_id, job_id_raw, span))
    }

    /// Its reason, with its number and its job.
    pub fn reason_on_statement(&self) -> String {
        let from = self.account.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
        let moved = self.moved_to().map(|to| format!(" moved{from} to {to}")).unwrap_or_default();
        match &self.job_id {
            Some(job_id) => {
                format!("{} (credit {}, job {job_id}{moved})", self.reason, self.number)
            }
            None => format!("{} (credit {})", self.reason, self.number),
        }
    }

    /// Its items on an open statement.
    pub fn items(&self, scheme: &Scheme, mapping: &Mapping) -> Vec<Item> {
        let currency = scheme.currency;
        let key = ItemKey { account: self.account.clone(), ..ItemKey::default() };
        let todays =
            || mapping.payer(JobNames::of_account(self.account.as_deref()), self.day(scheme));
        let payer = self.payer.clone().unwrap_or_else(todays);
        let whole = Item { key, payer, billed: Billed::of_amount(self.amount), ..Item::default() };
        let changes = self.payer_changes();
        // The usage of an open month has today's text in the mapping's other columns, so its refund
        // gets that too. A part keeps no wckey, so that cannot be found if it depends on one.
        let item_of = |part: &Refunded| {
            let job = part.item.names();
            let today = mapping.payer(job, part.first_day(scheme, &changes));
            let follows = scheme.closed.terms(part.usage_month).is_none()
                && !mapping.has_wckeys_for(job.account)
                && today.without_text() == part.item.payer.without_text();
            if follows { Item { payer: today, ..part.item.clone() } } else { part.item.clone() }
        };
        let mut items = Vec::from_iter(self.refunded.iter().map(item_of));
        items.extend(items.is_empty().then_some(whole));
        for item in &mut items {
            let amount = -item.billed.amount.unwrap_or_default();
            let mut reason = self.reason_on_statement();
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

/// The name of an account that an admin typed.
pub fn account_name(typed: &str) -> Result<String, String> {
    Ok(Name::from(checked_text("account", typed)?).into())
}

fn checked_text(noun: &str, typed: &str) -> Result<String, String> {
    match typed.trim().chars().count() {
        1..=MAX_TEXT_CHARS => Ok(text::printable(typed.trim()).into()),
        _ => Err(format!("give the {noun} in 1 to {MAX_TEXT_CHARS} characters")),
    }
}

/// What some runs owe for one month: an item for each run and payer.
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
        let key = item.key.of_run();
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
        Ok(Refunded { item, run, usage_month, gpu_ms, is_moved: false })
    };
    owed.into_iter().map(part).collect()
}
