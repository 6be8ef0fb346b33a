//! The cards that have had a hardware fault since they were last repaired, however long ago.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{FailingCard, FaultEvent};
use gpuacct_record::FaultCause;
use gpuacct_units::millis::WallMs;

use super::node_news::NodeNews;
use crate::db::Db;
use crate::error::Result;
use crate::tables::inventory::Listing;
use crate::tables::{card_faults, inventory};

/// A cluster, a node and a card's UUID.
type CardPlace = [String; 3];

#[derive(Default)]
struct Faults {
    number: Option<u32>,
    events: Vec<FaultEvent>,
    /// When the node last saw each cause go away.
    cleared_ms: BTreeMap<FaultCause, i64>,
}

pub fn failing_cards(
    db: &Db,
    listings: &[Listing],
    news: &NodeNews,
    now: WallMs,
) -> Result<Vec<FailingCard>> {
    let mut failing = Vec::new();
    for ([cluster, node, uuid], faults) in open_faults(db)? {
        let Some(card) = FailingCard::of(&faults.events) else { continue };
        let card = FailingCard { cluster, node, uuid, number: faults.number, ..card };
        let card = where_it_is_now(db, card, listings, now)?;
        failing.extend(card.filter(|card| news.removed_ms(&card.cluster, &card.node).is_none()));
    }
    failing.sort_by_cached_key(|card| (card.cluster.clone(), card.node.clone(), card.number));
    Ok(failing)
}

fn open_faults(db: &Db) -> Result<BTreeMap<CardPlace, Faults>> {
    let repairs = inventory::repairs(db)?;
    let mut cards = BTreeMap::<CardPlace, Faults>::new();
    for fault in db.all(card_faults::SELECT, [], |row| card_faults::read(db, row))? {
        let repaired_ms = repairs.get(&fault.uuid).copied();
        let is_open = fault.is_open(repaired_ms);
        let card = cards.entry([fault.cluster, fault.node, fault.uuid]).or_default();
        card.number = card.number.or(fault.number);
        if is_open {
            let times_ms = [fault.first_ms, fault.last_ms].into_iter();
            let event = |at_ms| FaultEvent { at_ms, job_id: None, cause: fault.cause };
            card.events.extend(times_ms.filter(|&at_ms| repaired_ms < Some(at_ms)).map(event));
        } else if let Some(cleared) = fault.cleared {
            let last_ms = card.cleared_ms.entry(fault.cause).or_default();
            *last_ms = cleared.at_ms.max(*last_ms);
        }
    }
    for (gpu, event) in card_faults::met_by_jobs(db)? {
        let device = db.device(gpu.device)?;
        let uuid = device.card_uuid.unwrap_or(device.uuid);
        if repairs.get(&uuid) >= Some(&event.at_ms) {
            continue;
        }
        let card = cards.entry([db.text(gpu.cluster)?, db.text(gpu.node)?, uuid]).or_default();
        card.number = card.number.or(Some(gpu.number));
        if card.cleared_ms.get(&event.cause) < Some(&event.at_ms) {
            card.events.push(event);
        }
    }
    Ok(cards)
}

/// Follows a card that has been moved to another node. None if another card has taken its place. A
/// card that has only dropped out of its node's list is still there, and is the more suspect for it.
fn where_it_is_now(
    db: &Db,
    card: FailingCard,
    listings: &[Listing],
    now: WallMs,
) -> Result<Option<FailingCard>> {
    let node = (db.find_label(&card.cluster)?, db.find_label(&card.node)?);
    let is_on_node = |it: &&Listing| (Some(it.cluster), Some(it.node)) == node;
    let is_current = |it: &&Listing| it.span.end_ms >= now.0;
    let own = || listings.iter().filter(|it| it.device.uuid == card.uuid);
    let Some(last) = own().rfind(is_on_node) else { return Ok(Some(card)) };
    if let Some(it) = Some(last).filter(is_current).or_else(|| own().rfind(is_current)) {
        let (cluster, node) = (db.text(it.cluster)?, db.text(it.node)?);
        return Ok(Some(FailingCard { cluster, node, number: it.number.or(card.number), ..card }));
    }
    let is_new_card =
        |it: &Listing| it.device.card_uuid.is_none() && it.span.start_ms >= last.span.end_ms;
    let is_replaced = listings.iter().filter(is_on_node).any(is_new_card);
    Ok((!is_replaced).then_some(card))
}
