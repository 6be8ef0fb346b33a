//! `gpuacct dashboard`: an overview of the site, as one HTML page. This module asks for what
//! the page shows.

use std::path::PathBuf;

use anyhow::Result;
use gpuacct_analysis::fleet::{Fleet, FleetPeriod};
use gpuacct_pages::Links;
use gpuacct_pages::dashboard::{self, CONSUMERS, Contents};
use gpuacct_protocol::query::{Cards, Dimension, Filter, Rank, Report, Underused};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use crate::app::App;
use crate::args::filters::{FilterArgs, everyone_by_default};
use crate::args::period::{PeriodArgs, starts_by_default};
use crate::messages::note;
use crate::output::privacy::Privacy;
use crate::output::{self, scope};

/// How many of the most wasteful jobs are listed. The store must load each of them in full.
const WORST_JOBS: usize = 25;
/// The page of a user lists every job, if there are no more than this.
const MAX_LISTED_JOBS: u64 = 1_000;
/// The chart of an account or a user has a step for each day, and is left out for a longer period.
const MAX_CHARTED_MS: u64 = 400 * DAY_MS as u64;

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
    /// The page's heading
    #[arg(long, default_value = "GPU use", value_name = "TEXT")]
    title: String,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.filter.of_fleet(&options.period, app)?;
    let contents = fetch(&filter, app)?;
    if contents.used.total.runs == 0 {
        let none = format!("no GPU jobs {}", scope::describe(&filter, &app.clock.zone));
        note(scope::with_advice(none, &filter, app)?);
        contents.left_out.iter().for_each(note);
    }
    let context = app.page_context(Links::default());
    output::save(&dashboard::render(&options.title, &filter, &contents, &context)?, &options.html)
}

/// The dashboard of the jobs that `filter` selects. Its heading names their users and accounts.
pub fn html(filter: &Filter, links: Links, app: &App) -> Result<String> {
    let title = match [&filter.users, &filter.accounts].map(|names| names.join(", ")) {
        [users, accounts] if users.is_empty() && accounts.is_empty() => "GPU use".into(),
        [names, none] | [none, names] if none.is_empty() => format!("GPU use by {names}"),
        [users, accounts] => format!("GPU use by {users} in {accounts}"),
    };
    let title = text::fit(&title, 120);
    Ok(dashboard::render(&title, filter, &fetch(filter, app)?, &app.page_context(links))?)
}

fn fetch(filter: &Filter, app: &App) -> Result<Contents> {
    let App { backend, clock, config, pricing, .. } = app;
    let privacy = if filter.nodes.is_empty() { Privacy::of } else { Privacy::of_cards };
    let partial = privacy(filter, backend)?.sentence();
    let names_people = [&filter.accounts, &filter.projects, &filter.departments, &filter.users]
        .iter()
        .any(|names| !names.is_empty())
        || filter.owner.is_some();
    let is_about_people = names_people || partial.is_some();

    let used = backend.ask(Report { filter: filter.clone(), by: CONSUMERS.into() })?;
    let waste = backend.ask(Underused {
        filter: filter.clone(),
        by: CONSUMERS.into(),
        rank: if pricing.has_rates { Rank::Money } else { Rank::Time },
        limit: WORST_JOBS,
        ..Underused::default()
    })?;
    // The sums of cards are not kept by account or user, so those would take a slow scan.
    let fleet = if is_about_people && filter.nodes.is_empty() {
        let period = Window { end_ms: waste.period.end_ms.min(clock.now_ms), ..waste.period };
        let steps = days(filter, period, app)?;
        Fleet { cards: vec![], steps, is_whole: false, demand: vec![] }
    } else {
        backend.ask(Cards { filter: filter.clone(), now: clock.now(), with_steps: true })?
    };
    let mut jobs = Vec::new();
    if !filter.users.is_empty() && used.total.runs <= MAX_LISTED_JOBS {
        jobs = backend.runs(filter).collect::<Result<_>>()?;
        jobs.reverse();
    }
    let remarks = fleet.remarks(&config.findings, &clock.zone);
    let left_out = scope::left_out(filter, app)?;
    Ok(Contents { partial, left_out, is_about_people, fleet, remarks, used, waste, jobs })
}

/// The usage on each day of `period`, without capacity or waits.
fn days(filter: &Filter, period: Window, app: &App) -> Result<Vec<FleetPeriod>> {
    if period.length_ms() > MAX_CHARTED_MS {
        return Ok(vec![]);
    }
    let zone = &app.clock.zone;
    let groups =
        app.backend.ask(Report { filter: filter.clone(), by: vec![Dimension::Day] })?.groups;
    let mut steps = Vec::new();
    let mut start_ms = period.start_ms;
    while start_ms < period.end_ms {
        let window = zone.day_window(start_ms).clamp(period);
        let keys = [Some(zone.local(start_ms).date().to_string())];
        let group = groups.iter().find(|group| group.keys == keys);
        let usage = group.map(|group| group.usage).unwrap_or_default();
        steps.push(FleetPeriod {
            window,
            capacity_ms: None,
            rated_ms: 0,
            usage,
            wait_s: 0,
            waits: 0,
        });
        start_ms = window.end_ms;
    }
    Ok(steps)
}
