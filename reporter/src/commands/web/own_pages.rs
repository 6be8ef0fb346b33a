//! Asks for what a user's own pages show: their jobs, and their projects.

use std::cmp::Reverse;

use anyhow::Result;
use gpuacct_pages::own::{self, MAX_JOBS};
use gpuacct_pages::{Context, Links};
use gpuacct_protocol::query::{Budgets, Depth, Dimension, Filter, JobList, Report, Viewer};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;

use crate::app::App;
use crate::args::filters::caller;
use crate::commands::budget::slurms_limits;
use crate::output::scope;

fn context(window: Window, links: Links, app: &App) -> Result<Context<'_>> {
    let mut context = app.page_context(links);
    context.warnings.extend(scope::pruned(window, app)?);
    Ok(context)
}

pub fn jobs(window: Window, links: Links, app: &App) -> Result<String> {
    let latest = |filter| -> Result<_> {
        let mut rows = app.backend.last_of(JobList::new(filter, Depth::Findings), MAX_JOBS)?;
        rows.reverse();
        Ok(rows)
    };
    let me = caller();
    let name = me.to_string();
    let mine = Filter { window, owner: Some(me), ..Filter::default() };
    let states = vec!["RUNNING".into(), "SUSPENDED".into()];
    let last_day = Window { start_ms: app.clock.now_ms - DAY_MS, ..Window::ALL_TIME };
    let mut running = latest(Filter { window: last_day, states: states.clone(), ..mine.clone() })?;
    // That window finds the jobs quickly, but it cuts their figures.
    if !running.is_empty() {
        let job_ids = running.iter().map(|row| row.run.id()).collect();
        running = latest(Filter { window: Window::ALL_TIME, states, job_ids, ..mine.clone() })?;
    }
    Ok(own::jobs(&name, window, &running, &latest(mine)?, &context(window, links, app)?)?)
}

pub fn projects(window: Window, links: Links, app: &App) -> Result<String> {
    let used = |filter| -> Result<_> {
        let by = vec![Dimension::Account, Dimension::Project];
        let mut groups = app.backend.ask(Report { filter, by })?.groups;
        groups.sort_by_key(|group| Reverse(group.usage.allocated_ms));
        Ok(groups)
    };
    let of_period = Filter { window, ..Filter::default() };
    let mine = used(Filter { owner: Some(caller()), ..of_period.clone() })?;
    let whole = match app.backend.viewer()? {
        Viewer::Everything => used(of_period)?,
        Viewer::User { accounts, .. } if accounts.is_empty() => vec![],
        Viewer::User { accounts, .. } => used(Filter { accounts, ..of_period })?,
    };
    let balances = app.backend.ask(Budgets { accounts: vec![], now: app.clock.now() })?;
    let awarded = balances.iter().map(|balance| &*balance.award.account).collect();
    let limits = slurms_limits(|_| true, &awarded, app)?;
    Ok(own::projects(window, &mine, &whole, &balances, &limits, &context(window, links, app)?)?)
}
