//! Closed months: their terms, their subtotals, and the month that gets their corrections.

use std::collections::BTreeMap;

use gpuacct_units::millis::WallMs;
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window, Zone};
use time::Date;

use crate::bill::{Billed, Item, ItemKey, Kind};
use crate::charge::Charges;
use crate::mapping::Mapping;
use crate::scheme::Scheme;

/// What a month was closed with, or would be closed with today.
#[derive(Clone, Debug)]
pub struct Terms {
    pub window: Window,
    pub currency: Option<String>,
    pub provider: String,
    /// The stored [`crate::tariff::Tariff`] at which the month has been billed, corrections included.
    pub tariff: String,
    /// The time zone of its days, if that is known.
    pub zone: Option<Zone>,
    /// The number of its fiscal year's first month, if a yearly allowance depended on that.
    pub year_starts: Option<u8>,
    /// Some of its jobs have been pruned. It is corrected only for the runs that began after those.
    pub is_final: bool,
    /// Its items have their charges and jobs. Those that the first release closed do not.
    pub is_explained: bool,
    /// Its credits and allowances are printed with their reasons. Up to format 12 they were not.
    pub prints_reasons: bool,
}

/// The terms of each closed month.
#[derive(Debug, Default)]
pub struct ClosedMonths(pub BTreeMap<Month, Terms>);

impl ClosedMonths {
    pub fn terms(&self, month: Month) -> Option<&Terms> {
        self.0.get(&month)
    }

    /// The time zone of a month's days: the one that it was closed in, or else `today`.
    pub fn zone<'a>(&'a self, month: Month, today: &'a Zone) -> &'a Zone {
        self.terms(month).and_then(|terms| terms.zone.as_ref()).unwrap_or(today)
    }

    /// The closed month that `time` lies in.
    pub fn holding(&self, time: WallMs) -> Option<Month> {
        let (&month, terms) =
            self.0.iter().rev().find(|(_, terms)| terms.window.start_ms <= time.0)?;
        (time.0 < terms.window.end_ms).then_some(month)
    }

    /// The window of any month, closed or open.
    pub fn window(&self, month: Month, zone: &Zone) -> Window {
        self.terms(month).map_or_else(|| self.open_window(month, zone), |terms| terms.window)
    }

    /// The window of an open month. It meets its closed neighbours exactly, even if the site's time
    /// zone has changed since they were closed.
    pub fn open_window(&self, month: Month, zone: &Zone) -> Window {
        let own = zone.month_window(month);
        Window {
            start_ms: self
                .terms(month.previous())
                .map_or(own.start_ms, |before| before.window.end_ms),
            end_ms: self.terms(month.next()).map_or(own.end_ms, |after| after.window.start_ms),
        }
    }

    /// The day whose prices apply at `time`. It lies in the month that bills `time`, even if the
    /// site's time zone has changed since a month was closed.
    pub fn day_at(&self, time: WallMs, zone: &Zone) -> Date {
        let own = self.holding(time).map_or(zone, |month| self.zone(month, zone));
        let day = own.local(time.0).date();
        let month = Month::of(day);
        let window = self.window(month, zone);
        if time.0 < window.start_ms {
            month.first_day().previous_day().unwrap_or(day)
        } else if time.0 >= window.end_ms {
            month.next().first_day()
        } else {
            day
        }
    }

    /// When the prices of `day` begin to apply.
    pub fn day_start(&self, day: Date, zone: &Zone) -> WallMs {
        let window = self.window(Month::of(day), zone);
        let own_ms = self
            .zone(Month::of(day), zone)
            .day_start_ms(day)
            .max(window.start_ms)
            .min(window.end_ms);
        WallMs(if day.day() == 1 { window.start_ms } else { own_ms })
    }

    /// The closed months whose corrections go on `month`, because it is the next open one after
    /// them. The latest comes first.
    pub fn corrected_in(&self, month: Month) -> impl Iterator<Item = (Month, &Terms)> {
        let earlier = std::iter::successors(Some(month.previous()), |month| Some(month.previous()));
        earlier.map_while(|month| Some((month, self.terms(month)?)))
    }

    /// The open month that gets the corrections of a closed one.
    pub fn next_open(&self, month: Month) -> Month {
        month.onwards().find(|&month| self.terms(month).is_none()).unwrap_or(month)
    }

    /// Whether money in `currency` can be set against what was billed for a closed month.
    ///
    /// A month that named no currency has that of the first statement which could correct it.
    pub fn is_billed_in(&self, month: Month, currency: Option<&str>) -> bool {
        let later = month.onwards();
        let billed_in =
            later.map_while(|month| self.terms(month)).find_map(|terms| terms.currency.as_deref());
        billed_in.zip(currency).is_none_or(|(then, now)| Name::same(then, now))
    }
}

/// How far a month's items are added up. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Not at all: an item for each run and GPU type.
    Runs = 0,
    /// By everything that a filter can ask for.
    Owners = 1,
    /// By account, payer and GPU type.
    Payers = 2,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Runs, Self::Owners, Self::Payers];

    /// The empty subtotal that `item` belongs to at this level.
    pub fn subtotal_for(self, item: &Item) -> Item {
        let key = ItemKey {
            account: item.key.account.clone(),
            gpu_type: item.key.gpu_type.clone(),
            ..ItemKey::default()
        };
        let of_payer = Item {
            key,
            payer: item.payer.clone(),
            corrects: item.corrects,
            kind: item.kind,
            reason: item.reason.clone(),
            ..Item::default()
        };
        match self {
            Self::Runs => {
                Item { billed: Billed::default(), charges: Charges::default(), ..item.clone() }
            }
            Self::Owners => Item {
                key: ItemKey { cluster: item.key.cluster.clone(), ..of_payer.key.clone() },
                uid: item.uid,
                user: item.user.clone(),
                partition: item.partition.clone(),
                qos: item.qos.clone(),
                ..of_payer
            },
            Self::Payers => of_payer,
        }
    }
}

/// A statement's subtotals, at each level above that of runs.
#[derive(Default)]
pub struct Subtotals(BTreeMap<(Level, Option<Month>, String), Item>);

impl Subtotals {
    pub fn add(&mut self, item: &Item) {
        for level in [Level::Owners, Level::Payers] {
            let empty = level.subtotal_for(item);
            let Item { key, uid, user, partition, qos, payer, kind, reason, .. } = &empty;
            let names =
                serde_json::to_string(&(key, uid, user, partition, qos, payer, kind, reason))
                    .expect("stored types have string keys only");
            self.0.entry((level, item.corrects, names)).or_insert(empty).absorb(item);
        }
    }

    /// They come by level, and then by the month that they correct.
    pub fn iter(&self) -> impl Iterator<Item = (Level, &Item)> {
        self.0.iter().map(|((level, ..), subtotal)| (*level, subtotal))
    }
}

/// Whether an item stands in the way of a close, because nobody would pay it.
///
/// A correction or a refund keeps the payer of its job, so the mapping is asked again whether it has
/// one now, for the day of the usage. `month` is the one that is being closed.
pub fn is_charge_without_payer(
    item: &Item,
    month: Month,
    scheme: &Scheme,
    mapping: &Mapping,
) -> bool {
    let is_mapped_now = || {
        let first_day = || item.key.payer_from.max(Some(scheme.day_at(item.key.start_s * 1000)));
        let day = match (item.kind, item.corrects) {
            (Kind::Allowance, usage_month) => Some(usage_month.unwrap_or(month).last_day()),
            (_, Some(usage_month)) => first_day().max(Some(usage_month.first_day())),
            (Kind::Credit, None) if !item.job_id.is_empty() => first_day(),
            // The month's own usage, and a credit of an amount, have today's payer already.
            _ => None,
        };
        day.is_some_and(|day| !mapping.payer(item.names(), day).is_unmapped)
    };
    item.payer.is_unmapped && item.billed.cost != Some(Default::default()) && !is_mapped_now()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn month(number: u32) -> Month {
        format!("2026-{number:02}").parse().unwrap()
    }

    fn closed_in_utc(numbers: &[u32]) -> ClosedMonths {
        let terms = |month| Terms {
            window: Zone::UTC.month_window(month),
            currency: None,
            provider: String::new(),
            tariff: String::new(),
            zone: None,
            year_starts: None,
            is_final: false,
            is_explained: true,
            prints_reasons: true,
        };
        ClosedMonths(numbers.iter().map(|&number| (month(number), terms(month(number)))).collect())
    }

    #[test]
    fn corrections_go_on_the_next_open_month() {
        let closed = closed_in_utc(&[1, 3, 4]);
        let corrected = |number| -> Vec<_> {
            closed.corrected_in(month(number)).map(|(month, _)| month).collect()
        };
        assert_eq!(corrected(2), [month(1)]);
        assert_eq!(corrected(5), [month(4), month(3)]);
        assert_eq!(corrected(6), []);
    }

    #[test]
    fn a_change_of_zone_does_not_move_the_next_months_prices_into_a_closed_one() {
        let closed = closed_in_utc(&[3]);
        let april = month(4).first_day();
        let end = WallMs(Zone::UTC.month_window(month(3)).end_ms);
        for name in ["Asia/Tokyo", "America/Denver"] {
            let zone = gpuacct_units::zone_files::zone_named(name).unwrap();
            assert_eq!((closed.day_start(april, &zone), closed.day_at(end, &zone)), (end, april));
            assert_eq!(closed.day_at(WallMs(end.0 - 1), &zone).next_day(), Some(april));
        }
    }

    #[test]
    fn an_open_month_meets_its_closed_neighbours_after_a_change_of_zone() {
        let closed = closed_in_utc(&[1, 3]);
        let tokyo = gpuacct_units::zone_files::zone_named("Asia/Tokyo").unwrap();
        assert_eq!(closed.open_window(month(2), &tokyo), Zone::UTC.month_window(month(2)));
        let april = closed.open_window(month(4), &tokyo);
        assert_eq!(april.length_ms(), (30 * 24 - 9) * 3_600_000);
    }
}
