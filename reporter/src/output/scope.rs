//! Says which jobs a report covers.

use anyhow::Result;
use gpuacct_protocol::query::{Filter, Group, Viewer};
pub use gpuacct_view::scope::describe;
use gpuacct_view::scope::name_of;
use gpuacct_view::{common_fields, field};

use super::writer::Footer;
use crate::app::App;
use crate::backend::Backend;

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
