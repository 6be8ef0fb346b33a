//! The questions that the dashboard asks, and their answers.

use anyhow::Result;
use gpuacct_analysis::fleet::{Fleet, FleetPeriod, Remark};
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{Cards, Dimension, Filter, Groups, Rank, Ranking, Report, Underused};
use gpuacct_units::period::Window;

use crate::app::App;
use crate::clock::DAY_MS;
use crate::output::scope;

/// What usage and waste are added up by.
pub const CONSUMERS: [Dimension; 4] =
    [Dimension::Department, Dimension::Project, Dimension::Account, Dimension::User];

/// How many of the most wasteful jobs are listed. The store must load each of them in full.
const WORST_JOBS: usize = 25;
/// The page of a user lists every job, if there are no more than this.
const MAX_LISTED_JOBS: u64 = 1_000;
/// The chart of an account or a user has a step for each day, and is left out for a longer period.
const MAX_CHARTED_MS: u64 = 400 * DAY_MS as u64;

pub struct Contents {
    /// A warning that the page's maker may see only part of what was asked for.
    pub partial: Option<String>,
    /// Whether the page is about some accounts or users, and not about the site and its hardware.
    pub is_about_people: bool,
    pub fleet: Fleet,
    pub remarks: Vec<Remark>,
    pub used: Groups,
    pub waste: Ranking,
    /// Every job, latest first. It is empty unless the filter names users who have few enough jobs.
    pub jobs: Vec<RunSummary>,
}

impl Contents {
    pub fn fetch(filter: &Filter, app: &App) -> Result<Self> {
        let App { backend, clock, config, pricing } = app;
        let partial = scope::partial(filter, backend)?;
        let names_people =
            !filter.accounts.is_empty() || !filter.users.is_empty() || filter.owner.is_some();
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
        Ok(Self { partial, is_about_people, fleet, remarks, used, waste, jobs })
    }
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
