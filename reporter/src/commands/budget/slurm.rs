//! Slurm's own limits, and the commands that would make Slurm enforce the awards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use gpuacct_billing::awards::Unit;
use gpuacct_billing::budget::Balance;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::sshare::{self, AccountShare};
use gpuacct_units::text;
use gpuacct_view::budget::SlurmLimit;
use rust_decimal::Decimal;
use time::Date;

const TIMEOUT: Duration = Duration::from_secs(10);
const GPU_TRES: &str = "gres/gpu";

/// Asks slurmctld, as the caller. sshare only reads.
pub fn shares() -> Result<Vec<AccountShare>> {
    Ok(sshare::parse(&Command::new("sshare").args(sshare::ARGUMENTS).within(TIMEOUT).output()?))
}

/// An account's limits on GPUs and on the `billing` TRES.
pub fn limits(share: &AccountShare) -> impl Iterator<Item = SlurmLimit> {
    let hours = |minutes: u64| Decimal::from(minutes) / Decimal::from(60);
    [GPU_TRES, "billing"].into_iter().filter_map(move |tres| {
        Some(SlurmLimit {
            account: share.account.to_string(),
            is_of_billing: tres != GPU_TRES,
            limit_hours: hours(share.limit_minutes(tres)?),
            used_hours: share.used_minutes(tres).map(hours),
        })
    })
}

/// A shell script that lets each account use what is left of its current award, and no more.
///
/// Slurm's counter began at another time than the award, so the limit is that counter plus what is left.
/// An account whose awards are over has nothing left. `cluster` is the one that `shares` is of.
pub fn commands(
    balances: &[Balance],
    shares: &[AccountShare],
    cluster: Option<&str>,
    today: Date,
) -> Vec<String> {
    let mut lines = vec![
        "# Slurm's counters decay unless PriorityDecayHalfLife=0. See \"Budgets\" in the manual's prices.md."
            .to_owned(),
    ];
    let mut limits = BTreeMap::new();
    let is_over = |balance: &Balance| balance.award.until < today;
    let is_here = |balance: &Balance| {
        balance.award.cluster.as_ref().is_none_or(|own| cluster.is_some_and(|it| own.is(it)))
    };
    let shares = BTreeMap::from_iter(shares.iter().map(|share| (&share.account, share)));
    let awarded = balances.iter().filter(|balance| balance.is_current(today) && is_here(balance));
    let awarded = BTreeSet::from_iter(awarded.map(|balance| &balance.award.account));
    for balance in balances {
        if !balance.is_current(today) && awarded.contains(&balance.award.account) {
            continue;
        }
        let left = if is_over(balance) { Some(Decimal::ZERO) } else { balance.left() };
        let account = &balance.award.account;
        let is_plain = account.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let share = shares.get(account);
        let why = match (left, share.and_then(|share| share.used_minutes(GPU_TRES))) {
            _ if !is_plain => "its name is not safe in a command",
            _ if !is_here(balance) => "an award is for another cluster than this host's",
            _ if balance.award.unit == Unit::Money => "Slurm can limit GPU time, but not money",
            _ if today < balance.award.from => "its award has not begun",
            (None, _) => "its use is unknown",
            _ if balance.lacks_sub_accounts && !is_over(balance) => {
                "the use of its sub-accounts is unknown"
            }
            (_, None) => {
                "Slurm has no counter for it; is it an account, and is gres/gpu in AccountingStorageTRES?"
            }
            (Some(left), Some(counted)) => {
                let minutes =
                    (left.max(Decimal::ZERO) * Decimal::from(60)).floor() + Decimal::from(counted);
                let limit = limits.entry(account).or_insert(minutes);
                *limit = minutes.min(*limit);
                continue;
            }
        };
        lines.push(format!("# {}: {why}", text::printable(account)));
    }
    lines.dedup();
    let cluster = "where cluster=\"$cluster\"";
    if !limits.is_empty() {
        lines.push(
            "cluster=$(scontrol show config | awk '$1 == \"ClusterName\" { print $3 }')".into(),
        );
    }
    lines.extend(limits.iter().map(|(account, minutes)| {
        format!("sacctmgr -i modify account {cluster} name={account} set GrpTRESMins={GPU_TRES}={minutes}")
    }));
    lines
}

#[cfg(test)]
mod tests {
    use gpuacct_billing::awards::Award;
    use time::macros::date;

    use super::*;

    #[test]
    fn the_limit_is_slurms_counter_plus_what_is_left_and_names_stay_text() {
        let today = date!(2026 - 06 - 01);
        let balance = |account: &str, unit, used: i64| {
            let award = Award::new(account, today, today, unit, 10.into());
            Balance { used: Some(used.into()), ..Balance::unused(award) }
        };
        let ended = |account| {
            let mut ended = balance(account, Unit::GpuHours, 0);
            (ended.award.from, ended.award.until) = (date!(2026 - 01 - 01), date!(2026 - 05 - 31));
            ended
        };
        let on = |cluster: &str, mut balance: Balance| {
            balance.award.cluster = Some(cluster.into());
            balance
        };
        let balances = [
            ended("a"),
            ended("e"),
            balance("a", Unit::GpuHours, 4),
            on("south", balance("a", Unit::GpuHours, 9)),
            on("north", balance("b", Unit::GpuHours, 99)),
            Balance { lacks_sub_accounts: true, ..balance("c", Unit::GpuHours, 0) },
            balance("c", Unit::Money, 0),
            balance("d;reboot", Unit::GpuHours, 0),
        ];
        let shares = sshare::parse(
            "a|||gres/gpu=7\nb|||gres/gpu=5\nc|||gres/gpu=0\nd;reboot|||gres/gpu=0\ne|||gres/gpu=3",
        );
        let lines = commands(&balances, &shares, Some("north"), today);
        let limits =
            lines.iter().filter_map(|line| line.strip_prefix("sacctmgr")?.split("name=").last());
        assert_eq!(
            Vec::from_iter(limits),
            [
                "a set GrpTRESMins=gres/gpu=367",
                "b set GrpTRESMins=gres/gpu=5",
                "e set GrpTRESMins=gres/gpu=3"
            ]
        );
    }
}
