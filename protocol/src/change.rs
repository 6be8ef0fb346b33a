//! What admins can change in the database, besides sending records.

use gpuacct_analysis::reclaim::Event;
use gpuacct_record::JobFacts;
use gpuacct_units::period::Month;
use serde::{Deserialize, Serialize};

use crate::credits::NewCredit;
use crate::imports::ImportDescription;
use crate::upkeep::{Outages, Repair};

/// One short transaction. Variants are only ever added, so that releases one apart understand each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Removes a batch of what ended before `before_ms`. Repeat it until nothing is left.
    Prune {
        what: Prunable,
        before_ms: i64,
    },
    /// The same for jobs, but it removes none from a month that is open, unless forced.
    PruneJobs {
        before_ms: i64,
        is_forced: bool,
        dry_run: bool,
    },
    /// Stores rows of sacct, with no record of it. With `wants_differences` they come straight
    /// from sacct, as for `reconcile`, and overrule every dump.
    Import {
        rows: Vec<JobFacts>,
        wants_differences: bool,
        dry_run: bool,
    },
    /// Records a new import. Its number comes back as the count.
    BeginImport(ImportDescription),
    /// Stores rows of a dump, as part of an import. Without an import, it is a dry run.
    ImportRows {
        import: Option<i64>,
        rows: Vec<JobFacts>,
    },
    /// Undoes some more of an import. Repeat it until it counts nothing.
    UndoImport {
        import: i64,
        now_ms: i64,
    },
    /// A forced [`Self::CloseMonth`].
    Close {
        month: Month,
        now_ms: i64,
    },
    /// Freezes a month's statement. It counts nothing if the month was closed already.
    CloseMonth(Closing),
    /// Adds a credit. Its number comes back as the count.
    Credit(NewCredit),
    /// Stores a warning, an excuse or a cancellation.
    Reclaim(Box<Event>),
    /// Replaces what is known of the outages in a window.
    Outages(Outages),
    Repair(Repair),
    /// See [`Self::refresh_derived`].
    Tidy {
        now_ms: i64,
        afresh: bool,
    },
    /// Notes that a message is about to be sent. It counts nothing if it has been before.
    Claim {
        key: String,
        now_ms: i64,
    },
    /// Takes a claim back, because the message could not be sent.
    Release {
        key: String,
    },
}

impl Change {
    /// Brings some more of the stored findings and rollups up to date. Repeat it until it counts
    /// nothing. With `afresh`, it starts over, and every run's ledger is worked out again too.
    pub fn refresh_derived(now_ms: i64, afresh: bool) -> Self {
        Self::Tidy { now_ms, afresh }
    }

    /// What it asks for, if it closes a month.
    pub fn closing(&self) -> Option<Closing> {
        match *self {
            Self::Close { month, now_ms } => Some(Closing { month, now_ms, is_forced: true }),
            Self::CloseMonth(closing) => Some(closing),
            _ => None,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(
            self,
            Self::Import { dry_run: true, .. }
                | Self::ImportRows { import: None, .. }
                | Self::PruneJobs { dry_run: true, .. }
        )
    }
}

/// A request to close a month.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Closing {
    pub month: Month,
    pub now_ms: i64,
    /// Closes it even if the site's mapping has no payer for some charges, or a refund is outdated.
    pub is_forced: bool,
}

/// What a prune can remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prunable {
    Timelines,
    Jobs,
}

/// What a change did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChangeOutcome {
    /// How many things were changed.
    pub count: u64,
    /// How many imported rows were new. The fields below are also only for imports.
    pub added: u64,
    pub unchanged: u64,
    pub without_gpus: u64,
    /// The rows that were refused: each one's position in the batch, with the reason.
    pub refused: Vec<(usize, String)>,
    pub differences: Vec<Difference>,
    /// How many rows were further parts of a run that the same import had a row for.
    pub joined: u64,
    /// How many rows changed nothing although they differ from their run. Each has a remark.
    pub in_doubt: u64,
    /// The rows that were stored, or the credit that was added, with what the admin should know.
    pub remarks: Vec<(usize, String)>,
    pub undone: Undone,
}

/// What an undo did to the runs of an import.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Undone {
    pub removed: u64,
    pub restored: u64,
    /// They stay as they are, because a later import has them too.
    pub kept: u64,
}

impl From<bool> for ChangeOutcome {
    fn from(has_changed: bool) -> Self {
        Self { count: has_changed.into(), ..Self::default() }
    }
}

/// Where a stored run and sacct disagreed. Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub cluster: String,
    pub job_id: String,
    pub field: String,
    pub stored: Option<String>,
    pub sacct: Option<String>,
}
