//! Pairs each question with the type of its answer.

use std::collections::BTreeSet;

use gpuacct_analysis::fleet::Fleet;
use gpuacct_analysis::reclaim::Event;
use gpuacct_analysis::run::RunDetail;
use gpuacct_billing::budget::Balance;
use gpuacct_billing::credit::Credit;
use gpuacct_billing::mapping::Project;
use gpuacct_record::Heartbeat;
use serde::{Deserialize, Serialize};

use super::filter::Viewer;
use super::group::Groups;
use super::job_runs::{Found, JobLookup, JobRuns, JobStanding, RunPage, Standing};
use super::questions::*;
use crate::credits::Credits;
use crate::imports::{ImportRecord, Imports};
use crate::upkeep::{NodeStatus, Nodes, QuietPage, QuietRuns, Reclaims};

/// A question whose answer has a known type.
pub trait Question {
    type Answer;

    fn into_request(self) -> Request;
    /// The answer in `reply`, or none if the reply is to another question.
    fn answer_in(reply: Reply) -> Option<Self::Answer>;
}

/// Declares each question once: its name in requests, its type, and its answer's type.
macro_rules! questions {
    ($($variant:ident($question:ty) -> $answer:ty;)*) => {
        /// Any question.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Request { $($variant($question),)* }

        /// Any answer.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Reply { $($variant($answer),)* }

        impl Request {
            /// The name of every kind of question.
            pub const KINDS: &[&str] = &[$(stringify!($variant),)*];

            /// Which of [`Self::KINDS`] this is.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$variant(_) => stringify!($variant),)* }
            }
        }

        $(impl Question for $question {
            type Answer = $answer;

            fn into_request(self) -> Request {
                Request::$variant(self)
            }

            fn answer_in(reply: Reply) -> Option<$answer> {
                match reply { Reply::$variant(answer) => Some(answer), _ => None }
            }
        })*
    };
}

questions! {
    JobDetails(JobDetails) -> Vec<Vec<RunDetail>>;
    JobLookup(JobLookup) -> Vec<Found>;
    JobRuns(JobRuns) -> RunPage;
    JobStanding(JobStanding) -> Standing;
    JobList(JobList) -> JobPage;
    JudgedList(JudgedList) -> JudgedPage;
    MeasuredList(MeasuredList) -> MeasuredPage;
    LastRuns(LastRuns) -> Cursor;
    Running(Running) -> Vec<RunDetail>;
    Faulty(Faulty) -> Vec<RunDetail>;
    Underused(Underused) -> Ranking;
    Cards(Cards) -> Fleet;
    Report(Report) -> Groups;
    Chargeback(Chargeback) -> Statement;
    Budgets(Budgets) -> Vec<Balance>;
    Projects(Projects) -> Vec<Project>;
    Credits(Credits) -> Vec<Credit>;
    WhoAsks(WhoAsks) -> Viewer;
    ClusterNames(ClusterNames) -> Vec<String>;
    Pulses(Heartbeats) -> Vec<Heartbeat>;
    Notices(Notices) -> BTreeSet<String>;
    Check(Check) -> Health;
    PruneCount(PruneCount) -> u64;
    Imports(Imports) -> Vec<ImportRecord>;
    Reclaims(Reclaims) -> Vec<Event>;
    QuietRuns(QuietRuns) -> QuietPage;
    Nodes(Nodes) -> Vec<NodeStatus>;
}

impl Request {
    /// Whether only admins may ask this, because it looks at the whole database.
    pub fn needs_admin(&self) -> bool {
        matches!(
            self,
            Self::Check(_)
                | Self::PruneCount(_)
                | Self::ClusterNames(_)
                | Self::Pulses(_)
                | Self::Notices(_)
                | Self::Imports(_)
                | Self::Credits(_)
                | Self::Reclaims(_)
                | Self::QuietRuns(_)
                | Self::Nodes(_)
        )
    }
}
