//! Typed questions and their answers. A local file and a collector answer through this one path.

mod billing;
mod filter;
mod groups;
mod jobs;
mod pricer;
mod scan;
mod upkeep;

use std::collections::BTreeMap;
use std::time::Instant;

use gpuacct_analysis::bill::{By, Line};
use gpuacct_analysis::job_id::JobId;
use gpuacct_analysis::mapping::Mapping;
use gpuacct_analysis::period::{Month, Window, Zone};
use gpuacct_analysis::price::Cost;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_analysis::usage::Usage;
use gpuacct_config::Billing;
use serde::{Deserialize, Serialize};

pub(crate) use billing::close;
pub use filter::{Filter, Person, Viewer};
pub use groups::Key;
pub use scan::Cursor;

use crate::change::Prunable;
use crate::names::Db;
use crate::{Error, Result, Store};

/// The most rows that one answer may hold, since it is built in memory.
const MAX_ROWS: usize = 500_000;

/// What the site's configuration adds to the stored quantities.
#[derive(Clone, Debug)]
pub struct Site {
    pub zone: Zone,
    pub billing: Billing,
}

impl Site {
    fn mapping(&self) -> Result<Mapping> {
        self.billing.mapping().map_err(|error| Error::Request(error.to_string()))
    }

    /// Changes whenever the same usage could cost something else.
    pub(crate) fn tariff(&self) -> String {
        format!("{} {:?} {:?}", self.zone.name(), self.billing.rates, self.billing.exempt_states)
    }
}

/// Everything that an answer depends on, besides the question.
struct Context<'a> {
    db: Db<'a>,
    site: &'a Site,
    viewer: &'a Viewer,
}

/// Declares each question once: its request variant, its answer's type and who computes it.
macro_rules! questions {
    ($($question:ident -> $answer:ty = $function:path;)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Request { $($question($question),)* }

        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Reply { $($question($answer),)* }

        $(impl Question for $question {
            type Answer = $answer;

            fn into_request(self) -> Request {
                Request::$question(self)
            }

            fn answer_in(reply: Reply) -> Option<$answer> {
                match reply { Reply::$question(answer) => Some(answer), _ => None }
            }
        })*

        fn dispatch(context: &Context, request: &Request) -> Result<Reply> {
            match request {
                $(Request::$question(q) => $function(context, q).map(Reply::$question),)*
            }
        }
    };
}

pub trait Question {
    type Answer;

    fn into_request(self) -> Request;
    fn answer_in(reply: Reply) -> Option<Self::Answer>;
}

questions! {
    JobDetails -> Vec<Vec<RunDetail>> = jobs::details;
    JobList -> Page = jobs::list;
    Underused -> Ranking = jobs::underused;
    Report -> Groups = groups::report;
    Chargeback -> Statement = billing::chargeback;
    ClusterNames -> Vec<String> = upkeep::cluster_names;
    Check -> Health = upkeep::check;
    PruneCount -> u64 = upkeep::prune_count;
}

impl Request {
    /// These look at the whole database, whoever asks.
    pub fn needs_admin(&self) -> bool {
        matches!(self, Self::Check(_) | Self::PruneCount(_) | Self::ClusterNames(_))
    }
}

fn within_limit(rows: usize) -> Result<()> {
    match rows {
        ..=MAX_ROWS => Ok(()),
        _ => Err(Error::Request(format!(
            "the answer would have over {MAX_ROWS} rows; ask for less at a time"
        ))),
    }
}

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Underused {
    pub filter: Filter,
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    pub worst: Vec<RunSummary>,
    /// Of all the runs that qualified, listed or not.
    pub total: Group,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub filter: Filter,
    pub by: Vec<Key>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

impl Group {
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub lines: Vec<Line>,
    pub currency: Option<String>,
    pub provider: String,
    /// Of the month, and of those that it corrects.
    pub windows: BTreeMap<Month, Window>,
    pub unmapped_accounts: Vec<Option<String>>,
    /// GPU time that is left out for its jobs' state. Not kept for a closed month.
    pub exempt_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterNames {}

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

impl Store {
    /// [`Self::answer`], unless the deadline comes first. A long read keeps the log from shrinking.
    pub fn answer_by(
        &mut self,
        deadline: Instant,
        site: &Site,
        viewer: &Viewer,
        request: &Request,
    ) -> Result<Reply> {
        let is_late = move || Instant::now() >= deadline;
        self.connection.progress_handler(1_000, Some(is_late))?;
        let reply = self.answer(site, viewer, request);
        self.connection.progress_handler(0, None::<fn() -> bool>)?;
        if !self.connection.is_autocommit() {
            // The deadline can interrupt the snapshot's own end.
            self.connection.execute_batch("ROLLBACK")?;
        }
        match reply {
            Err(Error::Sqlite(_)) if is_late() => {
                Err(Error::Request("the query took too long; ask for a shorter window".into()))
            }
            reply => reply,
        }
    }

    /// Answers from one snapshot of the database, with only what `viewer` may see.
    pub fn answer(&self, site: &Site, viewer: &Viewer, request: &Request) -> Result<Reply> {
        let snapshot = self.connection.unchecked_transaction()?;
        dispatch(&Context { db: Db::new(&snapshot), site, viewer }, request)
    }
}
