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
use gpuacct_pages::address::{Address, Key, Route};
use gpuacct_pages::{Links, Reader, own};
use gpuacct_protocol::query::Filter;
use gpuacct_units::clock::Clock;

use self::request::Refusal;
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
    let answer = request::address(&method, &variable("PATH_INFO"), &variable("QUERY_STRING"))
        .map_err(anyhow::Error::from)
        .and_then(|address| page(&address, &base, &app?));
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

fn page(address: &Address, base: &str, app: &App) -> Result<String> {
    let links = Links::new(base, address.clone(), Reader::of(&app.backend.viewer()?));
    let window = address.period.window(&app.clock);
    match address.route {
        Route::Start => own_pages::jobs(window, links, app),
        Route::Projects => own_pages::projects(window, links, app),
        Route::Dashboard => {
            let [accounts, users, projects] = [Key::Account, Key::User, Key::Project]
                .map(|key| Vec::from_iter(address.choice.get(&key).cloned()));
            let filter = Filter { accounts, users, projects, window, ..Filter::default() };
            dashboard::html(&filter, links, app)
        }
        // The words are the same for another user's job and for none.
        Route::Job { id, .. } => job::page::html(id, links, app)?.ok_or_else(|| {
            Refusal::not_found(format!("There is no GPU job {id} that you may see.")).into()
        }),
        Route::List { .. } => Err(Refusal::not_found("There is no such page.").into()),
        Route::Cards => Err(Refusal::not_found("There is no such page.").into()),
    }
}

fn error_page(refusal: &Refusal, base: &str) -> Result<String> {
    let links = Links::new(base, Address::default(), Reader::User);
    let clock = Clock::start(gpuacct_units::period::Zone::UTC);
    Ok(own::message(refusal.status, refusal.to_string(), &clock, &links)?)
}
