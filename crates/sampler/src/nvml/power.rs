//! Reads and sets the power limit. This is the only call by which gpuacct changes a card.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::Session;
use super::worker::Request;
use crate::gpus::Patience;
use crate::power::notes::Note;
use crate::power::{Answers, Change, Limit, Orders};

/// What each capped card's limit was, by UUID. NVML can be started while a card is capped, and its
/// description outlasts the cap: it goes into the inventory, and to the card's next job.
static USUAL_MW: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());

/// Tells which cards are capped. Call it before any limit is set, and after one has been put back.
pub fn note_capped_cards(notes: &[Note]) {
    *USUAL_MW.lock().unwrap_or_else(PoisonError::into_inner) =
        notes.iter().map(|note| (note.uuid.clone(), note.old_enforced_mw)).collect();
}

/// The limit that is enforced when gpuacct has not lowered it.
pub fn usual_limit_mw(device: &Device, uuid: &str) -> Option<u32> {
    let noted = USUAL_MW.lock().unwrap_or_else(PoisonError::into_inner).get(uuid).copied();
    noted.or_else(|| device.enforced_power_limit().ok()).filter(|mw| (1..5_000_000).contains(mw))
}

/// Runs on the card's thread, so a change that hangs still comes before any later one.
pub fn carry_out(device: &mut Device, change: Option<Change>) -> Result<Limit, NvmlError> {
    let min_mw = device.power_management_limit_constraints()?.min_limit;
    let mut set_mw = device.power_management_limit()?;
    let change = change.filter(|change| change.from_mw == set_mw);
    if let Some(Change { to_mw, .. }) = change {
        device.set_power_management_limit(to_mw)?;
        set_mw = to_mw;
    }
    Ok(Limit {
        set_mw,
        // It is not known how soon a real card enforces a new limit.
        enforced_mw: device.enforced_power_limit().map_or(set_mw, |mw| mw.min(set_mw)),
        min_mw,
        default_mw: device.power_management_limit_default().ok(),
        has_changed: change.is_some(),
    })
}

impl Session {
    /// A card that is still busy with an earlier request is not asked, so an answer is never an old one.
    pub(super) fn ask_for_limits(&mut self, orders: &Orders, patience: Patience) -> Answers {
        self.collect();
        let mut asked = Vec::new();
        for (index, link) in self.links.iter_mut().enumerate().filter(|it| it.1.unanswered == 0) {
            let order = link.card().and_then(|card| orders.get_key_value(&card.device.uuid));
            if let Some((uuid, &change)) = order {
                link.power_limit = None;
                link.ask(Request::PowerLimit(change));
                asked.push((index, uuid));
            }
        }
        self.wait(patience);
        let answer = |(index, uuid): (usize, &String)| {
            Some((uuid.clone(), self.links[index].power_limit.take()?))
        };
        asked.into_iter().filter_map(answer).collect()
    }
}
