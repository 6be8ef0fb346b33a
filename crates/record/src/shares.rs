//! Shards and MPS shares, which Slurm counts without saying how many make a card.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Fraction, GpuCount};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShareKind {
    Shard,
    Mps,
}

impl ShareKind {
    pub const ALL: [Self; 2] = [Self::Shard, Self::Mps];

    /// Its name as a GRES.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shard => "shard",
            Self::Mps => "mps",
        }
    }
}

/// What a run holds of shared cards, over all its nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shares {
    pub kind: ShareKind,
    pub count: u32,
    pub gpu_type: Option<String>,
}

impl Shares {
    /// The same as an amount of GPU, on cards that have `per_card` each.
    pub fn as_gpus(&self, per_card: u32) -> GpuCount {
        let amount = Fraction { parts: self.count, of: per_card };
        GpuCount { gpu_type: self.gpu_type.clone(), amount }
    }
}

/// As in `gres/shard=4`.
impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gres/{}={}", self.kind.name(), self.count)
    }
}

/// Into how many parts of each kind Slurm divides a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharesPerCard {
    pub shards: Option<u32>,
    pub mps: Option<u32>,
}

impl SharesPerCard {
    pub fn of(self, kind: ShareKind) -> Option<u32> {
        let count = match kind {
            ShareKind::Shard => self.shards,
            ShareKind::Mps => self.mps,
        };
        count.filter(|&count| count > 0)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
