//! `gpuacct web`: answers one CGI request, as the user who runs it.
//!
//! `request` reads which page and period are wanted. The job's page and the dashboard are those
//! of their commands, here with links, and `own_pages` asks for the others.
//!
//! No part of a request says who asks. The collector learns that from a credential, as for any command.

mod own_pages;
mod request;

use std::env;

use anyhow::Result;
use gpuacct_pages::{Links, NavItem, own};
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::clock::Clock;

use self::request::{Period, Refusal, Request, Route};
use super::{dashboard, job};
use crate::app::App;
use crate::messages::{UsageError, note};
use crate::output;

/// The pages are one user's own, so nothing may keep them or frame them.
const HEADERS: &str = "Content-Type: text/html; charset=utf-8\r\nCache-Control: no-store\r\n\
                       X-Content-Type-Options: nosniff\r\nX-Frame-Options: SAMEORIGIN\r\n";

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
    let base = request::base(&variable("SCRIPT_NAME"));
    let answer = Request::parse(&method, &variable("PATH_INFO"), &variable("QUERY_STRING"))
        .map_err(anyhow::Error::from)
        .and_then(|request| page(&request, &base, &app?));
    let (status, html) = match answer {
        Ok(html) => ("200 OK", html),
        Err(error) => {
            let refusal = error.downcast().unwrap_or_else(|error| {
                note(format_args!("{error:#}"));
                Refusal::new("503 Service Unavailable", format!("{error:#}"))
            });
            (refusal.status, error_page(&refusal, &base)?)
        }
    };
    let body = if method == "HEAD" { "" } else { &html };
    Ok(output::print(&format!("Status: {status}\r\n{HEADERS}\r\n{body}"))?)
}

fn page(request: &Request, base: &str, app: &App) -> Result<String> {
    let mut links = Links::new(base, &request.period.query());
    let sees_others = match app.backend.viewer()? {
        Viewer::Everything => true,
        Viewer::User { accounts, .. } => !accounts.is_empty(),
    };
    links.nav = navigation(request, base, sees_others, &app.clock);
    let window = request.period.window(&app.clock);
    match &request.route {
        Route::Jobs => own_pages::jobs(window, links, app),
        Route::Projects => own_pages::projects(window, links, app),
        Route::Dashboard { account, user } => {
            let [accounts, users] = [account, user].map(|name| Vec::from_iter(name.clone()));
            dashboard::html(&Filter { accounts, users, window, ..Filter::default() }, links, app)
        }
        // The words are the same for another user's job and for none.
        Route::Job(id) => job::page::html(*id, links, app)?.ok_or_else(|| {
            Refusal::not_found(format!("There is no GPU job {id} that you may see.")).into()
        }),
    }
}

/// Links to the other pages for this period, and to this page for other periods.
fn navigation(request: &Request, base: &str, sees_others: bool, clock: &Clock) -> Vec<NavItem> {
    let item = |label: &str, target: Request| NavItem {
        label: label.into(),
        href: format!("{base}{}", target.address()),
        is_current: target == *request,
    };
    let dashboard = ("Dashboard", Route::Dashboard { account: None, user: None });
    let pages = [("My jobs", Route::Jobs), ("My projects", Route::Projects)].into_iter();
    let pages = pages.chain(sees_others.then_some(dashboard));
    let mut items =
        Vec::from_iter(pages.map(|(label, route)| item(label, Request { route, ..*request })));
    if !matches!(request.route, Route::Job(_)) {
        let periods = Period::choices(request.period, clock).into_iter();
        items.extend(
            periods.map(|period| item(&period.label(), Request { period, ..request.clone() })),
        );
    }
    items
}

fn error_page(refusal: &Refusal, base: &str) -> Result<String> {
    let mut links = Links::new(base, "");
    links.nav =
        vec![NavItem { label: "My jobs".into(), href: format!("{base}/"), is_current: false }];
    let clock = Clock::start(gpuacct_units::period::Zone::UTC);
    Ok(own::message(refusal.status, refusal.to_string(), &clock, &links)?)
}
