//! The links by which pages point to each other, when a web server shows them. Each carries the
//! period along.

use gpuacct_analysis::findings::Id;
use gpuacct_protocol::query::Viewer;
use gpuacct_slurm::job_id::JobId;

pub use crate::address::Key;
use crate::address::{Address, Choice, Route};

/// Where the other pages are. The default is for a page in a file, which has no links.
#[derive(Clone, Default)]
pub struct Links {
    base: Option<String>,
    /// The address of the page that has the links.
    pub(crate) here: Address,
    pub(crate) reader: Reader,
}

/// Whose jobs the reader may see. It decides only which pages are offered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reader {
    #[default]
    User,
    Coordinator,
    Admin,
}

impl Reader {
    pub fn of(viewer: &Viewer) -> Self {
        match viewer {
            Viewer::Everything => Self::Admin,
            Viewer::User { accounts, .. } if accounts.is_empty() => Self::User,
            Viewer::User { .. } => Self::Coordinator,
        }
    }
}

impl Links {
    /// `base` is an encoded path such as `/pun/sys/gpuacct`, and may be empty.
    pub fn new(base: &str, here: Address, reader: Reader) -> Self {
        Self { base: Some(base.trim_end_matches('/').into()), here, reader }
    }

    /// False for a page in a file.
    pub fn is_served(&self) -> bool {
        self.base.is_some()
    }

    pub(crate) fn to_address(&self, address: &Address) -> Option<String> {
        Some(format!("{}{address}", self.base.as_ref()?))
    }

    /// Where a form sends its fields to reach `address`.
    pub(crate) fn action(&self, address: &Address) -> Option<String> {
        Some(format!("{}{}", self.base.as_ref()?, address.path()))
    }

    pub(crate) fn to(&self, route: Route, choice: Choice) -> Option<String> {
        self.to_address(&Address { route, choice, period: self.here.period })
    }

    /// The list of this page's jobs that also have these values.
    pub fn jobs(&self, values: &[(Key, &str)]) -> Option<String> {
        let mut choice = self.here.choice.clone();
        choice.extend(values.iter().map(|&(key, value)| (key, value.into())));
        self.to(Route::List { before: None }, choice)
    }

    /// The same for one value. None if that is unknown.
    pub fn jobs_with<'a>(&self, key: Key, value: impl Into<Option<&'a str>>) -> Option<String> {
        self.jobs(&[(key, value.into()?)])
    }

    /// A job's page, on its latest attempt.
    pub fn job(&self, id: JobId) -> Option<String> {
        self.to(Route::Job { id, start_ms: None }, Choice::new())
    }

    /// A job's page, on the attempt that started then.
    pub fn attempt(&self, id: JobId, start_ms: i64) -> Option<String> {
        self.to(Route::Job { id, start_ms: Some(start_ms) }, Choice::new())
    }

    /// The start of the attempt that this page's address asks for, if it asks for one.
    pub fn chosen_start_ms(&self) -> Option<i64> {
        match self.here.route {
            Route::Job { start_ms, .. } => start_ms,
            _ => None,
        }
    }

    /// An array's page.
    pub fn array(&self, leader_id: u32) -> Option<String> {
        self.job(JobId::Plain(leader_id))
    }

    /// The list of an array's tasks, of any time: all of them, or those with a finding.
    pub fn tasks(&self, leader_id: u32, finding: Option<Id>) -> Option<String> {
        let mut choice = Choice::from([(Key::Array, leader_id.to_string())]);
        choice.extend(finding.map(|id| (Key::Finding, id.name().into())));
        self.to(Route::List { before: None }, choice)
    }

    /// The page of every card now. None unless the reader may see it.
    pub fn cards(&self) -> Option<String> {
        self.to(Route::Cards, Choice::new()).filter(|_| self.reader == Reader::Admin)
    }

    /// The dashboard of an account, a user, or a user in an account.
    pub fn dashboard(&self, account: Option<&str>, user: Option<&str>) -> Option<String> {
        let values = [(Key::Account, account), (Key::User, user)].into_iter();
        self.to(Route::Dashboard, values.filter_map(|(key, it)| Some((key, it?.into()))).collect())
    }

    /// The dashboard of a department, project, account or user, among those that this page is about.
    /// So it has the figures of the row that leads to it. None if the name is unknown.
    pub fn dashboard_with<'a>(&self, key: Key, name: impl Into<Option<&'a str>>) -> Option<String> {
        let mut choice = self.here.choice.clone();
        choice.retain(|key, _| key.is_consumer());
        choice.insert(key, name.into()?.into());
        self.to(Route::Dashboard, choice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_in_a_file_has_no_links() {
        assert_eq!(Links::default().job(JobId::Plain(1)), None);
        assert_eq!(Links::default().dashboard(Some("physics"), None), None);
        assert_eq!(Links::default().jobs(&[]), None);
    }

    #[test]
    fn names_are_encoded_and_the_period_and_the_pages_own_filter_are_carried_along() {
        let here = Address::parse("/dashboard", "user=al&month=2026-03").unwrap();
        let links = Links::new("/gpu/", here, Reader::Coordinator);
        assert_eq!(links.job("12+1".parse().unwrap()).unwrap(), "/gpu/job/12%2B1?month=2026-03");
        assert_eq!(
            links.dashboard(Some("r&d #1"), Some("zoë")).unwrap(),
            "/gpu/dashboard?account=r%26d+%231&user=zo%C3%AB&month=2026-03"
        );
        assert_eq!(
            links.jobs_with(Key::Node, "n1").unwrap(),
            "/gpu/jobs?user=al&node=n1&month=2026-03"
        );
        assert_eq!(links.cards(), None);
    }
}
