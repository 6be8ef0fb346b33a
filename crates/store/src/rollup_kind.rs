//! The kinds of rollup, and what each is made from.

/// What a rollup holds. The numbers are stored, in the column `sheet`. When a kind is
/// added, or its cells change in form or meaning, a migration deletes the rollups of its basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollupKind {
    Owners = 1,
    Nodes = 2,
    Waste = 3,
    Cards = 4,
    /// Far smaller than `Owners`, and enough for most reports.
    Payers = 5,
    Waits = 6,
    /// Far smaller than `Nodes`, and enough for the fleet's use day by day.
    NodeTotals = 7,
    /// The demand for each type of card, hour by hour.
    Hours = 20,
    /// This and the rest are the sheets of a day's pack, which has single runs. Months have none.
    RunKeys = 8,
    RunSums = 9,
    RunTimes = 10,
    RunFacts = 11,
    RunPrograms = 12,
    RunNames = 13,
    RunWaste = 14,
    RunCards = 15,
    RunFurther = 16,
    RunMargins = 17,
}

impl RollupKind {
    /// The kinds that depend on the rules for findings.
    pub const OF_FINDINGS: [Self; 3] = [Self::Waste, Self::RunWaste, Self::RunMargins];

    pub fn is_of_a_pack(self) -> bool {
        (Self::RunKeys as u8..=Self::RunMargins as u8).contains(&(self as u8))
    }
}

/// What a rollup is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The runs that are not open. Open runs change all the time, so they are always scanned.
    Runs,
    Segments,
}

impl Basis {
    pub const ALL: [Self; 2] = [Self::Runs, Self::Segments];

    /// The kinds that are made from it. Their rollups are made together, and a change to a run deletes them together.
    pub fn kinds(self) -> &'static [RollupKind] {
        use RollupKind::*;
        match self {
            Self::Runs => &[
                Payers,
                Owners,
                Nodes,
                NodeTotals,
                Waste,
                Waits,
                Hours,
                RunKeys,
                RunSums,
                RunTimes,
                RunFacts,
                RunPrograms,
                RunNames,
                RunWaste,
                RunCards,
                RunFurther,
                RunMargins,
            ],
            Self::Segments => &[Cards],
        }
    }

    /// Those of its kinds that a month has.
    pub fn kinds_of_months(self) -> impl Iterator<Item = RollupKind> {
        self.kinds().iter().copied().filter(|kind| !kind.is_of_a_pack())
    }
}
