//! What a figure leaves out because it was not measured, and the notes that say so.

use gpuacct_units::coverage::Coverage;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;

use crate::cell::Cell;

/// The mark before a sum that would be larger if everything had been measured.
pub const AT_LEAST: &str = "≥";

/// The kinds of figure that rest on a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// Efficiency, and busy and idle time.
    Activity,
    Waste,
    /// Energy and CO2e.
    Energy,
    /// A cost, at a site that has a price for energy.
    EnergyCost,
    /// Energy that cards drew while no job held them.
    OutsideEnergy,
}

impl Basis {
    const ALL: [Self; 5] =
        [Self::Activity, Self::Waste, Self::Energy, Self::EnergyCost, Self::OutsideEnergy];

    /// How much of `usage` such a figure covers.
    #[inline]
    pub fn gap_in(self, usage: &Usage) -> Gap {
        let coverage = match self {
            Self::Activity | Self::Waste => usage.activity_coverage(),
            Self::Energy | Self::EnergyCost | Self::OutsideEnergy => usage.energy_coverage(),
        };
        Gap { basis: self, coverage }
    }

    fn measurement(self) -> &'static str {
        match self {
            Self::Activity | Self::Waste => "GPU activity",
            Self::Energy | Self::EnergyCost => "Energy",
            Self::OutsideEnergy => "Outside jobs, energy",
        }
    }

    fn consequence(self) -> &'static str {
        match self {
            Self::Activity => "Efficiency and idle time cover only those",
            Self::Waste => "Waste in the others is unknown",
            Self::Energy => "The energy and emissions of the others are unknown",
            Self::EnergyCost => "Costs include no energy for the others",
            Self::OutsideEnergy => "What the cards drew in the others is unknown",
        }
    }
}

/// How much of its GPU time one figure covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub basis: Basis,
    pub coverage: Coverage,
}

impl Gap {
    /// What a reader must know about the figure. None if it covers everything.
    pub fn note(self) -> Option<String> {
        notes([self]).pop()
    }

    fn extent(self) -> String {
        let (what, part) = (self.basis.measurement(), self.coverage.text());
        format!("{what} was measured for {part} of the GPU-hours.")
    }
}

/// The notes on those of some figures that do not cover everything.
pub fn notes(gaps: impl IntoIterator<Item = Gap>) -> Vec<String> {
    joined(
        gaps.into_iter().filter(|gap| !gap.coverage.is_full()).map(|gap| (gap.extent(), gap.basis)),
    )
}

/// Follows each extent with what it means for its figures. Neighbours with one extent share a note.
fn joined(extents: impl Iterator<Item = (String, Basis)>) -> Vec<String> {
    let note = |alike: &[(String, Basis)]| {
        let consequences = Vec::from_iter(alike.iter().map(|(_, basis)| basis.consequence()));
        format!("{} {}.", alike[0].0, consequences.join(". "))
    };
    Vec::from_iter(extents).chunk_by(|a, b| a.0 == b.0).map(note).collect()
}

/// What has been seen of one kind of figure.
#[derive(Default)]
struct Seen {
    of_total: Option<Gap>,
    rows: usize,
    least_percent: Option<f64>,
}

impl Seen {
    fn add_rows(&mut self, rows: usize, least_percent: Option<f64>) {
        self.rows += rows;
        self.least_percent = self.least_percent.into_iter().chain(least_percent).reduce(f64::min);
    }
}

/// Watches the cells of a table go by, and then gives the notes that must go with them.
#[derive(Default)]
pub struct Gaps([Seen; Basis::ALL.len()]);

impl Gaps {
    pub fn add_row<'a>(&mut self, cells: impl IntoIterator<Item = &'a Cell>) {
        let mut counted = [false; Basis::ALL.len()];
        for Gap { basis, coverage } in cells.into_iter().filter_map(Cell::gap) {
            let is_new = !std::mem::replace(&mut counted[basis as usize], true);
            self.0[basis as usize].add_rows(is_new.into(), coverage.percent());
        }
    }

    pub fn add_total(&mut self, cell: &Cell) {
        if let Some(gap) = cell.gap() {
            self.0[gap.basis as usize].of_total = Some(gap);
        }
    }

    /// Adds the rows that `other` has seen.
    pub fn absorb(&mut self, other: Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            own.add_rows(other.rows, other.least_percent);
        }
    }

    /// A note for each kind of figure that is partial: about the total, or else about the rows.
    pub fn notes(&self) -> Vec<String> {
        let of_rows = |basis: Basis, seen: &Seen| {
            format!(
                "{} was measured for only some of the GPU-hours in {} ({}{}).",
                basis.measurement(),
                text::count(seen.rows, "row"),
                if seen.rows > 1 { "down to " } else { "" },
                text::or_unknown(seen.least_percent, text::percent),
            )
        };
        let all = Basis::ALL.into_iter().zip(&self.0);
        joined(all.filter(|(_, it)| it.rows > 0 || it.of_total.is_some()).map(|(basis, seen)| {
            (seen.of_total.map_or_else(|| of_rows(basis, seen), Gap::extent), basis)
        }))
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_units::period::Zone;

    use super::*;
    use crate::Unit;

    fn measured(known_ms: u64, all_ms: u64) -> Usage {
        Usage { energy_ms: known_ms, util_ms: known_ms, ..Usage::unmeasured(all_ms) }
    }

    #[test]
    fn people_see_that_a_sum_is_partial_and_programs_get_the_plain_number() {
        let sum = Unit::Amount.of(2.5).covering(Basis::Energy.gap_in(&measured(1, 4)));
        let mut csv = Vec::new();
        sum.write_for_csv(&Zone::UTC, &mut csv);
        assert_eq!((sum.for_people(&Zone::UTC).as_str(), &csv[..]), ("≥2.50", &b"2.5"[..]));
        assert_eq!(sum.change_from(&Unit::Amount.of(5.0)), Cell::Unknown);
        assert_eq!(sum.into_json(), 2.5);
        let ratio = Unit::Score.of(50.0).covering(Basis::Activity.gap_in(&measured(1, 4)));
        assert_eq!(ratio.for_people(&Zone::UTC), "50.0%");
    }

    #[test]
    fn no_waste_in_hours_that_were_not_measured_is_unknown() {
        let waste = |usage| Unit::Amount.of(0.0).covering(Basis::Waste.gap_in(&usage));
        assert_eq!(
            [waste(measured(0, 4)), waste(measured(4, 4))],
            [Cell::Unknown, Unit::Amount.of(0.0)]
        );
    }

    #[test]
    fn the_note_is_about_the_total_if_there_is_one() {
        let energy =
            |known_ms| Unit::Amount.of(1.0).covering(Basis::Energy.gap_in(&measured(known_ms, 4)));
        let mut gaps = Gaps::default();
        gaps.add_row([&energy(4)]);
        assert!(gaps.notes().is_empty());
        gaps.add_row([&energy(1), &energy(1)]);
        gaps.add_row([&energy(3)]);
        assert!(gaps.notes()[0].contains("in 2 rows (down to 25.0%)"));
        gaps.add_total(&energy(2));
        assert!(gaps.notes()[0].starts_with("Energy was measured for 50.0% of the GPU-hours."));
    }
}
