//! The node's one sampler process: the clock, threads, sockets and files around the engine.
//!
//! One thread owns all state. Whatever can block (NVML, Slurm, the database) runs elsewhere and
//! reports back with a message.

mod looker;
mod message;
mod power;
mod progress;
mod runner;
mod server;
mod storage;
mod wear;

use std::path::Path;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::launch::Launch;
use crate::slurm::Slurm;
use crate::state_dir::{LOCK, StateDir};
use crate::{logger, trust};
use message::Message;
use runner::Runner;
pub use storage::{has_jobs_left, present_checkpoint};

#[derive(clap::Args)]
pub struct Options {
    /// This node's name in Slurm [default: Slurm's name for this host]
    #[arg(long)]
    node: Option<String>,
    /// Leave the caller's session, and log to sampler.log in the state_dir. It does not fork
    #[arg(long)]
    detach: bool,
}

/// Runs the sampler until it gets SIGTERM.
pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    share_one_heap();
    if options.detach {
        let _ = rustix::process::setsid();
        // slurmd's children inherit its immunity to the OOM killer.
        let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    }
    let config_path = config_path.map(std::path::absolute).transpose()?;
    let (config, skipped) = trust::load_config(config_path.as_deref())?;
    let node = options.node.clone().unwrap_or_else(|| Slurm::of_this_host().node_name());
    let state = Arc::new(StateDir::open(&config.sampler.state_dir(&node))?);
    std::env::set_current_dir("/")?;

    let lock = state.lock_file(LOCK)?;
    if lock.try_lock().is_err() {
        let busy = format!("a sampler is already running in {}", state.shown("").display());
        // systemd would only start it again and again.
        ensure!(std::env::var_os("INVOCATION_ID").is_some(), busy);
        eprintln!("{busy}; this one waits to take over");
        lock.lock()?;
    }
    logger::start(options.detach.then(|| state.clone()));
    log::info!("gpuacct-sampler {} starts on {node}", env!("CARGO_PKG_VERSION"));
    for problem in skipped {
        log::info!("measuring all the same: {problem}");
    }

    let (sender, messages) = mpsc::channel();
    forward_signals(sender.clone())?;
    let mut runner =
        Runner::start(node.clone(), config, config_path.clone(), state.clone(), sender.clone());
    if let Err(error) = progress::listen(&state, sender.clone()) {
        log::warn!("jobs cannot report their progress: {error}");
    }
    server::listen(&state, sender).inspect_err(|error| log::error!("{error:#}"))?;

    // Before slurmd has started, the host name may be all that there is to go by.
    let mut is_name_guessed = options.node.is_none();
    let start_again = |runner: &mut Runner, node: &str| {
        runner.stop()?;
        wear::close_on_exec();
        let again = Launch { node, config: config_path.as_deref(), slurm: &runner.slurm() };
        Err(again.in_place(options.detach)).context("cannot start again")
    };
    loop {
        if runner.has_slurmd() && std::mem::take(&mut is_name_guessed) {
            let name = runner.slurm().node_name();
            if name != node {
                log::info!("Slurm calls this node {name}, so the sampler starts again as that");
                return start_again(&mut runner, &name);
            }
        }
        let wait = runner.advance();
        if state.is_gone() || runner.must_be_replaced() {
            break;
        }
        if let Some(reason) = runner.reason_to_restart() {
            log::info!("{reason}, so the sampler starts again");
            return start_again(&mut runner, &node);
        }
        match messages.recv_timeout(wait) {
            Ok(Message::Stop) => {
                runner.restore_limits();
                let stopped = runner.stop();
                runner.deliver_last();
                return stopped;
            }
            Ok(message) => runner.handle(message),
            Err(_) => {}
        }
    }
    // A thread that is stuck in the driver would keep the lock even after the process exits.
    runner.stop()?;
    lock.unlock()?;
    if options.detach && !state.is_gone() {
        Launch { node: &node, config: config_path.as_deref(), slurm: &runner.slurm() }
            .detached()?;
    }
    // Exit handlers would call into the driver.
    signal_hook::low_level::exit(1)
}

/// glibc would give each card's thread a heap of its own, which takes more memory.
#[allow(unsafe_code)]
fn share_one_heap() {
    // SAFETY: it takes no pointers, and no other thread has started yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

fn forward_signals(messages: mpsc::Sender<Message>) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])
        .context("cannot catch signals")?;
    std::thread::spawn(move || {
        for _ in signals.forever().filter(|&signal| signal != SIGHUP) {
            let _ = messages.send(Message::Stop);
        }
    });
    Ok(())
}
