//! The limits that Slurm itself has on accounts, and its counters, as sshare prints them.

use gpuacct_units::name::Name;

use crate::tres;

/// The arguments of sshare for [`parse`]. It then lists the accounts, and the caller's own rows.
pub const ARGUMENTS: [&str; 3] =
    ["--noheader", "--parsable2", "--format=Account,User,GrpTRESMins,GrpTRESRaw"];

/// One account's row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccountShare {
    pub account: Name,
    /// Whether the caller has a row under it.
    pub is_callers: bool,
    limits: String,
    counters: String,
}

impl AccountShare {
    /// The `GrpTRESMins` for one TRES, such as `gres/gpu`.
    pub fn limit_minutes(&self, name: &str) -> Option<u64> {
        tres::value(&self.limits, name)?.parse().ok()
    }

    /// What Slurm has counted against that limit, after decay.
    pub fn used_minutes(&self, name: &str) -> Option<u64> {
        tres::value(&self.counters, name)?.parse().ok()
    }
}

pub fn parse(output: &str) -> Vec<AccountShare> {
    let mut shares: Vec<AccountShare> = Vec::new();
    for line in output.lines() {
        let [account, user, limits, counters] = line.split('|').collect::<Vec<_>>()[..] else {
            continue;
        };
        // The account is indented by its depth in the tree.
        let account = Name::new(account.trim());
        if user.is_empty() {
            shares.push(AccountShare {
                account,
                is_callers: false,
                limits: limits.into(),
                counters: counters.into(),
            });
        } else if let Some(share) = shares.iter_mut().rfind(|share| share.account == account) {
            share.is_callers = true;
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accounts_limit_is_not_confused_with_a_users_or_a_types() {
        let shares = parse(
            "root|||gres/gpu=9\n lab||gres/gpu:a100=5,gres/gpu=600|cpu=4,gres/gpu=90\n  lab|al|gres/gpu=1|gres/gpu=2\n",
        );
        let told = |it: &AccountShare| {
            (it.is_callers, it.limit_minutes("gres/gpu"), it.used_minutes("gres/gpu"))
        };
        assert_eq!(
            Vec::from_iter(shares.iter().map(told)),
            [(false, None, Some(9)), (true, Some(600), Some(90))]
        );
    }
}
