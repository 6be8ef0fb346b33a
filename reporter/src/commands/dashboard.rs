//! `gpuacct dashboard`: an overview of the site, as one HTML page. This module asks for what
//! the page shows.

use std::path::PathBuf;

use anyhow::Result;
use gpuacct_analysis::fleet::{Fleet, FleetPeriod};
use gpuacct_pages::Links;
use gpuacct_pages::dashboard::{self, CONSUMERS, Contents, WORST_JOBS};
use gpuacct_protocol::query::{
    Attention, Cards, Depth, Dimension, Filter, Groups, JobList, Rank, Report, RequireAdmin,
    Underused,
};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use crate::app::App;
use crate::args::filters::{FilterArgs, everyone_by_default};
use crate::args::period::{PeriodArgs, starts_by_default};
use crate::messages::note;
use crate::output::privacy::Privacy;
use crate::output::{self, scope};

/// The saved page of a user lists this many of their latest jobs.
const MAX_LISTED_JOBS: u32 = 1_000;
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
    let contents = fetch(&filter, true, app)?;
    if contents.used.total.runs == 0 {
        let none = format!("no GPU jobs {}", scope::describe(&filter, &app.clock.zone));
        note(scope::with_advice(none, &filter, app)?);
        contents.left_out.iter().for_each(note);
    }
    let context = app.page_context(Links::default());
    output::save(&dashboard::render(&options.title, &filter, &contents, &context)?, &options.html)
}

/// The dashboard of the jobs that `filter` selects. Its heading says whose they are.
pub fn html(filter: &Filter, links: Links, app: &App) -> Result<String> {
    let groups = [&filter.accounts[..], &filter.projects, &filter.departments].concat();
    let title = match [&filter.users, &groups].map(|names| names.join(", ")) {
        [users, accounts] if users.is_empty() && accounts.is_empty() => "GPU use".into(),
        [names, none] | [none, names] if none.is_empty() => format!("GPU use by {names}"),
        [users, accounts] => format!("GPU use by {users} in {accounts}"),
    };
    let title = text::printable(&title);
    Ok(dashboard::render(&title, filter, &fetch(filter, false, app)?, &app.page_context(links))?)
}

/// A page that `is_saved` has no links, so it lists more jobs itself.
fn fetch(filter: &Filter, is_saved: bool, app: &App) -> Result<Contents> {
    let App { backend, clock, pricing, .. } = app;
    let privacy = if filter.nodes.is_empty() { Privacy::of } else { Privacy::of_cards };
    let partial = privacy(filter, backend)?.sentence();
    let names_people = [&filter.accounts, &filter.projects, &filter.departments, &filter.users]
        .iter()
        .any(|names| !names.is_empty())
        || filter.owner.is_some();
    let is_about_people = names_people || partial.is_some();

    // Only the first two consumers need the mapping. If the rest can be had, that was the trouble.
    let report = |by: &[Dimension]| backend.ask(Report { filter: filter.clone(), by: by.into() });
    let (by, mut used, mapping_problem) = match report(&CONSUMERS) {
        Ok(used) => (&CONSUMERS[..], used, None),
        Err(error) => (&CONSUMERS[2..], report(&CONSUMERS[2..])?, Some(format!("{error:#}"))),
    };
    // The error can quote other people's rows.
    let for_reader = |problem| match backend.ask_if_admin(RequireAdmin {}) {
        Some(()) => problem,
        None => "the site's list of them cannot be read, which its admins can mend.".into(),
    };
    let mapping_problem = mapping_problem.map(for_reader);
    let mut waste = backend.ask(Underused {
        filter: filter.clone(),
        by: by.into(),
        rank: if pricing.has_rates { Rank::Money } else { Rank::Time },
        limit: WORST_JOBS,
        with_leaders: is_saved,
        ..Underused::default()
    })?;
    for Groups { groups, .. } in [&mut used, &mut waste.sums] {
        for group in groups {
            group.keys.insert_many(0, vec![None; CONSUMERS.len() - by.len()]);
        }
    }
    // The sums of cards are not kept by account or user, so those would take a slow scan.
    let fleet = if is_about_people && filter.nodes.is_empty() {
        let period = Window { end_ms: waste.period.end_ms.min(clock.now_ms), ..waste.period };
        let steps = days(filter, period, app)?;
        let mut present = backend.ask(Attention { now: clock.now() })?;
        present.nodes.clear();
        Fleet { steps, present, ..Fleet::default() }
    } else {
        backend.ask(Cards { filter: filter.clone(), now: clock.now(), with_steps: true })?
    };
    let mut jobs = Vec::new();
    if is_saved && !filter.users.is_empty() {
        let latest =
            backend.last_of(JobList::new(filter.clone(), Depth::Summary), MAX_LISTED_JOBS)?;
        jobs.extend(latest.into_iter().rev().map(|listed| listed.run));
    }
    let remarks = match is_about_people {
        true => fleet.remarks(&[], &app.config.findings, &clock.zone),
        false => super::fleet::remarks(&fleet, filter, app),
    };
    let left_out = scope::left_out(filter, app)?;
    Ok(Contents {
        partial,
        left_out,
        mapping_problem,
        is_about_people,
        fleet,
        remarks,
        used,
        waste,
        jobs,
    })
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
        let day = zone.local(start_ms).date().to_string();
        let group = groups.iter().find(|group| group.key(0) == Some(&day));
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
