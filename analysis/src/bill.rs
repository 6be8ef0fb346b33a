//! A month's usage, priced and gathered into the lines of a statement.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::price::{Rate, rate_on, round_money};
use crate::usage::Usage;

/// Usage that has one payer and one price.
#[derive(Clone, Debug)]
pub struct Charge {
    pub account: Option<String>,
    pub gpu_type: Option<String>,
    pub is_mig: bool,
    pub day: Date,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub account: Option<String>,
    pub gpu_type: Option<String>,
    pub usage: Usage,
    /// None if the site has no rates.
    pub amount: Option<Decimal>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no rate covers GPU type {} on {day}; add a [[billing.rate]] for it, from that day or earlier",
    gpu_type.as_deref().unwrap_or("(unknown)")
)]
pub struct NoRate {
    pub gpu_type: Option<String>,
    pub day: Date,
}

/// Each line is rounded once, so the total is the sum of the lines.
pub fn lines(mut charges: Vec<Charge>, rates: &[Rate]) -> Result<Vec<Line>, NoRate> {
    charges.sort_by(|a, b| (a.day, &a.gpu_type).cmp(&(b.day, &b.gpu_type)));
    let mut sums: BTreeMap<_, (Usage, Decimal)> = BTreeMap::new();
    for Charge { account, gpu_type, is_mig, day, usage } in charges {
        let cost = match rate_on(rates, gpu_type.as_deref(), is_mig, day) {
            Some(rate) => rate.cost(&usage),
            None if rates.is_empty() => Decimal::ZERO,
            None => return Err(NoRate { gpu_type, day }),
        };
        let sum = sums.entry((account, gpu_type)).or_default();
        sum.0 += usage;
        sum.1 += cost;
    }
    let line = |((account, gpu_type), (usage, cost))| Line {
        account,
        gpu_type,
        usage,
        amount: (!rates.is_empty()).then(|| round_money(cost)),
    };
    Ok(sums.into_iter().map(line).collect())
}
