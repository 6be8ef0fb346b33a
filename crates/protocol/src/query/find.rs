//! The question behind the web view's lists: a page of jobs, the latest first.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::Id;
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::jobs::ListedRun;

/// A place in such a list. It holds only what the list shows anyway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub start_ms: i64,
    pub job_id: u32,
}

/// Asks for one page. The work for it is bounded, however few runs match.
///
/// The tasks of an array make one row, at the place of the latest. They are listed singly if the
/// filter has job ids, or if the finding is one that is not stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindJobs {
    pub filter: Filter,
    /// Keeps only the runs that have it.
    pub finding: Option<Id>,
    /// None for the first page.
    pub before: Option<Position>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FoundJobs {
    pub rows: Vec<FoundJob>,
    /// Where the next page starts. None if there are no more runs.
    pub next: Option<Position>,
    /// The search has paused before the page was full. There may be no further row.
    pub is_paused: bool,
}

/// A run, or several tasks of an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundJob {
    /// For an array, its latest task with the usage, cost, span and stored findings of them all.
    pub listed: ListedRun,
    /// The start of the latest run.
    pub start_ms: i64,
    pub tasks: Option<Tasks>,
}

/// The tasks of an array that match the question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tasks {
    pub leader_id: u32,
    /// How many are in each state.
    pub states: BTreeMap<String, usize>,
    /// The runs that are in no sum, because their GPUs or their share are unknown.
    pub runs_without_usage: usize,
}

impl Tasks {
    pub fn count(&self) -> usize {
        self.states.values().sum()
    }
}
