//! `gpuacct job`: shows jobs in full.

mod array;
mod canvas;
mod charts;
pub mod fields;
mod gpu_table;
pub mod named;
mod notes;
mod over_time;
pub mod page;
pub mod show;
pub mod terminal;
mod wording;

use std::process::ExitCode;

use anyhow::Result;
use gpuacct_protocol::query::Viewer;
use gpuacct_slurm::job_id::JobId;

use self::named::Named;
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
    let clusters = options.clusters.names();
    let named = Named::look_up(&ids, &clusters, &app.backend)?;

    let missing: Vec<_> =
        ids.iter().zip(&named).filter_map(|(id, named)| named.is_none().then_some(id)).collect();
    if missing.len() < ids.len() {
        options.show.show(named.into_iter().flatten().collect(), app, &mut output::stdout())?;
    }
    let may_be_private = !missing.is_empty() && app.backend.viewer()? != Viewer::Everything;
    let private = if may_be_private { " may be private to another user," } else { "" };
    for id in &missing {
        note(format_args!(
            "job {id} was not found: it may have had no GPUs, may not have started,{private} or its \
             record may not have arrived yet"
        ));
    }
    Ok(if missing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
