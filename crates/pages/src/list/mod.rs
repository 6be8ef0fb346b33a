//! The web view's lists of jobs: the reader's start page, and any list that a filter or a search gives.
//!
//! `runs` makes the table of jobs that have started, `queue` that of the jobs that wait, and
//! `filters` the form above them.

mod filters;
mod queue;
mod runs;

use askama::{Result, Template};
use gpuacct_protocol::query::{FoundJobs, Position};
use gpuacct_slurm::queued::QueuedJob;
use gpuacct_units::period::Window;
use gpuacct_units::{clock, text};

use self::filters::Filters;
pub use self::queue::{QUEUED, Queue};
use crate::address::{Address, Choice, Key, Route};
use crate::context::{Context, Frame};
use crate::html::table::HtmlTable;
use crate::html::words;
use crate::links::{Links, Reader};
use crate::period::Period;

#[derive(Template)]
#[template(path = "list.html")]
struct Page<'a> {
    title: String,
    about: String,
    frame: Frame,
    links: &'a Links,
    filters: Option<Filters>,
    sections: Vec<Section>,
}

#[derive(Default)]
struct Section {
    id: &'static str,
    /// It is empty if the page's title says it all.
    heading: &'static str,
    table: Option<HtmlTable>,
    sentence: Option<String>,
    onward: Vec<Onward>,
}

/// A link under a table.
struct Onward {
    words: &'static str,
    href: String,
}

impl Section {
    fn leading_to(mut self, words: &'static str, href: Option<String>) -> Self {
        self.onward.extend(href.map(|href| Onward { words, href }));
        self
    }

    /// A page of the list of `choice`, with the link to the next.
    fn of_runs(
        found: &FoundJobs,
        window: Window,
        choice: &Choice,
        if_none: &str,
        context: &Context,
    ) -> Self {
        let pause = found.next.filter(|_| found.is_paused).map(|next| {
            let time = clock::to_the_minute(next.start_ms, &context.clock.zone);
            let what = if found.rows.is_empty() { "None" } else { "These are the ones" };
            format!("{what} among the jobs that started back to {time}. There may be older ones.")
        });
        let words = if found.is_paused { "Search further back ›" } else { "Older jobs ›" };
        Self {
            table: (!found.rows.is_empty()).then(|| runs::table(&found.rows, window, context)),
            sentence: pause.or(found.rows.is_empty().then(|| if_none.into())),
            ..Self::default()
        }
        .leading_to(words, page_from(found.next, choice, &context.links))
    }
}

fn page_from(next: Option<Position>, choice: &Choice, links: &Links) -> Option<String> {
    links.to(Route::List { before: Some(next?) }, choice.clone())
}

/// The time of the latest data of any job that has not ended.
fn newest_data_ms(found: &FoundJobs) -> Option<i64> {
    found
        .rows
        .iter()
        .filter(|row| runs::is_running(row))
        .map(|row| row.listed.run.span.end_ms)
        .max()
}

/// What the start page shows of the reader's own jobs.
pub struct Own<'a> {
    pub user: &'a str,
    pub queue: Queue,
    /// With the figures of the whole jobs.
    pub running: FoundJobs,
    /// With only what lies in `period`.
    pub recent: FoundJobs,
    pub period: Window,
}

/// The start page. It is always live, since a job can start at any time.
pub fn start_page(own: &Own, context: &Context) -> Result<String> {
    let Own { user, queue, running, recent, period } = own;
    let links = &context.links;
    let mine = Choice::from([(Key::User, user.to_string())]);
    let in_state = |state: &str| {
        let mut choice = mine.clone();
        choice.insert(Key::State, state.into());
        choice
    };
    let if_none = "No GPU job of yours is running.";
    let now = Section::of_runs(running, Window::ALL_TIME, &in_state("RUNNING"), if_none, context);
    let if_none = "You ran no GPU job in this period.";
    let earlier = Section::of_runs(recent, *period, &mine, if_none, context)
        .leading_to(
            "Your jobs of any time",
            of_any_time(&mine, links).filter(|_| recent.rows.is_empty()),
        )
        .leading_to("My totals and waste", links.dashboard(None, Some(user)));
    let mut sections = vec![Section { id: "running", heading: "Running now", ..now }];
    sections.extend(queue::preview(queue, &in_state(QUEUED), context));
    sections.push(Section { id: "jobs", heading: "Recent jobs", ..earlier });
    Page {
        title: "My jobs".into(),
        about: format!("The GPU jobs of {user}, {}.", words::so_far(*period, context.clock)),
        frame: Frame::new(context).live(newest_data_ms(running)),
        links,
        filters: None,
        sections,
    }
    .render()
}

fn of_any_time(choice: &Choice, links: &Links) -> Option<String> {
    let route = Route::List { before: None };
    let address = Address { route, choice: choice.clone(), period: Period::All };
    let is_limited = links.here.has_period() && links.here.period != Period::All;
    links.to_address(&address).filter(|_| is_limited)
}

/// The list at the page's own address. `found` is none for a list of only queued jobs.
pub fn render(
    found: Option<&FoundJobs>,
    queue: &Queue,
    window: Window,
    context: &Context,
) -> Result<String> {
    let links = &context.links;
    let Address { route, choice, .. } = &links.here;
    let before = if let Route::List { before } = *route { before } else { None };
    let mut sections = Vec::new();
    let main = match found {
        Some(found) => {
            let mut queued = choice.clone();
            queued.insert(Key::State, QUEUED.into());
            sections.extend(queue::preview(queue, &queued, context));
            let if_none = match before {
                None => "No job that you may see matches.",
                Some(_) => "No older job matches.",
            };
            let is_over = found.next.is_none();
            let has_dashboard = !choice.is_empty() && choice.keys().all(|key| key.is_consumer());
            Section::of_runs(found, window, choice, if_none, context)
                .leading_to("Look in all time", of_any_time(choice, links).filter(|_| is_over))
                .leading_to(
                    "Totals and waste",
                    links.to(Route::Dashboard, choice.clone()).filter(|_| has_dashboard),
                )
        }
        None => queue::page(queue, before, choice, context),
    };
    let array = choice.get(&Key::Array).and_then(|id| links.array(id.parse().ok()?));
    let main = main
        .leading_to("Back to the latest", links.jobs(&[]).filter(|_| before.is_some()))
        .leading_to(
            "The array's page",
            array.filter(|_| found.is_some_and(|it| !it.rows.is_empty())),
        );
    let has_queue = found.is_none() || !sections.is_empty();
    sections.push(Section {
        id: "jobs",
        heading: if sections.is_empty() { "" } else { "Started" },
        ..main
    });

    let newest_ms = found.and_then(newest_data_ms);
    let frame = Frame::new(context);
    Page {
        title: title(choice),
        about: about(found.is_some(), window, context),
        frame: if has_queue || newest_ms.is_some() { frame.live(newest_ms) } else { frame },
        links,
        filters: Filters::of(links),
        sections,
    }
    .render()
}

fn title(choice: &Choice) -> String {
    let title = match (choice.get(&Key::Array), choice.get(&Key::Search)) {
        (Some(id), _) => format!("Tasks of array {id}"),
        (_, Some(words)) => format!("Search for “{}”", words.trim()),
        _ => "Jobs".into(),
    };
    text::printable(&title).into()
}

fn about(has_started: bool, window: Window, Context { clock, links, .. }: &Context) -> String {
    let whose = match links.reader {
        Reader::User => "Your GPU jobs",
        Reader::Coordinator => "Your GPU jobs and those of the accounts that you coordinate",
        Reader::Admin => "Everyone's GPU jobs",
    };
    let when = match window {
        _ if !has_started => "as they wait in the queue now".into(),
        Window::ALL_TIME => "of any time".into(),
        _ => words::so_far(window, clock),
    };
    format!("{whose}, {when}. The latest come first.")
}

/// The page of a job that Slurm knows, and of which no node has reported anything.
pub fn job_without_figures(jobs: &[QueuedJob], title: String, context: &Context) -> Result<String> {
    let about = match jobs {
        _ if jobs.iter().any(QueuedJob::is_waiting) => {
            "It is queued, and has not started yet. Its figures appear here once it runs."
        }
        _ if jobs.iter().any(|job| job.state == "RUNNING") => {
            "It has started. Its figures appear here once a node has reported them."
        }
        _ => {
            "No figures are stored for it. It may have ended before it started, or they may be on their way."
        }
    };
    let table = Some(queue::table(jobs, context));
    Page {
        title,
        about: about.into(),
        frame: Frame::new(context).live(None),
        links: &context.links,
        filters: None,
        sections: vec![Section { id: "queue", table, ..Section::default() }],
    }
    .render()
}
