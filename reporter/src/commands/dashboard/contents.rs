//! The questions that the dashboard asks, and their answers.

use anyhow::Result;
use gpuacct_analysis::fleet::{Fleet, Remark};
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{Cards, Dimension, Filter, Groups, Rank, Ranking, Report, Underused};

use crate::app::App;
use crate::output::scope;

/// What usage and waste are added up by.
pub const CONSUMERS: [Dimension; 4] =
    [Dimension::Department, Dimension::Project, Dimension::Account, Dimension::User];

/// How many of the most wasteful jobs are listed. The store must load each of them in full.
const WORST_JOBS: usize = 25;
/// The page of a user lists every job, if there are no more than this.
const MAX_LISTED_JOBS: u64 = 1_000;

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

        let mut fleet = backend.ask(Cards {
            filter: filter.clone(),
            now_ms: clock.now_ms,
            with_steps: true,
        })?;
        if is_about_people {
            // The other cards would look idle, although other people may have used them.
            fleet.cards.retain(|card| !card.by_partition.is_empty());
        }
        let used = backend.ask(Report { filter: filter.clone(), by: CONSUMERS.into() })?;
        let waste = backend.ask(Underused {
            filter: filter.clone(),
            by: CONSUMERS.into(),
            rank: if pricing.has_rates { Rank::Money } else { Rank::Time },
            limit: WORST_JOBS,
            ..Underused::default()
        })?;
        let mut jobs = Vec::new();
        if !filter.users.is_empty() && used.total.runs <= MAX_LISTED_JOBS {
            jobs = backend.runs(filter).collect::<Result<_>>()?;
            jobs.reverse();
        }
        let remarks = fleet.remarks_in(&config.findings, &clock.zone);
        Ok(Self { partial, is_about_people, fleet, remarks, used, waste, jobs })
    }
}
