//! The peak power of a site's cards, as further fields of the fleet's steps.

use std::sync::Arc;

use gpuacct_analysis::fleet::FleetPeriod;
use gpuacct_analysis::site_power::PowerStep;

use crate::cell::Unit;
use crate::coverage::Basis;
use crate::field::Field;

/// The fields that a table shows by default.
pub const IN_TABLE: [&str; 3] = ["peak_power_watts", "peak_power_bound_watts", "power_limit_watts"];

pub const CAPTION: &str = "The peaks are of the cards in measured jobs, without idle cards. The estimate adds up \
    means, so it misses short spikes. The bound adds up highest readings, which need not have come at once.";

pub const ONLY_LATEST: &str = "Only the latest days have a peak, since it takes reading every job. For others, give an earlier -E.";

/// `steps` are those for which the power is known. A row over several, such as a total, has the highest.
pub fn fields(steps: Vec<PowerStep>) -> Vec<Field<FleetPeriod>> {
    let steps = Arc::new(steps);
    let field = |name, title, mw: fn(&[&PowerStep]) -> Option<u64>| {
        let steps = steps.clone();
        let watts = move |period: &FleetPeriod| {
            let is_inside = |step: &&PowerStep| step.window.clamp(period.window) == step.window;
            let own = Vec::from_iter(steps.iter().filter(is_inside));
            // Jobs ran, and none of them was measured.
            let is_blind = period.usage.allocated_ms > 0 && period.usage.energy_mj.is_none();
            let is_whole =
                own.first().is_some_and(|it| it.window.start_ms == period.window.start_ms);
            let is_known = is_whole && (!is_blind || name == "power_limit_watts");
            Unit::Rounded.of(mw(&own).filter(|_| is_known).map(|mw| mw as f64 / 1e3))
        };
        Field::new(name, title, watts).not_in_csv()
    };
    let gap = |period: &FleetPeriod| Some(Basis::Energy.gap_in(&period.usage));
    vec![
        field("peak_power_watts", "Est. peak W", |own| own.iter().map(|it| it.peak_mw).max())
            .covering(gap),
        field("peak_power_bound_watts", "Bound W", |own| own.iter().map(|it| it.bound_mw).max())
            .covering(gap),
        field("power_limit_watts", "Limits W", |own| own.iter().map(|it| it.limit_mw).max()?),
        field("enforced_power_limit_watts", "Limits less caps W", |own| {
            own.iter().max_by_key(|it| it.peak_mw)?.enforced_mw
        }),
    ]
}
