//! Says which jobs a report covers.

use gpuacct_protocol::query::{Filter, Group, Person};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::{Window, Zone};
use gpuacct_units::text;

use super::writer::Footer;
use super::{common_fields, field};
use crate::app::App;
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
    if let Some(Person { uid, name }) = &filter.owner {
        parts.push(format!(
            "user {} only (-a is for everyone)",
            name.clone().unwrap_or(uid.to_string())
        ));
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
    parts.join(", ")
}

/// The footer of a list of jobs: their total, and which jobs they are. `what` names the rows, as
/// in "GPU jobs".
pub fn footer(total: &Group, what: &str, filter: &Filter, app: &App) -> Footer {
    let scope = describe(filter, &app.clock.zone);
    let may_be_partial = filter.owner.is_none() && app.backend.may_hide_jobs();
    let private = if may_be_partial { "; other users' jobs may be private" } else { "" };
    Footer {
        total: field::cells(&common_fields::group(&app.pricing), total),
        caption: vec![format!("{what} {scope}")],
        if_empty: Some(format!("no {what} {scope}{private}")),
        ..Footer::default()
    }
}
