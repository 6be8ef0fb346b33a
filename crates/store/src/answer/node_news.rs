//! Joins what nodes and Slurm have told of each node: how it stands, what states it has been in, and
//! whether it is still there.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{NodeHistory, NodeStanding, SILENT_AFTER_MS, StateSpan};
use gpuacct_record::OutsideProcess;
use gpuacct_units::millis::{DAY_MS, WallMs};
use gpuacct_units::period::Window;

use crate::db::Db;
use crate::derived::context::Context;
use crate::error::Result;
use crate::store::Store;
use crate::tables::inventory::{self, Contact};
use crate::tables::{node_states, outages, outside_jobs};

/// Where Slurm is not surveyed, a node that has been silent for this long has been taken away.
const GIVEN_UP_MS: i64 = 90 * DAY_MS;

/// A cluster in Slurm's lower case, and a node.
type Place = (String, String);

fn place(cluster: &str, node: &str) -> Place {
    (cluster.to_lowercase(), node.into())
}

pub struct NodeNews {
    nodes: BTreeMap<Place, NodeStanding>,
    /// The last sign of each node that has been taken away.
    removed_ms: BTreeMap<Place, i64>,
    /// What the site's own survey adds to those that are stored.
    fresh: Vec<(Place, StateSpan)>,
    /// When the database last got any heartbeat or survey.
    heard_ms: Option<i64>,
}

impl NodeNews {
    pub fn read(Context { db, site, .. }: &Context) -> Result<Self> {
        let contacts = inventory::contacts(db)?;
        let mut surveys = BTreeMap::new();
        for cluster in node_states::clusters(db)? {
            surveys.insert(db.text(cluster)?, node_states::latest(db, cluster)?);
        }
        let mut fresh = Vec::new();
        // A file can be of another site than this host's.
        if let Some(survey) = &site.survey
            && contacts.iter().any(|it| it.cluster.to_lowercase() == survey.cluster)
            && let changes = node_states::changes(db, survey)?
            && !changes.is_empty()
        {
            fresh.extend(changes.iter().map(|(node, span)| (place(&survey.cluster, node), *span)));
            let mut latest = BTreeMap::new();
            latest.extend(changes);
            surveys.insert(survey.cluster.clone(), latest);
        }
        let surveyed_ms = |cluster: &str| Some(surveys.get(cluster)?.values().next()?.span.end_ms);
        let heard_ms = (contacts.iter().filter_map(|it| it.heartbeat_ms))
            .chain(surveys.keys().filter_map(|cluster| surveyed_ms(cluster)))
            .max();

        let mut news =
            Self { nodes: BTreeMap::new(), removed_ms: BTreeMap::new(), fresh, heard_ms };
        for (cluster, nodes) in &surveys {
            for (node, &span) in nodes {
                let (cluster, node) = (cluster.clone(), node.clone());
                let key = place(&cluster, &node);
                let in_slurm = Some(span);
                news.nodes
                    .insert(key, NodeStanding { cluster, node, in_slurm, ..Default::default() });
            }
        }
        for contact in contacts {
            let surveyed_ms = surveyed_ms(&contact.cluster.to_lowercase());
            news.add(db, contact, surveyed_ms)?;
        }
        for standing in news.nodes.values_mut() {
            standing.trouble = standing.judge(heard_ms.unwrap_or(0));
        }
        Ok(news)
    }

    /// `surveyed_ms` is the time of its cluster's latest survey.
    fn add(&mut self, db: &Db, contact: Contact, surveyed_ms: Option<i64>) -> Result<()> {
        let Contact { cluster, node, listed_ms, heartbeat_ms } = contact;
        let key = place(&cluster, &node);
        // A node that has listed its cards since then now writes to a file, which gets no heartbeats.
        let last_heartbeat_ms =
            heartbeat_ms.filter(|&at_ms| listed_ms <= Some(at_ms + SILENT_AFTER_MS));
        let contact_ms = listed_ms.max(heartbeat_ms).unwrap_or(0);
        let in_slurm = self.nodes.get(&key).and_then(|known| known.in_slurm);
        let is_given_up =
            last_heartbeat_ms.is_some() && self.heard_ms > Some(contact_ms + GIVEN_UP_MS);
        if in_slurm.is_none() && (surveyed_ms > Some(contact_ms + SILENT_AFTER_MS) || is_given_up) {
            let found_ms = node_states::last_found_ms(db, &key.0, &node)?;
            self.removed_ms.insert(key, contact_ms.max(found_ms.unwrap_or(0)));
            return Ok(());
        }
        let has_listed_cards = listed_ms.is_some();
        let standing = NodeStanding {
            cluster,
            node,
            in_slurm,
            last_heartbeat_ms,
            has_listed_cards,
            trouble: None,
        };
        self.nodes.insert(key, standing);
        Ok(())
    }

    pub fn standings(&self) -> impl Iterator<Item = &NodeStanding> {
        self.nodes.values()
    }

    /// When a node was taken away, if it has been.
    pub fn removed_ms(&self, cluster: &str, node: &str) -> Option<i64> {
        self.removed_ms.get(&place(cluster, node)).copied()
    }

    /// The states of all nodes during `window`.
    pub fn histories(&self, db: &Db, window: Window, now: WallMs) -> Result<Histories> {
        let mut spans = outages::during(db, window)?;
        let mut surveyed = self.fresh.clone();
        for cluster in node_states::clusters(db)? {
            let name = db.text(cluster)?;
            let found = node_states::during(db, cluster, window)?;
            surveyed.extend(found.into_iter().map(|(node, span)| ((name.clone(), node), span)));
        }
        // The latest survey holds until the next is due.
        let latest =
            self.nodes.iter().filter_map(|(key, node)| Some((key.clone(), node.in_slurm?)));
        surveyed.extend(latest.filter_map(|(key, it)| Some((key, it.lasting_until(now.0)?))));
        for ((cluster, node), StateSpan { state, span, .. }) in surveyed {
            spans.entry((cluster, Some(node))).or_default().push((state, span));
        }
        let silent = self.nodes.iter().filter_map(|(key, node)| {
            Some((
                key.clone(),
                node.last_heartbeat_ms.filter(|at_ms| now.0 - at_ms > SILENT_AFTER_MS)?,
            ))
        });
        Ok(Histories { spans, silent_since_ms: silent.collect() })
    }
}

pub struct Histories {
    spans: outages::Spans,
    silent_since_ms: BTreeMap<Place, i64>,
}

impl Histories {
    pub fn of(&self, cluster: &str, node: &str) -> NodeHistory {
        let key = place(cluster, node);
        let own = [None, Some(node.to_owned())].map(|node| self.spans.get(&(key.0.clone(), node)));
        NodeHistory {
            spans: own.into_iter().flatten().flatten().copied().collect(),
            silent_since_ms: self.silent_since_ms.get(&key).copied(),
        }
    }
}

/// The processes that were still there when the database last heard from any node or from Slurm.
pub fn outside_processes(context: &Context) -> Result<Vec<OutsideProcess>> {
    let Some(last_ms) = outside_jobs::last_seen_ms(context.db)? else { return Ok(vec![]) };
    let heard_ms = NodeNews::read(context)?.heard_ms.unwrap_or(0).max(last_ms);
    let since_ms = heard_ms - 2 * OutsideProcess::REPEAT_MS;
    let mut found = outside_jobs::processes_since(context.db, since_ms)?;
    found.sort_by_cached_key(|it| (it.cluster.clone(), it.node.clone(), it.number, it.pid));
    Ok(found)
}

impl Store {
    /// When any cluster was last surveyed.
    pub fn last_survey_ms(&self) -> Result<Option<i64>> {
        Ok(node_states::last_survey_ms(&Db::for_reading(&self.connection)?)?)
    }
}
