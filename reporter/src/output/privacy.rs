//! Says whether a report leaves out jobs that its caller may not see.

use anyhow::Result;
use gpuacct_protocol::query::{Filter, Person, Viewer};

use crate::backend::Backend;

/// What a caller must be told about the jobs that they may not see.
#[derive(Default)]
pub enum Privacy {
    /// Nothing that was asked for can be hidden.
    #[default]
    HidesNothing,
    /// A coordinator has asked for their own part of the site. The sentence says which that is.
    Coordinated(String),
    /// The caller has asked for more than they may see. The sentence warns them.
    Partial(String),
}

impl Privacy {
    /// It does not depend on which jobs there are, and so tells nothing about them.
    pub fn of(filter: &Filter, backend: &Backend) -> Result<Self> {
        // A filter's owner is always the caller, so the collector need not be asked.
        let viewer = if filter.owner.is_some() { Viewer::Everything } else { backend.viewer()? };
        let Viewer::User { person, accounts, .. } = &viewer else { return Ok(Self::HidesNothing) };
        if viewer.sees_all_of(filter) {
            return Ok(Self::HidesNothing);
        }
        let visible = visible_jobs(person, accounts);
        let names_nobody = filter.job_ids.is_empty()
            && [&filter.users, &filter.accounts, &filter.projects, &filter.departments]
                .iter()
                .all(|it| it.is_empty());
        if !accounts.is_empty() && (names_nobody || backend.coordinates(&filter.projects)?) {
            return Ok(Self::Coordinated(format!("This covers {visible}.")));
        }
        Ok(Self::Partial(warning(&visible)))
    }

    /// The same for a view of the cards. Others' jobs use them too, so no part of it is whole.
    pub fn of_cards(filter: &Filter, backend: &Backend) -> Result<Self> {
        Ok(match &backend.viewer()? {
            viewer @ Viewer::User { person, accounts, .. }
                if filter.projects.is_empty() && !viewer.sees_all_of(filter) =>
            {
                Self::Partial(warning(&visible_jobs(person, accounts)))
            }
            _ => Self::of(filter, backend)?,
        })
    }

    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Partial(_))
    }

    pub fn sentence(self) -> Option<String> {
        match self {
            Self::HidesNothing => None,
            Self::Coordinated(sentence) | Self::Partial(sentence) => Some(sentence),
        }
    }
}

fn visible_jobs(person: &Person, accounts: &[String]) -> String {
    let own = format!("the jobs of user {}", person);
    match accounts {
        [] => own,
        [account] => format!("{own} and of account {account}"),
        _ => format!("{own} and of accounts {}", accounts.join(", ")),
    }
}

fn warning(visible: &str) -> String {
    format!(
        "This may be only part of what you asked for: you may see only {visible}. \
         Other jobs are private, and are not counted."
    )
}
