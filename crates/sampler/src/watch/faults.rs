//! One card's hardware faults, and what ends each kind.

use gpuacct_record::{CardFault, Cleared, FaultCause, Record, Remedy, Xid, XidClass};
use serde::{Deserialize, Serialize};

use super::{Place, SeenCard};

/// A fault that happens again and again is reported no more often than this.
const REPEAT_MS: i64 = 60_000;
/// The driver's call for a reset is about an NVLink Xid that came at most this long before or after.
const RECOVERY_MS: u64 = 60_000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Faults {
    /// Those that are open, and those whose end is yet to be reported.
    list: Vec<Fault>,
    /// The latest repair that the node has heard of.
    repaired_ms: Option<i64>,
    /// The card's count of uncorrectable ECC errors when it was last read.
    ecc_count: Option<u64>,
    #[serde(skip)]
    last_link_xid: Option<Xid>,
    #[serde(skip)]
    last_recovery_xid: Option<Xid>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub cause: FaultCause,
    pub first_ms: i64,
    pub last_ms: i64,
    cleared: Option<Cleared>,
    /// Its `last_ms` in the last record.
    reported_ms: Option<i64>,
}

/// Whether an Xid is a fault, or can be part of one.
pub fn is_of_interest(code: u32) -> bool {
    matches!(Xid { at_ms: 0, code }.class(), XidClass::Hardware | XidClass::Notice)
}

/// Whether the driver gives this Xid as it tries to take bad memory out of use.
pub fn may_remap(code: u32) -> bool {
    matches!(code, 63 | 64)
}

pub fn is_cured_by_reboot(cause: FaultCause) -> bool {
    matches!(cause, FaultCause::Xid(code) if Xid { at_ms: 0, code }.is_of_firmware())
}

impl Faults {
    pub fn open(&self) -> impl Iterator<Item = &Fault> {
        self.list.iter().filter(|fault| fault.cleared.is_none())
    }

    pub fn has(&self, cause: FaultCause) -> bool {
        self.open().any(|fault| fault.cause == cause)
    }

    pub fn is_gone(&self) -> bool {
        self.has(FaultCause::Lost) || self.has(FaultCause::Missing)
    }

    pub fn has_bad_row(&self) -> bool {
        self.has(FaultCause::RemapPending) || self.has(FaultCause::RemapFailed)
    }

    /// Notes something that has happened, and says whether it is a new fault.
    fn note_event(&mut self, cause: FaultCause, at_ms: i64) -> bool {
        if self.repaired_ms >= Some(at_ms) {
            return false;
        }
        if let Some(fault) =
            self.list.iter_mut().find(|it| it.cause == cause && it.cleared.is_none())
        {
            fault.last_ms = fault.last_ms.max(at_ms);
            return false;
        }
        let (first_ms, last_ms) = (at_ms, at_ms);
        self.list.push(Fault { cause, first_ms, last_ms, cleared: None, reported_ms: None });
        true
    }

    /// Takes back a fault that this node has reported, and has since forgotten.
    pub fn recall(&mut self, &CardFault { cause, first_ms, last_ms, .. }: &CardFault) {
        if self.list.iter().all(|it| (it.cause, it.first_ms) != (cause, first_ms)) {
            let reported_ms = Some(last_ms);
            self.list.push(Fault { cause, first_ms, last_ms, cleared: None, reported_ms });
        }
    }

    /// Notes something that is so now, and may have been before.
    pub fn note_state(&mut self, cause: FaultCause, at_ms: i64) {
        if !self.has(cause) {
            self.note_event(cause, at_ms);
        }
    }

    /// Says whether it is a new fault.
    pub fn note_xid(&mut self, code: u32, at_ms: i64) -> bool {
        let xid = Xid { at_ms, code };
        if xid.class() == XidClass::Hardware {
            return self.note_event(FaultCause::Xid(code), at_ms);
        } else if xid.is_of_nvlink() {
            self.last_link_xid = Some(xid);
        } else if xid.calls_for_recovery() {
            self.last_recovery_xid = Some(xid);
        }
        // An NVLink Xid has a harmless form, and only the call for a reset shows that it was the other.
        let pair = self.last_link_xid.zip(self.last_recovery_xid);
        pair.filter(|(link, recovery)| link.at_ms.abs_diff(recovery.at_ms) <= RECOVERY_MS)
            .is_some_and(|(link, _)| self.note_event(FaultCause::Xid(link.code), link.at_ms))
    }

    /// Takes the card's count of uncorrectable errors, and says whether it has changed.
    ///
    /// The first count ever is no fault, since those errors may be long dealt with. A count that has
    /// fallen has started again from zero.
    pub fn note_ecc(&mut self, count: u64, at_ms: i64) -> bool {
        let before = self.ecc_count.replace(count);
        if count > 0 && before.is_some_and(|before| before != count) {
            self.note_event(FaultCause::UncorrectedEcc, at_ms);
        }
        before != Some(count)
    }

    /// Takes a look at a card that answers.
    pub fn note_seen(&mut self, seen: &SeenCard) {
        let (at_ms, booted_ms) = (seen.at.wall_ms, seen.at.boot_time_ms());
        self.clear(at_ms, Remedy::Recovered, |fault| match fault.cause {
            FaultCause::Missing => true,
            // One that has really fallen off the bus needs a reboot, and is likely to do it again.
            FaultCause::Lost => fault.last_ms >= booted_ms,
            FaultCause::RemapPending => seen.remap.is_some_and(|remap| !remap.is_pending),
            cause => is_cured_by_reboot(cause) && fault.last_ms < booted_ms,
        });
        let remap = seen.remap.unwrap_or_default();
        if remap.is_pending {
            self.note_state(FaultCause::RemapPending, at_ms);
        }
        if remap.has_failed {
            self.note_state(FaultCause::RemapFailed, at_ms);
        }
    }

    /// Says whether that has cleared any fault.
    pub fn note_repair(&mut self, at_ms: i64) -> bool {
        self.repaired_ms = self.repaired_ms.max(Some(at_ms));
        self.clear(at_ms, Remedy::Repaired, |fault| fault.last_ms <= at_ms)
    }

    pub fn note_replacement(&mut self, at_ms: i64) {
        self.clear(at_ms, Remedy::Replaced, |_| true);
    }

    fn clear(&mut self, at_ms: i64, by: Remedy, is_over: impl Fn(&Fault) -> bool) -> bool {
        let before = self.open().count();
        for fault in self.list.iter_mut().filter(|it| it.cleared.is_none() && is_over(it)) {
            fault.cleared = Some(Cleared { at_ms, by });
        }
        self.open().count() < before
    }

    pub(super) fn take_records(&mut self, place: Place, now_ms: i64) -> Vec<Record> {
        let is_due = |fault: &&mut Fault| {
            fault.cleared.is_some()
                || fault.reported_ms.is_none_or(|ms| ms < fault.last_ms && now_ms - ms >= REPEAT_MS)
        };
        let record = |fault: &mut Fault| {
            fault.reported_ms = Some(fault.last_ms);
            Record::Fault(CardFault {
                cluster: place.cluster.into(),
                node: place.node.into(),
                uuid: place.uuid.into(),
                number: place.number,
                cause: fault.cause,
                first_ms: fault.first_ms,
                last_ms: fault.last_ms,
                cleared: fault.cleared,
            })
        };
        let records = self.list.iter_mut().filter(is_due).map(record).collect();
        self.list.retain(|fault| fault.cleared.is_none());
        records
    }
}
