//! `gpuacct web`: answers one CGI request, as the user who runs it.
//!
//! `request` reads which page is wanted, and `choice` which jobs. The job's page and the dashboard
//! are those of their commands, here with links. `lists`, with `queue`, and `own_pages` ask for the others.
//!
//! No part of a request says who asks. The collector learns that from a credential, as for any command.

mod cards;
mod choice;
mod lists;
mod own_pages;
mod queue;
mod request;

use std::env;

use anyhow::Result;
use gpuacct_pages::address::{Address, Route};
use gpuacct_pages::message::Message;
use gpuacct_pages::{Links, Reader};
use gpuacct_protocol::query::{Viewer, WhoAsks};
use gpuacct_units::clock::Clock;
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use self::choice::Chosen;
use self::request::{Refusal, UNAVAILABLE};
use super::{dashboard, job};
use crate::app::App;
use crate::messages::{UsageError, note};
use crate::output;

/// The pages are one user's own, so nothing may keep them or frame them.
const HEADERS: &str = "Content-Type: text/html; charset=utf-8\r\nCache-Control: no-store\r\n\
                       X-Content-Type-Options: nosniff\r\nX-Frame-Options: SAMEORIGIN\r\n";
const WHAT_TO_DO: &str = "Your jobs are not affected. If this lasts, tell the cluster's admins.";

enum Response {
    Page(String),
    /// The address to go to.
    Redirect(String),
}

/// What is known of a request so far. The page of a failure has as much of the menu as that allows.
struct Visit {
    base: String,
    address: Address,
    reader: Reader,
    zone: Zone,
}

/// A failure becomes a page too, so `app` may be an error.
pub fn run(app: Result<App>) -> Result<()> {
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let method = variable("REQUEST_METHOD");
    if method.is_empty()
        && env::var_os("GATEWAY_INTERFACE").is_none()
        && env::var_os("PATH_INFO").is_none()
    {
        anyhow::bail!(UsageError(
            "a web server runs this, with CGI's variables; for a page in a file, use `gpuacct job ID --html FILE`".into()
        ));
    }
    let mut visit = Visit {
        base: request::base(&variable("SCRIPT_NAME")),
        address: Address::default(),
        reader: if uzers::get_effective_uid() == 0 { Reader::Admin } else { Reader::User },
        zone: app.as_ref().map_or(Zone::UTC, |app| app.clock.zone.clone()),
    };
    let response = request::address(&method, &variable("PATH_INFO"), &variable("QUERY_STRING"))
        .map_err(anyhow::Error::from)
        .and_then(|address| {
            visit.address = address;
            visit.answer(&app?)
        });
    let (status, html) = match response {
        Ok(Response::Page(html)) => ("200 OK".into(), html),
        Ok(Response::Redirect(to)) => (format!("303 See Other\r\nLocation: {to}"), String::new()),
        Err(error) => visit.failure(&error)?,
    };
    let body = if method == "HEAD" { "" } else { &html };
    Ok(output::print(&format!("Status: {status}\r\n{HEADERS}\r\n{body}"))?)
}

impl Visit {
    fn links(&self) -> Links {
        Links::new(&self.base, self.address.clone(), self.reader)
    }

    fn answer(&mut self, app: &App) -> Result<Response> {
        // Root is asked too, since the first question tells whether anything answers at all.
        let viewer = app.backend.ask(WhoAsks {}).map_err(|error| error.context(no_answer(app)))?;
        self.reader = Reader::of(&viewer);
        let sought = lists::sought_job(&self.address.choice, &viewer, app)?;
        Ok(match sought.and_then(|id| self.links().job(id)) {
            Some(address) => Response::Redirect(address),
            None => Response::Page(page(&self.address, &viewer, self.links(), app)?),
        })
    }

    /// The status and the page. The cause is for a terminal, so it goes to the log, and to admins.
    fn failure(&self, error: &anyhow::Error) -> Result<(String, String)> {
        let unforeseen = Refusal::unavailable("This page cannot be made", WHAT_TO_DO);
        let refusal = error.downcast_ref().unwrap_or(&unforeseen);
        let causes = error.chain().skip(usize::from(error.is::<Refusal>()));
        let cause = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
        let cause = (!cause.is_empty()).then(|| text::printable(&cause)).inspect(|it| note(it));
        let message = Message {
            title: refusal.title,
            sentence: &refusal.to_string(),
            cause: cause.as_deref().filter(|_| self.reader == Reader::Admin),
            may_pass: refusal.status == UNAVAILABLE,
        };
        let html = message.render(&Clock::start(self.zone.clone()), &self.links())?;
        Ok((refusal.status.into(), html))
    }
}

fn no_answer(app: &App) -> Refusal {
    if app.backend.has_collector() {
        let why = format!("That is the service which keeps the figures of all jobs. {WHAT_TO_DO}");
        Refusal::unavailable("The collector does not answer", why)
    } else if app.backend.has_database() {
        Refusal::unavailable("The database cannot be read", WHAT_TO_DO)
    } else {
        Refusal::unavailable(
            "No job has been recorded yet",
            "The figures appear with the first GPU job.",
        )
    }
}

fn page(address: &Address, viewer: &Viewer, links: Links, app: &App) -> Result<String> {
    let window = address.period.window(&app.clock);
    match address.route {
        Route::Start => lists::start_page(window, viewer, links, app),
        Route::List { before } => lists::list(address, before, viewer, links, app),
        Route::Projects => own_pages::projects(window, viewer, links, app),
        Route::Dashboard => dashboard::html(&Chosen::at(address, &app.clock)?.filter, links, app),
        Route::Job { id, .. } => {
            match job::page::html(id, || queue::waiting_tasks(id, viewer), links.clone(), app)? {
                Some(html) => Ok(html),
                None => lists::job_without_figures(id, viewer, links, app),
            }
        }
        Route::Cards => cards::html(links, app),
    }
}
