//! Names the cards that have a hardware fault, and the processes that hold a card outside jobs.
//!
//! It starts from the sampler's checkpoint, and adds the kernel's log, the database's repairs and a
//! look of its own. So it is right even if the sampler is behind, or is not running.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use gpuacct_record::FaultCause;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use crate::daemon::present_checkpoint;
use crate::engine::Checkpoint;
use crate::repairs;
use crate::slurm::Slurm;
use crate::state_dir::StateDir;
use crate::watch::{CardWatch, Fault, Holder, Look, is_cured_by_reboot};

/// What can be known without touching the cards.
pub struct Known {
    saved: Checkpoint,
    unreadable_log: Option<io::Error>,
    repairs: BTreeMap<String, i64>,
}

impl Known {
    pub fn gather(state: Option<&StateDir>, config_path: Option<&Path>, slurm: &Slurm) -> Self {
        let (saved, unreadable_log) = present_checkpoint(state);
        let may_have_faults =
            !saved.watch.faulty_uuids().is_empty() || saved.watch.has_unplaced_xids();
        // If the database cannot be asked, the faults stand.
        let repairs = may_have_faults.then(|| repairs::ask_database(config_path, slurm).ok());
        Self { saved, unreadable_log, repairs: repairs.flatten().unwrap_or_default().repairs_ms }
    }

    pub fn check(mut self, diagnosis: &mut Diagnosis, look: Option<&Look>) {
        // The first time, the look places the Xids. The second time, it confirms that a card has gone,
        // and finds what a repair has not cured.
        look.inspect(|look| self.saved.note_look(look, &Zone::UTC));
        self.saved.watch.note_repairs(&self.repairs);
        look.inspect(|look| self.saved.note_look(look, &Zone::UTC));
        if let Some(error) = self.unreadable_log.filter(|_| look.is_some()) {
            let message = format!(
                "the kernel's log cannot be read ({error}), so Xids outside jobs go unseen"
            );
            diagnosis.warn("cards", message, "give this container /dev/kmsg and CAP_SYSLOG");
        }
        name_cards(diagnosis, &self.saved.watch, look);
    }
}

fn name_cards(diagnosis: &mut Diagnosis, watch: &CardWatch, look: Option<&Look>) {
    for (uuid, card) in watch.cards() {
        let mapped = diagnosis.gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(uuid));
        let name = match mapped.and_then(|gpu| gpu.number).or(card.number) {
            Some(number) => format!("GPU {number} ({uuid})"),
            None => uuid.clone(),
        };
        for fault in card.faults.open() {
            let message = format!("{name} {}", what_happened(fault));
            if card.is_spare {
                let message = format!("{message}, but Slurm does not hand it out");
                diagnosis.warn("cards", message, remedy(fault.cause, uuid));
            } else {
                diagnosis.fail("cards", message, remedy(fault.cause, uuid));
            }
        }
        for holder in card.outsiders.present().filter(|_| look.is_some()) {
            let message = format!("{name} is held outside any job by {}", describe(holder));
            diagnosis.warn("cards", message, format!("unless that is meant, kill {}", holder.pid));
        }
    }
    let is_whole = |look: &&Look| look.lost_cards + look.failed_cards + look.silent_cards == 0;
    if look.filter(is_whole).is_some() && watch.faulty_uuids().is_empty() {
        diagnosis.ok("cards", "none is known to have a hardware fault");
    }
}

fn what_happened(fault: &Fault) -> String {
    let time = Zone::UTC.local(fault.last_ms);
    let when = format!("{} {:02}:{:02} UTC", time.date(), time.hour(), time.minute());
    match fault.cause {
        FaultCause::Xid(_) | FaultCause::UncorrectedEcc => format!("had {} at {when}", fault.cause),
        cause => format!("has {cause}, first seen at {when}"),
    }
}

fn remedy(cause: FaultCause, uuid: &str) -> String {
    let mark = format!("`gpuacct nodes --repaired {uuid}`");
    match cause {
        FaultCause::RemapPending => format!("reset it with `nvidia-smi -r -i {uuid}`, or reboot"),
        FaultCause::RemapFailed => "replace it, or take it out of gres.conf".into(),
        FaultCause::Missing => format!("reboot, or if it was taken out on purpose, run {mark}"),
        FaultCause::Lost => format!("reboot and test it, and then run {mark}; or replace it"),
        _ if is_cured_by_reboot(cause) => format!("reboot; or reset it, and then run {mark}"),
        _ => format!("reset and test it, and then run {mark}; or replace it"),
    }
}

fn describe(holder: &Holder) -> String {
    let Holder { pid, uid, program, .. } = holder;
    let user = holder.user.clone().unwrap_or_else(|| format!("uid {uid}"));
    let memory = holder.memory_bytes.filter(|&bytes| bytes > 0);
    let with = memory.map(|bytes| format!(", with {}", text::bytes(bytes as f64)));
    format!("process {pid} ({program}) of {user}{}", with.unwrap_or_default())
}
