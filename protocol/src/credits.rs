//! Asking for a credit, and for the list of credits.

use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::{Month, Window};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

/// A request to add a credit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewCredit {
    /// Who asks, and when. A collector replaces both with what it knows itself.
    pub by: String,
    pub at_ms: i64,
    /// The open month whose statement gets it.
    pub month: Month,
    pub reason: String,
    pub what: CreditFor,
}

/// What a credit is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CreditFor {
    /// The whole cost of those runs of a job that touch the window.
    Job { id: JobId, clusters: Vec<String>, window: Window },
    /// An amount off an account's bill. A negative one is a charge.
    Account { account: String, amount: Decimal },
    /// The opposite of the credit with this number.
    Reversal(u64),
}

/// Asks for all credits, the oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credits {}
