//! A hardware fault of one card, from when a node first sees it until it is cleared.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One cause on one card. It is sent again whenever it changes.
///
/// `cluster`, `node`, `uuid`, `cause` and `first_ms` identify it. Of two copies, the later `last_ms`
/// counts, and so does `cleared` if either has it. The same cause after that is a new fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardFault {
    pub cluster: String,
    pub node: String,
    /// Of the whole card, and never of a MIG instance.
    pub uuid: String,
    /// Slurm's number for the card, or for its first MIG instance.
    pub number: Option<u32>,
    pub cause: FaultCause,
    pub first_ms: i64,
    /// When it last happened. For a state that lasts, such as a lost card, when that began.
    pub last_ms: i64,
    pub cleared: Option<Cleared>,
}

impl CardFault {
    /// Whether the card is still unfit, given when an admin last marked it as repaired. Nodes and
    /// the database both go by this.
    pub fn is_open(&self, repaired_ms: Option<i64>) -> bool {
        self.cleared.is_none() && repaired_ms < Some(self.last_ms)
    }
}

/// What is wrong with a card. None of these can be caused by a job's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultCause {
    /// A hardware Xid.
    Xid(u32),
    UncorrectedEcc,
    /// A bad row of memory stays in use until the card is reset.
    RemapPending,
    /// A bad row of memory cannot be taken out of use.
    RemapFailed,
    /// The driver says that the card has fallen off the bus.
    Lost,
    /// The driver no longer lists the card, or cannot open it.
    Missing,
}

impl FaultCause {
    /// A name for programs, such as `xid-79`.
    pub fn name(self) -> String {
        match self {
            Self::Xid(code) => format!("xid-{code}"),
            Self::UncorrectedEcc => "uncorrected-ecc".into(),
            Self::RemapPending => "remap-pending".into(),
            Self::RemapFailed => "remap-failed".into(),
            Self::Lost => "lost".into(),
            Self::Missing => "missing".into(),
        }
    }
}

/// Words that can follow "the card has".
impl fmt::Display for FaultCause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Xid(code) => write!(out, "Xid {code}"),
            Self::UncorrectedEcc => out.write_str("an uncorrectable ECC error"),
            Self::RemapPending => out.write_str("a pending row remap"),
            Self::RemapFailed => out.write_str("a failed row remap"),
            Self::Lost => out.write_str("fallen off the bus"),
            Self::Missing => out.write_str("gone missing"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleared {
    pub at_ms: i64,
    pub by: Remedy,
}

/// What has ended a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// An admin has marked the card as repaired. That covers all its faults until then.
    Repaired,
    /// Another card has taken its place. That covers all its faults too.
    Replaced,
    /// The card has come back, or a reset or reboot has cured it. That covers only this fault.
    Recovered,
}

/// What the database tells a node about faults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownFaults {
    /// When each card that has been marked as repaired last was, by UUID.
    pub repairs_ms: BTreeMap<String, i64>,
    /// Those that nodes have reported and that are still open, for a node that has lost its state.
    pub open: Vec<CardFault>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repair_covers_only_what_came_before_it() {
        let fault = CardFault {
            cluster: "lab".into(),
            node: "n1".into(),
            uuid: "GPU-1".into(),
            number: None,
            cause: FaultCause::Xid(48),
            first_ms: 10,
            last_ms: 20,
            cleared: None,
        };
        assert_eq!([None, Some(15), Some(20)].map(|ms| fault.is_open(ms)), [true, true, false]);
    }
}
