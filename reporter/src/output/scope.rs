//! Says which jobs a report covers.

use anyhow::Result;
use gpuacct_protocol::query::{Filter, Group, Person, Viewer};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::{Window, Zone};
use gpuacct_units::text;

use super::writer::Footer;
use super::{common_fields, field};
use crate::app::App;
use crate::backend::Backend;
use crate::clock;

/// Describes the window and the filters in words.
pub fn describe(filter: &Filter, zone: &Zone) -> String {
    let Window { start_ms, end_ms } = filter.window;
    let end = if end_ms == Window::ALL_TIME.end_ms {
        "now".into()
    } else {
        clock::to_the_second(end_ms, zone)
    };
    let mut parts = vec![match start_ms {
        0 => format!("up to {end}"),
        _ => format!("from {} to {end} ({})", clock::to_the_second(start_ms, zone), zone.name()),
    }];
    parts.extend(filters(filter));
    parts.join(", ")
}

/// Describes each filter other than the window, as in `account physics`.
pub fn filters(filter: &Filter) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some(owner) = &filter.owner {
        parts.push(format!("user {} only (-a is for everyone)", name_of(owner)));
    }
    let job_ids = filter.job_ids.iter().map(JobId::to_string).collect();
    for (noun, values) in [
        ("user", &filter.users),
        ("account", &filter.accounts),
        ("partition", &filter.partitions),
        ("QOS", &filter.qos),
        ("cluster", &filter.clusters),
        ("state", &filter.states),
        ("node", &filter.nodes),
        ("job", &job_ids),
        ("name", &filter.names),
    ] {
        if !values.is_empty() {
            parts.push(format!("{noun} {}", text::fit(&values.join(","), 60)));
        }
    }
    parts
}

/// A sentence that warns the caller, if `filter` asks for more than the caller may see.
pub fn partial(filter: &Filter, backend: &Backend) -> Result<Option<String>> {
    // A filter's owner is always the caller, so the collector need not be asked.
    if filter.owner.is_some() {
        return Ok(None);
    }
    let viewer = backend.viewer()?;
    let visible = match &viewer {
        Viewer::User { person, accounts, .. } if !viewer.sees_all_of(filter) => match &accounts[..]
        {
            [] => format!("user {}", name_of(person)),
            [account] => format!("user {} and of account {account}", name_of(person)),
            _ => format!("user {} and of accounts {}", name_of(person), accounts.join(", ")),
        },
        _ => return Ok(None),
    };
    Ok(Some(format!(
        "This may be only part of what you asked for: you may see only the jobs of {visible}. \
         Other jobs are private, and are not counted."
    )))
}

fn name_of(person: &Person) -> String {
    person.name.clone().unwrap_or(person.uid.to_string())
}

/// The footer of a list of jobs: their total, and which jobs they are. `what` names the rows, as
/// in "GPU jobs".
pub fn footer(total: &Group, what: &str, filter: &Filter, app: &App) -> Result<Footer> {
    let scope = describe(filter, &app.clock.zone);
    Ok(Footer {
        total: field::cells(&common_fields::group(&app.pricing), total),
        caption: vec![format!("{what} {scope}")],
        if_empty: Some(format!("no {what} {scope}")),
        partial: partial(filter, &app.backend)?,
        ..Footer::default()
    })
}
