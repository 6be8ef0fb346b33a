//! What stands out in a fleet.

use std::collections::BTreeMap;

use gpuacct_units::millis::DAY_MS;
use serde::Serialize;

use super::totals::{Fleet, FleetCard, FleetPeriod, Pool};
use crate::findings::{Actor, Rules};
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_units::usage::percent;

pub const MANY_CORRECTED_ERRORS: u64 = 1_000;
/// A node that gets less than a tenth of its peers' work is being passed over.
const PASSED_OVER: f64 = 0.1;
const NEAR_CAPACITY_PERCENT: f64 = 80.0;
/// Below this allocation, waits say more about limits than about demand.
const BUSY_PERCENT: f64 = 50.0;
const MIN_TREND_STEPS: usize = 6;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remark {
    pub id: &'static str,
    pub actor: Actor,
    pub place: Option<String>,
    pub message: String,
}

impl Fleet {
    /// The remarks, with dates in `zone`.
    pub fn remarks(&self, rules: &Rules, zone: &Zone) -> Vec<Remark> {
        let mut remarks: Vec<_> =
            self.cards.iter().filter_map(|card| failing(card, zone)).collect();
        remarks.extend(self.cards.iter().filter_map(|card| hot(card, rules)));
        if self.is_whole {
            remarks.extend(self.idle_nodes());
            remarks.extend(self.trends());
        }
        remarks
    }

    fn idle_nodes(&self) -> Vec<Remark> {
        let mut nodes: BTreeMap<_, Pool> = BTreeMap::new();
        let mut clusters: BTreeMap<_, Pool> = BTreeMap::new();
        for card in &self.cards {
            let load = card.load();
            nodes.entry((&card.cluster, &card.node)).or_default().add(card, &load);
            clusters.entry(&card.cluster).or_default().add(card, &load);
        }
        let remark = |((cluster, node), pool): ((&String, &Option<String>), Pool)| {
            let all = &clusters[cluster];
            // Time on cards that are not known may be this node's, and proves nothing of others.
            let own = percent(pool.load.usage.allocated_ms, pool.capacity_ms?)?;
            let others_ms = all.rated_ms - pool.rated_ms;
            let others = percent(others_ms, all.capacity_ms? - pool.capacity_ms?)?;
            let (node, [own_text, others_text]) = (node.clone()?, [own, others].map(text::percent));
            (own < PASSED_OVER * others).then(|| Remark {
                id: "idle-node",
                actor: Actor::Platform,
                message: format!(
                    "{node} was allocated {own_text} of the time, and the other nodes {others_text}. See whether it is drained, reserved or in no partition."
                ),
                place: Some(node),
            })
        };
        nodes.into_iter().filter_map(remark).collect()
    }

    /// Compares the last third of the steps with the first.
    fn trends(&self) -> Vec<Remark> {
        let third = self.steps.len() / 3;
        let early = &self.steps[..third];
        let late = &self.steps[self.steps.len() - third..];
        let waits_s = typical_wait_s(early).zip(typical_wait_s(late));
        let Some((early, late)) = FleetPeriod::sum(early).zip(FleetPeriod::sum(late)) else {
            return vec![];
        };
        if self.steps.len() < MIN_TREND_STEPS || late.window.length_ms() < DAY_MS as u64 {
            return vec![];
        }
        let remark = |id, message| Remark { id, actor: Actor::Platform, place: None, message };
        let mut remarks = Vec::new();
        if let Some((from, to)) = early.allocated_percent().zip(late.allocated_percent())
            && to >= NEAR_CAPACITY_PERCENT
        {
            let [from_text, to_text] = [from, to].map(text::percent);
            let course = if to - from >= 5.0 {
                format!("rose from {from_text} to")
            } else {
                "stands at".into()
            };
            remarks.push(remark(
                "near-capacity",
                format!("Allocation {course} {to_text} of capacity. See `gpuacct underused` before buying more."),
            ));
        }
        if let Some((from, to)) = waits_s
            && late.allocated_percent().is_none_or(|percent| percent >= BUSY_PERCENT)
            && to >= 2.0 * from
            && to - from >= 300.0
        {
            let [from, to] = [from, to].map(text::duration);
            remarks.push(remark(
                "waits-growing",
                format!("On a typical day, the mean wait in the queue grew from {from} to {to}."),
            ));
        }
        remarks
    }
}

impl FleetCard {
    /// Whether the card gets a `failing-card` remark.
    pub fn is_failing(&self) -> bool {
        failing(self, &Zone::UTC).is_some()
    }
}

/// The median of the steps' mean waits, which one day's outlier does not move.
fn typical_wait_s(steps: &[FleetPeriod]) -> Option<f64> {
    let mut waits_s: Vec<_> = steps.iter().filter_map(FleetPeriod::mean_wait_s).collect();
    waits_s.sort_by(f64::total_cmp);
    waits_s.get(waits_s.len().checked_sub(1)? / 2).copied()
}

fn failing(card: &FleetCard, zone: &Zone) -> Option<Remark> {
    if card.is_repaired() {
        return None;
    }
    let last = card.last_fault.as_ref().map_or(String::new(), |fault| {
        let codes: String = fault.xid_codes.iter().map(|code| format!(", Xid {code}")).collect();
        format!(", last on {} in job {}{codes}", zone.local(fault.at_ms).date(), fault.job_id)
    });
    let errors = card.load().errors();
    let counts = [
        (errors.ecc_uncorrected, "uncorrectable ECC error"),
        (errors.hardware_xids, "hardware Xid"),
        (
            errors.ecc_corrected.filter(|&count| count >= MANY_CORRECTED_ERRORS),
            "corrected ECC error",
        ),
    ];
    let word = |(count, noun): (Option<u64>, &str)| {
        Some(text::count(count.filter(|&count| count > 0)? as usize, noun))
    };
    let lost = word((errors.lost, "job")).map(|jobs| format!("lost by {jobs}"));
    let signs: Vec<_> = lost.into_iter().chain(counts.into_iter().filter_map(word)).collect();
    (!signs.is_empty()).then(|| Remark {
        id: "failing-card",
        actor: Actor::Platform,
        place: Some(card.place()),
        message: format!("{}: {}{last}. Drain and test it.", card.place(), signs.join(", ")),
    })
}

fn hot(card: &FleetCard, rules: &Rules) -> Option<Remark> {
    let load = card.load();
    let celsius = |value: Option<u64>| text::or_unknown(value, |c| format!("{c} C"));
    card.is_hot(&load, rules).then(|| Remark {
        id: "hot-card",
        actor: Actor::Facilities,
        place: Some(card.place()),
        message: format!(
            "{} reached {} (its limit is {}), and was slowed by heat for {} of its time in use. Check its cooling.",
            card.place(),
            celsius(load.peak_temperature_c),
            celsius(card.slowdown_temperature_c.map(u64::from)),
            text::or_unknown(load.thermal_percent(), text::percent),
        ),
    })
}
