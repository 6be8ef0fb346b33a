//! Pairs each question with the type of its answer, and with who may ask it.

use std::collections::BTreeSet;
use std::time::Duration;

use gpuacct_analysis::fleet::{Fleet, NodeNow, Present};
use gpuacct_analysis::reclaim::Event;
use gpuacct_analysis::run::RunDetail;
use gpuacct_analysis::site_power::PowerStep;
use gpuacct_billing::budget::Balance;
use gpuacct_billing::credit::Credit;
use gpuacct_billing::mapping::Project;
use gpuacct_record::{Heartbeat, KnownFaults, OutsideProcess};
use gpuacct_units::millis::WallMs;
use serde::{Deserialize, Serialize};

use super::filter::Viewer;
use super::find::{FindJobs, FoundJobs};
use super::group::Groups;
use super::jobs::*;
use super::names::{UnknownName, UnknownNames};
use super::next_job::*;
use super::sums::*;
use super::top::{Shortlist, TopRuns};
use super::upkeep::*;
use crate::change::Undone;
use crate::merge::{LeftBehind, Leftover};
use gpuacct_link::wire::{ADMIN_TIME, QUERY_TIME};

/// Who may ask a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The answer holds only what the asker's [`Viewer`] may see.
    Anyone,
    /// The answer is about the whole database.
    Admins,
}

impl Audience {
    /// How long a collector works on such a question.
    pub fn time_limit(self) -> Duration {
        match self {
            Self::Anyone => QUERY_TIME,
            Self::Admins => ADMIN_TIME,
        }
    }
}

impl Request {
    /// Whether its answer depends on slurmdbd's tree of accounts.
    pub fn needs_account_tree(&self) -> bool {
        matches!(self, Self::Budgets(_) | Self::JobBudgets(_))
    }
}

/// A question whose answer has a known type.
pub trait Question {
    type Answer;

    fn into_request(self) -> Request;
    /// The answer in `reply`, or none if the reply is to another question.
    fn answer_in(reply: Reply) -> Option<Self::Answer>;
}

/// Declares each question once: who may ask it, its type, and its answer's type.
macro_rules! questions {
    ($($audience:ident: $question:ident -> $answer:ty;)*) => {
        /// Any question.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Request { $($question($question),)* }

        /// Any answer.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[allow(clippy::large_enum_variant, reason = "there is only one at a time")]
        pub enum Reply { $($question($answer),)* }

        impl Request {
            /// The name of every kind of question.
            pub const KINDS: &[&str] = &[$(stringify!($question),)*];

            pub fn audience(&self) -> Audience {
                match self { $(Self::$question(_) => Audience::$audience,)* }
            }

            /// Which of [`Self::KINDS`] this is.
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$question(_) => stringify!($question),)* }
            }
        }

        $(impl Question for $question {
            type Answer = $answer;

            fn into_request(self) -> Request {
                Request::$question(self)
            }

            fn answer_in(reply: Reply) -> Option<$answer> {
                match reply { Reply::$question(answer) => Some(answer), _ => None }
            }
        })*
    };
}

questions! {
    Anyone: JobList -> Page<ListedRun>;
    Anyone: JobLookup -> Vec<Found>;
    Anyone: JobStanding -> Standing;
    Anyone: FindJobs -> FoundJobs;
    Anyone: LastRuns -> Cursor;
    Anyone: TopRuns -> Shortlist;
    Anyone: Running -> Vec<RunDetail>;
    Anyone: Faulty -> Vec<RunDetail>;
    Anyone: Underused -> Ranking;
    Anyone: Cards -> Fleet;
    Anyone: Attention -> Present;
    Anyone: PeakPower -> Vec<PowerStep>;
    Anyone: Report -> Groups;
    Anyone: UnknownShares -> Vec<UnknownShare>;
    Anyone: PrunedBefore -> WallMs;
    Anyone: OutdatedRefunds -> Vec<OutdatedRefund>;
    Anyone: Chargeback -> Statement;
    Anyone: Budgets -> Vec<Balance>;
    Anyone: JobBudgets -> Vec<Balance>;
    Anyone: Quote -> Quoted;
    Anyone: PastRuns -> Box<History>;
    Anyone: OtherColumns -> Vec<String>;
    Anyone: Projects -> Vec<Project>;
    Anyone: Coordinates -> bool;
    Anyone: WhoAsks -> Viewer;
    Anyone: UnknownNames -> Vec<UnknownName>;
    Admins: RequireAdmin -> ();
    Admins: Closings -> Vec<ClosedMonth>;
    Admins: CloseReview -> Option<Review>;
    Admins: Credits -> Vec<Credit>;
    Admins: ClusterNames -> Vec<String>;
    Admins: Heartbeats -> Vec<Heartbeat>;
    Admins: Repairs -> KnownFaults;
    Admins: Notices -> BTreeSet<String>;
    Admins: Check -> Health;
    Admins: PruneCount -> u64;
    Admins: LeftBehind -> Vec<Leftover>;
    Admins: Imports -> Vec<ImportRecord>;
    Admins: UndoCount -> Undone;
    Admins: OutsideProcesses -> Vec<OutsideProcess>;
    Admins: Reclaims -> Vec<Event>;
    Admins: QuietRuns -> Page<QuietRun>;
    Admins: CardsNow -> Vec<NodeNow>;
    Admins: Nodes -> Vec<NodeStatus>;
}
