//! The questions about sums: reports, waste, cards, statements and budgets.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_analysis::findings::{Finding, Ids};
use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::bill::{By, LineKey, StatementLine};
use gpuacct_billing::credit::Credit;
use gpuacct_billing::mapping::Payer;
use gpuacct_units::millis::{GpuMs, WallMs};
use gpuacct_units::period::{Month, Window};
use gpuacct_units::text;
use gpuacct_units::usage::Usage;
use serde::{Deserialize, Serialize};

use super::dimension::Dimension;
use super::filter::Filter;
use super::group::{Group, Groups};

/// Asks for the runs that wasted the most, and for sums of waste.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Underused {
    pub filter: Filter,
    pub selection: Selection,
    pub by: Vec<Dimension>,
    pub rank: Rank,
    /// How many runs to list.
    pub limit: usize,
    /// Also lists the worst runs of the users, accounts, projects and departments that wasted most, as
    /// far as `by` has those. They follow the others.
    pub with_leaders: bool,
    /// Also sets the waste beside all use, in [`Ranking::standings`].
    pub with_standings: bool,
}

/// Which of the runs with a finding of waste count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    /// A run counts if it has any of these findings.
    pub causes: Ids,
    pub below_percent: Option<f64>,
    pub min_wasted_ms: u64,
    /// Findings that are not waste count too.
    pub is_any_finding: bool,
}

impl Selection {
    /// Whether a run with these findings can count.
    pub fn wants_any_of(&self, findings: Ids) -> bool {
        let counted = if self.is_any_finding { findings } else { Ids(findings.0 & Ids::waste().0) };
        counted.meets(self.causes)
    }

    /// Whether a run counts. Its efficiency is the one within the window.
    pub fn takes(
        &self,
        findings: Ids,
        wasted_ms: u64,
        efficiency_percent: impl FnOnce() -> Option<f64>,
    ) -> bool {
        self.wants_any_of(findings)
            && wasted_ms >= self.min_wasted_ms
            && (self.below_percent)
                .is_none_or(|limit| efficiency_percent().is_some_and(|it| it < limit))
    }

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
    pub standings: Standings,
    /// The part of the window for which there is data.
    pub period: Window,
}

/// What tells waste from whole use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standings {
    /// One for each of the groups of waste.
    pub of_groups: Vec<GroupStanding>,
    /// The usage of all the filter's runs.
    pub used: Usage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupStanding {
    /// That of all the group's runs, wasteful or not.
    pub usage: Usage,
    /// In how many weeks it wasted any.
    pub weeks: u32,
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
    pub now: WallMs,
    pub with_steps: bool,
}

/// Asks which cards and nodes need attention now. It reads no runs, so it is quick.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attention {
    pub now: WallMs,
}

/// Asks for the cards' peak power and their limits during each of some steps, which are in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeakPower {
    /// An empty list stands for all, here and in `nodes`.
    pub clusters: Vec<String>,
    pub nodes: Vec<String>,
    pub steps: Vec<Window>,
    pub now: WallMs,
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
    /// Columns of the mapping, whose cells the lines are to have.
    pub columns: Vec<String>,
    pub in_detail: bool,
    /// The last line of the page before.
    pub after: Option<LineKey>,
    /// Gives each line its charges and, in detail, what is known about its job.
    pub is_explained: bool,
}

impl Chargeback {
    /// Asks for the first page, with a line for each of `by`.
    pub fn new(filter: Filter, month: Month, by: Vec<By>) -> Self {
        Self {
            filter,
            month,
            by,
            columns: vec![],
            in_detail: false,
            after: None,
            is_explained: false,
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
    /// The window of the month, and of those that it corrects.
    pub windows: BTreeMap<Month, Window>,
    pub unmapped_accounts: Vec<Option<String>>,
    /// The mapping's other columns that its payers have cells in, if any columns were asked for.
    pub other_columns: BTreeSet<String>,
    /// GPU time that is left out for its jobs' state. Not kept for a closed month.
    pub exempt: GpuMs,
    pub is_closed: bool,
    /// Whether its lines can be explained. Those that the first release closed cannot.
    pub can_explain: bool,
    /// It has credits or allowances, whose kinds and reasons are printed without being asked for.
    pub prints_reasons: bool,
}

/// Asks for the runs that held shards or an MPS share of unknown size. They have no GPU time, so no
/// sum and no statement has them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnknownShares {
    pub filter: Filter,
}

/// Those of one project and account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnknownShare {
    pub project: Option<String>,
    pub account: Option<String>,
    pub runs: usize,
    /// The ids of the first few.
    pub job_ids: Vec<String>,
}

impl UnknownShare {
    /// How an admin gets such jobs on the bill.
    pub const FIX: &str = "reconcile or import again once the nodes have listed their cards, or import with --shards-per-gpu or --mps-per-gpu";

    /// Counts and names the jobs. None if there are none.
    pub fn describe<'a>(all: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let (mut runs, mut ids) = (0, Vec::new());
        for found in all {
            runs += found.runs;
            ids.extend(found.job_ids.iter().take(text::MAX_NAMED - ids.len()).cloned());
        }
        (runs > 0).then(|| {
            format!(
                "{} with shards or MPS whose share of a card is unknown ({})",
                text::count(runs, "job"),
                text::first_of(&ids, runs)
            )
        })
    }
}

/// Asks for the refunds and transfers of the filter's jobs that no longer fit their job's cost or payer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutdatedRefunds {
    pub filter: Filter,
    /// Also checks those that a forced close has let through.
    pub is_thorough: bool,
}

/// One of those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutdatedRefund {
    pub number: u64,
    pub job_id: String,
    /// The month whose statement has it.
    pub month: Month,
}

impl From<Credit> for OutdatedRefund {
    fn from(Credit { number, job_id, month, .. }: Credit) -> Self {
        Self { number, job_id: job_id.unwrap_or_default(), month }
    }
}

impl OutdatedRefund {
    pub const FIX: &str = "an admin should take each back with `gpuacct credit --reverse NUMBER --month MONTH`, and make it again";

    /// Names the credits. None if there are none.
    pub fn describe(all: &[Self]) -> Option<String> {
        let names = all.iter().map(|it| format!("credit {} (job {})", it.number, it.job_id));
        let names = text::some_of(&Vec::from_iter(names));
        (!all.is_empty()).then(|| {
            format!("a job's cost or payer has changed since it was refunded or moved: {names}")
        })
    }
}

/// Asks for the time before which jobs have been pruned, which is 0 if none have. Everyone gets the
/// same answer, and no count, since that would tell of other people's jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrunedBefore {}

/// Asks for the awards of some accounts, and their use. An empty list allows any account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Budgets {
    pub accounts: Vec<String>,
    pub now: WallMs,
}

/// Asks for the names of the columns that one of finance's tables has today, and that are only kept as text.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OtherColumns {
    OfMapping,
    OfAwards,
}

/// Asks for the projects of the site's mapping.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Projects {
    pub now: WallMs,
}

/// Asks whether the mapping gives these projects only accounts that the asker coordinates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Coordinates {
    pub projects: Vec<String>,
}

/// Asks whose runs the asker may see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WhoAsks {}
