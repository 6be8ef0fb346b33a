//! Says which jobs a report covers, and where to look if it has none.

use anyhow::Result;
use gpuacct_protocol::query::{
    Cursor, Filter, Group, LastRuns, PrunedBefore, UnknownShares, Viewer,
};
use gpuacct_units::clock;
use gpuacct_units::period::{Month, Window};
pub use gpuacct_view::scope::describe;
use gpuacct_view::{common_fields, field, shares};

use super::privacy::Privacy;
use super::writer::Footer;
use crate::app::App;

/// What to type, for a report that is empty. None if its window has jobs that match the filter, or
/// if there is nothing to advise.
pub fn advice(filter: &Filter, app: &App) -> Result<Option<String>> {
    let backend = &app.backend;
    let last = last_job(filter, app)?;
    if last.is_some()
        && backend.ask(LastRuns { filter: filter.clone(), count: 1 })? != Cursor::START
    {
        return Ok(None);
    }
    let mut sentences = Vec::new();
    if let Some((start, month)) = &last {
        sentences.push(format!("The last job started at {start}; to see it, use --month {month}"));
    }
    let is_coordinator = || {
        anyhow::Ok(
            matches!(backend.viewer()?, Viewer::User { accounts, .. } if !accounts.is_empty()),
        )
    };
    if filter.owner.is_some()
        && is_coordinator()?
        && let others @ Some((start, month)) =
            &last_job(&Filter { owner: None, ..filter.clone() }, app)?
        && *others != last
    {
        sentences.push(format!(
            "In the accounts that you coordinate, the last job started at {start}; to see it, use -a --month {month}"
        ));
    }
    if sentences.is_empty() && !filter.projects.is_empty() {
        sentences.push("To list the projects, use --by project in `gpuacct report`".into());
    }
    Ok((!sentences.is_empty()).then(|| sentences.join(". ")))
}

/// When the last job started that matches the filter, whatever its window, and in which month.
fn last_job(filter: &Filter, app: &App) -> Result<Option<(String, Month)>> {
    let filter = Filter { window: Window::ALL_TIME, ..filter.clone() };
    let last = app.backend.ask(LastRuns { filter, count: 1 })?;
    let zone = &app.clock.zone;
    Ok((last != Cursor::START).then(|| {
        (clock::to_the_minute(last.start_ms, zone), Month::of(zone.local(last.start_ms).date()))
    }))
}

/// `message`, which says that a report is empty, and then the [`advice`].
pub fn with_advice(message: String, filter: &Filter, app: &App) -> Result<String> {
    Ok(match advice(filter, app)? {
        Some(advice) => format!("{message}. {advice}"),
        None => message,
    })
}

/// Says that jobs have been pruned, if `window` may have had some of them.
pub fn pruned(window: Window, app: &App) -> Result<Option<String>> {
    let before_ms = app.backend.ask(PrunedBefore {})?.0;
    Ok((window.start_ms.max(0) < before_ms).then(|| {
        let time = clock::to_the_minute(before_ms, &app.clock.zone);
        format!("Jobs that ended before {time} have been pruned, and are left out.")
    }))
}

/// The notes on the filter's jobs that are in no sum.
pub fn left_out(filter: &Filter, app: &App) -> Result<Vec<String>> {
    let shares = shares::note(&app.backend.ask(UnknownShares { filter: filter.clone() })?);
    Ok(pruned(filter.window, app)?.into_iter().chain(shares).collect())
}

/// The footer of a list of jobs: their total, and which jobs they are. `what` names the rows, as
/// in "GPU jobs". `proviso` follows the message that there are none.
pub fn footer(
    total: &Group,
    what: &str,
    proviso: &str,
    filter: &Filter,
    app: &App,
) -> Result<Footer> {
    let scope = describe(filter, &app.clock.zone);
    let none = || with_advice(format!("no {what} {scope}{proviso}"), filter, app);
    Ok(Footer {
        total: field::cells(&common_fields::group(&app.pricing), total),
        caption: vec![format!("{what} {scope}")],
        if_empty: (total.runs == 0).then(none).transpose()?,
        notes: left_out(filter, app)?,
        privacy: Privacy::of(filter, &app.backend)?,
        ..Footer::default()
    })
}
