//! The kinds of rollup, and what each is made from.

/// Which sums a rollup holds. The numbers are stored, in the column `sheet`. When a kind is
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

    /// The kinds that are made from it. Their rollups are made together, and deleted together.
    pub fn kinds(self) -> &'static [RollupKind] {
        use RollupKind::*;
        match self {
            Self::Runs => &[Payers, Owners, Nodes, NodeTotals, Waste, Waits, Hours],
            Self::Segments => &[Cards],
        }
    }
}
