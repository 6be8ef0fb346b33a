//! Finds what is probably a mistake in a price list.

use std::collections::BTreeMap;

use time::Date;

use crate::price::{Factor, Rate};
use crate::price_list::PriceList;
use crate::selectors::{Purchase, Selectors};

/// Something that a price list does, and that its writer may not have meant.
#[derive(Debug, PartialEq)]
pub enum Surprise<'a> {
    /// For `usage`, `winner` hides the price of `hidden`, which names something that `winner` does not.
    Shadowed { winner: &'a Rate, hidden: &'a Rate, usage: Selectors },
    /// `free` makes whole cards free, but a MIG instance still pays `paid`.
    FreeButMig { free: &'a Rate, paid: &'a Rate },
}

/// The surprises among the rates in force on `day`: at most one of each kind for a rate.
pub fn surprises<'a>(
    rates: &'a [Rate],
    factors: &'a [Factor],
    day: Date,
    is_mig_type: impl Fn(&str) -> bool,
) -> Vec<Surprise<'a>> {
    let list = PriceList::new(rates, factors);
    let mut begun: Vec<_> = rates.iter().filter(|rate| rate.from <= Some(day)).collect();
    begun.sort_by_key(|rate| rate.from);
    let in_force: BTreeMap<_, _> = begun.into_iter().map(|rate| (rate.selectors(), rate)).collect();

    let mut found = Vec::new();
    for (selectors, &rate) in &in_force {
        let (mut shadowed, mut paid_mig) = (None, None);
        for (other_selectors, &other) in &in_force {
            // A rate that names all that the other does, and more, is meant to win.
            let is_weaker = other_selectors.shape() < selectors.shape();
            let usage = is_weaker.then(|| selectors.and(other_selectors)).flatten();
            let Some(usage) = usage.filter(|usage| usage != selectors) else { continue };
            let is_mig = usage.gpu_type.as_deref().is_some_and(&is_mig_type);
            let purchase = Purchase { is_mig, ..usage.purchase() };
            let winner = list.rate(purchase, day);
            let is_paid = || list.price(purchase, day).is_some_and(|price| !price.factor.is_zero());
            if is_mig && winner == Some(other) && rate.is_free() && !other.is_free() && is_paid() {
                paid_mig.get_or_insert(Surprise::FreeButMig { free: rate, paid: other });
            } else if winner == Some(rate) && !rate.is_free() && prices(rate) != prices(other) {
                shadowed.get_or_insert(Surprise::Shadowed { winner: rate, hidden: other, usage });
            }
        }
        found.extend(shadowed.into_iter().chain(paid_mig));
    }
    found
}

fn prices(rate: &Rate) -> impl PartialEq {
    (rate.per_gpu_hour, rate.per_kwh, rate.per_billing_hour, &rate.per_tres_hour)
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    fn rate(qos: Option<&str>, gpu_type: Option<&str>, price: i64) -> Rate {
        let [qos, gpu_type] = [qos, gpu_type].map(|name| name.map(Into::into));
        Rate { qos, gpu_type, per_gpu_hour: price.into(), ..Rate::default() }
    }

    fn of<'a>(rates: &'a [Rate], factors: &'a [Factor]) -> Vec<Surprise<'a>> {
        surprises(rates, factors, date!(2026 - 06 - 01), |name| name == "1g.5gb")
    }

    #[test]
    fn a_rate_for_a_qos_that_hides_the_price_of_a_type_is_pointed_out_until_both_are_named() {
        let rates = [
            rate(None, None, 1),
            rate(None, Some("h100"), 4),
            rate(Some("high"), None, 2),
            rate(Some("high"), Some("h100"), 8),
        ];
        let usage = rates[3].selectors();
        assert_eq!(
            of(&rates[..3], &[]),
            [Surprise::Shadowed { winner: &rates[2], hidden: &rates[1], usage }]
        );
        assert_eq!(of(&rates, &[]), []);
    }

    #[test]
    fn a_free_qos_that_charges_for_mig_is_pointed_out_unless_a_factor_frees_it() {
        let rates = [
            rate(None, Some("a100"), 4),
            rate(None, Some("1g.5gb"), 1),
            rate(Some("free"), None, 0),
        ];
        assert_eq!(of(&rates, &[]), [Surprise::FreeButMig { free: &rates[2], paid: &rates[1] }]);
        assert_eq!(
            of(&rates, &[Factor { selectors: rates[2].selectors(), ..Factor::default() }]),
            []
        );
    }
}
