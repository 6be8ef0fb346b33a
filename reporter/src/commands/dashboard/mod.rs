//! `gpuacct dashboard`: an overview of the site, as one HTML page.

mod cards;
mod consumers;
mod contents;
mod jobs;
mod page;
mod remarks;
mod summary;
mod supply;

use std::path::PathBuf;

use anyhow::Result;
use gpuacct_protocol::query::Filter;
use gpuacct_units::period::Month;
use gpuacct_units::text;

use crate::app::App;
use crate::args::filters::{FilterArgs, WindowArgs, everyone_by_default, starts_by_default};
use crate::output::html::{self, links::Links};

#[derive(clap::Args)]
#[command(
    after_help = "It covers the last 30 days, and all the jobs that you may see, unless told otherwise."
)]
#[command(mut_arg("starttime", starts_by_default("30 days ago")))]
#[command(mut_arg("user", everyone_by_default))]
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
    html::save(&page::render(&options.title, &filter, app, &Links::default())?, &options.html)
}

/// The dashboard of the jobs that `filter` selects. Its heading names their users and accounts.
pub fn html(filter: &Filter, app: &App, links: &Links) -> Result<String> {
    let title = match [&filter.users, &filter.accounts].map(|names| names.join(", ")) {
        [users, accounts] if users.is_empty() && accounts.is_empty() => "GPU use".into(),
        [names, none] | [none, names] if none.is_empty() => format!("GPU use by {names}"),
        [users, accounts] => format!("GPU use by {users} in {accounts}"),
    };
    page::render(&text::fit(&title, 120), filter, app, links)
}
