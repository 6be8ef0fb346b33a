//! What can be asked, and what comes back. Releases one apart must understand each other, so
//! fields are only added, with defaults.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::{Finding, Ids};
use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::bill::{By, LineKey, StatementLine};
use gpuacct_billing::mapping::Payer;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::{Month, Window};
use serde::{Deserialize, Serialize};

use super::dimension::Dimension;
use super::figures::RunFigures;
use super::filter::Filter;
use super::group::{Group, Groups};
use crate::change::Prunable;

/// Asks for all that is known about these jobs. The answer has the runs of each id, oldest first.
/// It can be too large for a collector, unlike the answer to [`super::JobLookup`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDetails {
    pub ids: Vec<JobId>,
    pub clusters: Vec<String>,
}

/// Asks for runs in the order that they started, a page at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobList {
    pub filter: Filter,
    pub after: Option<Cursor>,
}

/// Asks for the same as [`JobList`], with the findings of each run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JudgedList {
    pub filter: Filter,
    pub after: Option<Cursor>,
    /// Keeps only the runs that have any of these.
    pub only: Option<Ids>,
}

/// One page of a [`JudgedList`]. It can be empty, and still have a next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JudgedPage {
    pub runs: Vec<(RunSummary, Ids)>,
    pub next: Option<Cursor>,
}

/// Asks for the same as [`JudgedList`], with the figures that only a run in full has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeasuredList(pub JudgedList);

/// One page of a [`MeasuredList`]. It can be empty, and still have a next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeasuredPage {
    pub runs: Vec<(RunSummary, Ids, RunFigures)>,
    pub next: Option<Cursor>,
}

/// Asks for a place from which a list has at least the `count` runs that started last, or else all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastRuns {
    pub filter: Filter,
    pub count: u32,
}

/// A place in the order of runs. Only the store knows what it means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    pub start_ms: i64,
    pub run: i64,
}

impl Cursor {
    /// The place before every run.
    pub const START: Self = Self { start_ms: -1, run: 0 };
}

/// One page of a [`JobList`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobPage {
    pub runs: Vec<RunSummary>,
    pub next: Option<Cursor>,
}

/// Asks for the runs that are not over, without their timelines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub filter: Filter,
}

/// Asks for the runs that met a hardware fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Faulty {
    pub filter: Filter,
}

/// Asks for the runs that wasted the most, and for sums of waste.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Underused {
    pub filter: Filter,
    pub selection: Selection,
    pub by: Vec<Dimension>,
    pub rank: Rank,
    /// How many runs to list.
    pub limit: usize,
}

/// Which of the runs with a finding of waste count.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// A run counts if it has any of these findings.
    pub causes: Ids,
    pub below_percent: Option<f64>,
    pub min_wasted_ms: u64,
    /// Findings that are not waste count too. Every run must then be judged afresh, which is slow.
    pub is_any_finding: bool,
}

impl Selection {
    /// Whether a run's causes of waste are all that decides if it counts.
    pub fn is_by_cause_alone(&self) -> bool {
        self.below_percent.is_none() && self.min_wasted_ms == 0 && !self.is_any_finding
    }
}

impl Default for Selection {
    fn default() -> Self {
        Self { causes: Ids::waste(), below_percent: None, min_wasted_ms: 0, is_any_finding: false }
    }
}

/// What the most wasteful runs are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    /// Idle time, or wasted time where that is more, as it is for a job that is stuck.
    #[default]
    Time,
    Money,
}

/// The answer to [`Underused`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    pub worst: Vec<Wasteful>,
    /// The sums over all the runs that qualified, listed or not.
    pub sums: Groups,
    /// The part of the window for which there is data.
    pub period: Window,
}

/// A run in a [`Ranking`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wasteful {
    pub run: RunSummary,
    /// The findings of the whole run.
    pub findings: Vec<Finding>,
    /// What lies in the window.
    pub part: Group,
    /// Filled in only if the question is by project, department or cost centre.
    pub payer: Payer,
}

/// Asks how the cards were used. The filter's `nodes` chooses cards, and not jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cards {
    pub filter: Filter,
    pub now_ms: i64,
    pub with_steps: bool,
}

/// Asks for usage added up by some dimensions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub filter: Filter,
    pub by: Vec<Dimension>,
}

/// Asks for a month's statement. The filter's states, nodes, job ids and names are ignored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chargeback {
    pub filter: Filter,
    pub month: Month,
    pub by: Vec<By>,
    pub in_detail: bool,
    /// The last line of the page before.
    pub after: Option<LineKey>,
    /// Gives each line its charges and, in detail, what is known about its job.
    #[serde(default)]
    pub is_explained: bool,
    /// Keeps only the lines of these projects. An empty list allows any.
    #[serde(default)]
    pub projects: Vec<String>,
}

impl Chargeback {
    /// Asks for the first page, with a line for each of `by`.
    pub fn new(filter: Filter, month: Month, by: Vec<By>) -> Self {
        Self {
            filter,
            month,
            by,
            in_detail: false,
            after: None,
            is_explained: false,
            projects: vec![],
        }
    }
}

/// The answer to [`Chargeback`], or one page of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub lines: Vec<StatementLine>,
    pub has_more: bool,
    pub currency: Option<String>,
    pub provider: String,
    /// The window of the month, and of the closed ones before it.
    pub windows: BTreeMap<Month, Window>,
    pub unmapped_accounts: Vec<Option<String>>,
    /// GPU time that is left out for its jobs' state. Not kept for a closed month.
    pub exempt_ms: u64,
    #[serde(default)]
    pub is_closed: bool,
    /// Whether its lines can be explained. Those that the first release closed cannot.
    #[serde(default)]
    pub can_explain: bool,
}

/// Asks for the awards of some accounts, and their use. An empty list allows any account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Budgets {
    pub accounts: Vec<String>,
    pub now_ms: i64,
}

/// Asks for the projects of the site's mapping.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Projects {}

/// Asks whose runs the asker may see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WhoAsks {}

/// Asks for the names of all clusters in the database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterNames {}

/// Asks for the latest heartbeat of each node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeats {}

/// Asks which of these messages have not been sent yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notices {
    pub keys: Vec<String>,
}

/// Asks for a check of the whole database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {}

/// The answer to [`Check`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub runs: u64,
    /// Damage to the file or to records, which only a backup can repair.
    pub problems: Vec<String>,
    /// Derived data that does not follow from the records. A rebuild repairs it.
    #[serde(default)]
    pub stale: Vec<String>,
}

impl Health {
    /// Everything that is wrong, the damage first.
    pub fn lines(self) -> Vec<String> {
        [self.problems, self.stale].concat()
    }
}

/// Asks how much a prune would remove.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PruneCount {
    pub what: Prunable,
    pub before_ms: i64,
}
