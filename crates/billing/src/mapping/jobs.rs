//! The jobs that some projects pay for, in a form that a query can select.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::name::Name;
use time::Date;

use super::{JobNames, Mapping, Row};

/// An account's jobs are sorted out here if that takes at most so many look-ups for each of its rows.
const MAX_LOOKUPS_PER_ROW: usize = 16;
/// SQLite cannot take a condition with many more.
const MAX_SETS: usize = 100;

/// Some users or wckeys, in any case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Names {
    Only(Vec<Name>),
    /// This includes jobs that have no such name.
    AllBut(Vec<Name>),
}

/// The jobs that have one of these accounts, one of these users and one of these wckeys.
#[derive(Debug, PartialEq, Eq)]
pub struct JobSet {
    pub accounts: Vec<Name>,
    pub users: Names,
    pub wckeys: Names,
}

/// The jobs that some projects pay for.
pub struct ProjectJobs {
    pub sets: Vec<JobSet>,
    /// If not, the sets have more than that, and each job's payer must be asked for each day.
    pub is_exact: bool,
}

/// Whether `project` is one of those that a user listed. A name with commas counts too, although
/// the command line has cut it into several.
pub fn is_listed(project: &str, listed: &[String]) -> bool {
    let is_it = |parts: &[String]| Name::same(project, &parts.join(","));
    listed.windows(1).chain(listed.windows(project.split(',').count())).any(is_it)
}

impl Mapping {
    /// The jobs whose [payer](Self::payer) is one of these projects on any day.
    pub fn jobs_of(&self, projects: &[String]) -> ProjectJobs {
        // An account without a row is its own project.
        let mut accounts = BTreeSet::from_iter(projects.iter().map(|project| Name::new(project)));
        let is_named = |row: &&Row| is_listed(&row.project, projects);
        accounts.extend(self.rows().iter().filter(is_named).map(|row| row.account.clone()));
        let everyone = || (Names::AllBut(vec![]), Names::AllBut(vec![]));
        let mut sets = BTreeMap::<_, Vec<Name>>::new();
        let mut is_exact = true;
        for account in accounts {
            let by_day = self.parts_by_day(&account, projects);
            is_exact &= by_day.as_ref().is_some_and(|by_day| by_day.len() == 1);
            let parts = by_day.unwrap_or_else(|| [vec![everyone()]].into());
            for users_and_wckeys in BTreeSet::from_iter(parts.into_iter().flatten()) {
                sets.entry(users_and_wckeys).or_default().push(account.clone());
            }
        }
        if sets.len() > MAX_SETS {
            (sets, is_exact) =
                ([(everyone(), sets.into_values().flatten().collect())].into(), false);
        }
        let set = |((users, wckeys), accounts)| JobSet { accounts, users, wckeys };
        ProjectJobs { sets: sets.into_iter().map(set).collect(), is_exact }
    }

    /// The same for departments. The sets have whole accounts.
    pub fn jobs_of_departments(&self, departments: &[String]) -> ProjectJobs {
        let is_theirs = |row: &Row| is_listed(&row.department, departments);
        let is_for_all = |row: &Row| {
            row.jobs().1 == [""; 3] && row.days.from.is_none() && row.days.contains(Date::MAX)
        };
        let accounts = self.rows().chunk_by(|a, b| a.account == b.account);
        let accounts = Vec::from_iter(accounts.filter(|rows| rows.iter().any(is_theirs)));
        let is_exact = accounts.iter().all(|rows| {
            rows.iter().any(|row| is_theirs(row) && is_for_all(row))
                && rows.iter().all(|row| is_theirs(row) || row.department.is_empty())
        });
        let accounts = accounts.iter().map(|rows| rows[0].account.clone()).collect();
        let set = JobSet { accounts, users: Names::AllBut(vec![]), wckeys: Names::AllBut(vec![]) };
        ProjectJobs { sets: vec![set], is_exact }
    }

    /// The users and wckeys for which these projects pay in one account, as they are on different
    /// days. None if that depends on the cluster, or if there are too many cases.
    fn parts_by_day(
        &self,
        account: &str,
        projects: &[String],
    ) -> Option<BTreeSet<Vec<(Names, Names)>>> {
        let rows = self.rows_of(account);
        let mentioned = |name: fn(&Row) -> &Name| {
            BTreeSet::from_iter(rows.iter().map(name).filter(|it| !it.is_empty()).cloned())
        };
        let (users, wckeys) = (mentioned(|row| &row.user), mentioned(|row| &row.wckey));
        let changes = self.changes_of(Some(account));
        let lookups = (users.len() + 1) * (wckeys.len() + 1) * (changes.len() + 1);
        let is_simple = lookups <= MAX_LOOKUPS_PER_ROW * (rows.len() + 1)
            && rows.iter().all(|row| row.cluster.is_empty());
        let days = changes.iter().copied().chain([Date::MIN]);
        is_simple.then(|| {
            days.map(|day| self.parts_of(account, &users, &wckeys, projects, day)).collect()
        })
    }

    /// The same on one day. All users and wckeys that the account's rows do not mention have the same
    /// payer, so the empty name stands for them.
    fn parts_of(
        &self,
        account: &str,
        users: &BTreeSet<Name>,
        wckeys: &BTreeSet<Name>,
        projects: &[String],
        day: Date,
    ) -> Vec<(Names, Names)> {
        let users_with = |wckey: &str| {
            let is_paid = |user: &str| {
                let names = JobNames {
                    user: Some(user),
                    wckey: Some(wckey),
                    ..JobNames::of_account(Some(account))
                };
                let project = self.payer(names, day).project;
                project.is_some_and(|project| is_listed(&project, projects))
            };
            let are_others_paid = is_paid("");
            let exceptions = users.iter().filter(|user| is_paid(user) != are_others_paid);
            let exceptions = exceptions.cloned().collect();
            if are_others_paid { Names::AllBut(exceptions) } else { Names::Only(exceptions) }
        };
        let mut wckeys_by_users = BTreeMap::<Names, Vec<Name>>::new();
        for wckey in wckeys {
            wckeys_by_users.entry(users_with(wckey)).or_default().push(wckey.clone());
        }
        let mut parts = vec![(users_with(""), Names::AllBut(wckeys.iter().cloned().collect()))];
        parts.extend(wckeys_by_users.into_iter().map(|(users, it)| (users, Names::Only(it))));
        parts.retain(|(users, _)| *users != Names::Only(vec![]));
        parts
    }
}
