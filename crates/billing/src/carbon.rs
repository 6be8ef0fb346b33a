//! The emissions of energy, by the figures that hold on each day.

use gpuacct_units::usage::Usage;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::price::MJ_PER_KWH;

/// One `[[billing.carbon]]`, or the undated keys. A figure that is none stays as it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub from: Option<Date>,
    /// The building's power usage effectiveness.
    pub pue: Option<Decimal>,
    pub grid_gco2e_per_kwh: Option<Decimal>,
}

impl Figures {
    fn gco2e_per_kwh(&self) -> Option<f64> {
        f64::try_from(self.pue? * self.grid_gco2e_per_kwh?).ok()
    }
}

/// The figures from each day on which they change. The undated ones come first.
#[derive(Clone, Debug, PartialEq)]
pub struct Carbon(Vec<Figures>);

impl Carbon {
    pub fn new(undated: Figures, dated: &[Figures]) -> Self {
        let mut all = [&[undated], dated].concat();
        all.sort_by_key(|figures| figures.from);
        for at in 1..all.len() {
            all[at].pue = all[at].pue.or(all[at - 1].pue);
            all[at].grid_gco2e_per_kwh =
                all[at].grid_gco2e_per_kwh.or(all[at - 1].grid_gco2e_per_kwh);
        }
        Self(all)
    }

    /// Whether any day has both figures.
    pub fn is_given(&self) -> bool {
        self.0.iter().any(|figures| figures.gco2e_per_kwh().is_some())
    }

    pub fn changes(&self) -> impl Iterator<Item = Date> {
        self.0.iter().filter_map(|figures| figures.from)
    }

    /// The figures that hold on any day from `first` to `last`.
    pub fn during(&self, first: Date, last: Date) -> &[Figures] {
        let place = |day| self.0.partition_point(|it| it.from <= Some(day)).saturating_sub(1);
        &self.0[place(first)..=place(last.max(first))]
    }

    /// None if `day` lacks a figure.
    pub fn factor(&self, day: Date) -> Option<Factor> {
        Some(Factor(self.during(day, day)[0].gco2e_per_kwh()? * 1e6 / MJ_PER_KWH as f64))
    }
}

/// Micrograms of CO2e for each millijoule that a GPU uses.
#[derive(Clone, Copy)]
pub struct Factor(f64);

impl Factor {
    /// The same usage, with the emissions of its energy.
    pub fn applied_to(self, usage: Usage) -> Usage {
        let energy_mj = usage.energy_mj.unwrap_or(0);
        Usage {
            co2e_ug: (energy_mj as f64 * self.0).round() as u64,
            co2e_energy_mj: energy_mj,
            ..usage
        }
    }
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    #[test]
    fn each_figure_holds_until_a_later_entry_gives_it_again() {
        let figures = |from, pue: Option<u32>, grid: Option<u32>| Figures {
            from,
            pue: pue.map(Into::into),
            grid_gco2e_per_kwh: grid.map(Into::into),
        };
        let dated = [
            figures(Some(date!(2028 - 01 - 01)), Some(1), None),
            figures(Some(date!(2027 - 01 - 01)), None, Some(120)),
        ];
        let carbon = Carbon::new(figures(None, Some(2), None), &dated);
        let kwh = Usage { energy_mj: Some(MJ_PER_KWH), ..Usage::default() };
        let on = |day| carbon.factor(day).map_or(kwh, |factor| factor.applied_to(kwh));
        let days = [date!(2026 - 12 - 31), date!(2027 - 01 - 01), date!(2028 - 01 - 01)];
        assert_eq!(days.map(|day| on(day).co2e_kg()), [None, Some(0.24), Some(0.12)]);
        assert_eq!(days.into_iter().map(on).sum::<Usage>().co2e_kg(), None);
    }
}
