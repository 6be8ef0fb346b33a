//! The part of `gpuacct reconcile` that stores when nodes were drained or down.

use anyhow::Result;
use gpuacct_protocol::change::Outages;
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::sacctmgr;
use gpuacct_units::period::Zone;

use crate::app::App;
use crate::clock;

/// Stores the outages of the filter's clusters and window.
pub fn store(&Filter { window, ref clusters, .. }: &Filter, app: &App) -> Result<()> {
    if clusters.is_empty() {
        return Ok(());
    }
    let utc = |time_ms| clock::to_the_second(time_ms, &Zone::UTC).replace(' ', "T");
    let mut command = Command::new("sacctmgr");
    command.args(["--noheader", "--parsable2", "show", "event", sacctmgr::EVENT_FORMAT]).args([
        format!("clusters={}", clusters.join(",")),
        format!("start={}", utc(window.start_ms)),
        format!("end={}", utc(window.end_ms)),
    ]);
    let outages = sacctmgr::outages(&command.output()?);
    app.backend.apply(Outages { clusters: clusters.clone(), window, outages })
}
