//! A row of the table of budgets, for the terminal and the page.

use gpuacct_billing::awards::{Award, Unit as AwardUnit};
use gpuacct_billing::budget::Balance;
use gpuacct_billing::other_cells::OtherCells;
use gpuacct_units::name::Name;
use rust_decimal::Decimal;
use time::Date;

use crate::budget::{self, SlurmLimit};
use crate::coverage::Gap;
use crate::pricing::Pricing;
use crate::{Cell, Field, Unit};

pub const BILLING_HOURS: &str = "billing_hours";

/// An award, or a limit of Slurm's.
#[derive(Clone, Default)]
pub struct Row {
    pub account: String,
    pub cluster: Option<Name>,
    pub from: Option<Date>,
    pub until: Option<Date>,
    pub unit: String,
    pub is_money: bool,
    pub limit: Decimal,
    pub used: Option<Decimal>,
    pub runs_out: Option<Date>,
    pub unspent: Option<Decimal>,
    pub overlaps: bool,
    pub lacks_sub_accounts: bool,
    pub energy_gap: Option<Gap>,
    pub unknown_shares: Option<u64>,
    pub has_outdated_refund: bool,
    pub other: OtherCells,
}

impl Row {
    pub fn of_award(balance: Balance, today: Date, pricing: &Pricing) -> Self {
        let energy_gap = budget::energy_gap(&balance, pricing);
        let (runs_out, unspent) = (balance.runs_out(today), balance.unspent(today));
        let Award { account, cluster, from, until, unit, limit, overlaps, other, .. } =
            balance.award;
        let is_money = unit == AwardUnit::Money;
        let money = pricing.currency.clone().unwrap_or("money".into());
        Self {
            account: account.into(),
            from: Some(from),
            until: Some(until),
            unit: if is_money { money } else { "gpu_hours".into() },
            is_money,
            limit,
            used: balance.used,
            runs_out,
            unspent,
            cluster,
            overlaps,
            lacks_sub_accounts: balance.lacks_sub_accounts,
            energy_gap,
            unknown_shares: Some(balance.unknown_shares),
            has_outdated_refund: balance.has_outdated_refund,
            other,
        }
    }

    pub fn of_slurm(limit: SlurmLimit) -> Self {
        Self {
            account: limit.account,
            unit: if limit.is_of_billing { BILLING_HOURS } else { "gpu_hours" }.into(),
            limit: limit.limit_hours,
            used: limit.used_hours,
            ..Self::default()
        }
    }

    /// It is negative if the budget is overdrawn.
    pub fn left(&self) -> Option<Decimal> {
        Some(self.limit - self.used?)
    }

    /// An amount in the row's unit, as in `1,200.00 EUR` or `35 GPU-hours`.
    pub fn quantity(&self, value: Decimal, pricing: &Pricing) -> String {
        match self.unit.as_str() {
            _ if self.is_money => budget::quantity(value, AwardUnit::Money, pricing),
            BILLING_HOURS => format!("{} billing-hours", budget::hours(value)),
            _ => budget::quantity(value, AwardUnit::GpuHours, pricing),
        }
    }

    pub fn percent(&self, part: Option<Decimal>) -> Option<f64> {
        f64::try_from((part? * Decimal::ONE_HUNDRED).checked_div(self.limit)?).ok()
    }
}

pub fn fields(pricing: &Pricing) -> Vec<Field<Row>> {
    type F = Field<Row>;
    let decimals = pricing.decimals;
    let quantity = |name, title, get: fn(&Row) -> Option<Decimal>| {
        F::new(name, title, move |row| match get(row)? {
            value if row.is_money => Some(Cell::Money(decimals.round(value))),
            value => Some(Unit::Amount.of(f64::try_from(value).ok())),
        })
    };
    let day = |name, title, get: fn(&Row) -> Option<Date>| {
        F::new(name, title, move |row| get(row).map(|day| day.to_string()))
    };
    vec![
        F::new("account", "Account", |row| row.account.clone()),
        day("from", "From", |row| row.from),
        day("until", "Until", |row| row.until),
        F::new("unit", "Unit", |row| row.unit.clone()),
        quantity("limit", "Limit", |row| Some(row.limit)),
        quantity("used", "Used", |row| row.used).covering(|row| row.energy_gap),
        quantity("left", "Left", Row::left).covering(|row| row.energy_gap),
        day("runs_out", "Runs out", |row| row.runs_out),
        quantity("unspent", "Unspent", |row| row.unspent),
        F::new("used_percent", "Spent", |row| Unit::Percent.of(row.percent(row.used))),
        F::new("source", "Source", |row| if row.from.is_some() { "award" } else { "slurm" }),
        F::new("cluster", "Cluster", |row| row.cluster.clone().map(String::from)).not_in_csv(),
        F::new("overlaps", "Overlaps", |row| Cell::Flag(row.overlaps)).not_in_csv(),
        F::new("lacks_sub_accounts", "Lacks sub-accounts", |row| {
            Cell::Flag(row.lacks_sub_accounts)
        })
        .not_in_csv(),
        F::new("energy_coverage_percent", "Energy known", |row| {
            Unit::Percent.of(row.energy_gap.and_then(|gap| gap.coverage.percent()))
        })
        .not_in_csv(),
        F::new("jobs_of_unknown_share", "Unknown shares", |row| {
            Unit::Integer.of_integer(row.unknown_shares)
        })
        .not_in_csv(),
        F::new("has_outdated_refund", "Outdated refund", |row| Cell::Flag(row.has_outdated_refund))
            .not_in_csv(),
    ]
}
