//! How a node hears that a card has been repaired: from the database, or from root on the node.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuacct_record::KnownFaults;

use crate::clock::Moment;
use crate::daemon::present_checkpoint;
use crate::host::Process;
use crate::launch::Launch;
use crate::slurm::Slurm;
use crate::state_dir::StateDir;
use crate::status::{self, Request, Status};
use crate::{reporter, trust};

/// A health check waits for this.
const ASK_TIME: Duration = Duration::from_secs(5);
/// A sampler that has just been started needs a moment to find its cards.
const START_TIME: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);

pub fn ask_database(config_path: Option<&Path>, slurm: &Slurm) -> Result<KnownFaults> {
    let answer = reporter::run(&["repairs".as_ref()], config_path, slurm, b"", ASK_TIME)?;
    Ok(serde_json::from_str(&answer)?)
}

#[derive(clap::Args)]
pub struct Options {
    /// NODE:GPU or a UUID
    card: String,
    #[arg(long)]
    dry_run: bool,
}

/// The node's part of `gpuacct nodes --repaired`. It prints the card's UUID, or nothing unless that
/// is a card of this node with a fault. A second line says why the database does not know yet.
pub fn run(options: &Options, config_path: Option<&Path>) -> Result<()> {
    let config_path = config_path.map(std::path::absolute).transpose()?;
    let (config, _) = trust::load_config(config_path.as_deref())?;
    let slurm = Slurm::of_this_host();
    let node = slurm.node_name();
    let path = config.sampler.state_dir(&node);
    let state = path.exists().then(|| StateDir::open(&path)).transpose()?;
    let watch = present_checkpoint(state.as_ref()).0.watch;
    let known = watch.find_faulty(&options.card, &node);
    if options.dry_run {
        println!("{}", known.unwrap_or_default());
        return Ok(());
    }
    // Without a sampler, nothing says yet which card an Xid was of.
    if known.is_none() && (!watch.has_unplaced_xids() || Process::slurmds().is_empty()) {
        return Ok(());
    }

    let state = state.map_or_else(|| StateDir::open(&path), Ok)?;
    let request = Request::Repaired { card: options.card.clone(), at_ms: Moment::now().wall_ms };
    let ask = || status::exchange::<Status>(&request, &state, START_TIME);
    let mut answer = ask();
    if answer.as_ref().is_err_and(status::is_absent) {
        let launch = Launch { node: &node, config: config_path.as_deref(), slurm: &slurm };
        launch.by_systemd(false).map_or_else(|| launch.detached(), Ok)?;
        let deadline = Instant::now() + START_TIME;
        while !answer.as_ref().is_ok_and(|it| it.repaired.is_some()) && Instant::now() < deadline {
            std::thread::sleep(BETWEEN_TRIES);
            answer = ask();
        }
    }
    if let Some(uuid) = answer.context("the sampler cannot be asked; restart it")?.repaired {
        println!("{uuid}");
        let flushed = status::exchange::<Status>(&Request::Flush, &state, ASK_TIME);
        let delay = flushed.map_or_else(|it| Some(it.to_string()), |it| it.cannot_deliver);
        println!("{}", delay.unwrap_or_default().replace('\n', " "));
    }
    Ok(())
}
