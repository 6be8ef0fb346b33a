//! `gpuacct store-records`: stores a node's records in its own database, where there is no
//! collector. The sampler runs it, so that the root daemon does not link SQLite.
//!
//! Standard input holds spool records, one after another. Standard output gets a JSON array with
//! an outcome for each, as in the collector's reply to `/v1/ingest`.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use gpuacct_config::Config;
use gpuacct_link::wire::{self, RecordOutcome};
use gpuacct_protocol::change::RefreshDerived;
use gpuacct_slurm::node_state::Survey;
use gpuacct_store::{Site, Store};
use gpuacct_units::clock::now_ms;
use gpuacct_units::millis::WallMs;
use gpuacct_units::text;

use crate::direct_file;

/// Runs the command. A failure prints only its cause, as one line for the sampler's log.
pub fn run(config_path: Option<&Path>) -> ExitCode {
    match store_standard_input(config_path) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let cause = format!("{error:#}").replace('\n', " ");
            let _ = writeln!(io::stderr(), "{}", text::printable(&cause));
            ExitCode::FAILURE
        }
    }
}

fn store_standard_input(config_path: Option<&Path>) -> Result<()> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input).context("cannot read the records")?;
    // As on any node, a mistake in a table that nodes do not need must not hold records back.
    let config = Config::load_for_node(config_path)?;
    let database = config.database.as_deref().context("the config names no `database`")?;

    let (records, unreadable) = wire::decode_batch(&input);
    let mut store = Store::open_for_writing(database, direct_file::access(database))?;
    let outcomes = RecordOutcome::of_batch(unreadable, store.ingest(&records)?, "gpuacct");
    // The records are committed, even if any of this fails.
    let site = Site::new(&config);
    let _ = store.apply(&site, RefreshDerived { now: WallMs(now_ms()) });
    let _ = survey_if_due(&mut store, &site);
    let _ = store.close();
    let mut out = io::stdout().lock();
    writeln!(out, "{}", serde_json::to_string(&outcomes)?)?;
    Ok(out.flush()?)
}

/// Keeps the states of Slurm's nodes, as a collector would.
fn survey_if_due(store: &mut Store, site: &Site) -> Result<()> {
    let due_ms = store.last_survey_ms()?.map_or(0, |ms| ms + Survey::EVERY.as_millis() as i64);
    if now_ms() >= due_ms
        && let Some(survey) = Survey::at_a_glance()
    {
        store.apply(site, survey)?;
    }
    Ok(())
}
