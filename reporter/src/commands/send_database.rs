//! `gpuacct send-database`: merges a host's old database into the collector's, and marks it as sent.
//!
//! Standard output gets a summary, and then a line for each remark. It gets nothing if the file has
//! been sent before.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuacct_config::{Config, old_database};
use gpuacct_protocol::change::Done;
use gpuacct_protocol::merge::{Merge, MergeTurn, Merged};
use gpuacct_store::Error;
use gpuacct_units::text;

use super::db::merge;
use crate::backend::{Backend, WriteSession};
use crate::output;

/// A node that dies with the turn holds the others up for this long.
const TURN_SECONDS: u32 = 120;
const RENEW_TURN_EVERY: Duration = Duration::from_secs(10);
const LOWEST_PRIORITY: i32 = 19;

#[derive(clap::Args)]
pub struct Options {
    file: PathBuf,
    /// Give way to the node's jobs, and fail while the collector is taking another node's database
    #[arg(long)]
    in_turn: bool,
}

pub fn run(Options { file, in_turn }: &Options, config_path: Option<&Path>) -> Result<()> {
    let backend = Backend::new(&Config::load_for_node(config_path)?);
    ensure!(backend.has_collector(), "there is no collector to send it to");
    if old_database::is_sent(file) {
        return Ok(());
    }
    let receipt = old_database::receipt(file);
    let mut session = backend.open_for_changes()?;
    let sent = match in_turn {
        true => send_in_turn(file, &mut session),
        false => merge::send(file, |part| session.apply(Merge { part, dry_run: false })),
    };
    let merged = match sent {
        // The file was created, and nothing was ever stored in it.
        Err(error) if matches!(error.downcast_ref(), Some(Error::Missing(_))) => Merged::default(),
        sent => sent?,
    };
    old_database::mark_sent(file, &receipt).context("it was sent, but cannot be marked as sent")?;
    let mut out = output::stdout();
    for line in [merge::summary(&merged)].into_iter().chain(merge::remarks(&merged)) {
        writeln!(out, "{}", text::printable(&line))?;
    }
    Ok(out.flush()?)
}

fn send_in_turn(file: &Path, session: &mut WriteSession) -> Result<Merged> {
    let _ = rustix::process::setpriority_process(None, LOWEST_PRIORITY);
    let holder = merge::origin(file);
    let turn = |seconds| MergeTurn { holder: holder.clone(), seconds };
    let is_ours = session.apply(turn(TURN_SECONDS))? == Done::Now;
    ensure!(is_ours, "the collector is taking another node's first");
    let mut renewed = Instant::now();
    let sent = merge::send(file, |part| {
        // A turn that has run out only makes two nodes send at once.
        if renewed.elapsed() >= RENEW_TURN_EVERY {
            session.apply(turn(TURN_SECONDS))?;
            renewed = Instant::now();
        }
        session.apply(Merge { part, dry_run: false })
    });
    let _ = session.apply(turn(0));
    sent
}
