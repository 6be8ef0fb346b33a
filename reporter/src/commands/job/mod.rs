//! `gpuacct job`: shows jobs in full.

mod array;
mod canvas;
mod charts;
pub mod fields;
mod gpu_table;
mod notes;
mod over_time;
mod page;
pub mod show;
mod terminal;
mod wording;

use std::process::ExitCode;

use anyhow::Result;
use gpuacct_protocol::query::JobDetails;
use gpuacct_slurm::job_id::JobId;

use self::show::ShowArgs;
use crate::app::App;
use crate::args::filters::ClusterArgs;
use crate::args::sluid;
use crate::messages::note;
use crate::output;

#[derive(clap::Args)]
pub struct Options {
    /// Such as 123, 123_4, 123+1, 123.batch, slurm-123.out or a SLUID
    #[arg(required = true, value_delimiter = ',', value_name = "ID", value_parser = sluid::parse_job_id)]
    ids: Vec<JobId>,
    #[command(flatten)]
    clusters: ClusterArgs,
    #[command(flatten)]
    show: ShowArgs,
}

pub fn run(options: &Options, app: &App) -> Result<ExitCode> {
    let mut ids = Vec::new();
    for id in &options.ids {
        if !ids.contains(id) {
            ids.push(*id);
        }
    }
    let found =
        app.backend.ask(JobDetails { ids: ids.clone(), clusters: options.clusters.names() })?;

    let missing: Vec<_> = ids.iter().zip(&found).filter(|(_, runs)| runs.is_empty()).collect();
    if missing.len() < ids.len() {
        options.show.show(&found, app, &mut output::stdout())?;
    }
    let private = if !missing.is_empty()
        && app.backend.viewer()? != gpuacct_protocol::query::Viewer::Everything
    {
        " may be private to another user,"
    } else {
        ""
    };
    for (id, _) in &missing {
        note(format_args!(
            "job {id} was not found: it may have had no GPUs, may not have started,{private} or its \
             record may not have arrived yet"
        ));
    }
    Ok(if missing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
