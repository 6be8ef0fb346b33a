//! What admins can change in the database, besides sending records.
//!
//! Each change is one short transaction, so that records are stored in between. Long work, such as an
//! import or a prune, is a series of changes. The table in this file pairs each with its outcome.

use gpuacct_analysis::reclaim::Event;
use gpuacct_billing::credit::Credit;
use gpuacct_record::JobFacts;
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::node_state::Survey;
use gpuacct_slurm::sacctmgr::Outage;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::merge::{Merge, MergeTurn, Merged};

/// A change whose outcome has a known type.
pub trait Change {
    type Outcome;

    fn into_request(self) -> ChangeRequest;
    /// The outcome in `reply`, or none if the reply is to another change.
    fn outcome_in(reply: ChangeReply) -> Option<Self::Outcome>;
}

/// Declares each change once, with the type of its outcome.
macro_rules! changes {
    ($($change:ident -> $outcome:ty;)*) => {
        /// Any change.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum ChangeRequest { $($change($change),)* }

        /// Any outcome.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum ChangeReply { $($change($outcome),)* }

        $(impl Change for $change {
            type Outcome = $outcome;

            fn into_request(self) -> ChangeRequest {
                ChangeRequest::$change(self)
            }

            fn outcome_in(reply: ChangeReply) -> Option<$outcome> {
                match reply { ChangeReply::$change(outcome) => Some(outcome), _ => None }
            }
        })*
    };
}

changes! {
    BeginImport -> BegunImport;
    ImportRows -> Imported;
    Reconcile -> Imported;
    UndoImport -> Option<Undone>;
    Prune -> Pruned;
    CloseMonth -> Done;
    NewCredit -> Box<Credit>;
    Reclaim -> ();
    Outages -> ();
    Survey -> ();
    Repair -> ();
    DiscardDerived -> ();
    RefreshDerived -> Done;
    Claim -> Done;
    Release -> ();
    Merge -> Merged;
    MergeTurn -> Done;
}

impl ChangeRequest {
    /// Whether it is only tried, and then rolled back.
    pub fn is_dry_run(&self) -> bool {
        matches!(
            self,
            Self::Reconcile(Reconcile { dry_run: true, .. })
                | Self::ImportRows(ImportRows { import: None, .. })
                | Self::Prune(Prune { dry_run: true, .. })
                | Self::CloseMonth(CloseMonth { dry_run: true, .. })
                | Self::NewCredit(NewCredit { dry_run: true, .. })
        ) || matches!(self, Self::Merge(merge) if merge.is_rolled_back())
    }
}

/// Whether a change had anything to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Done {
    Now,
    Already,
}

impl Done {
    pub fn now_if(has_changed: bool) -> Self {
        if has_changed { Self::Now } else { Self::Already }
    }
}

/// Records a new import.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BeginImport(pub ImportDescription);

/// Who imported what, and when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImportDescription {
    pub at_ms: i64,
    pub user: String,
    pub files: Vec<String>,
    /// The zone in which local times were read.
    pub timezone: String,
    /// The cluster that was given for rows that name none.
    pub cluster: Option<String>,
}

/// The outcome of [`BeginImport`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BegunImport {
    pub number: i64,
}

/// Stores rows of a dump, as part of an import. Without an import, it is a dry run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportRows {
    pub import: Option<i64>,
    pub rows: Vec<JobFacts>,
}

/// Stores rows that come straight from sacct. They overrule every dump, and cannot be undone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reconcile {
    pub rows: Vec<JobFacts>,
    pub dry_run: bool,
}

/// What became of a batch of rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Imported {
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub without_gpus: u64,
    /// How many rows were further parts of a run that the same import had a row for.
    pub joined: u64,
    /// How many rows changed nothing although they differ from their run. Each has a remark.
    pub in_doubt: u64,
    /// The rows that were refused: each one's position in the batch, with the reason.
    pub refused: Vec<(usize, String)>,
    /// The same for rows that were stored, with what the admin should know.
    pub remarks: Vec<(usize, String)>,
    pub differences: Vec<Difference>,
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

/// Undoes some more of an import. Repeat it until it has no outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoImport {
    pub import: i64,
    pub now: WallMs,
}

/// What an undo did to the runs of an import.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undone {
    pub removed: u64,
    pub restored: u64,
    /// They stay as they are, because a later import has them too.
    pub kept: u64,
    /// How many of those removed or restored began before pruned jobs ended, in a closed month.
    pub uncorrected: u64,
}

/// Removes a batch of what ended before a time. Repeat it until it removes nothing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Prune {
    pub what: Prunable,
    pub before: WallMs,
    /// Removes jobs even from a month that is open.
    pub is_forced: bool,
    pub dry_run: bool,
}

/// What a prune can remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prunable {
    Timelines,
    Jobs,
}

/// The outcome of [`Prune`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pruned {
    pub removed: u64,
}

/// Freezes a month's statement.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CloseMonth {
    pub month: Month,
    pub now: WallMs,
    /// Closes it even if there are [doubts](crate::query::Review::doubts).
    pub is_forced: bool,
    pub dry_run: bool,
}

/// Adds a credit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewCredit {
    /// Who asks, and when. A collector replaces both with what it knows itself.
    pub by: String,
    pub at: WallMs,
    /// The open month whose statement gets it.
    pub month: Month,
    pub reason: String,
    pub what: CreditFor,
    pub dry_run: bool,
}

/// What a credit is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CreditFor {
    /// The whole cost of those runs of a job that touch the window. With `to`, that account pays it.
    Job { id: JobId, clusters: Vec<String>, window: Window, to: Option<String> },
    /// An amount off an account's bill. A negative one is a charge.
    Account { account: String, amount: Decimal },
    /// The opposite of the credit with this number.
    Reversal(u64),
}

/// Stores a warning, an excuse or a cancellation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reclaim(pub Box<Event>);

/// Replaces what is known of the outages that some clusters' nodes had during a window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outages {
    pub clusters: Vec<String>,
    pub window: Window,
    pub outages: Vec<Outage>,
}

/// Says that a card has been repaired, so that its faults so far are no longer remarked on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair {
    pub uuid: String,
    pub at: WallMs,
}

/// Discards all that is derived from the records. [`RefreshDerived`] then makes it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiscardDerived {}

/// Brings some more of the ledgers, findings and rollups up to date. Repeat it until it is
/// [`Done::Already`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefreshDerived {
    pub now: WallMs,
}

/// Notes that a message is about to be sent, unless it has been before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub key: String,
    pub now: WallMs,
}

/// Takes a claim back, because the message could not be sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub key: String,
}
