//! The class of customer of each account, and the days on which its payer changes.
//!
//! A closed month keeps those that it was closed with, so that a new mapping corrects nothing.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::name::Name;
use serde::{Deserialize, Deserializer, Serialize};
use time::Date;

use crate::days::Days;

/// The names by which the mapping finds a job's rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobNames<'a> {
    pub account: Option<&'a str>,
    pub user: Option<&'a str>,
    pub wckey: Option<&'a str>,
    pub cluster: Option<&'a str>,
}

impl<'a> JobNames<'a> {
    /// Only an account's own row applies to these.
    pub fn of_account(account: Option<&'a str>) -> Self {
        Self { account, ..Self::default() }
    }

    /// Takes the account, the user, the wckey and the cluster.
    pub fn of(names: &'a [Option<String>; 4]) -> Self {
        let [account, user, wckey, cluster] = names.each_ref().map(Option::as_deref);
        Self { account, user, wckey, cluster }
    }

    /// Those of its account's rows that apply to it on any day, the strongest first. A wckey is
    /// stronger than a user, and that than a cluster.
    ///
    /// `names` gives a row's user, wckey and cluster, and `all` must be sorted by them.
    pub(crate) fn rows<R>(self, all: &[R], names: impl Fn(&R) -> [&str; 3]) -> Vec<&R> {
        fn own_then_any(name: &str) -> impl Iterator<Item = &str> {
            Some(name).filter(|name| !name.is_empty()).into_iter().chain([""])
        }
        let mut found = Vec::new();
        if all.is_empty() {
            return found;
        }
        let [user, wckey, cluster] =
            [self.user, self.wckey, self.cluster].map(|name| Name::new(name.unwrap_or("")));
        for wckey in own_then_any(&wckey) {
            for user in own_then_any(&user) {
                for wanted in own_then_any(&cluster).map(|cluster| [user, wckey, cluster]) {
                    let rest = &all[all.partition_point(|row| names(row) < wanted)..];
                    found.extend(rest.iter().take_while(|row| names(row) == wanted));
                }
            }
        }
        found
    }
}

/// A row of the mapping that has a class or dates. An empty user, wckey or cluster allows any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Row {
    user: Name,
    wckey: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    cluster: Name,
    class: Name,
    #[serde(default, skip_serializing_if = "Days::is_always")]
    days: Days,
}

/// The rows of each account that is known, sorted by their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classes(#[serde(deserialize_with = "sorted")] BTreeMap<Name, Vec<Row>>);

/// Months have been closed with the rows in any order.
fn sorted<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<Name, Vec<Row>>, D::Error> {
    let mut accounts = BTreeMap::<Name, Vec<Row>>::deserialize(input)?;
    accounts.values_mut().for_each(|rows| rows.sort_unstable());
    Ok(accounts)
}

impl Classes {
    /// Adds the mapping's next row, whose class may be empty. `names` has its user, wckey and cluster.
    pub(crate) fn add(&mut self, account: &str, names: [&str; 3], class: &str, days: Days) {
        let rows = self.0.entry(account.into()).or_default();
        if !class.is_empty() || !days.is_always() {
            let [user, wckey, cluster] = names.map(Name::new);
            // Most accounts have only one.
            rows.reserve_exact(rows.is_empty().into());
            rows.push(Row { user, wckey, cluster, class: class.into(), days });
        }
    }

    /// The class of each row that has one.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.values().flatten().map(|row| &*row.class).filter(|class| !class.is_empty())
    }

    /// The days on which a row of an account begins or ceases to apply.
    pub fn payer_changes(&self, account: Option<&str>) -> BTreeSet<Date> {
        let rows = self.0.get(&Name::new(account.unwrap_or(""))).into_iter().flatten();
        rows.flat_map(|row| row.days.edges()).collect()
    }

    /// The days on which the class of any account can change.
    pub fn changes(&self) -> impl Iterator<Item = Date> {
        let rows = self.0.values().flatten().filter(|row| !row.class.is_empty());
        rows.flat_map(|row| row.days.edges())
    }

    pub fn knows(&self, account: Option<&str>) -> bool {
        self.0.contains_key(&Name::new(account.unwrap_or("")))
    }

    /// Takes an account's classes from `today`, unless the account is known already.
    pub fn pin(&mut self, account: Option<&str>, today: &Self) {
        let entry = self.0.entry(Name::new(account.unwrap_or("")));
        entry.or_insert_with_key(|name| today.0.get(name).cloned().unwrap_or_default());
    }

    pub fn of(&self, job: JobNames, day: Date) -> Option<&str> {
        let all = self.0.get(&Name::new(job.account?))?;
        let mut rows = job.rows(all, |row| [&row.user, &row.wckey, &row.cluster]).into_iter();
        rows.find(|row| !row.class.is_empty() && row.days.contains(day)).map(|row| &*row.class)
    }
}
