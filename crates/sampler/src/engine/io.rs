//! What goes into the engine, and what comes out of it.

use anyhow::Result;
use gpuacct_node_config::{LoopbackUrl, NodeConfig, Power};
use gpuacct_slurm::gres::Table;
use gpuacct_units::millis::{BootMs, WallMs};
use gpuacct_units::period::Zone;
use serde::{Deserialize, Serialize};

use super::looks::{Errand, Tidings};
use crate::dcgm::Page;
use crate::event::{Event, Reply};
use crate::gpus::Gpus;
use crate::host::Process;
use crate::power::notes::Note;
use crate::slurm::Slurm;
use crate::slurm::round::{Answer, Question};

/// Names one run of a job on this node. An id alone comes back after a requeue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobKey {
    pub job_id: u32,
    pub seen_ms: WallMs,
}

/// Names a hook that waits for its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallerId(pub u64);

/// The part of the config that the engine goes by.
pub struct Settings {
    pub zone: Zone,
    pub name_programs: bool,
    pub release_for_scripts: bool,
    pub dcgm_exporter: Option<LoopbackUrl>,
    pub power: Power,
}

impl Settings {
    pub fn of(config: &NodeConfig, zone: Zone, name_programs: bool) -> Self {
        Self {
            zone,
            name_programs,
            release_for_scripts: config.sampler.release_for_scripts,
            dcgm_exporter: config.sampler.dcgm_exporter.clone(),
            power: config.power.clone(),
        }
    }
}

/// Something that has happened.
pub enum Input {
    /// A hook has run. An event from the inbox has no caller.
    Hook(Box<Event>, Option<CallerId>),
    Configured(Box<Settings>),
    /// slurmd has started, and this is where its Slurm is.
    SlurmdStarted(Slurm),
    /// Someone is about to ask whether the sampler works, so an old failure is put to the test.
    Checkup,
    /// The outcome of [`Action::Attach`].
    Attached(Result<Box<dyn Gpus>>),
    /// The [`Action::Detach`] that began at this time has finished.
    Detached(BootMs),
    /// The outcome of [`Action::LoadTable`].
    TableLoaded(LoadedTable),
    /// The outcome of one question of [`Action::Ask`].
    Answered(JobKey, Result<Answer, String>),
    /// Every question of [`Action::Ask`] has had its outcome.
    RoundOver,
    /// The outcome of [`Action::Scrape`].
    Scraped(Result<Page>),
    /// The outcome of [`Action::NoteLimits`].
    LimitsNoted(Vec<Note>, Result<(), String>),
    /// An admin wants the old power limits back now.
    RestorePower,
    /// News for the watch on the cards.
    Watched(Tidings),
}

/// slurmd's GRES list, and what else was found out with it.
pub struct LoadedTable {
    pub table: Result<Table>,
    /// The slurmd processes for which the table holds.
    pub slurmds: Vec<Process>,
    /// The cluster's name in slurm.conf.
    pub cluster: Option<String>,
}

/// Something for the daemon to do. What can block is done on a thread, and comes back as an [`Input`].
pub enum Action {
    ReloadConfig,
    Attach,
    Detach(Box<dyn Gpus>, BootMs),
    LoadTable,
    /// Put these questions to slurmctld, one after another.
    Ask(Vec<(JobKey, Question)>),
    /// Fetch dcgm-exporter's page.
    Scrape(LoopbackUrl),
    /// Write down the old limits of the cards that are capped, or are about to be.
    NoteLimits(Vec<Note>),
    /// The checkpoint has changed. It must be written before any hook of the same batch of actions
    /// is answered, and its outbox then goes to the spool.
    Save,
    Reply(CallerId, Box<Reply>),
    /// Send heartbeats in this cluster's name.
    NameCluster(String),
    Watch(Errand),
}
