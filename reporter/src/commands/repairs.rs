//! Keeps a node and the database agreed on which cards have been repaired.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use gpuacct_config::Config;
use gpuacct_protocol::query::Repairs;
use gpuacct_units::text;

use super::run::sampler_program;
use crate::backend::Backend;
use crate::messages::note;
use crate::output;

/// `gpuacct repairs`: prints the repairs and the open faults as JSON, for the sampler.
pub fn print(config_path: Option<&Path>) -> Result<()> {
    let backend = Backend::new(&Config::load_for_node(config_path)?);
    let repairs = backend.ask(Repairs {})?;
    let mut out = output::stdout();
    writeln!(out, "{}", serde_json::to_string(&repairs)?)?;
    Ok(out.flush()?)
}

/// Clears a card's faults through this host's sampler, which needs no collector and tells the
/// database itself. False unless root runs this on the node of a card that has a fault.
pub fn mark_on_this_node(card: &str, is_dry_run: bool, config_path: Option<&Path>) -> Result<bool> {
    if uzers::get_effective_uid() != 0 {
        return Ok(false);
    }
    let mut command = Command::new(sampler_program());
    command.args(config_path.iter().flat_map(|path| [Path::new("--config"), path]));
    command.arg("repaired").args(is_dry_run.then_some("--dry-run")).args(["--", card]);
    // A host without the sampler has no cards.
    let Ok(output) = command.stdin(Stdio::null()).output() else { return Ok(false) };
    let (told, complaint) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if !output.status.success() {
        note(format_args!(
            "this host's sampler was not told: {}",
            text::printable(complaint.trim())
        ));
        return Ok(false);
    }
    let mut lines = told.lines().filter(|line| !line.is_empty()).map(text::printable);
    let Some(uuid) = lines.next() else { return Ok(false) };
    match lines.next() {
        _ if is_dry_run => {
            note(format_args!("{uuid} would be marked as repaired (nothing was changed)"));
        }
        None => note(format_args!("{uuid} is marked as repaired")),
        Some(why) => note(format_args!(
            "{uuid} is marked as repaired on this node, which will tell the database when it can: {why}"
        )),
    }
    Ok(true)
}
