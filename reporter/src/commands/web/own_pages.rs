//! Asks for what the page of the reader's projects shows.

use std::cmp::Reverse;

use anyhow::Result;
use gpuacct_pages::{Links, own};
use gpuacct_protocol::query::{Dimension, Filter, Report, Viewer};
use gpuacct_units::period::Window;
use gpuacct_units::text;

use super::lists::context;
use crate::app::App;
use crate::args::filters::caller;
use crate::commands::budget;
use crate::messages::note;

const NO_PROJECTS: &str =
    "projects are left out, because the site's table of projects cannot be read";
const NO_BUDGETS: &str = "the budgets cannot be shown";

/// A mistake in one of the site's files takes away only the part that needs that file.
pub fn projects(window: Window, viewer: &Viewer, links: Links, app: &App) -> Result<String> {
    let mut losses = Vec::new();
    let mut lose = |sentence: &str, error: anyhow::Error| {
        note(format_args!("{error:#}"));
        losses.push(match viewer {
            Viewer::Everything => format!("{sentence}: {}", text::printable(&format!("{error:#}"))),
            Viewer::User { .. } => format!("{sentence}; tell the cluster's admins"),
        });
    };
    let report = |filter: &Filter, by: &[Dimension]| -> Result<_> {
        let mut groups = app.backend.ask(Report { filter: filter.clone(), by: by.into() })?.groups;
        groups.sort_by_key(|group| Reverse(group.usage.allocated_ms));
        Ok(groups)
    };
    let of_period = Filter { window, ..Filter::default() };
    let of_caller = Filter { owner: Some(caller()), ..of_period.clone() };
    // If the accounts can be had without their projects, the trouble is the mapping.
    let mut by = &[Dimension::Account, Dimension::Project][..];
    let mine = report(&of_caller, by).or_else(|error| {
        by = &by[..1];
        report(&of_caller, by).inspect(|_| lose(NO_PROJECTS, error))
    })?;
    let whole = match viewer {
        Viewer::Everything => report(&of_period, by)?,
        Viewer::User { accounts, .. } if accounts.is_empty() => vec![],
        Viewer::User { accounts, .. } => {
            report(&Filter { accounts: accounts.clone(), ..of_period }, by)?
        }
    };
    let budgets = budget::all_rows(app).map_err(|error| lose(NO_BUDGETS, error)).ok();
    let mut context = context(window, links, app)?;
    context.warnings.extend(losses);
    Ok(own::projects(&caller().to_string(), window, &mine, &whole, budgets, &context)?)
}
