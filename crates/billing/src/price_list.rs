//! Finds the rate and the factors that apply to a purchase.

use std::collections::{BTreeSet, HashMap};

use rust_decimal::Decimal;
use time::Date;

use crate::charge::Price;
use crate::price::{Factor, Rate};
use crate::selectors::{Purchase, Selectors, Shape};

/// Rates or factors by their selectors, so that a search does not slow down as the list grows.
struct Index<'a, T> {
    shapes: BTreeSet<Shape>,
    /// Each list has the entry with the latest first day first.
    entries: HashMap<Selectors, Vec<(Option<Date>, &'a T)>>,
}

impl<'a, T> Index<'a, T> {
    fn new(all: &'a [T], key: impl Fn(&T) -> (Selectors, Option<Date>)) -> Self {
        let mut entries = HashMap::<_, Vec<_>>::new();
        for entry in all {
            let (selectors, from) = key(entry);
            entries.entry(selectors).or_default().push((from, entry));
        }
        for list in entries.values_mut() {
            list.sort_by_key(|(from, _)| std::cmp::Reverse(*from));
        }
        Self { shapes: entries.keys().map(Selectors::shape).collect(), entries }
    }

    /// The entries that apply, the strongest first. Of those with the same selectors, only the
    /// latest applies.
    fn applying(&self, purchase: Purchase, day: Date) -> impl Iterator<Item = &'a T> {
        self.shapes.iter().rev().filter_map(move |&shape| {
            let list = self.entries.get(&purchase.selectors_of(shape)?)?;
            list.iter().find(|(from, _)| *from <= Some(day)).map(|(_, entry)| *entry)
        })
    }
}

/// The site's rates and factors.
pub struct PriceList<'a> {
    rates: Index<'a, Rate>,
    factors: Index<'a, Factor>,
}

impl<'a> PriceList<'a> {
    pub fn new(rates: &'a [Rate], factors: &'a [Factor]) -> Self {
        Self {
            rates: Index::new(rates, |rate| (rate.selectors(), rate.from)),
            factors: Index::new(factors, |factor| (factor.selectors.clone(), factor.from)),
        }
    }

    /// The selectors of every rate and factor.
    pub fn selectors(&self) -> impl Iterator<Item = &Selectors> + Clone {
        self.rates.entries.keys().chain(self.factors.entries.keys())
    }

    /// The rate for a purchase on `day`.
    pub fn rate(&self, purchase: Purchase, day: Date) -> Option<&'a Rate> {
        self.rates.applying(purchase, day).find(|rate| !purchase.is_mig || rate.covers_mig())
    }

    /// The rate for a purchase on `day`, with all the factors that apply. None if no rate does.
    pub fn price(&self, purchase: Purchase, day: Date) -> Option<Price> {
        let rate = self.rate(purchase, day)?;
        let mut price = Price {
            per_gpu_hour: rate.per_gpu_hour,
            per_kwh: rate.per_kwh,
            per_billing_hour: rate.per_billing_hour,
            per_tres_hour: rate.per_tres_hour.clone(),
            factor: Decimal::ONE,
            lines: vec![rate.line],
            factor_names: vec![],
        };
        for factor in self.factors.applying(purchase, day) {
            price.factor = price.factor.saturating_mul(factor.factor).normalize();
            price.lines.push(factor.line);
            price.factor_names.push(format!(
                "{} for {}",
                factor.factor.normalize(),
                factor.selectors
            ));
        }
        price.lines.sort_unstable();
        price.factor_names.sort_unstable();
        Some(price)
    }
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    const JUNE: Date = date!(2026 - 06 - 01);
    const JOB: Purchase = Purchase {
        account: Some("Lab"),
        class: Some("Guest"),
        qos: Some("Low"),
        partition: Some("Debug"),
        cluster: Some("North"),
        gpu_type: Some("A100"),
        is_mig: false,
    };

    #[test]
    fn the_strongest_selector_wins_whatever_the_case() {
        let named = |name: &str| Some(name.into());
        let rates = [
            Rate::default(),
            Rate { gpu_type: named("a100"), ..Rate::default() },
            Rate { cluster: named("north"), ..Rate::default() },
            Rate { partition: named("debug"), ..Rate::default() },
            Rate { qos: named("low"), ..Rate::default() },
            Rate { qos: named("low"), gpu_type: named("a100"), ..Rate::default() },
            Rate { class: named("GUEST"), ..Rate::default() },
            Rate { account: named("lab"), ..Rate::default() },
        ];
        for count in 1..=rates.len() {
            assert_eq!(
                PriceList::new(&rates[..count], &[]).rate(JOB, JUNE),
                Some(&rates[count - 1])
            );
        }
        assert_eq!(PriceList::new(&rates[1..], &[]).rate(Purchase::default(), JUNE), None);
    }

    #[test]
    fn the_latest_rate_that_has_begun_applies() {
        let rates =
            [JUNE, date!(2026 - 02 - 01)].map(|day| Rate { from: Some(day), ..Rate::default() });
        let list = PriceList::new(&rates, &[]);
        let found =
            [JUNE, date!(2026 - 05 - 31), date!(2026 - 01 - 31)].map(|day| list.rate(JOB, day));
        assert_eq!(found, [Some(&rates[0]), Some(&rates[1]), None]);
    }

    #[test]
    fn mig_needs_a_rate_for_its_type_or_for_the_billing_tres() {
        let mig = Purchase { is_mig: true, ..JOB };
        let covers = |rate: Rate| PriceList::new(&[rate], &[]).rate(mig, JUNE).is_some();
        assert!(!covers(Rate { per_gpu_hour: Decimal::ONE, ..Rate::default() }));
        assert!(covers(Rate { gpu_type: Some("a100".into()), ..Rate::default() }));
        assert!(covers(Rate { per_billing_hour: Decimal::ONE, ..Rate::default() }));
    }

    #[test]
    fn factors_multiply_and_a_later_one_replaces_one_with_the_same_selectors() {
        let factor = |line, only: Purchase, from, factor: &str| Factor {
            selectors: only.selectors(),
            from,
            factor: factor.parse().unwrap(),
            line,
        };
        let low = Purchase { qos: Some("low"), ..Purchase::default() };
        let factors = [
            factor(1, low, None, "0.5"),
            factor(2, low, Some(JUNE), "0.25"),
            factor(3, Purchase { class: Some("guest"), ..Purchase::default() }, None, "3"),
            factor(4, Purchase { account: Some("other"), ..low }, None, "0"),
        ];
        let rates = [Rate::default()];
        let on = |day| {
            let price = PriceList::new(&rates, &factors).price(JOB, day).unwrap();
            (price.factor.to_string(), price.lines)
        };
        assert_eq!(on(date!(2026 - 05 - 31)), ("1.5".into(), vec![0, 1, 3]));
        assert_eq!(on(JUNE), ("0.75".into(), vec![0, 2, 3]));
    }
}
