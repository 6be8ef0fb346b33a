//! An award's balance in words, for statements and mail.

use gpuacct_billing::awards::{Award, Unit};
use gpuacct_billing::budget::Balance;
use gpuacct_units::text;
use rust_decimal::Decimal;
use time::Date;

use crate::coverage::{Basis, Gap};
use crate::numbers::grouped;
use crate::pricing::Pricing;

/// A limit of Slurm's own on an account, from GrpTRESMins, and what Slurm's counter says.
pub struct SlurmLimit {
    pub account: String,
    /// Whether it limits the `billing` TRES, and not GPUs.
    pub is_of_billing: bool,
    pub limit_hours: Decimal,
    pub used_hours: Option<Decimal>,
}

pub(crate) fn hours(value: Decimal) -> String {
    grouped(&value.round_dp(1).normalize().to_string())
}

pub(crate) fn quantity(value: Decimal, unit: Unit, pricing: &Pricing) -> String {
    match unit {
        Unit::GpuHours => format!("{} GPU-hours", hours(value)),
        Unit::Money => pricing.with_currency(grouped(&pricing.decimals.round(value).to_string())),
    }
}

/// Says what an account has, has used and has left, and how long that will last.
pub fn sentence(balance: &Balance, today: Date, pricing: &Pricing) -> String {
    let mut words = standing(balance, today, pricing);
    if balance.award.overlaps {
        words += " This award overlaps another, and each counts all the use.";
    }
    if balance.lacks_sub_accounts {
        words += " Its use may be higher, since slurmdbd did not say which accounts are below it.";
    }
    for note in energy_gap(balance, pricing)
        .and_then(Gap::note)
        .into_iter()
        .chain(shares_note(balance))
        .chain(refund_note(balance))
    {
        words += &format!(" {note}");
    }
    words
}

/// How much of its energy is in the money that an award has used. None if energy is free.
pub fn energy_gap(balance: &Balance, pricing: &Pricing) -> Option<Gap> {
    pricing
        .bills_energy
        .then_some(Gap { basis: Basis::EnergyCost, coverage: balance.energy_coverage })
}

/// Counts the jobs that an award's use leaves out, if there are any.
pub fn shares_note(Balance { award, unknown_shares, .. }: &Balance) -> Option<String> {
    (*unknown_shares > 0).then(|| {
        let jobs = text::count(*unknown_shares as usize, "job");
        format!("The use of {} leaves out {jobs} whose share of a card is unknown.", award.account)
    })
}

/// Says that an award's use rests on a refund which no longer fits its job, if it does.
pub fn refund_note(Balance { award, has_outdated_refund, .. }: &Balance) -> Option<String> {
    has_outdated_refund.then(|| {
        format!(
            "The use of {} may be wrong, because a job has changed since it was refunded or moved.",
            award.account
        )
    })
}

fn standing(balance: &Balance, today: Date, pricing: &Pricing) -> String {
    let Award { account, from, until, unit, limit, cluster, .. } = &balance.award;
    let amount = |value| quantity(value, *unit, pricing);
    let place = cluster.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let award =
        format!("The account {account} has {}{place} from {from} until {until}.", amount(*limit));
    let Some((used, left)) = balance.used.zip(balance.left()) else {
        return format!(
            "{award} Its use is unknown, because some jobs have no price or were pruned."
        );
    };
    let pace = match balance.pace_days.round() {
        days if days == Decimal::ONE => "At the pace of the last day".into(),
        days => format!("At the pace of the last {days} days"),
    };
    let outlook = match (balance.runs_out(today), balance.unspent(today)) {
        _ if left < Decimal::ZERO => {
            return format!(
                "{award} It has used {}, which is {} too much.",
                amount(used),
                amount(-left)
            );
        }
        _ if left.is_zero() || today > *until => String::new(),
        (Some(day), _) => format!(" {pace}, it runs out on {day}."),
        (None, Some(unspent)) => format!(" {pace}, it lasts, with {} unspent.", amount(unspent)),
        (None, None) => String::new(),
    };
    format!("{award} It has used {}, and has {} left.{outlook}", amount(used), amount(left))
}
