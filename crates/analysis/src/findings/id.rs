//! The names of the findings. Users' scripts and stored findings depend on them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a finding's GPU time is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Idle time that was wasted.
    IdleWaste,
    /// Busy time that was wasted.
    BusyWaste,
    /// Time that was affected, and is not counted as waste.
    Affected,
}

/// Defines [`Id`] from a table of each finding's bit in [`Ids`], its name and its [`Kind`].
macro_rules! ids {
    ($($variant:ident = $bit:literal, $name:literal, $kind:ident;)*) => {
        /// One of the findings.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Id {
            $(#[serde(rename = $name)] $variant = $bit,)*
        }

        impl Id {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            const fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind,)* }
            }
        }

        const WASTE_BITS: u32 = 0 $(| (!matches!(Kind::$kind, Kind::Affected) as u32) << $bit)*;
    };
}

// Bits and names are stored and sent, so they never change. A new finding takes the next bit.
ids! {
    NeverUsed = 0, "never-used", IdleWaste;
    UnusedGpus = 1, "unused-gpus", IdleWaste;
    IdleLoaded = 2, "idle-loaded", IdleWaste;
    IdleStart = 3, "idle-start", IdleWaste;
    IdleTail = 4, "idle-tail", IdleWaste;
    LowUtilization = 5, "low-utilization", IdleWaste;
    InputBound = 6, "input-bound", IdleWaste;
    Shallow = 7, "shallow", Affected;
    PossiblyStuck = 8, "possibly-stuck", BusyWaste;
    CommunicationBound = 9, "communication-bound", Affected;
    MemoryBound = 10, "memory-bound", Affected;
    Straggler = 11, "straggler", Affected;
    MemoryRisk = 12, "memory-risk", Affected;
    Oversized = 13, "oversized", Affected;
    Thermal = 14, "thermal", Affected;
    PowerCapped = 15, "power-capped", Affected;
    HardwareFault = 16, "hardware-fault", Affected;
    TimeLimit = 17, "time-limit", Affected;
    OutOfGpuMemory = 18, "out-of-gpu-memory", Affected;
    TimedOutBusy = 19, "timed-out-busy", Affected;
    TooManyCpus = 20, "too-many-cpus", Affected;
    TooMuchMemory = 21, "too-much-memory", Affected;
    StrandedGpus = 22, "stranded-gpus", Affected;
}

// Wasted times are stored in the order of their bits, and read back in the order of this table.
const _: () = {
    let mut position = 0;
    while position < Id::ALL.len() {
        assert!(Id::ALL[position] as usize == position);
        position += 1;
    }
};

impl Id {
    /// Whether its GPU time is waste. The times of such findings never overlap, so they add up.
    pub fn is_waste(self) -> bool {
        self.kind() != Kind::Affected
    }

    /// Whether what is stored with a finished run says for certain that it has this.
    pub fn is_stored(self) -> bool {
        !Ids::UNSETTLED.has(self)
    }

    /// Whether it wastes busy time. The other causes of waste are about idle time.
    pub fn wastes_busy_time(self) -> bool {
        self.kind() == Kind::BusyWaste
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
    /// A stored mark, and no finding: the run stranded GPUs, whether or not it is judged for that.
    pub const STRANDS: Self = Self(1 << 30);

    /// The findings that depend on a timeline or on the site's cards, and so can change after a run's
    /// end. Where one of these is stored, the run only may have it.
    pub const UNSETTLED: Self = Self(1 << Id::MemoryRisk as u32 | 1 << Id::Oversized as u32);

    pub fn settled(self) -> Self {
        Self(self.0 & !Self::UNSETTLED.0)
    }

    pub fn waste() -> Self {
        Self(WASTE_BITS)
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
