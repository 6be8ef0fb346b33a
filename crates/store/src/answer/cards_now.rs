//! Gathers the latest news of every card. It reads only the runs that are not over, and judges none.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{CardNews, Holder, Holding, NodeNow, NodeStanding};
use gpuacct_record::{Device, Fraction, Gauges, Member, OutsideProcess, Status};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::WallMs;
use gpuacct_units::name::Name;
use rusqlite::Row;

use super::failing::failing_cards;
use super::node_news::NodeNews;
use crate::db::Db;
use crate::derived::context::Context;
use crate::error::Result;
use crate::tables::columns::{Code, Columns};
use crate::tables::{inventory, outside_jobs};

/// Each GPU in the latest record of each stay that is not over.
const HOLDINGS: &str = "
    SELECT stay.cluster, stay.node, g.device, g.number, g.gpu_type, g.share_parts = g.share_of,
        run.job_id, array_job_id, array_task_id, het_job_id, het_offset, run.name, run.user, run.account,
        stay.status, stay.end_ms, busy_percent, memory_bytes, power_mw, temperature_c
    FROM run INDEXED BY open_run
    CROSS JOIN stay ON stay.run = run.id
    CROSS JOIN gpu_segment AS g ON g.stay = stay.id AND g.position = stay.last_segment
    LEFT JOIN gauge ON gauge.stay = stay.id AND gauge.number = g.number
    WHERE is_open AND run.status IN (1, 2) AND stay.status IN (1, 2) AND g.device NOT NULL
    ORDER BY run.start_ms, run.id";

/// The nodes by cluster and name, each with its cards by UUID.
struct AllNodes(BTreeMap<(Name, String), (NodeStanding, BTreeMap<String, CardNews>)>);

impl AllNodes {
    /// Adds the card if it is new, and fills its blanks. None if its node has been taken away.
    fn card(
        &mut self,
        [cluster, node]: [&str; 2],
        uuid: &str,
        number: Option<u32>,
    ) -> Option<&mut CardNews> {
        let (_, cards) = self.0.get_mut(&(cluster.into(), node.into()))?;
        let card = cards.entry(uuid.into()).or_default();
        card.number = card.number.into_iter().chain(number).min();
        Some(card)
    }

    /// The same for a card or MIG instance. An instance gives its type only if the card has none.
    fn device(
        &mut self,
        node: [&str; 2],
        device: &Device,
        number: Option<u32>,
        gpu_type: Option<String>,
    ) -> Option<&mut CardNews> {
        let card = self.card(node, device.card_uuid.as_ref().unwrap_or(&device.uuid), number)?;
        if device.card_uuid.is_none() || card.gpu_type.is_none() {
            card.gpu_type = gpu_type.or(device.model.clone()).or(card.gpu_type.take());
        }
        card.slowdown_temperature_c = card.slowdown_temperature_c.or(device.slowdown_temperature_c);
        Some(card)
    }

    fn add_holding(&mut self, db: &Db, row: &Row) -> rusqlite::Result<()> {
        let row = &mut Columns::new(row);
        let (cluster, node) = (db.text(row.take()?)?, db.text(row.take()?)?);
        let device = db.device(row.take()?)?;
        let (number, gpu_type) = (row.take()?, db.maybe_text(row.take()?)?);
        let is_whole_card = row.take::<bool>()? && device.card_uuid.is_none();
        let job_id = row.take()?;
        let mut member = || -> rusqlite::Result<_> {
            let (leader_id, index): (Option<u32>, Option<u32>) = (row.take()?, row.take()?);
            Ok(leader_id.zip(index).map(|(leader_id, index)| Member { leader_id, index }))
        };
        let holding = Holding {
            holder: Holder {
                id: JobId::new(job_id, member()?, member()?),
                name: row.take()?,
                user: db.maybe_text(row.take()?)?,
                account: db.maybe_text(row.take()?)?,
                is_suspended: row.take::<Code<Status>>()?.0 == Status::Suspended,
            },
            at_ms: row.take()?,
            gauges: Gauges {
                busy_percent: row.take()?,
                memory_bytes: row.take()?,
                power_mw: row.take()?,
                temperature_c: row.take()?,
                quiet_ms: None,
            },
            instance: device
                .card_uuid
                .as_ref()
                .map(|_| device.compute_fraction().unwrap_or(Fraction::ONE)),
            is_whole_card,
        };
        if let Some(card) = self.device([&cluster, &node], &device, Some(number), gpu_type) {
            card.holdings.push(holding);
        }
        Ok(())
    }
}

pub fn nodes(context: &Context, now: WallMs) -> Result<Vec<NodeNow>> {
    let db = context.db;
    let news = NodeNews::read(context)?;
    let empty = |it: &NodeStanding| {
        ((Name::new(&it.cluster), it.node.clone()), (it.clone(), BTreeMap::new()))
    };
    let mut site = AllNodes(news.standings().map(empty).collect());

    let listings = inventory::listings(db, now)?;
    for listed in listings.iter().filter(|it| it.span.end_ms >= now.0) {
        let node = [&*db.text(listed.cluster)?, &db.text(listed.node)?];
        site.device(node, &listed.device, listed.number, db.maybe_text(listed.gpu_type)?);
    }
    for heartbeat in inventory::heartbeats(db)? {
        for state in heartbeat.cards {
            let node = [&*heartbeat.cluster, &heartbeat.node];
            if let Some(card) = site.card(node, &state.uuid, state.number) {
                card.gpu_type = card.gpu_type.take().or(state.gpu_type.clone());
                card.state = Some(state);
            }
        }
    }
    for failing in failing_cards(db, &listings, &news, now)? {
        if let Some(card) =
            site.card([&failing.cluster, &failing.node], &failing.uuid, failing.number)
        {
            card.faults = failing.causes;
        }
    }
    for process in outside_jobs::processes_since(db, now.0 - 2 * OutsideProcess::REPEAT_MS)? {
        let node = [&*process.cluster, &process.node];
        if let Some(card) = site.card(node, &process.uuid, process.number) {
            card.has_outside_process = true;
        }
    }
    db.all(HOLDINGS, [], |row| site.add_holding(db, row))?;

    let at_present = |(standing, cards): (NodeStanding, BTreeMap<String, CardNews>)| {
        let mut cards =
            Vec::from_iter(cards.into_iter().map(|(uuid, news)| news.at(now.0, uuid, &standing)));
        cards.sort_by_key(|card| (card.number.is_none(), card.number));
        NodeNow { standing, cards }
    };
    Ok(site.0.into_values().map(at_present).collect())
}
