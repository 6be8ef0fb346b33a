//! `gpuacct dashboard`: an overview of the site, as one HTML page.

mod cards;
mod consumers;
mod page;

use std::path::PathBuf;

use anyhow::Result;
use gpuacct_protocol::query::{Cards, Rank, Report, Underused};
use gpuacct_units::period::Month;

use self::consumers::CONSUMERS;
use self::page::Contents;
use crate::app::App;
use crate::args::filters::{FilterArgs, WindowArgs};
use crate::output::scope;

/// How many of the most wasteful jobs to ask for. A consumer's worst job is named only if it is
/// among them.
const WORST_JOBS: usize = 1_000;

#[derive(clap::Args)]
#[command(
    after_help = "It covers the last 30 days, and all the jobs that you may see, unless told otherwise."
)]
pub struct Options {
    /// Write the page to this file, or to standard output with -
    #[arg(long, value_name = "FILE")]
    html: PathBuf,
    /// A whole month, in place of -S and -E
    #[arg(long, value_name = "YYYY-MM", conflicts_with_all = ["starttime", "endtime"])]
    month: Option<Month>,
    /// The page's heading
    #[arg(long, default_value = "GPU use", value_name = "TEXT")]
    title: String,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let mut filter = options.window.fleet_filter(&options.filter, &app.clock)?;
    if let Some(month) = options.month {
        filter.window = app.clock.zone.month_window(month);
    }
    let rank = if app.pricing.has_rates { Rank::Money } else { Rank::Time };
    let fleet = app.backend.ask(Cards {
        filter: filter.clone(),
        now_ms: app.clock.now_ms,
        with_steps: true,
    })?;
    let partial = scope::partial(&filter, &app.backend)?;
    let limited =
        if fleet.is_whole || partial.is_some() { "" } else { ". Only these jobs are counted." };
    let contents = Contents {
        title: options.title.clone(),
        scope: format!("GPU jobs {}{limited}", scope::describe(&filter, &app.clock.zone)),
        used: app.backend.ask(Report { filter: filter.clone(), by: CONSUMERS.into() })?,
        waste: app.backend.ask(Underused {
            filter,
            by: CONSUMERS.into(),
            rank,
            limit: WORST_JOBS,
            ..Underused::default()
        })?,
        fleet,
        partial,
    };
    page::write(contents, &options.html, app)
}
