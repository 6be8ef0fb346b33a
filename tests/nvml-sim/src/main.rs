//! `gpusim`: makes simulated machines, and stands in for GPU programs and for faults.

mod exporter;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, process, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser, Subcommand};
use nvml_sim::machine::{self, Machine, Quirks};
use nvml_sim::model::Gpu;
use nvml_sim::script::{self, Event, Fault, Incident, Load, PowerLimit, Script, Work};
use nvml_sim::{kernel_log, now_us, trace};

#[derive(Parser)]
struct Cli {
    /// The directory that holds the simulated libnvidia-ml.so.1
    #[arg(long, env = "GPUSIM_DIR")]
    dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a machine in the directory
    Init {
        /// In NVML's order, each MODEL[:MINOR[:SLICES+..]]; models are t4, rtx3090, a100, h100, h200 and b200
        #[arg(value_delimiter = ',', required = true)]
        cards: Vec<String>,
        /// NVML functions that answer NOT_SUPPORTED
        #[arg(long, value_delimiter = ',')]
        unsupported: Vec<String>,
        #[arg(long)]
        driver: Option<String>,
        #[command(flatten)]
        quirks: Quirks,
    },
    /// Change the driver's quirks
    Quirks(Quirks),
    /// Reset a card, which fails while any process holds NVML, as `nvidia-smi -r` does
    Reset { minor: u32 },
    /// Print a card's power limit in watts, or set it, as `nvidia-smi -pl` does
    Limit { minor: u32, watts: Option<f64> },
    /// Use GPUs for a while, as a program would
    Load {
        seconds: f64,
        /// The seconds are those at full speed, so a lowered power limit makes it take longer
        #[arg(long)]
        fixed_work: bool,
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        work: Work,
    },
    /// Play an nvidia-smi CSV log, in real time
    Trace {
        file: PathBuf,
        /// What was given to --query-gpu, if the log has no header
        #[arg(long)]
        columns: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Serve the cards' activity on loopback, in dcgm-exporter's format
    Exporter(exporter::Options),
    /// Make something go wrong with a card
    Fault {
        minor: u32,
        #[command(subcommand)]
        fault: Fault,
    },
}

#[derive(Args)]
struct Target {
    /// Device minors [default: Slurm's numbers for the job's GPUs]
    #[arg(long, value_delimiter = ',')]
    on: Vec<u32>,
    /// A MIG instance, counted from 0
    #[arg(long)]
    instance: Option<usize>,
}

impl Target {
    fn minors(&self) -> Result<Vec<u32>> {
        if !self.on.is_empty() {
            return Ok(self.on.clone());
        }
        let list =
            env::var("SLURM_STEP_GPUS").or(env::var("SLURM_JOB_GPUS")).context("give --on")?;
        Ok(list.split(',').map(str::parse).collect::<Result<_, _>>()?)
    }
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let dir = machine::directory(&cli.dir);
    let (target, phases) = match cli.command {
        Command::Init { cards, unsupported, driver, quirks } => {
            let name = cli.dir.file_name().unwrap_or_default().to_string_lossy();
            let machine = Machine::new(&name, &cards).map_err(|error| anyhow!(error))?;
            let driver = driver.unwrap_or(machine.driver.clone());
            return Ok(Machine { unsupported, driver, quirks, ..machine }.create(&cli.dir)?);
        }
        Command::Quirks(quirks) => {
            return Ok(Machine { quirks, ..Machine::load(&dir)? }.save(&dir)?);
        }
        Command::Exporter(options) => return exporter::serve(&dir, &options),
        Command::Reset { minor } => {
            let mut clients = Script::open(&dir)?.clients;
            clients.retain(|pid| fs::exists(format!("/proc/{pid}")).unwrap_or(false));
            ensure!(clients.is_empty(), "the card is in use by process {clients:?}");
            let incident = Incident { minor, at_us: now_us(), fault: Fault::Reset };
            return Ok(script::append(&dir, &[Event::Incident(incident)])?);
        }
        Command::Fault { minor, fault } => {
            let incident = Incident { minor, at_us: now_us(), fault };
            script::append(&dir, &[Event::Incident(incident.clone())])?;
            return Ok(kernel_log::append(&dir, &Machine::load(&dir)?, &incident)?);
        }
        Command::Limit { minor, watts } => return limit(&dir, minor, watts),
        Command::Load { seconds, fixed_work, target, work } => {
            let speed = if fixed_work { slowest_speed(&dir, &target, &work)? } else { 1.0 };
            (target, vec![((seconds / speed * 1e6) as i64, work)])
        }
        Command::Trace { file, columns, target } => {
            let machine = Machine::load(&dir)?;
            let idle_watts = machine
                .card(target.minors()?[0])
                .context("no such card")?
                .model
                .profile()
                .idle_watts;
            let samples = trace::parse(&fs::read_to_string(file)?, columns.as_deref())?;
            (
                target,
                samples
                    .windows(2)
                    .map(|pair| phase_between(pair[0], pair[1], idle_watts))
                    .collect(),
            )
        }
    };

    let (pid, instance, mut start_us) = (process::id(), target.instance, now_us());
    let mut loads = Vec::new();
    for (length_us, work) in phases {
        let end_us = start_us + length_us;
        let load = |minor| {
            Event::Load(Load { minor, instance, pid, start_us, end_us, work: work.clone() })
        };
        loads.extend(target.minors()?.into_iter().map(load));
        start_us = end_us;
    }
    let stopped = Arc::new(AtomicBool::new(false));
    for signal in [signal_hook::consts::SIGTERM, signal_hook::consts::SIGINT] {
        signal_hook::flag::register(signal, stopped.clone())?;
    }
    script::append(&dir, &loads)?;
    while let Ok(left_us) = u64::try_from(start_us - now_us()) {
        if stopped.load(Ordering::Relaxed) {
            script::append(&dir, &[Event::Exit { pid, at_us: now_us() }])?;
            process::exit(143);
        }
        thread::sleep(Duration::from_micros(left_us.min(50_000)));
    }
    Ok(())
}

fn limit(dir: &Path, minor: u32, watts: Option<f64>) -> Result<()> {
    let (machine, script) = (Machine::load(dir)?, Script::open(dir)?);
    let card = machine.card(minor).context("no such card")?;
    let Some(watts) = watts else {
        println!("{}", Gpu { card, instance: None, script: &script }.set_limit_watts(now_us()));
        return Ok(());
    };
    ensure!(card.model.profile().allows_limit(watts), "the card does not take that limit");
    Ok(script::append(dir, &[Event::PowerLimit(PowerLimit { minor, at_us: now_us(), watts })])?)
}

/// The speed at which the slowest of the cards would do this work under its present limit.
fn slowest_speed(dir: &Path, target: &Target, work: &Work) -> Result<f64> {
    let (machine, mut script) = (Machine::load(dir)?, Script::open(dir)?);
    let (start_us, instance, mut speed) = (now_us(), target.instance, 1.0_f64);
    for minor in target.minors()? {
        let work = work.clone();
        script.loads.push(Load { minor, instance, pid: 0, start_us, end_us: i64::MAX, work });
        let card = machine.card(minor).context("no such card")?;
        speed = speed.min(Gpu { card, instance: None, script: &script }.speed(start_us));
    }
    Ok(speed)
}

/// The mean of its two ends, so that a played trace adds up by the trapezoid rule.
fn phase_between(from: trace::Sample, to: trace::Sample, idle_watts: f64) -> (i64, Work) {
    let work = Work {
        busy: from.busy_percent.midpoint(to.busy_percent),
        watts: Some(from.watts.midpoint(to.watts) - idle_watts),
        memory_mib: to.memory_mib.unwrap_or(0),
        ..Work::default()
    };
    ((to.offset_ms - from.offset_ms) * 1000, work)
}
