//! The peak power of the cards over time, from the jobs' timelines and the nodes' inventories.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gpuacct_analysis::site_power::{self, PowerStep, SitePower};
use gpuacct_protocol::query::{Attribute, Filter, PeakPower};
use gpuacct_units::period::Window;

use crate::derived::context::{Context, within_limit};
use crate::derived::scan::{Scope, scan};
use crate::error::Result;
use crate::tables::{inventory, segments, stays};

/// How many of the ledger's rows, each a GPU of a run on one day, have their timelines read.
const MAX_ROWS: usize = 200_000;

struct MeasuredRun {
    id: i64,
    end_ms: i64,
    rows: usize,
}

/// Keeps the runs that ended last, with at most `max_rows`. Returns the time from which none is missing.
fn keep_latest(runs: &mut Vec<MeasuredRun>, max_rows: usize) -> i64 {
    runs.sort_by_key(|run| std::cmp::Reverse(run.end_ms));
    let mut rows = 0;
    let is_too_many = |run: &MeasuredRun| {
        rows += run.rows;
        rows > max_rows
    };
    let Some(count) = runs.iter().position(is_too_many) else { return i64::MIN };
    runs.split_off(count)[0].end_ms
}

pub fn steps(context: &Context, question: &PeakPower) -> Result<Vec<PowerStep>> {
    let PeakPower { clusters, nodes, steps, now } = question;
    let db = context.db;
    within_limit(steps.len())?;
    let Some(window) = site_power::recent(steps) else { return Ok(vec![]) };
    let mut runs = Vec::new();
    let filter = Filter { window, clusters: clusters.clone(), ..Filter::default() };
    scan(context, &filter, Scope::default(), |run| {
        let rows = run.rows.iter().filter(|row| row.is_reported).count();
        runs.extend((rows > 0).then_some(MeasuredRun { id: run.at.run, end_ms: run.end_ms, rows }));
        Ok(ControlFlow::Continue(()))
    })?;
    let since_ms = keep_latest(&mut runs, MAX_ROWS);
    let steps = &steps[steps.partition_point(|step| step.start_ms < since_ms)..];
    let Some(mut site) = SitePower::covering(steps) else { return Ok(vec![]) };
    let allows = |attribute: Attribute, wanted: &[String], name: &str| {
        wanted.is_empty() || wanted.iter().any(|other| attribute.is_same(name, other))
    };

    // A card is listed once for itself and once for each MIG instance, of which Slurm has either.
    let mut cards = BTreeMap::<_, (Window, Option<u32>)>::new();
    for it in inventory::listings(db, *now)?.into_iter().filter(|it| it.number.is_some()) {
        if allows(Attribute::Cluster, clusters, &db.text(it.cluster)?)
            && allows(Attribute::Node, nodes, &db.text(it.node)?)
        {
            let key = (it.cluster, it.node, it.device.card_uuid.unwrap_or(it.device.uuid));
            let span = cards.get(&key).map_or(it.span, |(known, _)| known.hull(it.span));
            cards.insert(key, (span, it.device.power_limit_mw));
        }
    }
    for (span, limit_mw) in cards.into_values() {
        site.add_card(span, limit_mw);
    }

    for run in runs {
        for stay in stays::of_run(db, Some(run.id))? {
            if allows(Attribute::Node, nodes, &stay.sighting.stay.node) {
                site.add_stay(&segments::with_timelines(db, &stay)?);
            }
        }
    }
    Ok(site.finish(steps))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_figure_is_given_for_a_time_whose_runs_are_not_all_read() {
        let kept = |max_rows| {
            let run = |id| MeasuredRun { id, end_ms: 10 * id, rows: 2 };
            let mut runs = Vec::from([2, 3, 1].map(run));
            (keep_latest(&mut runs, max_rows), Vec::from_iter(runs.iter().map(|run| run.id)))
        };
        assert_eq!([kept(6), kept(5)], [(i64::MIN, vec![3, 2, 1]), (10, vec![3, 2])]);
    }
}
