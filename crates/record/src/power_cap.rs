//! A lower power limit for one job's card: what was asked for, and what came of it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Device;

/// A card that its limit holds back draws at least this much of it.
const HELD_BACK_PERCENT: u64 = 90;

/// The limit that was enforced is the device's `power_limit_mw`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PowerCap {
    /// What `--gpu-power` asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_mw: Option<u32>,
    /// The lowest of the site's limits that apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site_mw: Option<u32>,
    /// The card's limit without the cap. It is given only if the limit was lowered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual_mw: Option<u32>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub troubles: BTreeSet<CapTrouble>,
}

/// Why a limit was not as asked, or not for the whole job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CapTrouble {
    /// `--gpu-power` is no number of watts.
    BadValue,
    /// The node's config does not let users set a limit.
    NotAllowed,
    /// The node's `[power]` has a mistake.
    BadConfig,
    /// `--gpu-power` is less than the card takes.
    BelowMinimum { min_mw: u32 },
    /// The site's limit is less than the card takes, so the minimum stands in for it.
    RaisedToMinimum { min_mw: u32 },
    /// `--gpu-power` is more than the card's own limit.
    NotLower,
    /// The job holds a MIG instance, shards or an MPS share.
    NotWholeCard,
    /// CUDA and Slurm number the cards differently, so the card may be another job's.
    UnsureCard,
    /// Another job holds the card too, as after a suspension.
    SharedCard,
    /// Slurm has not said which of the site's limits apply.
    UnknownJob,
    /// The old limit could not be written down.
    NotWritten,
    /// The driver did not give or take the limit.
    Refused,
    /// An admin changed the limit during the job, or had it put back.
    Overridden,
    /// The limit came late, or was gone for a while.
    Lapsed,
    /// The card still had an earlier job's limit when this job began.
    LeftCapped,
}

impl PowerCap {
    /// The lower of the two limits that were asked for.
    pub fn asked_mw(&self) -> Option<u32> {
        self.job_mw.into_iter().chain(self.site_mw).min()
    }
}

impl Device {
    /// Whether its limit was lowered for the job.
    pub fn is_capped(&self) -> bool {
        self.power_cap.as_ref().is_some_and(|cap| cap.usual_mw.is_some())
    }

    /// Its limit without a cap. A timeline's power is a part of this, since a cap can come and go.
    pub fn usual_power_limit_mw(&self) -> Option<u32> {
        self.power_cap.as_ref().and_then(|cap| cap.usual_mw).or(self.power_limit_mw)
    }
}

/// From this power on, a card may be held back by its limit. Under a low limit that is less than an
/// idle card can draw, so such a power is no sign of idleness or of a stall.
pub fn held_back_mw(limit_mw: u32) -> u64 {
    u64::from(limit_mw) * HELD_BACK_PERCENT / 100
}

impl CapTrouble {
    /// Whether it keeps `--gpu-power` from having any effect for the rest of the job.
    pub fn is_final(self) -> bool {
        use CapTrouble::*;
        !matches!(
            self,
            RaisedToMinimum { .. } | SharedCard | UnknownJob | Overridden | Lapsed | LeftCapped
        )
    }
}

/// Writes it as a clause that can follow "because".
impl fmt::Display for CapTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BadValue => "the value is no number of watts, such as 250",
            Self::NotAllowed => "the site does not let users set a power limit on this node",
            Self::BadConfig => "[power] in the node's config has a mistake; tell the admins",
            Self::BelowMinimum { min_mw } | Self::RaisedToMinimum { min_mw } => {
                return write!(f, "the card's minimum is {} W", min_mw.div_ceil(1000));
            }
            Self::NotLower => "the card's own limit is lower, and a limit is never raised",
            Self::NotWholeCard => {
                "a limit is for a whole card, and the job holds only a part of one"
            }
            Self::UnsureCard => {
                "CUDA and Slurm number the node's cards differently; tell the admins"
            }
            Self::SharedCard => "another job holds the card too",
            Self::UnknownJob => "Slurm has not said which of the site's limits apply",
            Self::NotWritten => "the node could not write down the old limit; tell the admins",
            Self::Refused => "the driver refused it",
            Self::Overridden => "an admin changed the limit during the job",
            Self::Lapsed => "the limit was set late, or was gone for a while",
            Self::LeftCapped => {
                "it began with an earlier job's power limit, and may have been slower"
            }
        })
    }
}
