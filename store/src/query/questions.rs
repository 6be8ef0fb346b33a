//! What can be asked, and what comes back. Releases one apart must understand each other, so
//! fields are only added, with defaults.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::{Finding, Id};
use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::bill::{By, Heading, Line};
use gpuacct_billing::mapping::Payer;
use gpuacct_billing::price::Cost;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::usage::Usage;
use serde::{Deserialize, Serialize};

use super::{Cursor, Filter, Key, Rank, Selection};
use crate::change::Prunable;

/// Answered with the runs of each id, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDetails {
    pub ids: Vec<JobId>,
    pub clusters: Vec<String>,
}

/// Runs in the order that they started, a page at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobList {
    pub filter: Filter,
    pub after: Option<Cursor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub runs: Vec<RunSummary>,
    pub next: Option<Cursor>,
}

/// The runs that are not over, without their timelines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub filter: Filter,
}

/// The runs that met a hardware fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Faulty {
    pub filter: Filter,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Underused {
    pub filter: Filter,
    pub selection: Selection,
    pub by: Vec<Key>,
    pub rank: Rank,
    /// How many runs to list.
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    pub worst: Vec<Wasteful>,
    /// Of all the runs that qualified, listed or not.
    pub sums: Groups,
    /// The part of the window for which there is data.
    pub period: Window,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wasteful {
    pub run: RunSummary,
    /// Of the whole run.
    pub findings: Vec<Finding>,
    /// What lies in the window.
    pub part: Group,
    /// Only if the question is by project, department or cost centre.
    pub payer: Payer,
}

/// Of the filter, `nodes` chooses cards and not jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cards {
    pub filter: Filter,
    pub now_ms: i64,
    pub with_steps: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub filter: Filter,
    pub by: Vec<Key>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Groups {
    pub groups: Vec<Group>,
    pub total: Group,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// A value for each key asked for.
    pub keys: Vec<Option<String>>,
    pub runs: u64,
    pub usage: Usage,
    /// None unless all of the usage has a rate.
    pub cost: Option<Cost>,
    /// Filled in only for waste, in the causes' own order.
    pub losses: Vec<Loss>,
}

/// What one cause wasted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub id: Id,
    pub gpu_ms: u64,
    pub cost: Option<Cost>,
}

impl Group {
    pub fn absorb(&mut self, other: &Self) {
        self.runs += other.runs;
        self.usage += other.usage;
        self.cost = Cost::sum(self.cost, other.cost);
        for loss in &other.losses {
            match self.losses.binary_search_by_key(&loss.id, |known| known.id) {
                Ok(at) => {
                    let known = &mut self.losses[at];
                    (known.gpu_ms, known.cost) =
                        (known.gpu_ms + loss.gpu_ms, Cost::sum(known.cost, loss.cost));
                }
                Err(at) => self.losses.insert(at, *loss),
            }
        }
    }

    pub fn wasted_ms(&self) -> u64 {
        self.losses.iter().map(|loss| loss.gpu_ms).sum()
    }

    pub fn wasted_cost(&self) -> Option<Cost> {
        self.losses
            .iter()
            .map(|loss| loss.cost)
            .reduce(Cost::sum)
            .unwrap_or(self.cost.map(|_| Cost::default()))
    }

    pub fn rank_ms(&self) -> u64 {
        self.usage.idle_ms.max(self.wasted_ms())
    }

    /// The largest first.
    pub fn causes(&self) -> Vec<Loss> {
        let mut losses: Vec<Loss> =
            self.losses.iter().copied().filter(|loss| loss.gpu_ms > 0).collect();
        losses.sort_by_key(|loss| std::cmp::Reverse(loss.gpu_ms));
        losses
    }

    /// Adds one run.
    pub fn add(&mut self, usage: Usage, cost: Option<Cost>) {
        self.cost = if self.runs == 0 { cost } else { Cost::sum(self.cost, cost) };
        self.runs += 1;
        self.usage += usage;
    }
}

/// Of the filter, only what says whose jobs they are is used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chargeback {
    pub filter: Filter,
    pub month: Month,
    pub by: Vec<By>,
    pub in_detail: bool,
    /// The last line of the page before.
    pub after: Option<Heading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub lines: Vec<Line>,
    pub has_more: bool,
    pub currency: Option<String>,
    pub provider: String,
    /// Of the month, and of the closed ones before it.
    pub windows: BTreeMap<Month, Window>,
    pub unmapped_accounts: Vec<Option<String>>,
    /// GPU time that is left out for its jobs' state. Not kept for a closed month.
    pub exempt_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterNames {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulses {}

/// Answered with the keys of the messages that have not been sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notices {
    pub keys: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub runs: u64,
    pub problems: Vec<String>,
}

/// How much a prune would remove.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PruneCount {
    pub what: Prunable,
    pub before_ms: i64,
}
