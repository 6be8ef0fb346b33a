//! The worst runs of the consumers that wasted most. Many small runs can put a consumer first,
//! although none of them is among the site's worst.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuacct_billing::mapping::Payer;
use gpuacct_protocol::query::{Cursor, Dimension, Group};
use gpuacct_units::name::Name;

/// How many consumers of each kind lead by wasted time, and how many by wasted money.
const LEADERS: usize = 3;
const RUNS_EACH: usize = 3;

/// Whose a run is.
pub struct Owner {
    pub user: Option<String>,
    pub account: Option<String>,
    pub payer: Payer,
}

impl Owner {
    fn name(&self, dimension: Dimension) -> Option<&String> {
        match dimension {
            Dimension::User => self.user.as_ref(),
            Dimension::Account => self.account.as_ref(),
            Dimension::Project => self.payer.project.as_ref(),
            Dimension::Department => self.payer.department.as_ref(),
            _ => None,
        }
    }
}

struct Leader<T> {
    dimension: Dimension,
    name: String,
    /// Whose runs it has. A name is none if it is unknown.
    users: BTreeSet<Option<String>>,
    /// How many of its runs are to be listed.
    wanted: usize,
    /// By their wasted time, the worst first.
    runs: BTreeMap<(Reverse<u64>, Cursor), T>,
}

impl<T> Leader<T> {
    /// Whether no run that wasted `ms` or less could get on its list.
    fn is_closed_to(&self, ms: u64) -> bool {
        self.runs.len() >= self.wanted
            && self.runs.last_key_value().is_none_or(|((Reverse(last_ms), _), _)| *last_ms > ms)
    }
}

/// The leaders, each with its worst runs so far. A `T` stands for a run.
pub struct Leaders<T>(Vec<Leader<T>>);

impl<T: Clone> Leaders<T> {
    /// `groups` are the sums of waste by `by`.
    pub fn among(groups: &[Group], by: &[Dimension]) -> Self {
        use Dimension::*;
        let key = |group: &Group, dimension| {
            group.key(by.iter().position(|&other| other == dimension)?).map(String::from)
        };
        let mut leaders = Vec::new();
        for dimension in [Department, Project, Account, User] {
            let mut sums = BTreeMap::<String, (Group, BTreeSet<_>)>::new();
            for group in groups {
                let Some(name) = key(group, dimension) else { continue };
                let empty = || Group { cost: group.cost, ..Group::default() };
                let (sum, users) = sums.entry(name).or_insert_with(|| (empty(), BTreeSet::new()));
                sum.absorb(group);
                users.insert(key(group, User));
            }
            let mut ranked = Vec::from_iter(&sums);
            ranked.sort_by_cached_key(|(_, (sum, _))| Reverse(sum.wasted_ms()));
            let by_time = Vec::from_iter(ranked.iter().take(LEADERS).copied());
            ranked.sort_by_cached_key(|(_, (sum, _))| Reverse(sum.wasted_cost()));
            let first = BTreeMap::from_iter(ranked.into_iter().take(LEADERS).chain(by_time));
            leaders.extend(first.into_iter().map(|(name, (sum, users))| Leader {
                dimension,
                name: name.clone(),
                users: users.clone(),
                wanted: RUNS_EACH.min(sum.runs as usize),
                runs: BTreeMap::new(),
            }));
        }
        Self(leaders)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn offer(&mut self, owner: &Owner, wasted_ms: u64, at: Cursor, run: impl Fn() -> T) {
        for leader in &mut self.0 {
            let is_own = owner.name(leader.dimension).is_some_and(|name| match leader.dimension {
                Dimension::User => *name == leader.name,
                _ => Name::same(name, &leader.name),
            });
            if is_own && !leader.is_closed_to(wasted_ms) {
                leader.runs.insert((Reverse(wasted_ms), at), run());
                if leader.runs.len() > RUNS_EACH {
                    leader.runs.pop_last();
                }
            }
        }
    }

    /// Whether every list is certain, if the runs that are left wasted `ms` or less.
    pub fn are_closed_to(&self, ms: u64) -> bool {
        self.0.iter().all(|leader| leader.is_closed_to(ms))
    }

    /// Whether a run of this user's that wasted `ms` might get on a list.
    pub fn may_want(&self, user: &Option<String>, ms: u64) -> bool {
        let has_user = |it: &Leader<T>| it.users.contains(user) || it.users.contains(&None);
        self.0.iter().any(|leader| !leader.is_closed_to(ms) && has_user(leader))
    }

    /// The users of the leaders that have no run yet which wasted more than `ms`.
    pub fn users_without_a_run_over(&self, ms: u64) -> BTreeSet<Option<String>> {
        let has_one =
            |it: &Leader<T>| it.runs.keys().any(|(Reverse(wasted_ms), _)| *wasted_ms > ms);
        self.0.iter().filter(|it| !has_one(it)).flat_map(|it| it.users.clone()).collect()
    }

    /// Each run once, the worst first.
    pub fn into_runs(self) -> impl Iterator<Item = T> {
        BTreeMap::from_iter(self.0.into_iter().flat_map(|leader| leader.runs)).into_values()
    }
}
