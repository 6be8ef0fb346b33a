//! What the node knows of its cards, with or without a job: their faults, their present figures,
//! and what they do outside jobs. It is pure, and is kept in the checkpoint.
//!
//! It learns from three sources: the kernel's log, the readings that are taken for jobs, and brief
//! *looks* at all cards. The engine says when to look. `doctor` runs the same code on a copy.

mod energy;
mod faults;
mod figures;
mod look;
mod outsiders;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_record::{
    CardFault, CardFigures, CardState, Device, FaultCause, InventoryItem, KnownFaults, Record,
};
use gpuacct_units::name::Name;
use gpuacct_units::period::Zone;
use serde::{Deserialize, Serialize};

use self::energy::{EnergySums, Mark};
use self::faults::Faults;
pub use self::faults::{Fault, is_cured_by_reboot};
pub use self::figures::throttling;
pub use self::look::{Holder, Look, Remap, SeenCard};
use self::outsiders::Outsiders;
use crate::clock::Moment;
use crate::measure::Reading;
use crate::nvml::{LoggedXid, PciAddress};

/// A storm of Xids repeats a few codes.
const MAX_UNPLACED_XIDS: usize = 64;

/// It is a stored format: fields may be added, with defaults.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CardWatch {
    /// Records wait until it is known.
    pub cluster: Option<String>,
    /// By UUID.
    cards: BTreeMap<String, WatchedCard>,
    /// The number of the first record of the kernel's log that may hold a new Xid.
    log_position: u64,
    /// A look since the last reboot has shown which card is at each address.
    knows_addresses: bool,
    /// The Xids that wait for that look.
    unplaced_xids: Vec<LoggedXid>,
    /// Some GPU that Slurm hands out leads to no card.
    lacks_a_gpu: bool,
    /// It has fetched its open faults from the database, as a diskless node must after each boot.
    has_recalled: bool,
    energy: EnergySums,
    /// Something has changed that a crash must not lose, though it may make no record.
    #[serde(skip)]
    has_changed: bool,
    /// The cards' states are worth a heartbeat now.
    #[serde(skip)]
    has_news: bool,
    /// There is a sign of trouble that only a look can confirm.
    #[serde(skip)]
    is_suspicious: bool,
}

/// A whole card that the node has, or has had.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchedCard {
    /// Slurm's number for it, or for its first MIG instance.
    pub number: Option<u32>,
    /// Slurm is known not to hand it out.
    pub is_spare: bool,
    pub faults: Faults,
    pub outsiders: Outsiders,
    gpu_type: Option<String>,
    address: Option<PciAddress>,
    slowdown_temperature_c: Option<u32>,
    /// It has been taken out of the node, and is forgotten once that has been reported.
    has_left: bool,
    /// The last look did not find it.
    #[serde(skip)]
    was_absent: bool,
    #[serde(skip)]
    figures: Option<CardFigures>,
    /// Its energy counter, unless a job has held it since that was read.
    #[serde(skip)]
    mark: Option<Mark>,
}

impl CardWatch {
    /// The cards that are in the node or should be, with their UUIDs.
    pub fn cards(&self) -> impl Iterator<Item = (&String, &WatchedCard)> {
        self.cards.iter().filter(|(_, card)| !card.has_left)
    }

    pub fn faulty_uuids(&self) -> Vec<String> {
        let faulty = self.cards().filter(|(_, card)| card.faults.open().next().is_some());
        faulty.map(|(uuid, _)| uuid.clone()).collect()
    }

    /// Whether the log has an Xid whose card is not known yet.
    pub fn has_unplaced_xids(&self) -> bool {
        !self.unplaced_xids.is_empty()
    }

    /// The UUID of the card that an admin means by `NODE:GPU` or a UUID, if that card has a fault.
    pub fn find_faulty(&self, name: &str, node: &str) -> Option<String> {
        let place = |uuid: &String| Some(format!("{node}:{}", self.cards[uuid].number?));
        self.faulty_uuids().into_iter().find(|it| it == name || place(it).as_deref() == Some(name))
    }

    pub fn log_position(&self) -> u64 {
        self.log_position
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn is_suspicious(&self) -> bool {
        self.is_suspicious
    }

    /// Leaves the matter to the next regular look.
    pub fn drop_suspicion(&mut self) {
        self.is_suspicious = false;
    }

    /// The kernel's log starts again, and cards may have been moved or replaced.
    pub fn after_reboot(&mut self) {
        (self.log_position, self.knows_addresses) = (0, false);
        self.unplaced_xids.clear();
    }

    /// Takes Slurm's numbers for the cards. `gpu_count` is how many GPUs Slurm hands out, if that is known.
    pub fn note_inventory(&mut self, items: &[InventoryItem], gpu_count: Option<usize>) {
        let numbered = || items.iter().filter(|item| item.number.is_some());
        let is_complete = Some(numbered().count()) == gpu_count;
        self.lacks_a_gpu = gpu_count.is_some() && !is_complete;
        for item in items.iter().filter(|item| item.device.card_uuid.is_none()) {
            let card = self.cards.entry(item.device.uuid.clone()).or_default();
            card.gpu_type.clone_from(&item.gpu_type);
            card.slowdown_temperature_c = item.device.slowdown_temperature_c;
        }
        for (uuid, card) in &mut self.cards {
            let own = numbered()
                .filter(|item| item.device.card_uuid.as_ref().unwrap_or(&item.device.uuid) == uuid);
            let number = own.filter_map(|item| item.number).min();
            // A number that leads to no card may be this one's.
            if number.is_some() || is_complete {
                (card.number, card.is_spare) = (number, number.is_none());
            }
        }
        self.has_changed = true;
    }

    pub fn note_log(&mut self, xids: Vec<LoggedXid>) {
        for xid in xids.into_iter().filter(|xid| faults::is_of_interest(xid.code)) {
            self.log_position = xid.sequence.saturating_add(1);
            self.has_changed = true;
            self.unplaced_xids.retain(|it| (it.address, it.code) != (xid.address, xid.code));
            if self.unplaced_xids.len() < MAX_UNPLACED_XIDS {
                self.unplaced_xids.push(xid);
            }
            self.place_xids();
        }
    }

    /// An Xid at an address without a card of ours is dropped. A container sees the whole host's log.
    fn place_xids(&mut self) {
        if !self.knows_addresses {
            return;
        }
        for xid in std::mem::take(&mut self.unplaced_xids) {
            let there = self.cards().filter(|(_, card)| card.address == Some(xid.address));
            let found = there.min_by_key(|(_, card)| card.was_absent || card.faults.is_gone());
            if let Some(uuid) = found.map(|(uuid, _)| uuid.clone()) {
                self.note_xid(&uuid, xid.code, xid.at_ms);
            }
        }
    }

    /// The same Xid may come from both NVML and the kernel's log.
    pub fn note_xid(&mut self, uuid: &str, code: u32, at_ms: i64) {
        let card = self.cards.entry(uuid.into()).or_default();
        self.has_news |= card.faults.note_xid(code, at_ms);
        self.is_suspicious |= faults::may_remap(code) && !card.faults.has_bad_row();
    }

    /// Takes a reading that was made for a job. `is_free` says that no job holds the card after it.
    pub fn note_reading(&mut self, card: &Device, reading: &Reading, is_free: bool, zone: &Zone) {
        let uuid = &card.uuid;
        let watched = self.cards.entry(uuid.clone()).or_default();
        if reading.lost {
            self.is_suspicious |= !watched.faults.is_gone();
            (watched.figures, watched.mark) = (None, None);
            return;
        }
        if let Some(figures) = figures::of_reading(card, reading) {
            let is_news = watched.note_figures(figures);
            self.has_changed |= is_news;
            self.has_news |= is_news;
        }
        let mark = reading.counters.energy_mj.map(|energy_mj| Mark { energy_mj, at: reading.at });
        self.energy.add(uuid, watched.mark.zip(mark), zone);
        watched.mark = mark.filter(|_| is_free);
    }

    /// Leaves the present stretch out of the energy outside jobs, on the cards that `is_meant`.
    pub fn forget_marks(&mut self, is_meant: impl Fn(&str) -> bool) {
        for (uuid, card) in self.cards.iter_mut().filter(|(_, card)| card.mark.is_some()) {
            card.mark.take_if(|_| is_meant(uuid));
        }
    }

    /// `owners` gives the uids of the jobs that hold a card, with None for one that is unknown.
    pub fn note_look(
        &mut self,
        look: &Look,
        owners: &dyn Fn(&str) -> Vec<Option<u32>>,
        zone: &Zone,
    ) {
        (self.has_news, self.is_suspicious) = (true, false);
        self.has_changed |= look.is_thorough;
        // A card that has not answered could be any of those that seem absent.
        if look.silent_cards == 0 {
            self.note_absences(look);
        }
        for seen in &look.cards {
            let owners = owners(&seen.uuid);
            let card = self.cards.entry(seen.uuid.clone()).or_default();
            (card.was_absent, card.has_left) = (false, false);
            card.address = seen.address.or(card.address);
            card.faults.note_seen(seen);
            self.has_changed |= card.note_figures(figures::plausible(seen.figures.clone()));
            if let Some(holders) = &seen.holders {
                // Without cgroups, a process that has left its job's parents is known only by its uid.
                let outside = holders.iter().filter(|it| !owners.contains(&Some(it.uid)));
                card.outsiders.note(outside, seen.at.wall_ms);
            }
            let is_later = card.mark.is_none_or(|mark| mark.at.boot_ms < seen.at.boot_ms);
            if let Some(energy_mj) = seen.energy_mj.filter(|_| owners.is_empty() && is_later) {
                let mark = Mark { energy_mj, at: seen.at };
                self.energy.add(&seen.uuid, card.mark.zip(Some(mark)), zone);
                card.mark = Some(mark);
            }
        }
        self.knows_addresses |= look.is_thorough;
        self.energy.is_due |= look.is_thorough;
        self.place_xids();
    }

    /// A card counts as gone if two looks in a row have missed it, and none has taken its place.
    fn note_absences(&mut self, look: &Look) {
        let at_ms = look.at.wall_ms;
        // The cards of the last look. An inventory may already have added their replacements.
        let count = self.cards().filter(|(_, card)| card.address.is_some()).count();
        let is_full = look.cards.len() >= count
            && look.lost_cards + look.failed_cards == 0
            && !self.lacks_a_gpu;
        // After a reboot, a card that was there before may have the address of one that has gone.
        let is_new =
            |it: &&SeenCard| self.cards.get(&it.uuid).is_none_or(|it| it.address.is_none());
        let new_places =
            Vec::from_iter(look.cards.iter().filter(is_new).filter_map(|it| it.address));
        for (uuid, card) in self.cards.iter_mut().filter(|(_, card)| !card.has_left) {
            if look.cards.iter().any(|seen| seen.uuid == *uuid) {
                continue;
            }
            (card.figures, card.mark) = (None, None);
            card.outsiders.note([].iter(), at_ms);
            if is_full || card.address.is_some_and(|it| new_places.contains(&it)) {
                card.faults.note_replacement(at_ms);
                card.has_left = true;
            } else if card.faults.is_gone() {
                card.was_absent = true;
            } else if std::mem::replace(&mut card.was_absent, true) {
                let cause =
                    if look.lost_cards > 0 { FaultCause::Lost } else { FaultCause::Missing };
                card.faults.note_state(cause, at_ms);
            } else {
                self.is_suspicious = true;
            }
        }
    }

    /// Whether the database may know something about the cards that matters now.
    pub fn needs_database(&self) -> bool {
        self.cluster.is_some() && !self.has_recalled || !self.faulty_uuids().is_empty()
    }

    /// Takes the database's answer. Only the first can tell of faults, since later it may be behind.
    pub fn note_known(&mut self, known: KnownFaults, node: &str) {
        if let Some(cluster) = self.cluster.as_ref().filter(|_| !self.has_recalled) {
            let is_own = |it: &&CardFault| it.node == node && Name::same(&it.cluster, cluster);
            for fault in known.open.iter().filter(is_own) {
                let card = self.cards.entry(fault.uuid.clone()).or_default();
                card.number = card.number.or(fault.number.filter(|_| !card.is_spare));
                card.faults.recall(fault);
                (self.has_news, self.is_suspicious) = (true, true);
            }
            (self.has_recalled, self.has_changed) = (true, true);
        }
        self.note_repairs(&known.repairs_ms);
    }

    /// Takes the times at which an admin last marked cards as repaired, by UUID.
    pub fn note_repairs(&mut self, repairs: &BTreeMap<String, i64>) {
        for (uuid, &at_ms) in repairs {
            let Some(card) = self.cards.get_mut(uuid) else { continue };
            let was_missing = card.faults.has(FaultCause::Missing);
            if card.faults.note_repair(at_ms) {
                // That is how an admin says that a card was taken out on purpose.
                card.has_left |= was_missing && !card.faults.has(FaultCause::Missing);
                (self.has_news, self.is_suspicious) = (true, true);
            }
        }
    }

    /// Makes the next records hold all that is known.
    pub fn before_stop(&mut self) {
        self.energy.is_due = true;
    }

    /// The records that are due.
    pub fn take_records(&mut self, node: &str, now: Moment, zone: &Zone) -> Vec<Record> {
        let Some(cluster) = &self.cluster else { return Vec::new() };
        let mut records = self.energy.take_records(cluster, node, zone);
        for (uuid, card) in &mut self.cards {
            let place = Place { cluster, node, uuid, number: card.number };
            records.extend(card.faults.take_records(place, now.wall_ms));
            records.extend(card.outsiders.take_records(place));
        }
        self.cards.retain(|_, card| !card.has_left);
        records
    }

    pub fn states(&self, is_in_job: impl Fn(&str) -> bool) -> Vec<CardState> {
        let state = |(uuid, card): (&String, &WatchedCard)| CardState {
            uuid: uuid.clone(),
            number: card.number,
            gpu_type: card.gpu_type.clone(),
            is_in_job: is_in_job(uuid),
            outside_processes: card.outsiders.lasting_count(),
            faults: Vec::from_iter(BTreeSet::from_iter(card.faults.open().map(|it| it.cause))),
            figures: card.figures.clone().map(|figures| CardFigures {
                slowdown_temperature_c: card.slowdown_temperature_c,
                ..figures
            }),
        };
        self.cards().map(state).collect()
    }
}

impl WatchedCard {
    /// Says whether the count of uncorrectable errors has changed. A look can arrive after a later reading.
    fn note_figures(&mut self, new: CardFigures) -> bool {
        let age_ms = self.figures.as_ref().map_or(0, |old| old.at_ms - new.at_ms);
        if (1..figures::MAX_DELAY_MS).contains(&age_ms) {
            return false;
        }
        let is_news = new.ecc_uncorrected.is_some_and(|it| self.faults.note_ecc(it, new.at_ms));
        self.figures = Some(figures::carry_over(self.figures.take(), new));
        is_news
    }
}

/// Where a card is, as its records say.
#[derive(Clone, Copy)]
struct Place<'a> {
    cluster: &'a str,
    node: &'a str,
    uuid: &'a str,
    number: Option<u32>,
}
