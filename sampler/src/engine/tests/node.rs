//! An imaginary node's cards and processes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gpuacct_record::{Device, HostUsage};
use gpuacct_units::millis::BootMs;
pub use gpuacct_units::millis::DAY_MS;

use crate::clock::Moment;
use crate::gpus::{Condition, Gpus, Patience, ReadOptions};
use crate::host::{Host, HostMeter, Process};
use crate::measure::{Card, Counters, GaugeSample, Reading, XidEvent};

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
}

#[derive(Clone, Default)]
pub struct SharedNode(Arc<Mutex<Node>>);

impl SharedNode {
    pub fn get(&self) -> MutexGuard<'_, Node> {
        self.0.lock().unwrap()
    }
}

pub fn card(minor: u32) -> Card {
    let device = Device { uuid: format!("GPU-{minor}"), minor: Some(minor), ..Device::default() };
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

    fn usage(&self, _: &mut HostMeter, _: &[Process]) -> HostUsage {
        HostUsage::default()
    }

    fn runs_script(&self, _: &[Process], job_id: u32, _: BootMs) -> bool {
        self.get().scripts_running.contains(&job_id)
    }

    fn mig_minors(&self) -> String {
        String::new()
    }
}

impl Gpus for SharedNode {
    fn cards(&mut self) -> Vec<Card> {
        (0..CARDS).map(card).collect()
    }

    fn identify(&mut self) {}

    fn condition(&mut self) -> Condition {
        Condition {
            silence: (!self.get().hung_cards.is_empty()).then_some(Duration::ZERO),
            ..Condition::default()
        }
    }

    fn read(
        &mut self,
        at: Moment,
        _: Patience,
        wanted: &dyn Fn(&str) -> Option<ReadOptions>,
    ) -> Vec<(Card, Reading)> {
        let reading = |minor| Reading {
            at,
            counters: Counters {
                energy_mj: Some(watts(minor) * at.boot_ms as u64),
                ..Counters::default()
            },
            glances: vec![GaugeSample {
                boot_ms: at.boot_ms,
                busy_percent: Some(50),
                ..GaugeSample::default()
            }],
            lacks_gpm: true,
            ..Reading::default()
        };
        let answers = |minor: &u32| {
            wanted(&card(*minor).device.uuid).is_some() && !self.get().hung_cards.contains(minor)
        };
        (0..CARDS).filter(answers).map(|minor| (card(minor), reading(minor))).collect()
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
