//! The names in a site's exemptions. One that matches nothing protects nothing, so it is a mistake.

use std::collections::{BTreeSet, HashMap};

use gpuacct_units::known::{Kind, Mention};
use gpuacct_units::name::Name;

use super::policy::Policy;
use crate::findings::Exempt;

/// The names that can spare a job. A limit's are among them, since it can say `never`.
pub fn mentions<'a>(policy: &'a Policy, of_findings: &'a Exempt) -> Vec<Mention<'a>> {
    let partitions = policy.partitions().into_iter().map(|name| (Kind::Partition, name));
    let of_limits = partitions.chain(policy.qos().map(|name| (Kind::Qos, name)));
    let of_limits = of_limits.map(|(kind, name)| Mention::new(kind, name, "[[reclaim.limit]]"));
    let of_reclaim = policy.table().exempt.mentions("[reclaim]");
    of_reclaim.chain(of_findings.mentions("[findings]")).chain(of_limits).collect()
}

/// All that is exempt from reclaiming: what either table names, and the accounts below those.
/// `parents` has each account's parent.
pub fn in_effect(
    policy: &Policy,
    of_findings: &Exempt,
    parents: &HashMap<Name, Option<Name>>,
) -> Exempt {
    let own = &policy.table().exempt;
    let both = |names: fn(&Exempt) -> &Vec<String>| [&names(own)[..], names(of_findings)].concat();
    let mut accounts = BTreeSet::from_iter(both(|it| &it.accounts).iter().map(|it| Name::new(it)));
    let is_below = |account: &&Name| {
        let ancestors = std::iter::successors(Some(*account), |name| parents.get(*name)?.as_ref());
        ancestors.take(parents.len()).any(|name| accounts.contains(name))
    };
    let below = Vec::from_iter(parents.keys().filter(is_below).cloned());
    accounts.extend(below);
    Exempt {
        users: both(|it| &it.users),
        accounts: accounts.into_iter().map(String::from).collect(),
        partitions: both(|it| &it.partitions),
        qos: both(|it| &it.qos),
    }
}
