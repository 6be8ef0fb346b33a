//! Holds the names in a site's exemptions against those that Slurm knows. One that matches nothing
//! protects nothing, so it is a mistake.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use gpuacct_units::name::Name;
use gpuacct_units::text;

use super::policy::Policy;
use crate::findings::Exempt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    User,
    Account,
    Partition,
    Qos,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::User, Self::Account, Self::Partition, Self::Qos];

    fn noun(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Partition => "partition",
            Self::Qos => "QOS",
        }
    }
}

/// A name in the config, and the table that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Named<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub table: &'static str,
}

/// The names of one kind that can spare a job. A limit's are among them, since it can say `never`.
pub fn named<'a>(kind: Kind, policy: &'a Policy, of_findings: &'a Exempt) -> Vec<Named<'a>> {
    let of_exempt = |exempt: &'a Exempt| {
        let names = match kind {
            Kind::User => &exempt.users,
            Kind::Account => &exempt.accounts,
            Kind::Partition => &exempt.partitions,
            Kind::Qos => &exempt.qos,
        };
        Vec::from_iter(names.iter().map(String::as_str))
    };
    let of_limits = match kind {
        Kind::User | Kind::Account => vec![],
        Kind::Partition => Vec::from_iter(policy.partitions()),
        Kind::Qos => Vec::from_iter(policy.qos()),
    };
    let tables = [
        ("[reclaim]", of_exempt(&policy.table().exempt)),
        ("[findings]", of_exempt(of_findings)),
        ("[[reclaim.limit]]", of_limits),
    ];
    let in_table = |(table, names): (_, Vec<_>)| {
        names.into_iter().map(move |name| Named { kind, name, table })
    };
    tables.into_iter().flat_map(in_table).collect()
}

/// A sentence for each of the names that is not among the `known`, with the nearest one that is.
pub fn mistakes(names: &[Named], known: &[String]) -> Vec<String> {
    let any_case = BTreeSet::from_iter(known.iter().map(|name| Name::new(name)));
    let mistake = |named: &Named| {
        let nearest = text::nearest(named.name, known.iter().map(String::as_str));
        let hint = nearest.map_or(String::new(), |name| format!(" (did you mean `{name}`?)"));
        format!("{named}, which Slurm does not know{hint}")
    };
    names.iter().filter(|it| !any_case.contains(&Name::new(it.name))).map(mistake).collect()
}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} names the {} `{}`", self.table, self.kind.noun(), text::fit(self.name, 60))
    }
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
