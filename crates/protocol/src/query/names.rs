//! The question whether the names that an answer depends on match anything.

use std::collections::BTreeSet;

use gpuacct_units::known::{Kind, Mention};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

use super::dimension::{Dimension, Origin};
use super::filter::Filter;
use super::jobs::Depth;
use super::request::{Reply, Request};
use super::top::TopRuns;

/// Where the site has written names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// Rates, factors and allowances.
    Prices,
    Mapping,
    Awards,
    /// The jobs that are exempt from findings.
    Findings,
}

impl Topic {
    pub fn title(self) -> &'static str {
        match self {
            Self::Prices => "the price list",
            Self::Mapping => "the mapping",
            Self::Awards => "the awards",
            Self::Findings => "the exemptions",
        }
    }

    /// Says that it has a mistake without the name, which may be that of someone else's account.
    pub fn mistake(self) -> String {
        format!("a name in {} matches nothing", self.title())
    }

    /// What a mistake in it does to an answer.
    pub fn effect(self) -> &'static str {
        match self {
            Self::Prices => "costs may be wrong",
            Self::Mapping => "payers and costs may be wrong",
            Self::Awards => "budgets may be wrong",
            Self::Findings => "jobs may get findings that they should be spared",
        }
    }
}

/// A name from a command line, or from the asker's own config.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypedName {
    pub kind: Kind,
    pub name: String,
    pub place: String,
    pub usage: NameUsage,
}

/// What is done with a [`TypedName`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NameUsage {
    /// It is compared with jobs' names. Case counts in a user's.
    Exact,
    /// It is compared in any case, and an account covers those below it.
    Wide,
    /// It gets a credit. An account may get one before its first job.
    Payer,
}

impl TypedName {
    pub fn new(Mention { kind, name, place, .. }: Mention, usage: NameUsage) -> Self {
        Self { kind, name: name.into(), place: place.into(), usage }
    }

    pub fn mention(&self) -> Mention<'_> {
        Mention::new(self.kind, &self.name, &self.place)
    }

    /// The names in a filter, each with its flag.
    pub fn in_filter(filter: &Filter) -> Vec<Self> {
        let cards = Vec::from_iter(filter.cards.iter().map(ToString::to_string));
        let lists = [
            (Kind::User, "-u", &filter.users),
            (Kind::Account, "-A", &filter.accounts),
            (Kind::Project, "--project", &filter.projects),
            (Kind::Partition, "-r", &filter.partitions),
            (Kind::Qos, "-q", &filter.qos),
            (Kind::Cluster, "-M", &filter.clusters),
            (Kind::Node, "-N", &filter.nodes),
            (Kind::JobName, "--name", &filter.names),
            (Kind::Program, "--program", &filter.programs),
            (Kind::Card, "--card", &cards),
        ];
        let mut all = Vec::new();
        for (kind, flag, names) in lists {
            let is_pattern = |name: &str| {
                matches!(kind, Kind::JobName | Kind::Program) && name.contains(['*', '?'])
            };
            let names = names.iter().filter(|name| !is_pattern(name));
            all.extend(
                names.map(|name| Self::new(Mention::new(kind, name, flag), NameUsage::Exact)),
            );
        }
        all
    }
}

/// Asks which names match nothing in Slurm, and no stored job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnknownNames {
    pub topics: BTreeSet<Topic>,
    pub typed: Vec<TypedName>,
    /// Where the names of jobs and programs, and unlisted cards, are looked for. All other names may be of any time.
    pub window: Window,
    /// A price that begins later cannot have changed anything yet.
    pub until: WallMs,
    /// Asks Slurm afresh, and also lists the names that do no harm.
    pub is_thorough: bool,
}

impl UnknownNames {
    /// Asks about nothing yet.
    pub fn as_of(until: WallMs) -> Self {
        let (topics, typed) = Default::default();
        Self { topics, typed, window: Window::ALL_TIME, until, is_thorough: false }
    }
}

/// One line of the answer to [`UnknownNames`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnknownName {
    /// It is probably meant, or cannot change any figure.
    pub is_harmless: bool,
    /// None for a typed name.
    pub topic: Option<Topic>,
    pub sentence: String,
}

impl Request {
    /// The site's names that its `reply` depends on.
    pub fn topics(&self, reply: &Reply) -> Vec<Topic> {
        use Topic::*;
        let of_keys = |keys: &[Dimension]| {
            keys.iter().any(|key| matches!(key.origin(), Origin::Mapped(_))).then_some(Mapping)
        };
        let is_frozen = matches!(reply, Reply::Chargeback(statement) if statement.is_closed);
        let (topics, filter, keys): (&[Topic], _, &[Dimension]) = match self {
            Self::JobList(it) | Self::TopRuns(TopRuns { list: it, .. })
                if it.depth == Depth::Summary && it.only.is_none() =>
            {
                (&[Prices], Some(&it.filter), &[])
            }
            Self::JobList(it) | Self::TopRuns(TopRuns { list: it, .. }) => {
                (&[Prices, Findings], Some(&it.filter), &[])
            }
            Self::FindJobs(it) => (&[Prices, Findings], Some(&it.filter), &[]),
            Self::Running(it) => (&[Prices, Findings], Some(&it.filter), &[]),
            Self::Underused(it) => (&[Prices, Findings], Some(&it.filter), &it.by),
            Self::Report(it) => (&[Prices], Some(&it.filter), &it.by),
            Self::JobLookup(_) => (&[Prices, Findings], None, &[]),
            Self::Chargeback(_) if !is_frozen => (&[Prices, Mapping], None, &[]),
            Self::Quote(_) => (&[Prices], None, &[]),
            Self::Budgets(_) | Self::JobBudgets(_) => (&[Prices, Awards], None, &[]),
            _ => (&[], None, &[]),
        };
        let of_filter = filter.filter(|it| it.names_payers()).map(|_| Mapping);
        topics.iter().copied().chain(of_filter).chain(of_keys(keys)).collect()
    }
}
