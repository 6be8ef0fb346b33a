//! The names of the findings. Users' scripts and stored verdicts depend on them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($variant:ident = $name:literal,)*) => {
        /// The order gives each its bit in [`Ids`], so new ones go last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Id {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Id {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

ids! {
    NeverUsed = "never-used",
    UnusedGpus = "unused-gpus",
    IdleLoaded = "idle-loaded",
    IdleStart = "idle-start",
    IdleTail = "idle-tail",
    LowUtilization = "low-utilization",
    InputBound = "input-bound",
    Shallow = "shallow",
    PossiblyStuck = "possibly-stuck",
    CommunicationBound = "communication-bound",
    MemoryBound = "memory-bound",
    Straggler = "straggler",
    MemoryRisk = "memory-risk",
    Oversized = "oversized",
    Thermal = "thermal",
    PowerCapped = "power-capped",
    HardwareFault = "hardware-fault",
    TimeLimit = "time-limit",
}

impl Id {
    /// The GPU time of these findings never overlaps, so it can be added up.
    pub fn is_waste(self) -> bool {
        Ids::waste().has(self)
    }

    /// The other causes of waste are about idle time.
    pub fn wastes_busy_time(self) -> bool {
        matches!(self, Self::Shallow | Self::PossiblyStuck | Self::CommunicationBound)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = text.to_ascii_lowercase().replace('_', "-").replace("isation", "ization");
        Self::ALL.iter().copied().find(|id| id.name() == typed).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|id| id.name()).collect();
            format!("there is no finding `{text}`; the findings are {}", names.join(", "))
        })
    }
}

/// A set of findings.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Ids(pub u32);

impl Ids {
    pub fn waste() -> Self {
        Self((2 << Id::CommunicationBound as u32) - 1)
    }

    pub fn has(self, id: Id) -> bool {
        self.0 & 1 << id as u32 != 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Id> {
        Id::ALL.iter().copied().filter(move |&id| self.has(id))
    }
}

impl FromIterator<Id> for Ids {
    fn from_iter<I: IntoIterator<Item = Id>>(ids: I) -> Self {
        Self(ids.into_iter().fold(0, |bits, id| bits | 1 << id as u32))
    }
}
