//! `gpuacct job`: shows jobs in full.
//!
//! `implied` finds the job if none is named, and `wait` waits for its final figures. `named` fetches
//! the runs that each id names. `show` hands them to `terminal`, to `page` or to the writer of rows.
//! For an id that names nothing, `missing` says why, with the help of `ask_slurm`.
//! `chosen_steps` knows of which runs only some steps were asked for.

pub mod ask_slurm;
pub mod canvas;
mod chosen_steps;
mod gpu_table;
mod implied;
pub mod missing;
pub mod named;
pub mod page;
pub mod show;
mod step_table;
mod tensorboard;
pub mod terminal;
pub mod wait;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::duration::HumanDuration;
use gpuacct_units::text;

use self::chosen_steps::ChosenSteps;
use self::named::Named;
use self::show::ShowArgs;
use self::tensorboard::BoardArgs;
use crate::app::App;
use crate::args::filters::ClusterArgs;
use crate::args::job_ids::{self, IdList};
use crate::messages::note;
use crate::{names, output};

#[derive(clap::Args)]
pub struct Options {
    /// Such as 123, 123_4, 123_[1-3], 123+1, slurm-123.out or a SLUID; or a step, such as 123.0 or 123.batch [default: the job that this runs in, else your latest]
    #[arg(value_name = "ID", value_parser = job_ids::parse)]
    ids: Vec<IdList>,
    /// First wait until the job has ended and its final figures are stored, for at most this long [default: 30s]
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "30s")]
    wait: Option<HumanDuration>,
    #[command(flatten)]
    clusters: ClusterArgs,
    #[command(flatten)]
    board: BoardArgs,
    #[command(flatten)]
    show: ShowArgs,
}

pub fn run(options: &Options, app: &App) -> Result<ExitCode> {
    let board = options.board.board();
    let logged = board.clone().map(tensorboard::lookup);
    let mut ids = job_ids::distinct(&options.ids);
    let steps = Arc::new(ChosenSteps::new(&options.ids)?);
    let mut clusters = options.clusters.names(app)?;
    if ids.is_empty() {
        let implied = implied::find(clusters, &app.backend)?;
        ids.push(implied.id);
        clusters = implied.clusters;
    }
    let unfinished = match options.wait {
        Some(patience) => {
            options.show.check_with(logged.as_ref(), app)?;
            wait_for(&ids, &clusters, patience, app)
        }
        None => vec![],
    };
    // The collector may have been down when the wait began, and so have given no settings.
    let renewed = options.wait.map(|_| App::new(app.config.clone(), None));
    let app = renewed.as_ref().unwrap_or(app);
    if let Some(board) = &board {
        tensorboard::check_path(board)?;
    }
    let named = Named::look_up(&ids, &clusters, &app.backend)?;

    let missing: Vec<_> =
        ids.iter().zip(&named).filter_map(|(id, named)| named.is_none().then_some(*id)).collect();
    if missing.len() < ids.len() {
        let found = named.into_iter().flatten().collect();
        options.show.show_with(found, logged.as_ref(), &steps, app, &mut output::stdout())?;
    }
    if let Some(board) = &board {
        tensorboard::note_messages(board);
    }
    let lacks_throughput = board.is_some_and(|board| board.has_failed());
    if !unfinished.is_empty() {
        note(format_args!(
            "the figures of job {} are not final yet; to wait longer, use a time such as --wait=10m",
            text::some_of(&unfinished)
        ));
    }
    let has_steps = steps.explain_missing();
    let lack_only_gpus = missing::explain(&missing, &clusters, app)?;
    renewed.iter().for_each(names::note_mistakes_behind_answers);
    // A folder of output files may well hold some of jobs without GPUs.
    let is_success = lack_only_gpus && missing.len() < ids.len() && has_steps && !lacks_throughput;
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Waits for all the jobs, and returns the ids of those that are stored only in part.
fn wait_for(ids: &[JobId], clusters: &[String], patience: HumanDuration, app: &App) -> Vec<String> {
    let deadline = Instant::now() + Duration::from_millis(patience.ms);
    let is_unfinished = |id: &&JobId| !wait::until_final(**id, clusters, deadline, &app.backend);
    ids.iter().filter(is_unfinished).map(JobId::to_string).collect()
}
