//! The two things that are slow to get: an NVML session, and slurmd's GRES table.

use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use gpuacct_record::InventoryItem;

use super::Message;
use crate::bind::{self, Claim, Layout};
use crate::host::Process;
use crate::nvml::Session;
use crate::slurm::{Slurm, gres};

/// Without persistence mode, starting NVML takes seconds. After this, nothing waits for it.
const PATIENCE_MS: i64 = 10_000;
const RETRY_MS: i64 = 60_000;
/// A slow driver is not a hung one until a call has taken this long.
const STUCK_CALL_MS: i64 = 30_000;
const STUCK_START_MS: i64 = 90_000;

/// Times are on the boot clock.
#[derive(Default)]
enum Slot<T> {
    #[default]
    Empty,
    Loading {
        since_ms: i64,
    },
    Ready(T),
    Failed {
        at_ms: i64,
        why: String,
    },
}

impl<T> Slot<T> {
    /// Whether the caller should start loading.
    fn claim(&mut self, now_ms: i64) -> bool {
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

    fn fill(&mut self, result: Result<T>, now_ms: i64) {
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

    fn is_awaited(&self, now_ms: i64) -> bool {
        matches!(self, Self::Loading { since_ms } if now_ms - since_ms < PATIENCE_MS)
    }

    fn trouble(&self, while_loading: &str) -> Option<String> {
        match self {
            Self::Failed { why, .. } => Some(why.clone()),
            Self::Loading { .. } => Some(while_loading.into()),
            Self::Empty | Self::Ready(_) => None,
        }
    }
}

pub struct Hardware {
    messages: Sender<Message>,
    session: Slot<Session>,
    /// When each detach that has yet to finish began, oldest first.
    detaching_ms: Vec<i64>,
    table: Slot<gres::Table>,
    slurmds: Vec<Process>,
    /// How many there were before one went. A host can run several.
    slurmds_before: usize,
}

impl Hardware {
    pub fn new(messages: Sender<Message>) -> Self {
        Self {
            messages,
            session: Slot::Empty,
            detaching_ms: Vec::new(),
            table: Slot::Empty,
            slurmds: Vec::new(),
            slurmds_before: 0,
        }
    }

    pub fn want_session(&mut self, library: &Path, now_ms: i64) {
        if self.session.claim(now_ms) {
            let (library, messages) = (library.to_owned(), self.messages.clone());
            thread::spawn(move || {
                drop(messages.send(Message::Attached(Session::attach(&library))))
            });
        }
    }

    pub fn want_table(&mut self, slurm: &Slurm, node: &str, scratch: PathBuf, now_ms: i64) {
        if self.table.claim(now_ms) {
            let (slurm, node, messages) = (slurm.clone(), node.to_owned(), self.messages.clone());
            thread::spawn(move || {
                let table = slurm.gres_table(&node, &scratch);
                drop(messages.send(Message::Table(table, Process::slurmds())));
            });
        }
    }

    pub fn attached(&mut self, session: Result<Session>, now_ms: i64) {
        self.session.fill(session, now_ms);
    }

    pub fn detached(&mut self, since_ms: i64) {
        self.detaching_ms.retain(|&ms| ms != since_ms);
    }

    pub fn table_loaded(&mut self, table: Result<gres::Table>, slurmds: Vec<Process>, now_ms: i64) {
        self.table.fill(table, now_ms);
        self.slurmds = slurmds;
    }

    /// A new job deserves a new try.
    pub fn forget_failures(&mut self) {
        self.session.forget_failure();
        self.table.forget_failure();
    }

    /// For a prolog that names GPUs, which shows that a table without any is wrong.
    pub fn doubt_empty_table(&mut self) {
        if self.table().is_some_and(|table| table.gpus.is_empty()) {
            self.table = Slot::Empty;
        }
    }

    /// slurmd numbers its GPUs when it starts, so the table holds for as long as it lives,
    /// whatever happens to gres.conf meanwhile. True when it has gone, and when it is back.
    pub fn notice_slurmd_restart(&mut self) -> bool {
        let count = self.slurmds.len();
        let is_away = count < self.slurmds_before.max(1) && matches!(self.table, Slot::Ready(_));
        let has_gone = self.slurmds.iter().any(|slurmd| !slurmd.is_alive());
        let restarted = has_gone || is_away && Process::slurmds().len() > count;
        if restarted {
            self.slurmds_before = if has_gone { count } else { 0 };
            self.slurmds.clear();
            self.table = Slot::Empty;
            self.session().map(Session::identify);
        }
        restarted
    }

    pub fn awaits_table(&self, now_ms: i64) -> bool {
        self.table.is_awaited(now_ms)
    }

    pub fn is_preparing(&self, now_ms: i64) -> bool {
        self.session.is_awaited(now_ms) || self.awaits_table(now_ms)
    }

    pub fn has_been_asked(&self) -> bool {
        !matches!(self.session, Slot::Empty)
    }

    /// Whether NVML and the table have each either come or failed.
    pub fn has_tried(&self) -> bool {
        self.session.is_settled() && self.table.is_settled()
    }

    /// Whether some card has yet to answer for the first time, while others still get somewhere.
    pub fn is_waking(&mut self) -> bool {
        let patience = Duration::from_millis(PATIENCE_MS.unsigned_abs());
        self.session().is_some_and(|session| {
            session.silence().is_some_and(|silence| silence < patience)
                && session.silent_cards() > 0
        })
    }

    /// Whether NVML is held, by us or by `slurmd -G`, or is still being let go of.
    pub fn may_hold_nvml(&self) -> bool {
        matches!(self.session, Slot::Loading { .. } | Slot::Ready(_))
            || matches!(self.table, Slot::Loading { .. })
            || self.is_detaching()
    }

    pub fn is_detaching(&self) -> bool {
        !self.detaching_ms.is_empty()
    }

    pub fn session(&mut self) -> Option<&mut Session> {
        if let Slot::Ready(session) = &mut self.session { Some(session) } else { None }
    }

    pub fn table(&self) -> Option<&gres::Table> {
        if let Slot::Ready(table) = &self.table { Some(table) } else { None }
    }

    /// Why a GPU might not resolve.
    pub fn trouble(&mut self) -> String {
        let is_silent = self.session().is_some_and(|session| session.silent_cards() > 0);
        let is_empty = self.table().is_some_and(|table| table.gpus.is_empty());
        (self.session.trouble("NVML has not answered in time; check that persistence mode is on"))
            .or_else(|| self.table.trouble("slurmd -G has not answered in time"))
            .unwrap_or_else(|| {
                let cause = match (is_empty, is_silent) {
                    (true, _) => "slurmd -G lists no GPUs, though Slurm hands some out here; `gpuacct doctor` may say why",
                    (_, true) => "a card has not answered in time; check that persistence mode is on, and look for Xids in dmesg",
                    _ => "no card that answers has its device file; compare gres.conf with nvidia-smi",
                };
                cause.into()
            })
    }

    pub fn with_layout<T>(&mut self, look: impl FnOnce(Layout) -> T) -> T {
        let cards = self.session().map(Session::cards).unwrap_or_default();
        let has_mig = cards.iter().any(|card| !card.instances.is_empty());
        let mig_minors = has_mig.then(|| std::fs::read_to_string(bind::MIG_MINORS).ok()).flatten();
        look(Layout {
            table: self.table(),
            cards: &cards,
            mig_minors: &mig_minors.unwrap_or_default(),
        })
    }

    /// None without a driver. It is whole only once no card is silent.
    pub fn inventory(&mut self) -> Option<Vec<InventoryItem>> {
        self.session()?;
        Some(self.with_layout(|layout| {
            let count = layout.table.map_or(0, |table| table.gpus.len() as u32);
            let managed: Vec<_> =
                (0..count).filter_map(|n| layout.bind(&Claim::whole(n))).collect();
            let item = |(device, _)| {
                let binding =
                    managed.iter().find(|binding| binding.device.as_ref() == Some(device));
                InventoryItem {
                    number: binding.map(|binding| binding.number),
                    gpu_type: binding.map_or_else(|| bind::type_of(device), |b| b.gpu_type.clone()),
                    device: device.clone(),
                }
            };
            layout.devices().map(item).collect()
        }))
    }

    /// Begins to let go of NVML, since an attached client blocks GPU resets. That cannot be done
    /// while a call is under way.
    pub fn release(&mut self, now_ms: i64) {
        let is_answering = self.session().is_some_and(|session| session.silence().is_some());
        if is_answering || matches!(self.session, Slot::Loading { .. }) {
            return;
        }
        if let Slot::Ready(session) = std::mem::take(&mut self.session) {
            let messages = self.messages.clone();
            self.detaching_ms.push(now_ms);
            thread::spawn(move || {
                session.detach();
                drop(messages.send(Message::Detached(now_ms)));
            });
        }
    }

    /// Whether a call into NVML has taken so long that it will hardly return.
    pub fn is_stuck(&mut self, now_ms: i64) -> bool {
        let limit = Duration::from_millis(STUCK_CALL_MS.unsigned_abs());
        matches!(self.session, Slot::Loading { since_ms } if now_ms - since_ms >= STUCK_START_MS)
            || self.detaching_ms.first().is_some_and(|since_ms| now_ms - since_ms >= STUCK_CALL_MS)
            || self.session().and_then(Session::silence) >= Some(limit)
    }
}
