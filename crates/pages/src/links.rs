//! The addresses by which pages point to each other, when a web server shows them.

use form_urlencoded::{Serializer, byte_serialize};
use gpuacct_slurm::job_id::JobId;

/// One entry of the navigation bar.
#[derive(Clone)]
pub struct NavItem {
    pub label: String,
    pub href: String,
    pub is_current: bool,
}

/// Where the other pages are. The default is for a page in a file, which has no links.
#[derive(Clone, Default)]
pub struct Links {
    base: Option<String>,
    /// The parameters that choose the period. Every link to a dashboard repeats them.
    period: Vec<(String, String)>,
    /// The navigation bar. A page has none if this is empty.
    pub nav: Vec<NavItem>,
}

impl Links {
    /// `base` is an encoded path such as `/pun/sys/gpuacct`, and may be empty. `period_query` is a
    /// query string such as `month=2026-03`.
    pub fn new(base: &str, period_query: &str) -> Self {
        Self {
            base: Some(base.trim_end_matches('/').into()),
            period: form_urlencoded::parse(period_query.as_bytes()).into_owned().collect(),
            nav: Vec::new(),
        }
    }

    /// `BASE/job/ID`.
    pub fn job(&self, id: JobId) -> Option<String> {
        let base = self.base.as_ref()?;
        Some(format!("{base}/job/{}", String::from_iter(byte_serialize(id.to_string().as_bytes()))))
    }

    /// `BASE/dashboard?account=A&user=U`, followed by the period.
    pub fn dashboard(&self, account: Option<&str>, user: Option<&str>) -> Option<String> {
        let base = self.base.as_ref()?;
        let query = Serializer::new(String::new())
            .extend_pairs(account.map(|name| ("account", name)))
            .extend_pairs(user.map(|name| ("user", name)))
            .extend_pairs(&self.period)
            .finish();
        let separator = if query.is_empty() { "" } else { "?" };
        Some(format!("{base}/dashboard{separator}{query}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_in_a_file_has_no_links() {
        assert_eq!(Links::default().job(JobId::Plain(1)), None);
        assert_eq!(Links::default().dashboard(Some("physics"), None), None);
    }

    #[test]
    fn names_are_encoded_and_the_period_is_carried_along() {
        let links = Links::new("/pun/sys/gpuacct/", "month=2026-03");
        assert_eq!(links.job("12+1".parse().unwrap()).unwrap(), "/pun/sys/gpuacct/job/12%2B1");
        assert_eq!(
            links.dashboard(Some("r&d #1"), Some("zoë")).unwrap(),
            "/pun/sys/gpuacct/dashboard?account=r%26d+%231&user=zo%C3%AB&month=2026-03"
        );
        assert_eq!(Links::new("", "").dashboard(None, None).unwrap(), "/dashboard");
    }
}
