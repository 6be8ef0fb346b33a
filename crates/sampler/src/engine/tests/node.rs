//! An imaginary node's cards and processes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gpuacct_record::{Device, HostUsage};
use gpuacct_units::millis::BootMs;
pub use gpuacct_units::millis::DAY_MS;

use crate::clock::Moment;
use crate::engine::{Errand, Input, LookOrder, Tidings};
use crate::gpus::{Condition, Depth, Gpus, Patience, ReadOptions};
use crate::host::Occupant;
use crate::host::{Host, HostMeter, Process, Sightings, Watch};
use crate::measure::{Card, Counters, GaugeSample, Reading, RingSample, XidEvent};
use crate::power::notes::Note;
use crate::power::{Answers, Orders};
use crate::watch::{Look, SeenCard};

pub const CARDS: u32 = 4;
/// Noon on some day in 2027.
pub const START_MS: i64 = 21_000 * DAY_MS + DAY_MS / 2;
pub const SLURMD_PID: u32 = 1;

/// Each card draws its own constant power, so energy tells which card was measured, and for how long.
pub fn watts(card: u32) -> u64 {
    100 * (1 + u64::from(card))
}

/// What the engine can see through its two traits.
#[derive(Default)]
pub struct Node {
    pub alive: BTreeSet<u32>,
    pub stopped: BTreeSet<u32>,
    pub hung_cards: BTreeSet<u32>,
    pub scripts_running: BTreeSet<u32>,
    pub attachments: u32,
    /// The cards' minors in the order of the bus, if that is another.
    pub bus_order: Option<[u32; CARDS as usize]>,
    /// Each process on a card, as the card's minor and the job's id.
    pub processes: Vec<(u32, u32)>,
    pub is_idle: bool,
    /// Of each reading so far.
    pub depths: Vec<Depth>,
    /// The power limits that are not the default, by minor.
    pub limits_mw: BTreeMap<u32, u32>,
    /// The file of old limits.
    pub notes: Vec<Note>,
    pub is_disk_full: bool,
    pub lacks_persistence: bool,
    /// The wall clock at each look.
    pub looks_ms: Vec<i64>,
    pub looks_while_detached: u32,
}

#[derive(Clone, Default)]
pub struct SharedNode(Arc<Mutex<Node>>);

impl SharedNode {
    pub fn get(&self) -> MutexGuard<'_, Node> {
        self.0.lock().unwrap()
    }

    pub fn run_errand(&self, errand: Errand, at: Moment) -> Vec<Input> {
        let Errand::Look(LookOrder { is_thorough, .. }) = errand else { return vec![] };
        let mut node = self.get();
        node.looks_ms.push(at.wall_ms);
        node.looks_while_detached += u32::from(node.attachments == 0);
        let seen = |minor| SeenCard {
            uuid: card(minor).device.uuid,
            at,
            is_persistent: Some(!node.lacks_persistence),
            energy_mj: is_thorough.then_some(watts(minor) * at.boot_ms as u64),
            ..SeenCard::default()
        };
        let cards = (0..CARDS).filter(|it| !node.hung_cards.contains(it)).map(seen).collect();
        let silent_cards = node.hung_cards.len();
        let look = Look { at, is_thorough, cards, silent_cards, ..Look::default() };
        vec![Input::Watched(Tidings::Looked(Box::new(look)))]
    }
}

pub fn card(minor: u32) -> Card {
    let device = Device {
        uuid: format!("GPU-{minor}"),
        minor: Some(minor),
        power_limit_mw: Some(2_000_000),
        ..Device::default()
    };
    Card { device, instances: vec![] }
}

impl Host for SharedNode {
    fn is_alive(&self, process: Process) -> bool {
        self.get().alive.iter().any(|&pid| Process::imaginary(pid) == process)
    }

    fn slurmds(&self) -> Vec<Process> {
        vec![Process::imaginary(SLURMD_PID)]
    }

    fn looks_suspended(&self, step: Process) -> bool {
        self.get().stopped.iter().any(|&pid| Process::imaginary(pid) == step)
    }

    fn usage(&self, _: &mut HostMeter, _: &[Process], _: bool) -> HostUsage {
        HostUsage::default()
    }

    fn runs_script(&self, _: &[Process], job_id: u32, _: BootMs) -> bool {
        self.get().scripts_running.contains(&job_id)
    }

    fn watch_steps(&self, _: Vec<Watch>) -> Sightings {
        Sightings::default()
    }

    fn mig_minors(&self) -> String {
        String::new()
    }
}

impl Gpus for SharedNode {
    fn cards(&mut self) -> Vec<Card> {
        self.get().bus_order.unwrap_or([0, 1, 2, 3]).map(card).into()
    }

    fn identify(&mut self) {}

    fn condition(&mut self) -> Condition {
        let node = self.get();
        Condition {
            lacks_persistence: node.lacks_persistence,
            silence: (!node.hung_cards.is_empty()).then_some(Duration::ZERO),
            ..Condition::default()
        }
    }

    fn read(
        &mut self,
        at: Moment,
        _: Patience,
        wanted: &dyn Fn(&str) -> Option<ReadOptions>,
    ) -> Vec<(Card, Reading)> {
        let mut node = self.get();
        let percent = if node.is_idle { 0 } else { 50 };
        let sample =
            |age: i64| RingSample { wall_us: (at.wall_ms - 1000 * age) as u64 * 1000, percent };
        let mut readings = Vec::new();
        for minor in 0..CARDS {
            let options = wanted(&card(minor).device.uuid);
            let Some(options) = options.filter(|_| !node.hung_cards.contains(&minor)) else {
                continue;
            };
            let is_light = options.depth == Depth::Light;
            node.depths.push(options.depth);
            let reading = Reading {
                at,
                is_light,
                counters: Counters {
                    energy_mj: (!is_light).then_some(watts(minor) * at.boot_ms as u64),
                    ..Counters::default()
                },
                glances: vec![GaugeSample {
                    boot_ms: at.boot_ms,
                    busy_percent: Some(percent),
                    power_mw: Some(1000 * watts(minor)),
                    ..GaugeSample::default()
                }],
                ring: (0..=12).map(sample).collect(),
                lacks_gpm: true,
                ..Reading::default()
            };
            readings.push((card(minor), reading));
        }
        readings
    }

    fn jobs_by_card(&mut self) -> BTreeMap<String, BTreeSet<Occupant>> {
        let processes = self.get().processes.clone();
        let jobs = |minor| {
            processes.iter().filter(|it| it.0 == minor).map(|it| Occupant::Job(it.1)).collect()
        };
        (0..CARDS).map(|minor| (card(minor).device.uuid, jobs(minor))).collect()
    }

    fn power_limits(&mut self, orders: &Orders, _: Patience) -> Answers {
        self.get().power_limits(orders)
    }

    fn awaits(&self, uuid: &str) -> bool {
        self.get().hung_cards.iter().any(|&minor| card(minor).device.uuid == uuid)
    }

    fn rest(&mut self, _: &dyn Fn(&str) -> bool) {}

    fn take_xids(&mut self) -> Vec<(String, XidEvent)> {
        Vec::new()
    }

    fn detach(self: Box<Self>) {
        self.get().attachments -= 1;
    }
}
