//! The questions that only admins ask: about idle jobs, nodes, messages and the database itself.

use gpuacct_analysis::run::RunSummary;
use gpuacct_record::Heartbeat;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::jobs::Cursor;
use crate::change::{ImportDescription, Prunable};

/// Asks what `reclaim` has done during a window, the oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reclaims {
    pub window: Window,
}

/// Asks for the runs that began in a window and had all their GPUs idle for `min_ms`, a page at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuietRuns {
    pub filter: Filter,
    pub min_ms: u64,
    pub after: Cursor,
}

/// A run, and the stretches in which all its GPUs were idle. None if a timeline is missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuietRun {
    pub run: RunSummary,
    pub stretches: Option<Vec<Window>>,
    pub last_work_ms: Option<i64>,
}

/// Asks for every node that has ever reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nodes {}

/// Asks who holds each card now, what it does, and whether anything is wrong with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardsNow {
    pub now: WallMs,
}

/// What is known of one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub cluster: String,
    pub node: String,
    /// The GPUs and MIG instances that it last listed.
    pub gpus: Option<u32>,
    /// Its latest heartbeat or record.
    pub last_contact_ms: Option<i64>,
    /// Only a collector gets heartbeats.
    pub heartbeat: Option<Heartbeat>,
}

/// Asks for the processes that hold a card now, and belong to no job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutsideProcesses {}

/// Asks for the names of all clusters in the database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterNames {}

/// Asks for the latest heartbeat of each node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeats {}

/// Asks which cards have been marked as repaired, and which of the nodes' faults are still open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repairs {}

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
    pub before: WallMs,
}

/// One import, with how many runs it added, updated and left unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportRecord {
    pub number: i64,
    pub description: ImportDescription,
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub undone_ms: Option<i64>,
}

/// Asks for every import, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Imports {}

/// Asks for all credits, the oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credits {}

/// Asks for the months that are closed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closings {}

/// What [`Closings`] tells of a month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClosedMonth {
    pub month: Month,
    /// Whether its lines can be explained. Those that the first release closed cannot.
    pub can_explain: bool,
}

/// Asks for nothing. It is refused unless the asker is an admin.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequireAdmin {}

/// Asks what undoing an import would do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoCount {
    pub import: i64,
}

/// Asks what closing a month would freeze.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CloseReview {
    pub month: Month,
}

/// The answer to [`CloseReview`] for a month that is open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub window: Window,
    /// The name of the site's time zone.
    pub zone: String,
    pub accounts: usize,
    pub gpu_ms: i64,
    pub amount: Option<Decimal>,
    pub currency: Option<String>,
    /// What looks wrong, each with its fix. Only a forced close goes ahead despite any.
    pub doubts: Vec<String>,
    /// What is worth a look, but stops no close.
    pub remarks: Vec<String>,
}

impl Review {
    /// The error of a close that has these doubts.
    pub fn refusal(month: Month, doubts: &[String]) -> String {
        format!("{month} was not closed, because {}, or give --force", doubts.join(". Also, "))
    }
}
