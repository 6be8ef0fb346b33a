//! Refunds, credits and charges that admins make. They are only ever added.

use std::collections::BTreeMap;

use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::currency::Decimals;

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

    /// The same money, the other way. The caller fills in who made it, when and why.
    pub fn reversal(&self) -> Self {
        let reverse = |part: &Refunded| {
            let billed = Billed::of_amount(-part.item.billed.amount.unwrap_or_default());
            Refunded { item: Item { billed, ..part.item.clone() }, gpu_ms: -part.gpu_ms, ..*part }
        };
        Self {
            amount: -self.amount,
            refunded: self.refunded.iter().map(reverse).collect(),
            reverses: Some(self.number),
            ..self.clone()
        }
    }

    /// Its items on a statement in `currency`. Those for a whole account have no payer yet.
    pub fn items(&self, currency: Option<&str>) -> Vec<Item> {
        let key = ItemKey { account: self.account.clone(), ..ItemKey::default() };
        let whole = Item { key, billed: Billed::of_amount(self.amount), ..Item::default() };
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
