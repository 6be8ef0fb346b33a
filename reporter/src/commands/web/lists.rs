//! Asks for what the start page and the other lists of jobs show.

use anyhow::Result;
use gpuacct_pages::address::{Address, Choice, Key};
use gpuacct_pages::list::{self, Own, Queue};
use gpuacct_pages::{Context, Links};
use gpuacct_protocol::query::{Filter, FindJobs, JobStanding, Position, Viewer};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;

use super::choice::Chosen;
use super::queue;
use super::request::Refusal;
use crate::app::App;
use crate::args::filters::caller;
use crate::output::scope;

/// The context of a page about `window`, which says so if jobs of that time have been pruned.
pub fn context(window: Window, links: Links, app: &App) -> Result<Context<'_>> {
    let mut context = app.page_context(links);
    let pruned = scope::pruned(window, app)?;
    context.warnings.extend(pruned.map(|sentence| sentence.trim_end_matches('.').into()));
    Ok(context)
}

pub fn start_page(period: Window, viewer: &Viewer, links: Links, app: &App) -> Result<String> {
    let me = caller();
    let user = me.to_string();
    let find = |window, states: &[&str]| {
        let states = states.iter().map(|&state| state.into()).collect();
        let filter = Filter { window, states, owner: Some(me.clone()), ..Filter::default() };
        app.backend.ask(FindJobs { filter, finding: None, before: None })
    };
    let own = Own {
        running: find(Window::ALL_TIME, &["RUNNING", "SUSPENDED"])?,
        recent: find(period, &[])?,
        queue: queue::waiting(&Choice::from([(Key::User, user.clone())]), viewer),
        user: &user,
        period,
    };
    Ok(list::start_page(&own, &context(period, links, app)?)?)
}

pub fn list(
    address: &Address,
    before: Option<Position>,
    viewer: &Viewer,
    links: Links,
    app: &App,
) -> Result<String> {
    let Chosen { mut filter, finding, is_queued } = Chosen::at(address, &app.clock)?;
    // The start page's list goes on here, and has the reader's jobs that were stored without a name.
    let me = caller();
    if filter.users == [me.to_string()] {
        (filter.users, filter.owner) = (vec![], Some(me));
    }
    let window = filter.window;
    let found =
        (!is_queued).then(|| app.backend.ask(FindJobs { filter, finding, before })).transpose()?;
    let has = |key| address.choice.contains_key(&key);
    let is_sought = (has(Key::Search) || has(Key::Array)) && !has(Key::State) && before.is_none();
    let queue = if is_queued || is_sought {
        queue::waiting(&address.choice, viewer)
    } else {
        Queue::NotAsked
    };
    Ok(list::render(found.as_ref(), &queue, window, &context(window, links, app)?)?)
}

/// The job whose id is all that a search has, if the reader may see such a job.
pub fn sought_job(choice: &Choice, viewer: &Viewer, app: &App) -> Result<Option<JobId>> {
    let sought = choice.get(&Key::Search).filter(|_| choice.len() == 1);
    let Some(id) = sought.and_then(|text| JobId::exact(text.trim())) else { return Ok(None) };
    let filter = Filter { job_ids: vec![id], ..Filter::default() };
    let is_known = app.backend.ask(JobStanding { filter })?.runs > 0
        || matches!(queue::of_job(id, viewer), Queue::Jobs(jobs) if !jobs.is_empty());
    Ok(is_known.then_some(id))
}

/// The page of a job that has no stored run. The refusal is the same for another user's job and for none.
pub fn job_without_figures(id: JobId, viewer: &Viewer, links: Links, app: &App) -> Result<String> {
    match queue::of_job(id, viewer) {
        Queue::Jobs(jobs) if !jobs.is_empty() => {
            Ok(list::job_without_figures(&jobs, format!("Job {id}"), &app.page_context(links))?)
        }
        Queue::NoAnswer => Err(Refusal::unavailable(
            "Slurm does not answer",
            format!("No figures of job {id} are stored that you may see. It may be queued."),
        )
        .into()),
        _ => Err(Refusal::not_found(format!("There is no GPU job {id} that you may see.")).into()),
    }
}
