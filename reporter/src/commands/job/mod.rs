//! `gpuacct job`: everything about some jobs.

mod array;
mod charts;
pub mod fields;
mod notes;
mod over_time;
mod page;
pub mod show;
mod terminal;
mod wording;

use std::process::ExitCode;

use anyhow::Result;
use gpuacct_slurm::job_id::JobId;
use gpuacct_store::query::JobDetails;

use self::show::Presentation;
use crate::args::filters::Clusters;
use crate::source::Source;
use crate::{note, output};

#[derive(clap::Args)]
pub struct Options {
    /// Such as 123, 123_4, 123+1, 123.batch, slurm-123.out or a SLUID
    #[arg(required = true, value_delimiter = ',', value_name = "ID", value_parser = crate::args::sluid::parse_job_id)]
    ids: Vec<JobId>,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    presentation: Presentation,
}

pub fn run(options: &Options, source: &Source) -> Result<ExitCode> {
    let mut ids = Vec::new();
    options.ids.iter().for_each(|id| ids.extend((!ids.contains(id)).then_some(*id)));
    let found = source.ask(JobDetails { ids: ids.clone(), clusters: options.clusters.names() })?;

    let missing: Vec<_> = ids.iter().zip(&found).filter(|(_, runs)| runs.is_empty()).collect();
    if missing.len() < ids.len() {
        options.presentation.show(&found, source, &mut output::stdout())?;
    }
    let private = if source.may_hide_jobs() { " may be private to another user," } else { "" };
    for (id, _) in &missing {
        note(format_args!(
            "job {id} was not found: it may have had no GPUs, may not have started,{private} or its \
             record may not have arrived yet"
        ));
    }
    Ok(if missing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
