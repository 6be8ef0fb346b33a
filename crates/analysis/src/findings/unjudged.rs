//! Why a run was not judged. Without a reason, having no findings means that the run did well.

use std::fmt;

use super::case::{Case, clock};
use super::rules::Rules;
use crate::run::RunDetail;

/// What kept the rules from judging how a run used its GPUs. It prints as a clause that can follow
/// "because".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unjudged {
    Exempt,
    /// No GPU's activity is known for enough of the time.
    Unmeasured,
    TooShort {
        min_runtime_ms: u64,
    },
    FailedHardware,
    /// The activity of some GPUs is known, but not of all.
    PartlyMeasured,
    /// Only another tool's summary of all its GPUs together is known.
    Summarised,
}

impl Unjudged {
    /// None if the run was judged in full.
    pub fn of(run: &RunDetail, rules: &Rules) -> Option<Self> {
        let case = Case::new(run, rules);
        let min_runtime_ms = rules.min_runtime.ms;
        let reasons = [
            (rules.exempt.covers(&run.summary.job), Self::Exempt),
            (case.has_failed_hardware(), Self::FailedHardware),
            (case.rated.is_empty(), Self::Unmeasured),
            (case.elapsed_ms() < min_runtime_ms, Self::TooShort { min_runtime_ms }),
            (!case.is_whole, Self::PartlyMeasured),
            (run.nodes.is_empty(), Self::Summarised),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

impl fmt::Display for Unjudged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exempt => f.write_str("the site exempts this job"),
            Self::Unmeasured => f.write_str("too little of the GPUs' activity was measured"),
            Self::TooShort { min_runtime_ms } => {
                write!(f, "the run time is under {}", clock(min_runtime_ms))
            }
            Self::FailedHardware => f.write_str("the hardware failed during the job"),
            Self::PartlyMeasured => f.write_str("some of the GPUs were not measured throughout"),
            Self::Summarised => f.write_str("only a summary of its GPUs was imported"),
        }
    }
}
