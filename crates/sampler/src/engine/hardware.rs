//! The two things that are slow to get: an attachment to the driver, and slurmd's GRES table.

use std::time::Duration;

use anyhow::Result;
use gpuacct_record::InventoryItem;
use gpuacct_slurm::gres::{Claim, Table};
use gpuacct_units::millis::BootMs;

use super::io::Action;
use crate::bind::{self, NodeGpus};
use crate::gpus::{Condition, Gpus};
use crate::host::{Host, Process};

/// Without persistence mode, starting NVML takes seconds. After this, nothing waits for it.
const PATIENCE_MS: i64 = 10_000;
const RETRY_MS: i64 = 60_000;
/// A slow driver is not a hung one until a call has taken this long.
const STUCK_CALL_MS: i64 = 30_000;
const STUCK_START_MS: i64 = 90_000;
/// The same while a script waits. Starting and stopping may take most of the time that its hook has.
const SCRIPTS_CALL_MS: i64 = 3_000;
const SCRIPTS_START_MS: i64 = 15_000;

/// Something that is loaded on another thread.
#[derive(Default)]
enum Slot<T> {
    #[default]
    Empty,
    Loading {
        since_ms: BootMs,
    },
    Ready(T),
    Failed {
        at_ms: BootMs,
        why: String,
    },
}

impl<T> Slot<T> {
    /// Marks it as loading if that is due, and says whether the caller should start the load.
    fn begin_loading(&mut self, now_ms: BootMs) -> bool {
        let is_due = match self {
            Self::Empty => true,
            Self::Failed { at_ms, .. } => now_ms - *at_ms >= RETRY_MS,
            Self::Loading { .. } | Self::Ready(_) => false,
        };
        if is_due {
            *self = Self::Loading { since_ms: now_ms };
        }
        is_due
    }

    fn fill(&mut self, result: Result<T>, now_ms: BootMs) {
        *self = result
            .map_or_else(|e| Self::Failed { at_ms: now_ms, why: format!("{e:#}") }, Self::Ready);
    }

    fn forget_failure(&mut self) {
        if matches!(self, Self::Failed { .. }) {
            *self = Self::Empty;
        }
    }

    fn is_settled(&self) -> bool {
        matches!(self, Self::Ready(_) | Self::Failed { .. })
    }

    /// For how long it has been loading, if it is.
    fn loading_ms(&self, now_ms: BootMs) -> Option<i64> {
        if let Self::Loading { since_ms } = self { Some(now_ms - *since_ms) } else { None }
    }

    fn is_awaited(&self, now_ms: BootMs) -> bool {
        self.loading_ms(now_ms).is_some_and(|ms| ms < PATIENCE_MS)
    }

    fn trouble(&self, while_loading: &str) -> Option<String> {
        match self {
            Self::Failed { why, .. } => Some(why.clone()),
            Self::Loading { .. } => Some(while_loading.into()),
            Self::Empty | Self::Ready(_) => None,
        }
    }
}

/// The driver and the table, as far as they have been loaded.
#[derive(Default)]
pub struct Hardware {
    gpus: Slot<Box<dyn Gpus>>,
    /// When each detach that has yet to finish began, oldest first.
    detaching_ms: Vec<BootMs>,
    table: Slot<Table>,
    /// The slurmd processes for which the table holds.
    slurmds: Vec<Process>,
    /// How many there were before one went. A host can run several.
    slurmds_before: usize,
    /// Why the last attempt to attach failed. It outlasts the job for which that was.
    attach_failure: Option<String>,
}

fn duration(ms: i64) -> Duration {
    Duration::from_millis(ms.unsigned_abs())
}

impl Hardware {
    pub fn want_gpus(&mut self, now_ms: BootMs) -> Option<Action> {
        self.gpus.begin_loading(now_ms).then_some(Action::Attach)
    }

    pub fn want_table(&mut self, now_ms: BootMs) -> Option<Action> {
        self.table.begin_loading(now_ms).then_some(Action::LoadTable)
    }

    /// Begins to let go of the driver, since an attached client blocks GPU resets. That cannot be
    /// done while a call is under way.
    pub fn release(&mut self, now_ms: BootMs) -> Option<Action> {
        if self.condition().silence.is_some() || matches!(self.gpus, Slot::Loading { .. }) {
            return None;
        }
        let Slot::Ready(gpus) = std::mem::take(&mut self.gpus) else { return None };
        self.detaching_ms.push(now_ms);
        Some(Action::Detach(gpus, now_ms))
    }

    pub fn attached(&mut self, gpus: Result<Box<dyn Gpus>>, now_ms: BootMs) {
        self.attach_failure = gpus.as_ref().err().map(|error| format!("{error:#}"));
        self.gpus.fill(gpus, now_ms);
    }

    pub fn detached(&mut self, since_ms: BootMs) {
        self.detaching_ms.retain(|&ms| ms != since_ms);
    }

    pub fn table_loaded(&mut self, table: Result<Table>, slurmds: Vec<Process>, now_ms: BootMs) {
        self.table.fill(table, now_ms);
        self.slurmds = slurmds;
    }

    /// Allows a new try at once, as a new job deserves.
    pub fn forget_failures(&mut self) {
        self.attach_failure = None;
        self.gpus.forget_failure();
        self.table.forget_failure();
    }

    /// Drops a table without GPUs, which a prolog that names some has shown to be wrong.
    pub fn forget_empty_table(&mut self) {
        if self.table().is_some_and(|table| table.gpus.is_empty()) {
            self.table = Slot::Empty;
        }
    }

    /// Drops the table if slurmd has gone or has come back, and says whether it did. slurmd numbers
    /// its GPUs when it starts, so until then the table holds, whatever happens to gres.conf.
    pub fn notice_slurmd_restart(&mut self, host: &dyn Host) -> bool {
        let count = self.slurmds.len();
        let is_away = count < self.slurmds_before.max(1) && self.table().is_some();
        let has_gone = self.slurmds.iter().any(|&slurmd| !host.is_alive(slurmd));
        let has_restarted = has_gone || is_away && host.slurmds().len() > count;
        if has_restarted {
            self.slurmds_before = if has_gone { count } else { 0 };
            self.slurmds.clear();
            self.table = Slot::Empty;
            if let Some(gpus) = self.gpus() {
                gpus.identify();
            }
        }
        has_restarted
    }

    pub fn gpus(&mut self) -> Option<&mut Box<dyn Gpus>> {
        if let Slot::Ready(gpus) = &mut self.gpus { Some(gpus) } else { None }
    }

    pub fn table(&self) -> Option<&Table> {
        if let Slot::Ready(table) = &self.table { Some(table) } else { None }
    }

    pub fn condition(&mut self) -> Condition {
        self.gpus().map(|gpus| gpus.condition()).unwrap_or_default()
    }

    pub fn awaits_table(&self, now_ms: BootMs) -> bool {
        self.table.is_awaited(now_ms)
    }

    /// Whether the driver or the table is loading, and has not yet taken too long.
    pub fn is_preparing(&self, now_ms: BootMs) -> bool {
        self.gpus.is_awaited(now_ms) || self.awaits_table(now_ms)
    }

    /// Whether the driver has been asked for since it was last let go of.
    pub fn has_been_asked(&self) -> bool {
        !matches!(self.gpus, Slot::Empty)
    }

    /// Whether the driver and the table have each either come or failed.
    pub fn has_tried(&self) -> bool {
        self.gpus.is_settled() && self.table.is_settled()
    }

    /// Whether some card has yet to answer for the first time, while others still get somewhere.
    pub fn is_waking(&mut self) -> bool {
        let Condition { silent_cards, silence, .. } = self.condition();
        silent_cards > 0 && silence.is_some_and(|silence| silence < duration(PATIENCE_MS))
    }

    /// Whether NVML is held, by us or by `slurmd -G`, or is still being let go of.
    pub fn may_hold_nvml(&self) -> bool {
        matches!(self.gpus, Slot::Loading { .. } | Slot::Ready(_))
            || matches!(self.table, Slot::Loading { .. })
            || self.is_detaching()
    }

    pub fn is_detaching(&self) -> bool {
        !self.detaching_ms.is_empty()
    }

    /// Whether a call into the driver has taken so long that it will hardly return.
    pub fn is_stuck(&mut self, now_ms: BootMs) -> bool {
        self.gpus.loading_ms(now_ms) >= Some(STUCK_START_MS)
            || self.detaching_ms.first().is_some_and(|&since_ms| now_ms - since_ms >= STUCK_CALL_MS)
            || self.condition().silence >= Some(duration(STUCK_CALL_MS))
    }

    /// Whether a script that waits for NVML to be let go of should wait no longer.
    pub fn is_too_slow_for_scripts(&mut self, now_ms: BootMs) -> bool {
        let Condition { silent_cards, silence, .. } = self.condition();
        let call_ms = if silent_cards > 0 { SCRIPTS_START_MS } else { SCRIPTS_CALL_MS };
        self.gpus.loading_ms(now_ms) >= Some(SCRIPTS_START_MS)
            || self.detaching_ms.first().is_some_and(|&ms| now_ms - ms >= SCRIPTS_START_MS)
            || silence >= Some(duration(call_ms))
    }

    /// Why the driver cannot be had, if the last attempt failed or will hardly end.
    pub fn failure(&self, now_ms: BootMs) -> Option<String> {
        let has_hung = self.gpus.loading_ms(now_ms) >= Some(STUCK_START_MS);
        self.attach_failure.clone().or(has_hung.then(|| "starting NVML has hung".into()))
    }

    /// The likely reason why a GPU has no card.
    pub fn trouble(&mut self) -> String {
        let starting =
            "NVML was still starting; if that is slow, check that persistence mode is on";
        let not_loaded = (self.gpus.trouble(starting))
            .or_else(|| self.table.trouble("slurmd -G has not answered in time"));
        if let Some(cause) = not_loaded {
            cause
        } else if self.table().is_some_and(|table| table.gpus.is_empty()) {
            "slurmd -G lists no GPUs, though Slurm hands some out here; `gpuacct doctor` may say why".into()
        } else if matches!(self.gpus, Slot::Empty) {
            "NVML was let go of for a Prolog or Epilog".into()
        } else if self.condition().silent_cards > 0 {
            "a card has not answered in time; check that persistence mode is on, and look for Xids in dmesg".into()
        } else {
            "no card that answers has its device file; compare gres.conf with nvidia-smi".into()
        }
    }

    /// Calls `look` with all that is known of the node's GPUs.
    pub fn with_node_gpus<T>(&mut self, host: &dyn Host, look: impl FnOnce(NodeGpus) -> T) -> T {
        let cards = self.gpus().map(|gpus| gpus.cards()).unwrap_or_default();
        let has_mig = cards.iter().any(|card| !card.instances.is_empty());
        let mig_minors = if has_mig { host.mig_minors() } else { String::new() };
        look(NodeGpus { table: self.table(), cards: &cards, mig_minors: &mig_minors })
    }

    /// Whether every card has said what it is, so that positions among them mean something.
    pub fn knows_every_card(&mut self) -> bool {
        let Condition { silent_cards, failed_cards, .. } = self.condition();
        silent_cards + failed_cards == 0
    }

    /// The cards that have answered, with Slurm's numbers. None without a driver.
    pub fn inventory(&mut self, host: &dyn Host) -> Option<Vec<InventoryItem>> {
        self.gpus()?;
        Some(self.with_node_gpus(host, |node| {
            let count = node.table.map_or(0, |table| table.gpus.len() as u32);
            let managed: Vec<_> = (0..count).filter_map(|n| node.bind(&Claim::whole(n))).collect();
            let item = |(device, _)| {
                let binding =
                    managed.iter().find(|binding| binding.device.as_ref() == Some(device));
                InventoryItem {
                    number: binding.map(|binding| binding.number),
                    gpu_type: binding.map_or_else(|| bind::type_of(device), |b| b.gpu_type.clone()),
                    device: device.clone(),
                    shares: binding
                        .zip(node.table)
                        .map(|(it, table)| table.shares_of(it.number))
                        .unwrap_or_default(),
                }
            };
            node.devices().map(item).collect()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_that_was_never_asked_is_not_blamed_on_the_config() {
        assert_eq!(Hardware::default().trouble(), "NVML was let go of for a Prolog or Epilog");
    }
}
