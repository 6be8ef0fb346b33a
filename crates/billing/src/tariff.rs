//! Tells whether a closed month could cost something else today, without looking at its jobs.

use std::collections::BTreeMap;

use gpuacct_units::name::Name;
use gpuacct_units::period::{Window, Zone};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use time::Date;
use time::macros::format_description;

use crate::price::{Factor, Rate};
use crate::selectors::Selectors;

/// All that decides what one month's usage costs. Closed months store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tariff {
    exempt_states: Vec<String>,
    /// A digest of the rates and factors in force during the month. None if no rate is.
    prices: Option<[u8; 16]>,
}

/// A rate as the first release stored it: GPU type, partition, QOS, first day and the two prices.
type FirstRate = (Option<Name>, Option<Name>, Option<Name>, Option<String>, [Decimal; 2]);

/// A rate or a factor.
struct Entry {
    from: Option<Date>,
    selectors: Selectors,
    /// Its prices or its factor, as they go into the digest.
    numbers: String,
}

/// The days of a month.
struct Days<'a> {
    first: Date,
    last: Date,
    zone_name: &'a str,
}

impl<'a> Days<'a> {
    fn of(window: Window, zone: &Zone, zone_name: &'a str) -> Self {
        let [first, last] =
            [window.start_ms, window.end_ms - 1].map(|time_ms| zone.local(time_ms).date());
        Self { first, last, zone_name }
    }

    /// A line for each entry that is in force on any of the days.
    fn in_force(&self, entries: impl Iterator<Item = Entry>) -> String {
        let mut oldest_first: Vec<_> =
            entries.filter(|entry| entry.from <= Some(self.last)).collect();
        oldest_first.sort_by_key(|entry| entry.from);
        // An entry that began before the month replaces the older ones with the same selectors.
        let mut in_force = BTreeMap::new();
        for Entry { from, selectors, numbers } in oldest_first {
            in_force.insert((selectors, from.filter(|&day| day > self.first)), numbers);
        }
        let line = |((selectors, from), numbers): ((Selectors, Option<Date>), String)| {
            let from = from.map_or(String::new(), |day| format!("{day} {}", self.zone_name));
            format!("{selectors};{from};{numbers}\n")
        };
        in_force.into_iter().map(line).collect()
    }
}

impl Tariff {
    /// The tariff of the month with this window.
    pub fn of(
        window: Window,
        zone: &Zone,
        rates: &[Rate],
        factors: &[Factor],
        exempt_states: &[String],
    ) -> Self {
        Self::of_days(&Days::of(window, zone, zone.name()), rates, factors, exempt_states.into())
    }

    fn of_days(
        days: &Days,
        rates: &[Rate],
        factors: &[Factor],
        mut exempt_states: Vec<String>,
    ) -> Self {
        let rates = days.in_force(rates.iter().map(|rate| {
            let own = [rate.per_gpu_hour, rate.per_kwh, rate.per_billing_hour];
            let own = own.iter().map(|price| format!(" {}", price.normalize()));
            let tres =
                rate.per_tres_hour.iter().map(|(name, it)| format!(" {name}={}", it.normalize()));
            Entry {
                from: rate.from,
                selectors: rate.selectors(),
                numbers: own.chain(tres).collect(),
            }
        }));
        let factors =
            days.in_force(factors.iter().map(|Factor { selectors, from, factor, .. }| Entry {
                from: *from,
                selectors: selectors.clone(),
                numbers: format!(" {}", factor.normalize()),
            }));
        let digest = Sha256::digest(format!("{rates}\n{factors}"));
        exempt_states.sort();
        Self { exempt_states, prices: digest.first_chunk().copied().filter(|_| !rates.is_empty()) }
    }

    /// Reads what a month stored. The first release stored the site's whole table of rates.
    pub fn from_stored(text: &str, window: Window, zone: &Zone) -> Option<Self> {
        if text.starts_with('{') {
            return serde_json::from_str(text).ok();
        }
        let (zone_name, rates, exempt_states): (String, Vec<FirstRate>, _) =
            serde_json::from_str(text).ok()?;
        let rate = |(gpu_type, partition, qos, from, [per_gpu_hour, per_kwh]): FirstRate| {
            let format = format_description!("[year]-[month]-[day]");
            let from = from.and_then(|day| Date::parse(&day, format).ok());
            Rate { gpu_type, partition, qos, from, per_gpu_hour, per_kwh, ..Rate::default() }
        };
        let rates: Vec<_> = rates.into_iter().map(rate).collect();
        Some(Self::of_days(&Days::of(window, zone, &zone_name), &rates, &[], exempt_states))
    }

    pub fn to_stored(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The same tariff for a month that today's rates cannot price.
    pub fn without_prices(self) -> Self {
        Self { prices: None, ..self }
    }

    /// Whether runs that were billed at `billed` could now be billed differently. Where no rate
    /// covers them any more, they keep what was billed.
    pub fn may_reprice(&self, billed: &Self) -> bool {
        !self.exempts_the_same(billed) || self.prices.is_some() && self.prices != billed.prices
    }

    pub fn exempts_the_same(&self, other: &Self) -> bool {
        self.exempt_states == other.exempt_states
    }
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    fn rate(from: Option<Date>, price: &str) -> Rate {
        Rate { from, per_gpu_hour: price.parse().unwrap(), ..Rate::default() }
    }

    fn window() -> Window {
        Zone::UTC.month_window("2026-03".parse().unwrap())
    }

    fn march(rates: &[Rate]) -> Tariff {
        Tariff::of(window(), &Zone::UTC, rates, &[], &[])
    }

    #[test]
    fn only_the_rates_in_force_during_a_month_reprice_it() {
        let current = rate(Some(date!(2026 - 01 - 01)), "2");
        let billed = march(&[rate(None, "1"), current.clone()]);
        let reprices = |other: Rate| march(&[current.clone(), other]).may_reprice(&billed);
        assert!(!reprices(rate(None, "9")));
        assert!(!reprices(rate(Some(date!(2026 - 04 - 01)), "9")));
        assert!(!reprices(rate(Some(date!(2026 - 03 - 01)), "2.00")));
        assert!(reprices(rate(Some(date!(2026 - 03 - 01)), "9")));
        assert!(reprices(rate(Some(date!(2026 - 03 - 31)), "9")));
        assert!(!march(&[]).may_reprice(&billed));
        assert!(
            Tariff::of(window(), &Zone::UTC, &[], &[], &["FAILED".into()]).may_reprice(&billed)
        );
    }

    #[test]
    fn both_stored_forms_are_read() {
        let today = march(&[rate(Some(date!(2026 - 03 - 09)), "1.50")]);
        let first = r#"["UTC",[[null,null,null,"2026-03-09",["1.5","0"]],
            ["a100",null,null,"2030-01-01",["7","0"]]],[]]"#;
        for text in [first, &today.to_stored()] {
            assert_eq!(Tariff::from_stored(text, window(), &Zone::UTC).as_ref(), Some(&today));
        }
    }
}
