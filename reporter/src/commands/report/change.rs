//! The period before a report's, and the change from it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{Dimension, Filter, Group, Groups, Keys, Report};
use gpuacct_units::clock::{self, DAY_MS, HOUR_MS};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::{Window, Zone};
use gpuacct_view::coverage::Basis;
use serde_json::json;

use crate::app::App;
use crate::messages::UsageError;
use crate::output::common_fields::NO_RATES;
use crate::output::pricing::Pricing;
use crate::output::{Cell, Field, Footer, Unit, field, scope};

/// The window to compare `window` with. None if there is no time before it.
///
/// Months are compared with as many months before, and days with days. If `window` is not over, the
/// result covers only as much of its own period.
fn window_before(window: Window, now_ms: i64, zone: &Zone) -> Option<Window> {
    let Window { start_ms, end_ms } = window;
    let is_open = end_ms == Window::ALL_TIME.end_ms;
    let so_far = Window { start_ms, end_ms: end_ms.min(now_ms) };
    let whole = if is_open { so_far } else { window };
    let length_ms = whole.length_ms() as i64;
    let starts_month = |time_ms| zone.month_around(time_ms).start_ms == time_ms;
    let is_months =
        starts_month(start_ms) && if is_open { length_ms > DAY_MS } else { starts_month(end_ms) };
    let back = |time_ms: i64| {
        if is_months {
            let reaches_end = |&months: &i64| {
                zone.add_months(start_ms, months).is_none_or(|time_ms| time_ms >= whole.end_ms)
            };
            zone.add_months(time_ms, -(1..).find(reaches_end)?)
        } else if zone.day_window(start_ms).start_ms == start_ms {
            // A day can have 25 hours.
            zone.add_days(time_ms, -((length_ms - HOUR_MS - 1).max(0) / DAY_MS + 1))
        } else {
            Some(time_ms - length_ms)
        }
    };
    let before = Window { start_ms: back(start_ms)?, end_ms: back(so_far.end_ms)?.min(start_ms) };
    (before.start_ms >= 0 && before.length_ms() > 0).then_some(before)
}

/// The same report over the period before.
pub struct Earlier {
    window: Window,
    /// The groups by their keys. The total has no keys. It is empty if the period has no jobs at
    /// all, which may only mean that they were not recorded, or if it has lost some.
    groups: Arc<HashMap<Keys, Group>>,
    /// Says that it has lost jobs to a prune.
    pruned: Option<String>,
}

/// The names of the fields that a table gains.
pub fn in_table(pricing: &Pricing) -> impl Iterator<Item = &'static str> {
    let cost = pricing.has_rates.then_some("cost_change_percent");
    ["previous_gpu_hours", "gpu_time_change_percent", "previous_gpu_util_percent"]
        .into_iter()
        .chain(cost)
}

/// A group without jobs. It has cost nothing, if there are rates.
fn idle_group(keys: Keys, pricing: &Pricing) -> Group {
    Group { keys, cost: pricing.has_rates.then(Cost::default), ..Group::default() }
}

impl Earlier {
    pub fn ask(filter: &Filter, by: &[Dimension], app: &App) -> Result<Self> {
        ensure!(
            by.iter().all(|dimension| dimension.period().is_none()),
            UsageError(
                "--change compares two whole periods; leave the key of time out of --by".into()
            )
        );
        let window = window_before(filter.window, app.clock.now_ms, &app.clock.zone)
            .ok_or(UsageError(
            "--change needs a period that has begun, with another before it; give --month or -S"
                .into(),
        ))?;
        let pruned = scope::pruned(window, app)?;
        if pruned.is_some() {
            return Ok(Self { window, groups: Arc::default(), pruned });
        }
        let Groups { groups, total } = app
            .backend
            .ask(Report { filter: Filter { window, ..filter.clone() }, by: by.to_vec() })?;
        let total = (total.runs > 0).then_some(total);
        let by_keys = groups.into_iter().chain(total).map(|group| (group.keys.clone(), group));
        Ok(Self { window, groups: Arc::new(by_keys.collect()), pruned })
    }

    pub fn fields(&self, pricing: &Pricing) -> [Field<Group>; 6] {
        type Figure = fn(&Group, &Group, &Pricing) -> Cell;
        let field = |name, title, figure: Figure| {
            let groups = Arc::clone(&self.groups);
            let pricing = pricing.clone();
            Field::new(name, title, move |now: &Group| {
                let idle = idle_group(Keys::new(), &pricing);
                let before = groups.get(&now.keys).unwrap_or(&idle);
                (!groups.is_empty()).then(|| figure(now, before, &pricing))
            })
        };
        fn hours(group: &Group) -> Cell {
            Cell::gpu_hours(GpuMs(group.usage.allocated_ms))
        }
        fn cost(group: &Group) -> Cell {
            Unit::Amount.of(group.cost.map(|cost| cost.as_f64()))
        }
        [
            field("previous_gpu_seconds", "Prev GPU time", |_, before, _| {
                Unit::Seconds.of(before.usage.gpu_seconds())
            }),
            field("previous_gpu_hours", "Prev GPU-h", |_, before, _| hours(before)).on_request(),
            field("gpu_time_change_percent", "GPU-h change", |now, before, _| {
                hours(now).change_from(&hours(before))
            }),
            field("previous_gpu_util_percent", "Prev efficiency", |_, before, _| {
                Unit::Score.of(before.usage.efficiency_percent())
            }),
            field("previous_cost", "Prev cost", |_, before, pricing| {
                Cell::cost(before.cost, pricing.decimals)
            })
            .needs(pricing.has_rates, NO_RATES),
            field("cost_change_percent", "Cost change", |now, before, _| {
                cost(now).change_from(&cost(before))
            })
            .needs(pricing.has_rates, NO_RATES),
        ]
    }

    /// Adds a row for each group that had jobs only before, and says what was compared.
    pub fn add_to(&self, answer: &mut Groups, footer: &mut Footer, app: &App) {
        let present: HashSet<_> = answer.groups.iter().map(|group| &group.keys).collect();
        let mut gone = Vec::from_iter(
            self.groups.keys().filter(|keys| !keys.is_empty() && !present.contains(keys)),
        );
        gone.sort();
        answer.groups.extend(gone.into_iter().map(|keys| idle_group(keys.clone(), &app.pricing)));

        footer.total.extend(field::cells(&self.fields(&app.pricing), &answer.total));
        let Window { start_ms, end_ms } = self.window;
        let [start, end] = [start_ms, end_ms].map(|ms| clock::to_the_second(ms, &app.clock.zone));
        let empty = match self.pruned {
            Some(_) => " The change is unknown.",
            None if self.groups.is_empty() => " No such job is recorded in it.",
            None => "",
        };
        let before = self.groups.get(&Keys::new()).map(|total| total.usage).unwrap_or_default();
        let gaps =
            [Basis::Activity.gap_in(&before)].into_iter().chain(app.pricing.cost_gap(&before));
        let notes = gaps.filter_map(|gap| gap.note()).chain(self.pruned.clone());
        footer.notes.extend(notes.map(|note| format!("The period before: {note}")));
        footer.caption.push(format!("The period before is from {start} to {end}.{empty}"));
        let period = json!({"start": start_ms / 1000, "end": end_ms / 1000});
        footer.json_members.insert("previous_period".into(), period);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::timespec;

    #[test]
    fn like_is_compared_with_like() {
        let at = |text| match text {
            "open" => Window::ALL_TIME.end_ms,
            _ => timespec::parse(text, 0, &Zone::UTC).unwrap(),
        };
        let before = |start, end| {
            let window = Window { start_ms: at(start), end_ms: at(end) };
            window_before(window, at("2026-03-30T09:00"), &Zone::UTC)
        };
        for [start, end, start_before, end_before] in [
            ["2026-02", "2026-03", "2026-01", "2026-02"],
            ["2025-10", "2026-01", "2025-07", "2025-10"],
            ["2026-03", "2026-04", "2026-02", "2026-02-28T09:00"],
            ["2026-01", "open", "2025-10", "2025-12-30T09:00"],
            ["2026-03-09", "2026-03-16", "2026-03-02", "2026-03-09"],
            ["2026-03-30", "open", "2026-03-29", "2026-03-29T09:00"],
            ["2026-03-30T07:00", "open", "2026-03-30T05:00", "2026-03-30T07:00"],
        ] {
            let expected = Window { start_ms: at(start_before), end_ms: at(end_before) };
            assert_eq!(before(start, end), Some(expected), "{start} to {end}");
        }
        assert_eq!([before("1970-01", "open"), before("2026-05", "2026-06")], [None, None]);
    }
}
