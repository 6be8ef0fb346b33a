//! Which runs a question is about, and which runs its asker may see.
//!
//! [`Filter::predicate`] is the only place that says what a filter means and who sees what. The
//! store applies the result to runs (as SQL), to rollups and to closed months.

use std::fmt;

use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

use super::card_name::CardName;
use super::dimension::Attribute;
use super::predicate::{Predicate, RunTest};

/// A user of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub uid: u32,
    /// Finds runs that were stored without a uid.
    pub name: Option<String>,
}

/// The name, or else the uid.
impl fmt::Display for Person {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => name.fmt(f),
            None => self.uid.fmt(f),
        }
    }
}

/// Whose runs an answer may include. Whoever holds the database decides it, never the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Viewer {
    Everything,
    /// Sees their own runs, and those of the accounts that they coordinate.
    User {
        person: Person,
        accounts: Vec<String>,
        /// The accounts that they belong to. They see the budgets of these, but not their jobs.
        member_of: Vec<String>,
    },
}

/// The runs that a question is about. An empty list allows anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub window: Window,
    pub owner: Option<Person>,
    /// Names or uids.
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    /// Projects of the site's mapping.
    pub projects: Vec<String>,
    /// Departments of that mapping.
    pub departments: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    pub clusters: Vec<String>,
    pub states: Vec<String>,
    /// Selects the whole of each job that ran on one of these nodes, as in sacct.
    pub nodes: Vec<String>,
    pub job_ids: Vec<JobId>,
    /// Job names, in which `*` stands for any text and `?` for any one character.
    pub names: Vec<String>,
    /// The programs that the runs count under, written in the same way.
    pub programs: Vec<String>,
    /// Selects the whole of each run that held any part of one of these cards.
    pub cards: Vec<CardName>,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            window: Window::ALL_TIME,
            owner: None,
            users: vec![],
            accounts: vec![],
            projects: vec![],
            departments: vec![],
            partitions: vec![],
            qos: vec![],
            clusters: vec![],
            states: vec![],
            nodes: vec![],
            job_ids: vec![],
            names: vec![],
            programs: vec![],
            cards: vec![],
        }
    }
}

impl Filter {
    /// Whether it needs the mapping.
    pub fn names_payers(&self) -> bool {
        !self.projects.is_empty() || !self.departments.is_empty()
    }

    /// The test that a run must pass for `viewer` to get it. The window is not part of it, and nor
    /// are the payers: the store adds their test, since it has the mapping.
    pub fn predicate(&self, viewer: &Viewer) -> Predicate {
        let mut tests = Vec::new();
        if let Viewer::User { person, accounts, .. } = viewer {
            let is_coordinated = Predicate::Is(Attribute::Account, accounts.clone());
            tests.push(Predicate::Any(vec![person.owns(), is_coordinated]));
        }
        tests.extend(self.owner.as_ref().map(Person::owns));
        if !self.users.is_empty() {
            let uids = self.users.iter().filter_map(|user| user.parse().ok()).collect();
            let has_name = Predicate::Is(Attribute::User, self.users.clone());
            tests.push(Predicate::Any(vec![has_name, Predicate::UidIn(uids)]));
        }
        for (attribute, names) in [
            (Attribute::Account, &self.accounts),
            (Attribute::Partition, &self.partitions),
            (Attribute::Qos, &self.qos),
            (Attribute::Cluster, &self.clusters),
            (Attribute::State, &self.states),
        ] {
            if !names.is_empty() {
                tests.push(Predicate::Is(attribute, names.clone()));
            }
        }
        if !self.nodes.is_empty() {
            tests.push(Predicate::Run(RunTest::Nodes(self.nodes.clone())));
        }
        if !self.names.is_empty() {
            tests.push(Predicate::Run(RunTest::JobNames(self.names.clone())));
        }
        if !self.programs.is_empty() {
            tests.push(Predicate::Run(RunTest::Programs(self.programs.clone())));
        }
        if !self.cards.is_empty() {
            tests.push(Predicate::Run(RunTest::Cards(self.cards.clone())));
        }
        if !self.job_ids.is_empty() {
            tests.push(Predicate::Run(RunTest::JobIds(self.job_ids.clone())));
        }
        Predicate::All(tests)
    }
}

impl Viewer {
    /// Whether the viewer may see a job that Slurm tells of, and that has this owner and account.
    pub fn sees_job_of(&self, uid: u32, account: Option<&str>) -> bool {
        let Self::User { person, accounts, .. } = self else { return true };
        let is_coordinated = |it| accounts.iter().any(|own| Attribute::Account.is_same(own, it));
        person.uid == uid || account.is_some_and(is_coordinated)
    }

    /// Whether the viewer may see an account's budget and its totals.
    pub fn sees_budget_of(&self, account: &str) -> bool {
        let Self::User { accounts, member_of, .. } = self else { return true };
        accounts.iter().chain(member_of).any(|other| Attribute::Account.is_same(account, other))
    }

    /// Whether the viewer may see every run that `filter` asks for. The answer does not depend on
    /// which runs there are, so telling it reveals nothing about them.
    pub fn sees_all_of(&self, filter: &Filter) -> bool {
        let Self::User { person, accounts, .. } = self else { return true };
        let is_viewer =
            |user: &String| Some(user) == person.name.as_ref() || user.parse() == Ok(person.uid);
        let is_coordinated = |account: &String| {
            accounts.iter().any(|other| Attribute::Account.is_same(account, other))
        };
        filter.owner.as_ref().is_some_and(|owner| owner.uid == person.uid)
            || !filter.users.is_empty() && filter.users.iter().all(is_viewer)
            || !filter.accounts.is_empty() && filter.accounts.iter().all(is_coordinated)
    }
}

impl Person {
    /// The uid says who owns a run. The name counts only for a run that has no uid.
    fn owns(&self) -> Predicate {
        let has_name = Predicate::Is(Attribute::User, self.name.as_slice().to_vec());
        let by_name = Predicate::All(vec![Predicate::UidUnknown, has_name]);
        Predicate::Any(vec![Predicate::UidIn(vec![self.uid]), by_name])
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_billing::bill::{Item, ItemKey};

    use super::*;

    fn job(uid: Option<u32>, user: &str, account: &str) -> Item {
        let key = ItemKey { account: Some(account.into()), ..ItemKey::default() };
        Item { key, uid, user: Some(user.into()), ..Item::default() }
    }

    fn al() -> Viewer {
        let person = Person { uid: 1, name: Some("al".into()) };
        Viewer::User { person, accounts: vec!["lab".into()], member_of: vec![] }
    }

    #[test]
    fn a_user_sees_their_own_jobs_and_those_of_accounts_that_they_coordinate() {
        let visible = Filter::default().predicate(&al());
        assert!(visible.holds_for(&job(Some(1), "renamed", "other")));
        assert!(visible.holds_for(&job(None, "al", "other")));
        assert!(visible.holds_for(&job(Some(2), "bo", "lab")));
        assert!(!visible.holds_for(&job(Some(2), "al", "other")), "an earlier owner of the name");
        assert!(!visible.holds_for(&job(None, "bo", "other")));
    }

    #[test]
    fn case_matters_in_the_names_of_users_but_not_of_accounts() {
        let visible = Filter::default().predicate(&al());
        assert!(visible.holds_for(&job(Some(2), "bo", "LAB")));
        assert!(!visible.holds_for(&job(None, "AL", "other")));
    }

    #[test]
    fn a_user_sees_all_of_a_question_about_themselves_or_their_accounts() {
        let sees_all = |users: &[&str], accounts: &[&str]| {
            let list = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
            let filter =
                Filter { users: list(users), accounts: list(accounts), ..Filter::default() };
            assert!(Viewer::Everything.sees_all_of(&filter));
            al().sees_all_of(&filter)
        };
        assert!(sees_all(&["al", "1"], &["other"]));
        assert!(sees_all(&["bo"], &["LAB"]));
        assert!(!sees_all(&[], &[]));
        assert!(!sees_all(&["al", "bo"], &[]));
        assert!(!sees_all(&[], &["lab", "other"]));
    }

    #[test]
    fn a_filter_never_widens_what_a_user_sees() {
        let secret = job(Some(2), "bo", "other");
        for filter in [
            Filter { users: vec!["bo".into()], ..Filter::default() },
            Filter { users: vec!["2".into()], ..Filter::default() },
            Filter { accounts: vec!["other".into()], ..Filter::default() },
            Filter { owner: Some(Person { uid: 2, name: None }), ..Filter::default() },
        ] {
            assert!(filter.predicate(&Viewer::Everything).holds_for(&secret), "{filter:?}");
            assert!(!filter.predicate(&al()).holds_for(&secret), "{filter:?}");
        }
    }
}
