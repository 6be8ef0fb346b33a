//! The cards that there are, what jobs did with them, and the same over time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gpuacct_analysis::fleet::{Card, Fleet, Load, Step};
use gpuacct_record::{Device, Fraction};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::cells::{Dim, Dims};
use super::totals::Totals;
use super::{Cards, Context, Filter, Viewer, cards, within_limit};
use crate::Result;
use crate::names::{Db, LabelId};

const DAY_MS: i64 = 86_400_000;
/// A node that a collector has not heard from for this long has been taken away.
const RETIRED_MS: i64 = 7 * DAY_MS;
/// A window too short for days is cut into this many steps.
const SHORT_STEPS: i64 = 48;

/// Cluster, node, and the card's UUID or else the type.
type CardKey = (LabelId, Option<LabelId>, Option<String>, Option<LabelId>);

#[derive(Default)]
struct Register {
    /// Each with the time for which Slurm could hand it out.
    cards: BTreeMap<CardKey, (Card, Option<Window>)>,
    /// Of their cards, by the types of MIG instances.
    fractions: HashMap<Option<LabelId>, Fraction>,
}

impl Register {
    fn card(
        &mut self,
        db: &Db,
        cluster: LabelId,
        node: Option<LabelId>,
        gpu_type: Option<LabelId>,
        device: Option<&Device>,
    ) -> Result<&mut (Card, Option<Window>)> {
        let uuid = device.map(|device| device.card_uuid.clone().unwrap_or(device.uuid.clone()));
        let key = (cluster, node, uuid.clone(), gpu_type.filter(|_| uuid.is_none()));
        let known = self.cards.entry(key).or_default();
        let card = &mut known.0;
        (card.cluster, card.node, card.uuid) = (db.text(cluster)?, db.maybe_text(node)?, uuid);
        // An instance describes its card only until the card itself has.
        if card.gpu_type.is_none() || device.is_some_and(|device| device.card_uuid.is_none()) {
            card.gpu_type = db.maybe_text(gpu_type)?.or(card.gpu_type.take());
            card.model = device.and_then(|device| device.model.clone());
            card.slowdown_temperature_c = device.and_then(|device| device.slowdown_temperature_c);
        }
        Ok(known)
    }

    /// A card is there from when its node first lists it until the node first lists others without it.
    fn read(db: &Db, now_ms: i64) -> Result<Self> {
        let sql = "SELECT i.cluster, i.node, number, gpu_type, device, first_seen_ms, coalesce(
                (SELECT min(iif(o.first_seen_ms > i.last_seen_ms, o.first_seen_ms, o.last_seen_ms)) FROM inventory AS o
                 WHERE (o.cluster, o.node) = (i.cluster, i.node) AND o.last_seen_ms > i.last_seen_ms),
                (SELECT at_ms FROM pulse WHERE (cluster, node) = (i.cluster, i.node) AND at_ms < ?1 - ?2),
                ?1)
            FROM inventory AS i ORDER BY last_seen_ms";
        let mut register = Self::default();
        for row in db.all(sql, [now_ms, RETIRED_MS], |row| row.try_into())? {
            let (cluster, node, number, gpu_type, device, start_ms, end_ms): (
                _,
                _,
                Option<u32>,
                _,
                _,
                _,
                _,
            ) = row;
            let device = db.device(device)?;
            register.fractions.extend(device.card_fraction.map(|fraction| (gpu_type, fraction)));
            let (card, there) = register.card(db, cluster, node, gpu_type, Some(&device))?;
            card.number = number.filter(|_| device.card_uuid.is_none()).or(card.number);
            if number.is_some() {
                let listed = Window { start_ms, end_ms };
                *there = Some(there.map_or(listed, |known| known.hull(listed)));
            }
        }
        Ok(register)
    }

    /// In card-milliseconds.
    fn weigh(&self, dims: &Dims, usage: Usage) -> Usage {
        let fraction =
            self.fractions.get(&dims.label(Dim::GpuType)).filter(|_| dims.get(Dim::IsMig) != 0);
        fraction.map_or(usage, |&fraction| usage.with_times_scaled(fraction))
    }
}

fn add(card: &mut Card, partition: Option<String>, load: &Load) {
    match card.by_partition.iter_mut().find(|(known, _)| *known == partition) {
        Some((_, known)) => known.absorb(load),
        None => card.by_partition.push((partition, load.clone())),
    }
    card.by_partition.sort_by(|a, b| a.0.cmp(&b.0));
}

pub(super) fn fleet(
    context: &Context,
    Cards { filter, now_ms, with_steps }: &Cards,
) -> Result<Fleet> {
    let db = context.db;
    let allows = |names: &[String], name: Option<&String>| {
        names.is_empty() || name.is_some_and(|name| names.contains(name))
    };
    // Here -N names the cards to show, and not the jobs that ran on them.
    let (nodes, filter) = (&filter.nodes, &Filter { nodes: vec![], ..filter.clone() });
    let mut register = Register::read(db, *now_ms)?;

    let mut seats: Vec<_> = cards::loads(context, filter, true)?.into_iter().collect();
    seats.sort_unstable_by_key(|(seat, _)| *seat);
    for (seat, load) in seats {
        let (partition, device) =
            (db.maybe_text(seat.partition)?, seat.device.map(|id| db.device(id)).transpose()?);
        if allows(&filter.partitions, partition.as_ref()) {
            add(
                &mut register
                    .card(db, seat.cluster, Some(seat.node), seat.gpu_type, device.as_ref())?
                    .0,
                partition,
                &load,
            );
        }
    }
    let dims = [Dim::Cluster, Dim::Node, Dim::Partition, Dim::GpuType, Dim::IsMig, Dim::IsReported];
    let mut totals = Totals::new(context, filter, None, dims)?;
    let with_runs = totals.window()?;
    for (dims, tally) in with_runs.map(|window| totals.of(window)).transpose()?.unwrap_or_default()
    {
        if dims.get(Dim::IsReported) == 0 && tally.usage.allocated_ms > 0 {
            let load = Load::unreported(register.weigh(&dims, tally.usage));
            let (cluster, node) = (dims.get(Dim::Cluster).into(), dims.label(Dim::Node));
            let (card, _) = register.card(db, cluster, node, dims.label(Dim::GpuType), None)?;
            add(card, db.maybe_text(dims.label(Dim::Partition))?, &load);
        }
    }

    let past = Window { end_ms: filter.window.end_ms.min(*now_ms), ..filter.window };
    register.cards.retain(|_, (card, there)| {
        let has_work = !card.by_partition.is_empty();
        card.capacity_ms = there.map(|there| there.clamp(past).length_ms());
        (has_work || card.capacity_ms > Some(0) && filter.partitions.is_empty())
            && allows(&filter.clusters, Some(&card.cluster))
            && allows(nodes, card.node.as_ref())
    });
    within_limit(register.cards.len())?;

    let steps = if *with_steps { steps(context, filter, nodes, &register, past)? } else { vec![] };
    let mut cards: Vec<Card> = register.cards.into_values().map(|(card, _)| card).collect();
    cards.sort_by(|a, b| {
        (&a.cluster, &a.node, a.number, &a.uuid).cmp(&(&b.cluster, &b.node, b.number, &b.uuid))
    });
    let of_places =
        Filter { window: filter.window, clusters: filter.clusters.clone(), ..Filter::default() };
    Ok(Fleet {
        cards,
        steps,
        is_whole: *context.viewer == Viewer::Everything && *filter == of_places,
    })
}

fn steps(
    context: &Context,
    filter: &Filter,
    nodes: &[String],
    register: &Register,
    past: Window,
) -> Result<Vec<Step>> {
    let Context { db, site, .. } = context;
    let listed: Vec<Window> = register.cards.values().filter_map(|(_, there)| *there).collect();
    let first_run_ms: Option<i64> =
        db.query_row("SELECT min(start_ms) FROM run", [], |row| row.get(0))?;
    let Some(first_ms) = listed.iter().map(|there| there.start_ms).chain(first_run_ms).min() else {
        return Ok(vec![]);
    };
    let window = Window { start_ms: past.start_ms.max(first_ms), ..past };
    let step_around = |time_ms: i64| match window.length_ms() as i64 {
        length_ms if length_ms < 4 * DAY_MS => {
            Window { start_ms: time_ms, end_ms: time_ms + (length_ms / SHORT_STEPS + 1).max(1000) }
        }
        length_ms if length_ms < 400 * DAY_MS => site.zone.day_window(time_ms),
        _ => site.zone.month_around(time_ms),
    };
    let by_node: HashMap<_, Window> = (register.cards.iter())
        .filter_map(|((cluster, node, ..), (_, there))| Some(((*cluster, *node), (*there)?)))
        .collect();
    let dims = [Dim::Cluster, Dim::Node, Dim::GpuType, Dim::IsMig, Dim::IsReported];
    let mut totals = Totals::new(context, filter, None, dims)?;
    let (mut steps, mut start_ms) = (Vec::new(), window.start_ms);
    while start_ms < window.end_ms {
        let window = Window { start_ms, end_ms: step_around(start_ms).end_ms.min(window.end_ms) };
        let capacity_ms = Some(listed.iter().map(|there| there.clamp(window).length_ms()).sum())
            .filter(|&ms| ms > 0);
        let mut step =
            Step { window, capacity_ms, rated_ms: 0, usage: Usage::default(), wait_s: 0, waits: 0 };
        for (dims, tally) in totals.of(window)? {
            if nodes.is_empty()
                || db.maybe_text(dims.label(Dim::Node))?.is_some_and(|node| nodes.contains(&node))
            {
                let usage = register.weigh(&dims, tally.usage);
                // What no node reported can be from before its cards were listed.
                let is_rated = by_node
                    .get(&(dims.get(Dim::Cluster).into(), dims.label(Dim::Node)))
                    .is_some_and(|&there| {
                        dims.get(Dim::IsReported) != 0 || window.clamp(there) == window
                    });
                step.rated_ms += if is_rated { usage.allocated_ms } else { 0 };
                step.usage += usage;
                (step.wait_s, step.waits) = (step.wait_s + tally.wait_s, step.waits + tally.waits);
            }
        }
        steps.push(step);
        start_ms = window.end_ms;
    }
    Ok(steps)
}
