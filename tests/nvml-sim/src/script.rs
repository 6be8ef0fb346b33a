//! What happens to a machine: one line of JSON an event. Times are [`crate::now_us`].

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub const FILE: &str = "script.jsonl";

/// What one process does to one GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
pub struct Work {
    /// Percent of the time with a kernel running
    #[arg(long, default_value_t = 0.0)]
    pub busy: f64,
    /// MiB of GPU memory held
    #[arg(long, default_value_t = 0)]
    pub memory_mib: u64,
    /// MiB of managed memory, which the driver leaves out of a process's figure
    #[arg(long, default_value_t = 0)]
    #[serde(default)]
    pub managed_mib: u64,
    /// Power above idle [default: in proportion to SM activity]
    #[arg(long)]
    pub watts: Option<f64>,
    /// SM activity in percent [default: nine tenths of busy]
    #[arg(long)]
    pub sm: Option<f64>,
    /// Tensor activity in percent
    #[arg(long, default_value_t = 0.0)]
    pub tensor: f64,
    /// Memory bandwidth in percent
    #[arg(long, default_value_t = 0.0)]
    pub dram: f64,
    /// Percent of the time with the video encoder running
    #[arg(long, default_value_t = 0.0)]
    pub encoder: f64,
    /// Percent of the time with the video decoder running
    #[arg(long, default_value_t = 0.0)]
    pub decoder: f64,
    /// MiB/s sent; twice as much is received
    #[arg(long, default_value_t = 0.0)]
    pub pcie_mib: f64,
    /// MiB/s sent over all links; twice as much is received
    #[arg(long, default_value_t = 0.0)]
    pub nvlink_mib: f64,
    /// The card's temperature [default: follows its power]
    #[arg(long)]
    pub celsius: Option<f64>,
    /// NVML's throttle reasons, as a decimal bit mask
    #[arg(long, default_value_t = 0)]
    pub throttle: u64,
}

impl Work {
    pub fn sm_percent(&self) -> f64 {
        self.sm.unwrap_or(0.9 * self.busy)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    pub minor: u32,
    pub instance: Option<usize>,
    pub pid: u32,
    pub start_us: i64,
    pub end_us: i64,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::Subcommand)]
pub enum Fault {
    /// Every call on the card blocks, until `heal`
    Hang,
    /// nvmlInit blocks, until `heal`
    HangInit,
    /// The card has fallen off the bus, until `heal`
    Lost,
    /// Gauges and the energy counter give nonsense, until `heal`
    Absurd,
    Heal,
    /// The card's counters start again from zero
    Reset,
    Xid {
        code: u32,
        instance: Option<usize>,
    },
    /// A row of memory waits to be remapped, until the card is reset
    RemapPending,
    /// A row of memory cannot be remapped, for good
    RemapFailed,
    /// New errors are counted
    Errors {
        ecc_corrected: u64,
        ecc_uncorrected: u64,
        pcie_replays: u64,
        nvlink: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incident {
    pub minor: u32,
    pub at_us: i64,
    pub fault: Fault,
}

/// Somebody has set a card's power limit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PowerLimit {
    pub minor: u32,
    pub at_us: i64,
    pub watts: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Load(Load),
    /// The process has ended early.
    Exit {
        pid: u32,
        at_us: i64,
    },
    Incident(Incident),
    PowerLimit(PowerLimit),
    /// A client has called nvmlInit (1) or nvmlShutdown (-1).
    Clients {
        pid: u32,
        change: i32,
    },
}

pub fn append(dir: &Path, events: &[Event]) -> io::Result<()> {
    let mut lines = String::new();
    for event in events {
        lines += &(serde_json::to_string(event)? + "\n");
    }
    File::options().append(true).open(dir.join(FILE))?.write_all(lines.as_bytes())
}

/// The script so far, which can be read on as it grows.
pub struct Script {
    file: BufReader<File>,
    read_bytes: u64,
    partial_line: String,
    pub loads: Vec<Load>,
    pub incidents: Vec<Incident>,
    pub limits: Vec<PowerLimit>,
    /// A process id for each attachment that has not been shut down.
    pub clients: Vec<u32>,
}

impl Script {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let file = BufReader::new(File::open(dir.join(FILE))?);
        let mut script = Self {
            file,
            read_bytes: 0,
            partial_line: String::new(),
            loads: vec![],
            incidents: vec![],
            limits: vec![],
            clients: vec![],
        };
        script.catch_up()?;
        Ok(script)
    }

    /// Whether [`Self::catch_up`] may find something new.
    pub fn is_behind(&self) -> bool {
        rustix::fs::fstat(self.file.get_ref())
            .map_or(true, |found| found.st_size.unsigned_abs() != self.read_bytes)
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        while self.file.read_line(&mut self.partial_line)? > 0 && self.partial_line.ends_with('\n')
        {
            self.read_bytes += self.partial_line.len() as u64;
            match serde_json::from_str(&std::mem::take(&mut self.partial_line))? {
                Event::Load(load) => self.loads.push(load),
                Event::Exit { pid, at_us } => {
                    for load in self.loads.iter_mut().filter(|load| load.pid == pid) {
                        load.end_us = load.end_us.min(at_us).max(load.start_us);
                    }
                }
                Event::Incident(incident) => self.incidents.push(incident),
                Event::PowerLimit(limit) => self.limits.push(limit),
                Event::Clients { pid, change: 1 } => self.clients.push(pid),
                Event::Clients { pid, .. } => {
                    self.clients
                        .iter()
                        .position(|&known| known == pid)
                        .map(|at| self.clients.remove(at));
                }
            }
        }
        Ok(())
    }

    /// Whether a lasting fault is in force on a card.
    pub fn suffers(&self, minor: u32, fault: Fault) -> bool {
        let newest_first = self.incidents.iter().rev().filter(|incident| incident.minor == minor);
        newest_first.take_while(|incident| incident.fault != Fault::Heal).any(|i| i.fault == fault)
    }
}
