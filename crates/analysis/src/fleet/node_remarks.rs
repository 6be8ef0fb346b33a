//! The remarks on whole nodes.

use std::collections::BTreeMap;

use gpuacct_units::clock::to_the_minute;
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_units::usage::percent;

use super::present::{NodeStanding, Trouble};
use super::remarks::{BUSY_PERCENT, Remark};
use super::totals::{Fleet, Pool};

/// A node that gets less than a tenth of its peers' work is being passed over.
const PASSED_OVER: f64 = 0.1;
/// An outage that is over is remarked on if it took this much of the window, and at least a day.
const LONG_OUTAGE_PERCENT: f64 = 10.0;

impl Pool {
    /// The capacity in which its nodes could be given jobs without being woken.
    fn working_ms(&self) -> Option<u64> {
        let other = self.unallocated.unwrap_or_default();
        Some(self.capacity_ms?.saturating_sub(other.out_of_service_ms() + other.powered_down_ms))
    }
}

impl Fleet {
    /// The nodes that need an admin now.
    pub(super) fn troubled_nodes(&self, zone: &Zone) -> Vec<Remark> {
        let mut nodes =
            Vec::from_iter(self.present.nodes.iter().filter_map(|it| Some((it.trouble?, it))));
        nodes.sort_by_key(|(trouble, _)| *trouble);
        nodes.into_iter().map(|(trouble, node)| self.troubled(trouble, node, zone)).collect()
    }

    fn troubled(&self, trouble: Trouble, standing: &NodeStanding, zone: &Zone) -> Remark {
        let NodeStanding { cluster, node, in_slurm, last_heartbeat_ms, .. } = standing;
        let time = |ms: Option<i64>| text::or_unknown(ms, |ms| to_the_minute(ms, zone));
        let since = time(in_slurm.map(|it| it.span.start_ms));
        let gpus = in_slurm.and_then(|it| it.gpus);
        let gpus = gpus.map_or("GPUs".into(), |count| text::count(count as usize, "GPU"));
        let uncounted = format!("has never reported its {gpus}, so the capacity lacks them");
        let also =
            if standing.has_listed_cards { String::new() } else { format!(" It {uncounted}.") };
        let (id, rest) = match trouble {
            Trouble::Down => ("down-node", format!(" has been down since {since}.{also}")),
            Trouble::Drained => ("drained-node", format!(" has been drained since {since}.{also}")),
            Trouble::Silent => (
                "silent-node",
                format!(
                    " has not reported since {}. Check the node and its sampler.",
                    time(*last_heartbeat_ms)
                ),
            ),
            Trouble::NeverReported => {
                ("never-reported", format!(" {uncounted}. Check its sampler and its driver."))
            }
        };
        Remark::new(id, self.subject(cluster, Some(node), node.clone()), rest)
    }

    /// The nodes that were out for long, and those that got little work although they were not.
    pub(super) fn nodes_over_time(&self, zone: &Zone) -> Vec<Remark> {
        let mut nodes: BTreeMap<_, Pool> = BTreeMap::new();
        let mut clusters: BTreeMap<_, Pool> = BTreeMap::new();
        for card in &self.cards {
            let load = card.load();
            clusters.entry(&*card.cluster).or_default().add(card, &load);
            if let Some(node) = &card.node {
                nodes.entry((&*card.cluster, &**node)).or_default().add(card, &load);
            }
        }
        let troubles = self.present.troubles();
        let lulls =
            BTreeMap::from_iter(self.lulls.iter().map(|it| ((&*it.cluster, &*it.node), it)));
        let (mut outages, mut idle) = (Vec::new(), Vec::new());
        for (place @ (cluster, node), pool) in nodes {
            let subject = || self.subject(cluster, Some(node), node.into());
            let lull = lulls.get(&place).filter(|lull| lull.others_percent >= BUSY_PERCENT).map(|lull| {
                format!(
                    " has had no job since {}, while the other cards of its type were allocated {}.",
                    zone.local(lull.since_ms - 1).date(),
                    text::percent(lull.others_percent)
                )
            });
            if troubles.contains_key(&place) {
                continue;
            }
            outages.extend(outage(&pool).map(|rest| Remark::new("node-outage", subject(), rest)));
            if let Some(rest) = lull.or_else(|| passed_over(&pool, &clusters[cluster])) {
                let rest = format!(
                    "{rest} See whether it is reserved, or in a partition that few may use."
                );
                idle.push(Remark::new("idle-node", subject(), rest));
            }
        }
        [outages, idle].concat()
    }
}

fn outage(node: &Pool) -> Option<String> {
    let share = node.out_of_service_percent()?;
    let is_long = node.unallocated?.out_of_service_ms() >= node.cards * DAY_MS as u64;
    (is_long && share >= LONG_OUTAGE_PERCENT)
        .then(|| format!(" was out of service for {} of the time.", text::percent(share)))
}

fn passed_over(node: &Pool, cluster: &Pool) -> Option<String> {
    let working_ms = node.working_ms().filter(|&ms| Some(2 * ms) >= node.capacity_ms)?;
    // Time on cards that are not known may be this node's, and proves nothing of others.
    let own = percent(node.load.usage.allocated_ms, working_ms)?;
    let others_ms = cluster.working_ms()?.saturating_sub(working_ms);
    let others = percent(cluster.rated_ms - node.rated_ms, others_ms)?;
    let [own_text, others_text] = [own, others].map(text::percent);
    (own < PASSED_OVER * others).then(|| {
        format!(
            " was allocated {own_text} of its time in service, and the other nodes {others_text}."
        )
    })
}
