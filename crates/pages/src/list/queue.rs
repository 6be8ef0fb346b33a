//! The table of jobs that wait in the queue.

use gpuacct_protocol::query::Position;
use gpuacct_slurm::queued::QueuedJob;
use gpuacct_view::{Cell, Field};

use super::{Section, page_from};
use crate::address::{Choice, Key, Route};
use crate::context::Context;
use crate::html::table::{HtmlTable, LEADING_ROWS};

/// The state of those jobs in an address, which is Slurm's word for it.
pub const QUEUED: &str = "PENDING";
const PAGE_ROWS: usize = 50;
const COLUMNS: [&str; 9] =
    ["job_id", "name", "state", "reason", "submit", "start", "user", "account", "partition"];

/// What is known of the queue.
pub enum Queue {
    /// The list is not about the queue, or this host has no Slurm.
    NotAsked,
    /// The list is chosen by something that Slurm does not know of a queued job.
    CannotChoose,
    NoAnswer,
    /// The one that was submitted last comes first.
    Jobs(Vec<QueuedJob>),
}

const NO_ANSWER: &str = "Slurm does not answer, so queued jobs cannot be shown.";
const CANNOT_CHOOSE: &str = "Queued jobs are left out. They can be chosen only by name, array, user, account and partition.";

/// The first few, above a list of other jobs. `choice` is that of the list of them all.
pub(super) fn preview(queue: &Queue, choice: &Choice, context: &Context) -> Option<Section> {
    let section = Section { id: "queue", heading: "Queued", ..Section::default() };
    match queue {
        Queue::NoAnswer => Some(Section { sentence: Some(NO_ANSWER.into()), ..section }),
        Queue::CannotChoose => Some(Section { sentence: Some(CANNOT_CHOOSE.into()), ..section }),
        Queue::Jobs(jobs) if !jobs.is_empty() => {
            let all = context.links.to(Route::List { before: None }, choice.clone());
            let table = Some(table(&jobs[..jobs.len().min(LEADING_ROWS)], context));
            let all = all.filter(|_| jobs.len() > LEADING_ROWS);
            Some(Section { table, ..section }.leading_to("All queued jobs ›", all))
        }
        _ => None,
    }
}

/// One page of a list that has only queued jobs.
pub(super) fn page(
    queue: &Queue,
    before: Option<Position>,
    choice: &Choice,
    context: &Context,
) -> Section {
    let only = |sentence: &str| Section { sentence: Some(sentence.into()), ..Section::default() };
    let jobs = match queue {
        Queue::Jobs(jobs) => jobs,
        Queue::NoAnswer => return only(NO_ANSWER),
        Queue::CannotChoose => return only(CANNOT_CHOOSE),
        Queue::NotAsked => return only("Queued jobs can be shown only on a host with Slurm."),
    };
    let position = |job: &QueuedJob| Position { start_ms: job.submit_s * 1000, job_id: job.number };
    let rest = &jobs[jobs.partition_point(|job| before.is_some_and(|it| position(job) >= it))..];
    let shown = &rest[..rest.len().min(PAGE_ROWS)];
    let Some(last) = shown.last() else { return only("No queued job that you may see matches.") };
    let next = (rest.len() > PAGE_ROWS).then(|| position(last));
    Section { table: Some(table(shown, context)), ..Section::default() }
        .leading_to("Older jobs ›", page_from(next, choice, &context.links))
}

pub(super) fn table(jobs: &[QueuedJob], context: &Context) -> HtmlTable {
    type F = Field<QueuedJob>;
    let time = |time_s: i64| Cell::Time(time_s * 1000);
    let fields = [
        F::new("job_id", "Job", |job| match (job.is_array, job.tasks) {
            (false, _) => job.id.to_string(),
            (true, Some(tasks)) => {
                format!("{} ({})", job.id, gpuacct_units::text::count(tasks, "task"))
            }
            (true, None) => format!("{} (array)", job.id),
        }),
        F::new("name", "Name", |job| job.name.clone()),
        F::new("state", "State", |job| {
            if job.is_waiting() { "Queued".into() } else { job.state.clone() }
        }),
        F::new("reason", "Why it waits", |job| {
            job.reason.as_deref().filter(|_| job.is_waiting()).map(why)
        }),
        F::new("submit", "Submitted", move |job| time(job.submit_s)),
        F::new("start", "Expected start", move |job| {
            job.start_s.filter(|_| job.is_waiting()).map(time)
        }),
        F::new("user", "User", |job| job.user.clone()),
        F::new("account", "Account", |job| job.account.clone()),
        F::new("partition", "Partition", |job| job.partitions.clone()),
    ];
    let links = &context.links;
    let pages = jobs.iter().map(|job| links.job(job.id));
    let accounts = jobs.iter().map(|job| links.jobs_with(Key::Account, job.account.as_deref()));
    HtmlTable::new(&fields, &COLUMNS, jobs, jobs.len(), context)
        .leading_with(|_| true)
        .with_links("job_id", pages.clone())
        .with_links("name", pages)
        .with_links("user", jobs.iter().map(|job| links.jobs_with(Key::User, job.user.as_deref())))
        .with_links("account", accounts)
}

/// Slurm's commonest reasons in plain words. Any other stays as it is, so that it can be looked up.
fn why(reason: &str) -> String {
    let words = match reason {
        "Priority" => "Other jobs come first",
        "Resources" => "What it asks for is not free",
        "Dependency" => "It depends on another job",
        "DependencyNeverSatisfied" => "It depends on a job that can no longer succeed",
        "BeginTime" => "Its start time has not come",
        "JobHeldUser" => "Its owner holds it",
        "JobHeldAdmin" => "An admin holds it",
        "JobArrayTaskLimit" => "Its array's limit on running tasks",
        _ => reason,
    };
    words.into()
}
