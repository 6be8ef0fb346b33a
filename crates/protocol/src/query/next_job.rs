//! The questions about a job that is yet to run: what it can cost, and how the runs like it went.

use gpuacct_analysis::advice::Needs;
use gpuacct_billing::price::Cost;
use gpuacct_slurm::submit::ceiling::Ceiling;
use gpuacct_units::known::Kind;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

use super::filter::Person;
use super::group::Group;

/// Asks for the most that one job, or one component, can cost if it starts now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quote {
    /// A collector puts the asker in its place.
    pub user: Option<String>,
    pub account: Option<String>,
    pub wckey: Option<String>,
    pub cluster: Option<String>,
    /// The kinds of name for which none means a default that Slurm has not told.
    pub untold: Vec<Kind>,
    /// The job gets one of these.
    pub ceilings: Vec<Ceiling>,
    pub now: WallMs,
}

/// The cost, or why it is unknown.
pub type Quoted = Result<Cost, String>;

/// Asks about a user's last jobs that have exactly this name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastRuns {
    pub owner: Person,
    pub name: String,
    /// Runs that ended earlier are left out.
    pub since: WallMs,
    /// A job can be an array, so the runs have a limit of their own.
    pub max_runs: u32,
}

/// The answer to [`PastRuns`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub needs: Needs,
    /// The usage of the runs that are over, with what their findings wasted.
    pub total: Group,
    /// The same for the last of them.
    pub latest: Group,
    /// From the first one's start until the last one's end.
    pub span: Option<Window>,
}

/// Asks for the current awards that a job draws on: those of its account, and of the accounts above.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobBudgets {
    pub account: String,
    pub cluster: Option<String>,
    pub now: WallMs,
}
