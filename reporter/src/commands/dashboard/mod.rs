//! `gpuacct dashboard`: all of it, to look at.

mod page;

use std::path::PathBuf;

use anyhow::Result;
use gpuacct_store::query::{Cards, Rank, Report, Underused};
use gpuacct_units::period::Month;

use self::page::{CONSUMERS, Facts};
use crate::args::filters::{self, When, Which};
use crate::source::Source;

/// A consumer's worst job is named only if it is among this many.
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
    when: When,
    #[command(flatten)]
    which: Which,
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let mut filter = options.when.fleet_filter(&options.which, source)?;
    filter.window = options.month.map_or(filter.window, |month| source.zone().month_window(month));
    let rank = if source.site.billing.rates.is_empty() { Rank::Time } else { Rank::Money };
    let fleet =
        source.ask(Cards { filter: filter.clone(), now_ms: source.now_ms, with_steps: true })?;
    let limited = if fleet.is_whole {
        ""
    } else {
        ". Only the jobs that were chosen, and that its maker may see, are counted."
    };
    let facts = Facts {
        title: options.title.clone(),
        scope: format!("GPU jobs {}{limited}", filters::describe(&filter, source.zone())),
        used: source.ask(Report { filter: filter.clone(), by: CONSUMERS.into() })?,
        waste: source.ask(Underused {
            filter,
            by: CONSUMERS.into(),
            rank,
            limit: WORST_JOBS,
            ..Underused::default()
        })?,
        fleet,
    };
    page::write(facts, &options.html, source)
}
